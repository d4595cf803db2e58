"""Video classification: Something-Something v2 and Kinetics, as UMT and VideoMamba prepare them."""

from mmpre.metrics.classification import accuracy
from mmpre.pipeline.adapters.seqio_task import register_task

from . import crop_steps, erasing_steps, mixing_steps, rand_augment_steps

register_task("ssv2", metric_fns=[accuracy])
register_task("ssv2_frames", metric_fns=[accuracy])
register_task("kinetics", metric_fns=[accuracy])
register_task("kinetics_dense", metric_fns=[accuracy])
register_task("video_classification", metric_fns=[accuracy])
