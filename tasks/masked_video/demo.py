"""The family's part of `mmpre demo`."""

from mmpre.jobs.demo import scenes
from mmpre.jobs.demo.entries import Demo

DEMOS = [Demo("videomae", "clips.csv", scenes.clip_files())]
