"""Gives the general sources their gin names."""

from mmpre.core.steps import source
from mmpre.sources.clips import read_clips
from mmpre.sources.coco import read_instances
from mmpre.sources.conversations import read_conversations

source(read_clips)
source(read_conversations)
source(read_instances)
