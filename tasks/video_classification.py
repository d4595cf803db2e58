"""Video classification: Something-Something v2 and Kinetics, as UMT and VideoMamba prepare them."""

from mmpre.manifests.clips import read_clips
from mmpre.pipeline.task import register_task
from mmpre.preprocessors import clips, erasing, mixing, rand_augment, resized_crop, sampling  # noqa: F401
from mmpre.preprocessors.steps import source

source(read_clips)

register_task("ssv2")
register_task("ssv2_frames")
register_task("kinetics")
register_task("kinetics_dense")
