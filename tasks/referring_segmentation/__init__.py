"""Referring segmentation: RefCOCO, RefCOCO+ and RefCOCOg, as CRIS and ETRIS prepare them."""

from mmpre.core.steps import source
from mmpre.pipeline.adapters.seqio_task import register_task

from . import steps
from .references import read_referring

source(read_referring)

register_task("refcoco")
register_task("refcocog")
