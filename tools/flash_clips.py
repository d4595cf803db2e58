"""Generated clips in which picture and sound plainly belong together: a disc flashes whenever a tone beeps."""

import csv
from pathlib import Path

import numpy as np

from mmpre.media.synthetic import write_video

FPS = 25
SAMPLE_RATE = 16000
SIDE = 32
_FRAMES = 10 * FPS
_FLASH_FRAMES = 2


def write_clip(path: Path, seed: int) -> None:
    """Writes ten seconds, in sync. The seed draws the rhythm, colours, place of the disc, pitch and noise."""
    random = np.random.default_rng(seed)
    lit = np.zeros(_FRAMES, bool)
    for start in np.cumsum(random.integers(_FLASH_FRAMES + 2, FPS, _FRAMES)):
        lit[start : start + _FLASH_FRAMES] = True

    top, left = random.uniform(0.3, 0.7, 2) * SIDE
    rows, columns = np.mgrid[:SIDE, :SIDE]
    disc = np.hypot(rows - top, columns - left) < random.uniform(0.15, 0.3) * SIDE
    background = random.integers(0, 120, 3, np.uint8) + random.integers(0, 30, (SIDE, SIDE, 3), np.uint8)
    frames = np.where((lit[:, None, None] & disc)[..., None], random.integers(150, 256, 3, np.uint8), background)

    sounding = np.repeat(lit, SAMPLE_RATE // FPS)
    tone = np.sin(2 * np.pi * random.uniform(300, 3000) * np.arange(len(sounding)) / SAMPLE_RATE)
    audio = random.uniform(0.1, 0.5) * tone * sounding + random.normal(0, 0.01, len(sounding))
    write_video(path, frames, fps=FPS, audio=audio.astype(np.float32), sample_rate=SAMPLE_RATE)


def write_clips(folder: Path, *, train: int, validation: int) -> Path:
    """Writes that many different clips and their manifest, unless they are there already, and returns its path."""
    manifest = folder / f"clips-{train}-{validation}.csv"
    if manifest.exists():
        return manifest
    folder.mkdir(parents=True, exist_ok=True)
    rows = [("path", "split")]
    for number in range(train + validation):
        write_clip(folder / f"{number:05}.mp4", seed=number)
        rows.append((f"{number:05}.mp4", "train" if number < train else "validation"))
    with manifest.with_suffix(".partial").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    manifest.with_suffix(".partial").replace(manifest)
    return manifest
