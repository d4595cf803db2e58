"""Referring segmentation: RefCOCO, RefCOCO+ and RefCOCOg, as CRIS and ETRIS prepare them."""

from mmpre.manifests.referring import read_referring
from mmpre.pipeline.task import register_task
from mmpre.preprocessors import referring  # noqa: F401
from mmpre.preprocessors.steps import source

source(read_referring)

register_task("refcoco")
register_task("refcocog")
