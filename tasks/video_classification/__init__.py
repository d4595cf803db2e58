"""Video classification: Something-Something v2 and Kinetics, as UMT and VideoMamba prepare them."""

from mmpre.pipeline.adapters.seqio_task import register_task

from . import crop_steps, erasing_steps, mixing_steps, rand_augment_steps

register_task("ssv2")
register_task("ssv2_frames")
register_task("kinetics")
register_task("kinetics_dense")
