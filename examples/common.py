"""The flags, the stand-in model and the loss of the PyTorch examples."""

import argparse
from pathlib import Path

import torch
from torch import nn


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("manifest", help="Labelled clips, with a train and a validation split")
    parser.add_argument("out", type=Path, help="The folder for checkpoints. A second run resumes from the latest")
    parser.add_argument("--recipe", default="kinetics")
    parser.add_argument("--classes", type=int, default=400)
    parser.add_argument("--batch_size", type=int, default=2, help="On each rank")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--save_every", type=int, default=2, help="Steps between checkpoints")
    return parser.parse_args()


class Classifier(nn.Module):
    """Classifies a clip, [3, T, H, W], by its mean colour."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.head = nn.Linear(3, classes)

    def forward(self, video: torch.Tensor) -> torch.Tensor:
        return self.head(video.mean((2, 3, 4)))


def valid_loss(logits: torch.Tensor, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """Returns the mean loss of the valid slots. In training, mixup gives a soft `target`."""
    losses = nn.functional.cross_entropy(logits, batch.get("target", batch["label"]), reduction="none")
    return (losses * batch["valid"]).sum() / batch["valid"].sum().clamp(min=1)


def latest_checkpoint(out: Path) -> Path | None:
    """Returns the folder `step-N` with the highest N."""
    return max(out.glob("step-*"), key=lambda folder: int(folder.name.removeprefix("step-")), default=None)
