"""Chat with images and video, for the checkpoints of Qwen-VL, SmolVLM2 and Idefics3."""

from . import packer, steps
