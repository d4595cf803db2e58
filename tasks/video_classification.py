"""Video classification: Something-Something v2 and Kinetics, as UMT and VideoMamba prepare them."""

from mmpre.manifests.clips import read_clips
from mmpre.pipeline.task import register_task
from mmpre.preprocessors import clips, erasing, mixing, rand_augment, resized_crop, sampling  # noqa: F401
from mmpre.preprocessors.steps import source

source(read_clips)

for _name in ("ssv2", "ssv2_frames", "kinetics", "kinetics_dense"):
    register_task(_name)
