"""Lightning: python examples/with_lightning.py clips.csv runs/lightning"""

import argparse
import sys
from typing import Any

import lightning
import torch
from common import Classifier, parse_flags, valid_loss
from lightning.pytorch.callbacks import ModelCheckpoint

import mmpre.torch


class Module(lightning.LightningModule):
    """Makes its loaders in Lightning's hooks, which run once the process group exists."""

    def __init__(self, flags: argparse.Namespace) -> None:
        super().__init__()
        self.flags = flags
        self.classifier = Classifier(flags.classes)

    def loader(self, split: str) -> mmpre.torch.Loader:
        data = {"manifest": self.flags.manifest, "batch_size": self.flags.batch_size, "device": self.device}
        return mmpre.torch.loader(self.flags.recipe, split, **data)

    def train_dataloader(self) -> mmpre.torch.Loader:
        return self.loader("train")

    def val_dataloader(self) -> mmpre.torch.Loader:
        return self.loader("validation")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())

    def training_step(self, batch: dict[str, Any]) -> torch.Tensor:
        return valid_loss(self.classifier(batch["video"]), batch)

    def on_validation_epoch_start(self) -> None:
        self.counts = torch.zeros(2, device=self.device)

    def validation_step(self, batch: dict[str, Any]) -> None:
        correct = self.classifier(batch["video"]).argmax(-1) == batch["label"]
        self.counts += torch.stack([correct[batch["valid"]].sum(), batch["valid"].sum()])

    def on_validation_epoch_end(self) -> None:
        correct, clips = self.trainer.strategy.reduce(self.counts, reduce_op="sum")
        self.log_dict({"accuracy": correct / clips, "clips": clips}, sync_dist=True)


def main(flags: argparse.Namespace) -> dict[str, float]:
    # With save_every=0, Lightning saves at each epoch's end.
    checkpoints = ModelCheckpoint(flags.out, every_n_train_steps=flags.save_every or None, save_last=True)
    trainer = lightning.Trainer(
        max_epochs=flags.epochs,
        # Only with a limit on steps does Lightning always restore the loader's state.
        max_steps=sys.maxsize if flags.save_every else -1,
        callbacks=[checkpoints],
        logger=False,
        devices=mmpre.torch.get_world_size() if not torch.accelerator.is_available() else "auto",
    )
    last = flags.out / "last.ckpt"
    trainer.fit(Module(flags), ckpt_path=last if last.exists() else None)
    return {name: value.item() for name, value in trainer.callback_metrics.items()}


if __name__ == "__main__":
    print(main(parse_flags()))
