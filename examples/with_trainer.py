"""The transformers Trainer: torchrun --nproc-per-node 2 examples/with_trainer.py clips.csv runs/trainer"""

import argparse
from typing import Any

import torch
import transformers
from common import Classifier, parse_flags
from torch import nn

import mmpre.torch


class Model(nn.Module):
    """The parameters of `forward` have the names of the recipe's features. It is given only valid slots."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classifier = Classifier(classes)

    def forward(self, video: torch.Tensor, label: torch.Tensor, target: torch.Tensor | None = None) -> dict[str, Any]:
        logits = self.classifier(video)
        return {"loss": nn.functional.cross_entropy(logits, label if target is None else target), "logits": logits}


def compute_metrics(result: Any) -> dict[str, float]:
    return {"accuracy": (result.predictions.argmax(-1) == result.label_ids).mean(), "clips": len(result.label_ids)}


def main(flags: argparse.Namespace) -> dict[str, float]:
    args = transformers.TrainingArguments(
        str(flags.out),
        num_train_epochs=flags.epochs,
        save_steps=flags.save_every,
        use_cpu=not torch.accelerator.is_available(),
    )
    data = {"manifest": flags.manifest, "batch_size": flags.batch_size, "device": args.device}
    trainer = mmpre.torch.Trainer(
        Model(flags.classes),
        args,
        train_dataset=mmpre.torch.loader(flags.recipe, "train", **data),
        eval_dataset=mmpre.torch.loader(flags.recipe, "validation", **data),
        compute_metrics=compute_metrics,
    )
    trainer.train(resume_from_checkpoint=any(flags.out.glob("checkpoint-*")))
    scores = trainer.evaluate()
    return {"accuracy": scores["eval_accuracy"], "clips": scores["eval_clips"]}


if __name__ == "__main__":
    print(main(parse_flags()))
