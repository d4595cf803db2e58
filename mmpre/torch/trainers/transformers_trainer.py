"""`mmpre.torch.Trainer`. This is the only module of `mmpre.torch` that imports transformers on import."""

import transformers

from mmpre.torch.trainers.mixin import TrainerMixin


class Trainer(TrainerMixin, transformers.Trainer):
    """The transformers `Trainer`, with loaders as its data sets."""
