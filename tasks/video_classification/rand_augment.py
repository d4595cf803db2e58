"""RandAugment for clips, with the operations and the config string of timm, as SlowFast and VideoMAE use them."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mmpre.core import buffers, seeds
from mmpre.core.kernels import kernel
from mmpre.errors import ConfigError, check_choice

from . import photometric, warping
from .warping import Region

INTERPOLATIONS = ("bilinear", "bicubic", "random")
SKIPPED = -1

_FILL = 128
_MAX_MAGNITUDE = 10


class _Operation(NamedTuple):
    """One of RandAugment's operations.

    Attributes:
        kind: What `function` takes and does.
            "table": (argument) -> a look-up table.
            "statistics": (whole frames, argument) -> a look-up table for each frame.
            "filter": (frames, argument) changes them in place, reading at most one pixel away.
            "warp": (argument, height, width) -> an affine matrix.
        function: The operation itself.
        argument: (level in 0..1, sign, crop size) -> the argument.
    """

    kind: str
    function: Callable[..., Any]
    argument: Callable[[float, int, int], float] = lambda level, sign, crop: 0


def _of_level(argument: Callable[[float], float]) -> Callable[[float, int, int], float]:
    return lambda level, sign, crop: argument(level)


def _up_to(limit: float) -> Callable[[float, int, int], float]:
    return lambda level, sign, crop: sign * level * limit


def _pixels(level: float, sign: int, crop: int) -> float:
    return sign * level * int(0.45 * crop)


def _enhancement(name: str, kind: str, function: Callable[..., Any]) -> dict[str, _Operation]:
    return {
        name: _Operation(kind, function, _of_level(lambda level: 0.1 + 1.8 * level)),
        f"{name}Increasing": _Operation(kind, function, lambda level, sign, crop: 1 + sign * level * 0.9),
    }


_OPERATIONS = {
    "AutoContrast": _Operation("statistics", lambda frames, _: photometric.autocontrast_tables(frames)),
    "Equalize": _Operation("statistics", lambda frames, _: photometric.equalize_tables(frames)),
    "Invert": _Operation("table", lambda _: photometric.invert_table()),
    "Posterize": _Operation("table", photometric.posterize_table, _of_level(lambda x: int(4 * x))),
    "PosterizeIncreasing": _Operation("table", photometric.posterize_table, _of_level(lambda x: 4 - int(4 * x))),
    "PosterizeOriginal": _Operation("table", photometric.posterize_table, _of_level(lambda x: 4 + int(4 * x))),
    "Solarize": _Operation("table", photometric.solarize_table, _of_level(lambda x: int(256 * x))),
    "SolarizeIncreasing": _Operation("table", photometric.solarize_table, _of_level(lambda x: 256 - int(256 * x))),
    "SolarizeAdd": _Operation("table", photometric.solarize_add_table, _of_level(lambda x: int(110 * x))),
    **_enhancement("Color", "filter", photometric.saturate),
    **_enhancement("Contrast", "statistics", photometric.contrast_tables),
    **_enhancement("Brightness", "table", photometric.brightness_table),
    **_enhancement("Sharpness", "filter", photometric.sharpen),
    "Rotate": _Operation("warp", warping.rotation, _up_to(30)),
    "ShearX": _Operation("warp", lambda a, height, width: (1, a, 0, 0, 1, 0), _up_to(0.3)),
    "ShearY": _Operation("warp", lambda a, height, width: (1, 0, 0, a, 1, 0), _up_to(0.3)),
    "TranslateX": _Operation("warp", lambda a, height, width: (1, 0, a, 0, 1, 0), _pixels),
    "TranslateY": _Operation("warp", lambda a, height, width: (1, 0, 0, 0, 1, a), _pixels),
    "TranslateXRel": _Operation("warp", lambda a, height, width: (1, 0, a * width, 0, 1, 0), _up_to(0.45)),
    "TranslateYRel": _Operation("warp", lambda a, height, width: (1, 0, 0, 0, 1, a * height), _up_to(0.45)),
}
NAMES = tuple(_OPERATIONS)

# The operations that a config string picks from, with their weights under `w0`.
_WEIGHTS = {
    **dict.fromkeys(["AutoContrast", "Color", "Sharpness"], 0.025),
    **dict.fromkeys(["Equalize", "Solarize", "SolarizeAdd", "Contrast", "Brightness"], 0.005),
    **dict.fromkeys(["Invert", "Posterize"], 0.0),
    **dict.fromkeys(["ShearX", "ShearY"], 0.2),
    **dict.fromkeys(["TranslateXRel", "TranslateYRel"], 0.1),
    "Rotate": 0.3,
}
_FIELD = re.compile(r"(?P<m>m\d+)|(?P<n>n\d+)|(?P<mstd>mstd(\d+\.?\d*|\.\d+))|(?P<inc>inc[01])|(?P<w>w0)", re.ASCII)


@dataclasses.dataclass(frozen=True)
class Policy:
    """What RandAugment draws from.

    Attributes:
        magnitude: The mean strength, on a scale of 0 to 10.
        layers: How many operations are picked. Each then runs with probability 0.5.
        magnitude_std: The standard deviation of the strength.
        increasing: Whether to use the variants whose effect grows with the magnitude.
        weighted: Whether to pick by `weights` without replacement, rather than uniformly with replacement.
        names: The operations to pick from.
    """

    magnitude: int
    layers: int
    magnitude_std: float
    increasing: bool
    weighted: bool
    names: tuple[str, ...]

    @classmethod
    def parse(cls, config: str, names: Sequence[str] | None = None) -> "Policy":
        """Reads a string such as "rand-m7-n4-mstd0.5-inc1". `names` replaces the usual fifteen operations."""
        head, *parts = str(config).split("-")
        matches = [_FIELD.fullmatch(part) for part in parts]
        fields = {key: match[0].removeprefix(key) for match in matches if match and (key := match.lastgroup)}
        if head != "rand" or len(fields) < len(parts):
            raise ConfigError(
                f"Cannot read the RandAugment config {config!r}. Write 'rand', then at most one each of -m<integer>, "
                "-n<integer>, -mstd<number>, -inc0 or -inc1, and -w0, as in 'rand-m7-n4-mstd0.5-inc1'."
            )
        increasing = fields.get("inc") == "1"
        names = tuple(_WEIGHTS if names is None else names)
        for name in names:
            check_choice("RandAugment operation", name, NAMES)
        if increasing:
            names = tuple(f"{name}Increasing" if f"{name}Increasing" in NAMES else name for name in names)
        magnitude, layers, std = int(fields.get("m", 10)), int(fields.get("n", 2)), float(fields.get("mstd", 0))
        policy = cls(magnitude, layers, std, increasing, "w" in fields, names)
        available = np.count_nonzero(policy.weights)
        if not available or (policy.weighted and layers > available):
            raise ConfigError(f"{config!r} picks {layers} operations, but only {available} can be picked.")
        return policy

    @property
    def weights(self) -> list[float]:
        """How likely each of `names` is to be picked, in proportion."""
        return [_WEIGHTS.get(name.removesuffix("Increasing"), 0) if self.weighted else 1 for name in self.names]


class Draws(NamedTuple):
    """The operations of R clips, in the order that they run. Each field is [R, layers].

    Attributes:
        operations: int32 positions in NAMES, or SKIPPED.
        arguments: float64.
        bicubic: bool. False means bilinear.
    """

    operations: Any
    arguments: Any
    bicubic: Any


def argument_of(name: str, magnitude: float, sign: int, crop_size: int) -> float:
    """Returns an operation's argument at a magnitude, which is clipped to 0..10. `crop_size` scales TranslateX/Y."""
    return _OPERATIONS[name].argument(min(max(magnitude, 0), _MAX_MAGNITUDE) / _MAX_MAGNITUDE, sign, crop_size)


@kernel("rand_augment_arguments")
def _arguments(operations: np.ndarray, magnitudes: np.ndarray, signs: np.ndarray, crop_size: int) -> np.ndarray:
    draws = zip(operations.flat, magnitudes.flat, signs.flat, strict=True)
    arguments = [argument_of(NAMES[operation], magnitude, sign, crop_size) for operation, magnitude, sign in draws]
    return np.array(arguments, np.float64).reshape(operations.shape)


def draw(seed: Any, policy: Policy, clips: int, *, interpolation: str, crop_size: int) -> Draws:
    """Draws the operations of `clips` clips, independently."""
    check_choice("interpolation", interpolation, INTERPOLATIONS)
    shape = [clips, policy.layers]
    if policy.weighted:
        # Ranking by log(uniform) / weight picks in proportion to the weights, without replacement.
        keys = tf.math.log(seeds.uniform(seeds.fold(seed, "pick"), shape=[clips, len(policy.names)]))
        picks = tf.math.top_k(keys / np.array(policy.weights), policy.layers).indices
    else:
        picks = seeds.integer(seeds.fold(seed, "pick"), 0, len(policy.names) - 1, shape=shape)
    operations = tf.gather([NAMES.index(name) for name in policy.names], picks)
    magnitudes = tf.random.stateless_normal(
        shape, seeds.fold(seed, "magnitude"), policy.magnitude, policy.magnitude_std, tf.float64
    )
    runs, positive, bicubic = tf.unstack(seeds.coin(seeds.fold(seed, "coins"), 0.5, shape=[3, *shape]))
    signs = tf.where(positive, 1, -1)
    return Draws(
        tf.where(runs, operations, SKIPPED),
        _arguments(operations, magnitudes, signs, crop_size, returns=tf.TensorSpec(shape, tf.float64)),
        bicubic if interpolation == "random" else tf.fill(shape, interpolation == "bicubic"),
    )


def apply(frames: Any, draws: Draws, boxes: Any = None) -> tf.Tensor:
    """Augments R clips. All frames of a clip share its draws, but statistics are each frame's own.

    Args:
        frames: uint8 [R, T, H, W, 3], or [1, T, H, W, 3] for R copies of one clip.
        draws: From `draw`.
        boxes: int32 [R, n, 4], as (top, left, height, width): all that will be kept of each clip. Only the pixels in
            these boxes are sure to be augmented, which saves about half the work. By default, whole frames.

    Returns:
        uint8 [R, T, H, W, 3], within a level of Pillow's result for each operation.
    """
    frames, operations = tf.convert_to_tensor(frames), tf.convert_to_tensor(draws.operations, tf.int32)
    clips = operations.shape[0]
    if boxes is None:
        boxes = tf.broadcast_to(tf.pad(tf.shape(frames)[2:4], [[2, 0]]), [clips, 1, 4])
    arguments = tf.convert_to_tensor(draws.arguments, tf.float64)
    spec = tf.TensorSpec([clips, *frames.shape[1:]], tf.uint8)
    return _apply(frames, operations, arguments, draws.bicubic, boxes, returns=spec)


@kernel("rand_augment")
def _apply(
    frames: np.ndarray, operations: np.ndarray, arguments: np.ndarray, bicubic: np.ndarray, boxes: np.ndarray
) -> np.ndarray:
    out = buffers.empty((len(operations), *frames.shape[1:]), np.uint8)
    out[...] = frames
    for clip, kept, *draws in zip(out, boxes, operations.tolist(), arguments.tolist(), bicubic.tolist(), strict=True):
        chain = [(_OPERATIONS[NAMES[index]], *rest) for index, *rest in zip(*draws, strict=True) if index != SKIPPED]
        region = Region(*kept[:, :2].min(axis=0).tolist(), *(kept[:, :2] + kept[:, 2:]).max(axis=0).tolist())
        _augment(clip, chain, region.grown(0, *clip.shape[1:3]))
    return out


def _augment(frames: np.ndarray, chain: list[tuple[Any, ...]], region: Region) -> None:
    """Makes `region` of [T, H, W, 3] what it is after the chain, asking of earlier operations only what it needs."""
    if not chain or not region.of(frames).size:
        return
    height, width = frames.shape[1:3]
    *earlier, (operation, argument, bicubic) = chain
    if operation.kind == "warp":
        matrix = operation.function(argument, height, width)
        _augment(frames, earlier, warping.source_region(matrix, region, height, width))
        warping.warp(frames, matrix, region, bicubic=bicubic, fill=_FILL)
    elif operation.kind == "filter":
        region = region.grown(1, height, width)
        _augment(frames, earlier, region)
        operation.function(region.of(frames), argument)
    else:
        photometric.look_up(region.of(frames), _merged_tables(frames, chain, region))


def _merged_tables(frames: np.ndarray, chain: list[tuple[Any, ...]], region: Region) -> np.ndarray:
    """Runs the chain up to the look-ups at its end, and returns one table for those."""
    *earlier, (operation, argument, _) = chain
    if operation.kind == "statistics":
        _augment(frames, earlier, Region(0, 0, *frames.shape[1:3]))
        return operation.function(frames, argument)
    if earlier and earlier[-1][0].kind in ("table", "statistics"):
        return operation.function(argument)[_merged_tables(frames, earlier, region)]
    _augment(frames, earlier, region)
    return operation.function(argument)
