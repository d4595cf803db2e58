"""The peer's side: a DataLoader, with a worker for each core, or none where it has only one."""

import itertools
import os
from collections.abc import Callable, Iterator

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from tools.bench.peer import av_sync, molmo, refcoco, ssv2
from tools.bench.recipes import draws
from tools.bench.recipes.cases import BATCH_SIZE, Job, Row

Example = dict[str, torch.Tensor]

_MAKERS: dict[str, Callable[[Job], Callable[[Row], Example]]] = {
    "av_sync": av_sync.Maker,
    "ssv2": ssv2.Maker,
    "molmo": molmo.Maker,
    "refcoco": refcoco.Maker,
}
_COLLATES = {("ssv2", "train"): ssv2.collate_and_mix, ("ssv2", "test"): ssv2.collate_views}


class _Examples(Dataset):
    def __init__(self, job: Job) -> None:
        self.rows, self._make = draws.read_rows(job), _MAKERS[job.recipe](job)

    def __getitem__(self, number: int) -> Example:
        return self._make(self.rows[number])


def _load(job: Job) -> Iterator[Example]:
    cv2.setNumThreads(0)  # The workers fill the cores.
    torch.manual_seed(0)
    examples, cores = _Examples(job), len(os.sched_getaffinity(0))
    collate = _COLLATES.get((job.recipe, job.split))
    order = itertools.cycle(range(len(examples.rows)))
    return iter(DataLoader(examples, BATCH_SIZE, sampler=order, num_workers=cores * (cores > 1), collate_fn=collate))


def batches(job: Job) -> Iterator[int]:
    for _ in _load(job):
        yield BATCH_SIZE


def first_batch(job: Job) -> dict[str, np.ndarray]:
    return {key: value.numpy() for key, value in next(_load(job)).items()}
