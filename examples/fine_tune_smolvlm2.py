"""Fine-tunes SmolVLM2 on packed chats, and then has it answer: python examples/fine_tune_smolvlm2.py chats.json"""

import argparse
import itertools
from typing import Any

import torch
import transformers

import mmpre.torch


def parse_flags(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("manifest", help="Conversations about videos or images")
    parser.add_argument("--checkpoint", default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--length", type=int, default=2048, help="Tokens in a packed sequence")
    parser.add_argument("--max_frames", type=int, default=16)
    parser.add_argument("--learning_rate", type=float, default=2e-5)
    parser.add_argument("--out", help="A folder for the weights")
    return parser.parse_args(words)


def main(flags: argparse.Namespace) -> tuple[list[float], list[str]]:
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    model: Any = transformers.AutoModelForImageTextToText.from_pretrained(flags.checkpoint).to(device)
    model.model.vision_model.requires_grad_(False)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], flags.learning_rate)
    recipe, data = f"hf:{flags.checkpoint}", {"manifest": flags.manifest, "device": device, "compact": True}
    bindings = [f"SEQUENCE_LENGTH = {flags.length}", f"MAX_FRAMES = {flags.max_frames}", "ON_LONG = 'shrink'"]

    losses = []
    model.train()
    with mmpre.torch.loader(recipe, "train", batch_size=1, pack=True, epochs=None, bindings=bindings, **data) as loader:
        for step, batch in enumerate(itertools.islice(loader, flags.steps), 1):
            loss = model(**mmpre.torch.model_inputs(batch)).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
            print(f"step {step}: {int(batch['packed_valid'].sum())} rows, loss {losses[-1]:.3f}", flush=True)
    if flags.out:
        model.save_pretrained(flags.out)

    model.eval()
    with mmpre.torch.loader(
        recipe, "validation", batch_size=2, bindings=[*bindings, "INFERENCE = True"], **data
    ) as loader:
        inputs = mmpre.torch.model_inputs(next(iter(loader)))
    tokens = model.generate(**inputs, max_new_tokens=32, use_cache=True)[:, inputs["input_ids"].shape[1] :]
    answers = transformers.AutoTokenizer.from_pretrained(flags.checkpoint).batch_decode(
        tokens, skip_special_tokens=True
    )
    print(*answers, sep="\n")
    return losses, answers


if __name__ == "__main__":
    main(parse_flags())
