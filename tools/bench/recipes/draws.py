"""What the floor and the peer share: a job's rows, and the frames that its recipe would draw. No mmpre code is used."""

import json
import random
from typing import NamedTuple

from tools.bench.recipes.cases import Job, Row

FPS = 25
SAMPLE_RATE = 16000
SEGMENTED_FRAMES = 120  # 14 segments of 16 frames, 8 apart.
SHORTEST_AV_SECONDS = 7.1  # A crop of 5 s, an offset of 2 s, and jitter.
_CROP_FRAMES = 125
_SSV2_FRAMES = 16


class Window(NamedTuple):
    """The part of a clip that an `av_sync` example's segments cover, at 25 fps and 16 kHz."""

    first_frame: int
    first_sample: int
    offset_class: int
    offset_seconds: float

    def frames(self, fps: float) -> list[int]:
        """Returns the numbers of the frames on screen, in a file of rate `fps`."""
        return [int((self.first_frame + step) * fps / FPS + 1e-6) for step in range(SEGMENTED_FRAMES)]


def read_rows(job: Job) -> list[Row]:
    with open(job.manifest, encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def av_window(row: Row, seconds: float, split: str) -> Window:
    """Draws a training window in a clip of that length. Other splits take the row's `offset_sec` and `vstart_sec`."""
    slack = _CROP_FRAMES - SEGMENTED_FRAMES
    if split == "train":
        offset = round(random.randint(-10, 10) / 5, 2)
        latest = (int(min(seconds, 10) * FPS) - _CROP_FRAMES) / FPS
        frame = int(random.uniform(max(0, -offset), min(latest, latest - offset)) * FPS)
        jitter, skipped = random.uniform(-0.05, 0.05), random.randint(0, slack)
        sound = min(max(frame / FPS + offset + jitter, 0), latest)
    else:
        offset, frame, skipped = row["offset_sec"], int(row["vstart_sec"] * FPS), slack // 2
        sound = row["vstart_sec"] + offset
    first_sample = int(sound * SAMPLE_RATE) + skipped * SAMPLE_RATE // FPS
    return Window(frame + skipped, first_sample, round(offset * 5) + 10, offset)


def ssv2_frames(count: int, split: str) -> list[int]:
    """Returns 16 frame numbers of a clip with `count` >= 16 frames; in test, those of one view and then the other."""
    steps, spacing, whole = range(_SSV2_FRAMES), count / _SSV2_FRAMES, count // _SSV2_FRAMES
    if split == "train":
        return [step * whole + random.randrange(whole) for step in steps]
    views = (0, 1) if split == "test" else (1,)
    return [int(view * spacing / 2 + spacing * step) for view in views for step in steps]
