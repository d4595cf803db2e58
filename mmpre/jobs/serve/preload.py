"""Imported by the process that servers are forked from, so that each starts at once. It must run no TensorFlow op."""

from mmpre import startup

startup.import_tensorflow()
