"""The floor's side: the frames that a recipe would sample, or one `cv2.imread` for an image."""

import itertools
import os
from collections.abc import Iterator

import cv2

from tools.bench.harness import floor
from tools.bench.recipes import draws
from tools.bench.recipes.cases import Job


def batches(job: Job) -> Iterator[int]:
    """Decodes the job's rows without end, and yields 1 after each."""
    rows = draws.read_rows(job)
    if job.recipe in ("molmo", "refcoco"):
        for row in itertools.cycle(rows):
            cv2.imread(row["path"], cv2.IMREAD_COLOR_RGB)
            yield 1
    files = [os.stat(row["path"]).st_ino for row in rows]
    indexes = {file: floor.read_index(row["path"]) for file, row in dict(zip(files, rows, strict=True)).items()}
    for file, row in itertools.cycle(zip(files, rows, strict=True)):
        index = indexes[file]
        if job.recipe == "av_sync":
            numbers = draws.av_window(row, len(index.times) / index.fps, job.split).frames(index.fps)
        else:
            numbers = draws.ssv2_frames(len(index.times), job.split)
        for _ in floor.decode(row["path"], index, numbers):
            pass
        yield 1
