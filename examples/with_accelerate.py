"""Accelerate: torchrun --nproc-per-node 2 examples/with_accelerate.py clips.csv runs/accelerate"""

import argparse

import torch
from accelerate import Accelerator
from common import Classifier, latest_checkpoint, parse_flags, valid_loss

import mmpre.torch


def main(flags: argparse.Namespace) -> dict[str, float]:
    accelerator = Accelerator(cpu=not torch.accelerator.is_available())
    # A loader shards its rows and moves its batches by itself, so `prepare` leaves it as it is.
    data = {"manifest": flags.manifest, "batch_size": flags.batch_size, "device": accelerator.device}
    train = mmpre.torch.loader(flags.recipe, "train", **data)
    model = Classifier(flags.classes)
    model, optimizer, train = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), train)
    accelerator.register_for_checkpointing(train)  # In place of skip_first_batches.
    if checkpoint := latest_checkpoint(flags.out):
        accelerator.load_state(str(checkpoint))

    step = train.state_dict()["position"]
    for epoch in range(step // len(train), flags.epochs):
        train.set_epoch(epoch)
        for batch in train:
            accelerator.backward(valid_loss(model(batch["video"]), batch))
            optimizer.step()
            optimizer.zero_grad()
            step += 1
            if step % flags.save_every == 0:
                accelerator.save_state(str(flags.out / f"step-{step}"))

    model.eval()
    results = []
    for batch in mmpre.torch.loader(flags.recipe, "validation", **data):
        with torch.no_grad():
            results.append(accelerator.gather_for_metrics(model(batch["video"]).argmax(-1) == batch["label"]))
    correct = torch.cat(results)
    return {"accuracy": correct.float().mean().item(), "clips": len(correct)}


if __name__ == "__main__":
    print(main(parse_flags()))
