"""Bytes to arrays: probe, frames, audio and images. No TensorFlow."""

from mmpre.media.clips import MediaInfo
from mmpre.media.images import read_image
from mmpre.media.reader import probe, read_audio, read_frames

__all__ = ["MediaInfo", "probe", "read_audio", "read_frames", "read_image"]
