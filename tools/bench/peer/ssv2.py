"""`ssv2` with torchcodec and torchvision v2. Pixels stay uint8 up to the last step, and warps are bilinear."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import Resize
from torchvision.transforms import InterpolationMode, RandomResizedCrop, v2
from torchvision.transforms.v2 import functional

from tools.bench.recipes import draws
from tools.bench.recipes.cases import Job, Row

_SIZE, _CLASSES, _REPEATS = 224, 174, 2
_LARGE_SIDE = 2 * _SIZE  # The decoder's own resize spares large frames, but is the slower way at 240p.
_MEAN = 255 * torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1, 1)
_SCALE = 1 / (255 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1, 1))


def _warp(clip: torch.Tensor, angle: float = 0, x: float = 0, y: float = 0, shear: tuple = (0, 0)) -> torch.Tensor:
    shift, degrees = [x * clip.shape[3], y * clip.shape[2]], np.degrees(np.arctan(shear)).tolist()
    return functional.affine(clip, angle, shift, 1.0, degrees, InterpolationMode.BILINEAR, fill=[128])


# The 15 operations of "rand-m7-n4-mstd0.5-inc1", of a clip and a signed level from -1 to 1. Each gets the
# memory layout in which it is fastest.
_OPERATIONS: list[Callable[[torch.Tensor, float], torch.Tensor]] = [
    lambda clip, _: functional.autocontrast(clip.contiguous()).contiguous(memory_format=torch.channels_last),
    lambda clip, _: functional.equalize(clip),
    lambda clip, _: functional.invert(clip),
    lambda clip, level: functional.posterize(clip, 4 - int(4 * abs(level))),
    lambda clip, level: functional.solarize(clip, min(255, 256 - int(256 * abs(level)))),
    lambda clip, level: clip.add(clip < 128, alpha=int(110 * abs(level))),
    lambda clip, level: functional.adjust_saturation(clip, 1 + 0.9 * level),
    lambda clip, level: functional.adjust_contrast(clip, 1 + 0.9 * level),
    lambda clip, level: functional.adjust_brightness(clip, 1 + 0.9 * level),
    lambda clip, level: functional.adjust_sharpness(clip, 1 + 0.9 * level),
    lambda clip, level: _warp(clip, angle=30 * level),
    lambda clip, level: _warp(clip, shear=(0.3 * level, 0)),
    lambda clip, level: _warp(clip, shear=(0, 0.3 * level)),
    lambda clip, level: _warp(clip, x=0.45 * level),
    lambda clip, level: _warp(clip, y=0.45 * level),
]


def _normalize(clips: torch.Tensor) -> torch.Tensor:
    """Turns uint8 [..., T, 3, H, W] into float32 [..., 3, T, H, W]."""
    return clips.transpose(-3, -4).to(torch.float32, memory_format=torch.contiguous_format).sub_(_MEAN).mul_(_SCALE)


class Maker:
    """Decodes only the sampled frames, once for all repeats, views and crops."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._erasing = v2.RandomErasing(scale=(0.02, 1 / 3), ratio=(0.3, 1 / 0.3))

    def __call__(self, row: Row) -> dict[str, Any]:
        decoder = VideoDecoder(row["path"], seek_mode=self._job.seek_mode)
        sides = decoder.metadata.height, decoder.metadata.width
        if self._job.split != "train" and min(sides) > _LARGE_SIDE:
            resize = Resize([int(_SIZE * side / min(sides)) for side in sides])
            decoder = VideoDecoder(row["path"], seek_mode=self._job.seek_mode, transforms=[resize])
        frames = decoder.get_frames_at(draws.ssv2_frames(len(decoder), self._job.split)).data
        video = self._train(frames) if self._job.split == "train" else self._evaluate(frames)
        return {"video": video, "label": torch.tensor(row["label"])}

    def _evaluate(self, frames: torch.Tensor) -> torch.Tensor | list[torch.Tensor]:
        frames = functional.resize(frames, [_SIZE], antialias=False)
        if self._job.split == "validation":
            return _normalize(functional.center_crop(frames, [_SIZE]))
        # The crops overlap, so the whole frames are converted once, and only collating copies the crops.
        views = _normalize(frames.unflatten(0, (2, -1)))
        axis = 3 if views.shape[3] > views.shape[4] else 4
        starts = [int(crop * (views.shape[axis] - _SIZE) / 2) for crop in range(3)]
        return [view.narrow(axis - 1, start, _SIZE) for view in views for start in starts]

    def _train(self, frames: torch.Tensor) -> torch.Tensor:
        clips = _normalize(torch.stack([self._augment(frames) for _ in range(_REPEATS)]))
        for clip in clips:
            if random.random() < 0.25:
                box = self._erasing.make_params([clip[:, 0]])
                functional.crop(clip, box["i"], box["j"], box["h"], box["w"]).normal_()
        return clips

    def _augment(self, clip: torch.Tensor) -> torch.Tensor:
        for operation in random.choices(_OPERATIONS, k=4):
            if random.random() < 0.5:
                clip = operation(clip, random.choice((-1, 1)) * min(max(random.gauss(7, 0.5), 0), 10) / 10)
        box = RandomResizedCrop.get_params(clip, [0.08, 1.0], [0.75, 1.3333])
        return functional.resized_crop(clip, *box, [_SIZE, _SIZE], antialias=False)


def collate_views(examples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    video = default_collate([view for example in examples for view in example["video"]])
    label = default_collate([example["label"] for example in examples])
    return {"video": video.unflatten(0, (len(examples), -1)), "label": label}


def collate_and_mix(examples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    """Flattens the repeats, and mixes clip j with clip B - 1 - j in place, by mixup or CutMix."""
    batch = default_collate(examples)
    video, label = batch["video"].flatten(0, 1), batch["label"].repeat_interleave(_REPEATS)
    if random.random() < 0.5:
        share, mixed = random.betavariate(0.8, 0.8), video
        weight = 1 - share
    else:
        reach = int(_SIZE * (1 - random.betavariate(1, 1)) ** 0.5) // 2
        rows, columns = (slice(max(0, at - reach), at + reach) for at in random.choices(range(_SIZE), k=2))
        mixed, weight = video[..., rows, columns], 1.0
        share = 1 - mixed.numel() / video.numel()
    for number in range(len(video) // 2):
        own = mixed[number].clone()
        mixed[number].lerp_(mixed[-1 - number], weight)
        mixed[-1 - number].lerp_(own, weight)
    target = torch.nn.functional.one_hot(label, _CLASSES) * 0.9 + 0.1 / _CLASSES
    return {"video": video, "label": label, "target": target.lerp(target.flip(0), 1 - share)}
