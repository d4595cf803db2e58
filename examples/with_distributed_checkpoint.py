"""torch.distributed.checkpoint: torchrun --nproc-per-node 2 examples/with_distributed_checkpoint.py clips.csv runs/a"""

import argparse
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from common import Classifier, latest_checkpoint, parse_flags, valid_loss
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

import mmpre.torch


def main(flags: argparse.Namespace) -> None:
    device = mmpre.torch.init_distributed()
    mesh = torch.distributed.init_device_mesh(device.type, (mmpre.torch.get_world_size(),), mesh_dim_names=("dp",))
    data = {"manifest": flags.manifest, "batch_size": flags.batch_size, "device": device}
    train = mmpre.torch.loader(flags.recipe, "train", shard=mesh, **data)
    model = Classifier(flags.classes).to(device)
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters())

    def run_state() -> dict[str, Any]:
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "loader": train}  # It saves and loads the loader by itself.

    if checkpoint := latest_checkpoint(flags.out):
        dcp.load(state := run_state(), checkpoint_id=checkpoint)
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])

    step = train.state_dict()["position"]
    for _ in range(step // len(train), flags.epochs):
        for batch in train:
            valid_loss(model(batch["video"]), batch).backward()
            optimizer.step()
            optimizer.zero_grad()
            step += 1
            if step % flags.save_every == 0:
                dcp.save(run_state(), checkpoint_id=flags.out / f"step-{step}")


if __name__ == "__main__":
    main(parse_flags())
    torch.distributed.destroy_process_group()
