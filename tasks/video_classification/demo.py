"""The family's part of `mmpre demo`."""

from mmpre.jobs.demo import scenes
from mmpre.jobs.demo.entries import Demo

_VIEWS = ["preview", "ssv2", "--split", "test", "--out", "{}/views.html"]

DEMOS = [Demo("kinetics", "clips.csv", scenes.clip_files(), {"NUM_CLASSES": len(scenes.SHAPES)}, [_VIEWS])]
