"""The torch bridge's side: `mmpre.torch.loader` on the CPU, with its default worker."""

from collections.abc import Iterator

from mmpre.torch import loader
from tools.bench.recipes.cases import BATCH_SIZE, Job


def batches(job: Job) -> Iterator[int]:
    for _ in loader(job.recipe, job.split, epochs=None, **job.load_options()):
        yield BATCH_SIZE
