"""The family's preview panels."""

from mmpre.jobs.preview.slots import Panel

from .boxes import panel as boxes
from .molmo import panel as molmo

PANELS = [Panel(boxes.shows, boxes.render), Panel(molmo.shows, molmo.render)]
