"""Plans: what will be decoded of a file, decided from its header alone.

A probing step starts a plan that holds the whole file, later plan steps narrow it, and a decode step carries it out. A
plan belongs to the feature `key` that it will become, so an example may hold several. Its fields travel among the
example's features, under names that only this module knows. The classes are views of those features: a method that
changes a plan returns a new example.

A size is int32 (height, width), and a box is int32 (top, left, height, width). Sizes and lengths travel as the shapes
of empty tensors, so that one which is fixed stays static through any step.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import tensorflow as tf

from mmpre import limits
from mmpre.core.rejection import reject
from mmpre.errors import ConfigError

Example = dict[str, Any]

_CROP_FIELDS = ("crop_boxes", "crop_scaled_sizes", "crop_corners", "crop_source")
# Audio is decoded at its file's rate if that is higher, which a plan does not know.
_MOST_AUDIO_BYTES_PER_SECOND = 4 * 384_000


class Crops(NamedTuple):
    """How each of R repeats is cut from the same frames: take a box, resize it, keep a window of that, mirror it.

    Attributes:
        boxes: [R, T, 4], a box for each frame.
        scaled_sizes: [R, 2], to which the boxes are resized.
        corners: [R, 2], the (top, left) of the window in the resized box.
        flipped: bool [R].
    """

    boxes: Any
    scaled_sizes: Any
    corners: Any
    flipped: Any


@dataclasses.dataclass(frozen=True)
class _Plan:
    example: Example
    key: str

    _PROBE: ClassVar[str]
    _MARK: ClassVar[str]  # The field that is there from the probe to the decode.
    _FILE: ClassVar[str]
    _UNTIL_DECODED: ClassVar[tuple[str, ...]]
    # Users' steps and outputs know the fields of this key by their bare names, such as `frames` and `sample_rate`.
    _BARE_KEY: ClassVar[str] = ""

    def _name(self, field: str) -> str:
        return field if self.key == self._BARE_KEY else f"{self.key}_{field}"

    def _has(self, field: str) -> bool:
        return self._name(field) in self.example

    def _get(self, field: str) -> Any:
        if not self._has(field):
            raise _missing(self.key, self._PROBE)
        return self.example[self._name(field)]

    def _set(self, **fields: Any) -> Example:
        return {**self.example, **{self._name(field): value for field, value in fields.items()}}

    def _drop(self, *fields: str) -> Example:
        names = {self._name(field) for field in fields}
        return {name: value for name, value in self.example.items() if name not in names}

    def _on(self, example: Example) -> Self:
        return type(self)(example, self.key)

    def _expect(self, field: str, rate: float) -> Example:
        if not rate > 0:
            raise ConfigError(f"{field} must be positive, not {rate!r}.")
        if not self._has(field):
            return self.example
        message = (
            f"it is read with {field} {{}}, but a later step expects {rate:g}. Set the macro {field.upper()}, "
            f"or give {self._PROBE} and every later step the same {field}."
        )
        found = self._get(field)
        return reject(self.example, tf.abs(_float(found) - rate) > 1e-3, message, found)

    @property
    def exists(self) -> bool:
        """Whether the feature is planned and not yet decoded."""
        return self._has(self._MARK)

    @property
    def path(self) -> tf.Tensor:
        return self._get(self._FILE)

    def decoded(self, values: tf.Tensor, error: tf.Tensor) -> Example:
        """Ends the plan with its feature. Rates, frame numbers and what is left for tensor steps stay."""
        return {**self._drop(*self._UNTIL_DECODED), self.key: values, "error": error}


class PixelPlan(_Plan):
    """What videos and images share. The whole frame is scaled, a box is cut from that, and the box is mirrored."""

    _FILE = "pixel_file"
    _UNTIL_DECODED: ClassVar[tuple[str, ...]] = (
        "pixel_file",
        "picture",
        "scaled_size",
        "scale_method",
        "corner",
        "flipped",
    )

    def _start(self, path: Any, size: Any, method: str) -> Example:
        return self._on(self._set(pixel_file=path, flipped=tf.constant(False))).scale(size, method)

    @property
    def size(self) -> tf.Tensor:
        """The size of the frame as planned so far."""
        return tf.shape(self._get("picture"))[:2]

    @property
    def static_size(self) -> tf.TensorShape:
        return self._get("picture").shape[:2]

    @property
    def scaled_size(self) -> tf.Tensor:
        """The size to which the whole frame is scaled, before any crop."""
        return self._get("scaled_size")

    @property
    def scale_method(self) -> tf.Tensor:
        return self._get("scale_method")

    @property
    def box(self) -> tf.Tensor:
        """What is kept of the scaled frame."""
        return tf.concat([self.example.get(self._name("corner"), [0, 0]), self.size], axis=0)

    @property
    def flipped(self) -> tf.Tensor:
        return self._get("flipped")

    @property
    def output_size(self) -> tuple[int, int] | None:
        """The size that `resize_to` has planned, if any."""
        return tuple(self._get("output_size").shape[:2]) if self._has("output_size") else None

    def _exceeds(self, frames: Any, allowed: limits.Limits) -> tf.Tensor:
        return (
            (_float(frames) > allowed.example_frames)
            | (3 * _float(frames) * tf.reduce_prod(_float(self.size)) > allowed.example_bytes)
            | (tf.reduce_prod(_float(self.scaled_size)) > allowed.frame_pixels)
        )

    def scale(self, size: Any, method: str) -> Example:
        """Plans to scale the whole frame, in place of any earlier scaling."""
        if self._has("corner"):
            raise ConfigError("It must come before any crop. Swap them in the recipe.")
        size_tensor = tf.convert_to_tensor(size, tf.int32)
        return self._set(picture=_shaped(size[0], size[1]), scaled_size=size_tensor, scale_method=tf.constant(method))

    def crop(self, top: Any, left: Any, height: Any, width: Any) -> Example:
        """Plans to keep a box of the frame as planned so far. A box that does not fit makes the row bad."""
        if self.output_size:
            raise ConfigError("It would move the box of an earlier crop that is resized. Plan that crop last.")
        size, corner = self.size, tf.cast(tf.stack([top, left]), tf.int32)
        example = reject(
            self.example,
            tf.reduce_any((corner < 0) | (corner + tf.stack([height, width]) > size)),
            "its {}x{} frame (width x height) is too small for a {}x{} crop. "
            "Resize it first (SHORT_SIDE), or crop less.",
            *(size[1], size[0], width, height),
            kind="too_small",
        )
        left = tf.where(self.flipped, size[1] - width - corner[1], corner[1])
        corner = self.example.get(self._name("corner"), 0) + tf.stack([corner[0], left])
        return self._on(example)._set(corner=corner, picture=_shaped(height, width))

    def flip(self, condition: Any) -> Example:
        """Plans to mirror the frame as planned so far, if the scalar `condition` holds."""
        return self._set(flipped=self.flipped ^ condition)

    def resize_to(self, size: Sequence[int]) -> Example:
        """Plans the fixed size to which the crop is brought after it is cut."""
        return self._set(output_size=_shaped(*size))

    def resized(self, pixels: tf.Tensor) -> Example:
        """Replaces the feature with its pixels at `output_size`, which ends that part of the plan."""
        return {**self._drop("output_size", "repeat_flipped", *_CROP_FIELDS), self.key: pixels}


@dataclasses.dataclass(frozen=True)
class ImagePlan(PixelPlan):
    """The plan of one still image."""

    key: str = "image"

    _PROBE = "probe_image"
    _MARK = "oriented"
    _UNTIL_DECODED = (*PixelPlan._UNTIL_DECODED, "oriented", "output_size", "output_method")

    def start(self, path: Any, size: Any, *, orient: bool) -> Example:
        """Plans the whole image. `orient` turns it as its EXIF data says."""
        return self._on(self._set(oriented=tf.constant(orient)))._start(path, size, "pillow")

    @property
    def orient(self) -> tf.Tensor:
        return self._get("oriented")

    @property
    def output_method(self) -> Any:
        return self.example.get(self._name("output_method"), "pillow")

    def resize_to(self, size: Sequence[int], method: str = "pillow") -> Example:
        """Plans the fixed size to which the decoder brings the crop, and how."""
        return self._on(super().resize_to(size))._set(output_method=tf.constant(method))


@dataclasses.dataclass(frozen=True)
class VideoPlan(PixelPlan):
    """The plan of a video's frames.

    The decoder cuts one box for all of them. Boxes that differ by repeat or by frame, and the resize to `output_size`,
    are left to tensor steps, so that augmentations can come between.
    """

    key: str = "video"

    _BARE_KEY = "video"
    _PROBE = "probe_clip"
    _MARK = "frame_template"
    _UNTIL_DECODED = (*PixelPlan._UNTIL_DECODED, "frame_template", "with_audio")

    def start(self, path: Any, size: Any, *, frames: Any, fps: Any, template: str, with_audio: bool) -> Example:
        """Plans these frames, whole. `with_audio` says that `audio` comes from the same file, and is decoded too."""
        fields = {"with_audio": tf.constant(True)} if with_audio else {}
        example = self._set(frames=frames, fps=fps, frame_template=tf.constant(template), **fields)
        return self._on(example)._start(path, size, "ffmpeg")

    @property
    def frames(self) -> tf.Tensor:
        """int32 [..., T]: the file's numbers of the frames to decode."""
        return self._get("frames")

    @property
    def fps(self) -> tf.Tensor:
        """float64."""
        return self._get("fps")

    @property
    def template(self) -> tf.Tensor:
        """The names of the frames in a folder."""
        return self._get("frame_template")

    @property
    def audio(self) -> "AudioPlan":
        """The plan of the video's own audio track: `audio` for the key "video", and else `{key}_audio`."""
        return AudioPlan(self.example, self._name("audio"))

    @property
    def with_audio(self) -> bool:
        return self._has("with_audio")

    def with_frames(self, frames: Any) -> Example:
        """Plans these of the file's frames. Take them from `frames`."""
        return self._set(frames=frames)

    def with_fps(self, fps: float) -> Example:
        return self._set(fps=tf.constant(fps, tf.float64))

    def expect_fps(self, fps: float) -> Example:
        """Rejects an example with another rate. Steps take rates as settings because their shapes depend on them."""
        return self._expect("fps", fps)

    @property
    def segments_key(self) -> str | None:
        """The feature, int32 [S, L], that cuts the decoded frames into segments, if a step has planned some."""
        return self._name("segment_frames") if self._has("segment_frames") else None

    def with_segments(self, index: Any) -> Example:
        return self._set(segment_frames=index)

    @property
    def has_repeats(self) -> bool:
        """Whether repeats or their crops are planned."""
        return self._has("repeat_flipped") or self._has("crop_boxes")

    @property
    def repeats(self) -> int:
        """How many clips are cut from the same decoded frames."""
        return self._repeat_flipped.shape[0]

    @property
    def _repeat_flipped(self) -> tf.Tensor:
        return self.example.get(self._name("repeat_flipped"), tf.constant([False]))

    @property
    def crops(self) -> Crops | None:
        """What `crop_repeats` and `flip_repeats` have planned, if anything."""
        if not self._has("crop_boxes"):
            return None
        return Crops(*map(self._get, _CROP_FIELDS[:3]), self._repeat_flipped)  # type: ignore[call-arg]

    @property
    def crops_source_size(self) -> tf.TensorShape:
        """The static size of the frames that `crops` were planned for."""
        return self._get("crop_source").shape[:2]

    def repeat(self, repeats: int) -> Example:
        if self.crops:
            raise ConfigError("It must come before the crop. Swap them in the recipe.")
        return self._set(repeat_flipped=tf.zeros([repeats], tf.bool))

    def flip_repeats(self, chosen: Any) -> Example:
        """Plans to mirror the repeats for which `chosen`, bool [R], holds."""
        return self._set(repeat_flipped=self._repeat_flipped ^ chosen)

    def crop_repeats(self, boxes: Any, size: Sequence[int], *, scaled_sizes: Any = None, corners: Any = 0) -> Example:
        """Plans `Crops` of `size`. The arguments broadcast, and by default each box is resized to just that size."""
        if self.crops:
            raise ConfigError("A crop has been planned already. Keep one of random_resized_crop and jitter_short_side.")
        # A crop of the whole frame, so that a later resize, which would move the boxes, is refused.
        plan = self._on(self._on(self.crop(0, 0, *tf.unstack(self.size))).resize_to(size))
        return plan._set(
            crop_boxes=tf.broadcast_to(boxes, [self.repeats, self.clip_length, 4]),
            crop_scaled_sizes=tf.broadcast_to(size if scaled_sizes is None else scaled_sizes, [self.repeats, 2]),
            crop_corners=tf.broadcast_to(corners, [self.repeats, 2]),
            crop_source=plan._get("picture"),
        )

    @property
    def clip_length(self) -> int:
        """The number of frames. Raises ConfigError unless they are one clip of a fixed length."""
        if self.frames.shape.rank != 1 or self.frames.shape[0] is None:
            raise ConfigError("It must come after a step that samples a fixed number of frames, such as sample_sparse.")
        return self.frames.shape[0]


@dataclasses.dataclass(frozen=True)
class AudioPlan(_Plan):
    """The plan of a run of mono samples, from an audio file or from the track of a video."""

    key: str = "audio"

    _BARE_KEY = "audio"
    _PROBE = "probe_clip or probe_audio"
    _MARK = "sound"
    _FILE = "sound_file"
    _UNTIL_DECODED = ("sound", "sound_file")

    def start(self, path: Any, *, first_sample: Any, length: Any, sample_rate: int) -> Example:
        """Plans `length` samples from the file's `first_sample`."""
        length, rate = _shaped(tf.cast(length, tf.int32)), tf.constant(sample_rate)
        return self._set(sound_file=path, audio_start=first_sample, sound=length, sample_rate=rate)

    @property
    def first_sample(self) -> tf.Tensor:
        """int64, counted in the file."""
        return self._get("audio_start")

    @property
    def length(self) -> Any:
        """The planned samples, padding included: an int if that is static, else an int32 tensor."""
        samples = self._get("sound")
        return tf.shape(samples)[0] if samples.shape[0] is None else samples.shape[0]

    @property
    def is_padded(self) -> bool:
        """Whether the plan may run past the end of the audio, so that its feature needs a mask."""
        return self._has("unpadded_samples")

    @property
    def unpadded_length(self) -> Any:
        """How many of the planned samples come from the file."""
        return self._get("unpadded_samples") if self.is_padded else self.length

    @property
    def sample_rate(self) -> tf.Tensor:
        """int32."""
        return self._get("sample_rate")

    def crop(self, start: Any, length: Any, *, pad: bool = False) -> Example:
        """Plans `length` samples from sample `start` of the plan so far. Unless they may `pad`, they must fit."""
        fields = {"audio_start": self.first_sample + tf.cast(start, tf.int64), "sound": _shaped(length)}
        if pad or self.is_padded:
            fields["unpadded_samples"] = tf.clip_by_value(self.unpadded_length - tf.cast(start, tf.int32), 0, length)
        return self._set(**fields)

    @property
    def mask_key(self) -> str:
        """The feature, bool and as long as the audio's last axis, that is false on padding. See `is_padded`."""
        return f"{self.key}_mask"

    def decoded(self, values: tf.Tensor, error: tf.Tensor) -> Example:
        mask = {self.mask_key: tf.range(self.length) < self.unpadded_length} if self.is_padded else {}
        return super().decoded(values, error) | mask

    def retimed(self, values: tf.Tensor, stride: float = 1, *, span: int = 1) -> Example:
        """Replaces the decoded feature, and its mask, where a place on the last axis stands for `stride` old ones.

        A place is real if the `span` old ones from its start are. With 0, one right at the end of the real part is too.
        """
        if not self.is_padded:
            return {**self.example, self.key: values}
        real = tf.math.count_nonzero(self.example[self.mask_key], dtype=tf.float64) + float(1 - span)
        return {**self.example, self.key: values, self.mask_key: _float(tf.range(values.shape[-1])) * stride < real}

    def with_sample_rate(self, sample_rate: int) -> Example:
        return self._set(sample_rate=tf.constant(sample_rate))

    def expect_sample_rate(self, sample_rate: int) -> Example:
        """Rejects an example with another rate. Steps take rates as settings because their shapes depend on them."""
        return self._expect("sample_rate", sample_rate)

    @property
    def segments_key(self) -> str | None:
        """The feature, int32 [S, L], that cuts the decoded samples into segments, if a step has planned some."""
        return self._name("segment_samples") if self._has("segment_samples") else None

    def with_segments(self, index: Any) -> Example:
        return self._set(segment_samples=index)


def pixel_plan(example: Example, key: str) -> ImagePlan | VideoPlan:
    """Returns the plan of `key`, for steps that take either an image or a video."""
    image, video = ImagePlan(example, key), VideoPlan(example, key)
    if not (image.exists or video._has("picture")):
        raise _missing(key, "probe_clip or probe_image")
    return image if image.exists else video


def plans_in(example: Example) -> list[VideoPlan | AudioPlan | ImagePlan]:
    """Returns every plan that is yet to be decoded. `example` may also be an element spec."""
    plans = (
        kind(example, name.removesuffix(kind._MARK)[:-1] or kind._BARE_KEY)
        for kind in (VideoPlan, AudioPlan, ImagePlan)
        for name in example
        if name.endswith(kind._MARK)
    )
    return [plan for plan in plans if plan.exists and plan._has(plan._FILE)]


def may_exceed_limits(example: Example) -> tf.Tensor:
    """Returns whether decoding the example's plans may pass a limit on one example."""
    allowed, excessive = limits.current(), tf.constant(False)
    for plan in plans_in(example):
        if isinstance(plan, AudioPlan):
            seconds = _float(plan.length) / _float(plan.sample_rate)
            excessive |= seconds * _MOST_AUDIO_BYTES_PER_SECOND > allowed.example_bytes
        else:
            excessive |= plan._exceeds(tf.size(plan.frames) if isinstance(plan, VideoPlan) else 1, allowed)
    return excessive


def _missing(key: str, probe: str) -> ConfigError:
    return ConfigError(
        f"It needs a plan for `{key}`, which nothing before it makes. Put it after {probe} and before the decode, and "
        "give them all the same key."
    )


def _shaped(*sides: Any) -> tf.Tensor:
    return tf.zeros([*sides, 0], tf.uint8)


def _float(value: Any) -> tf.Tensor:
    return tf.cast(value, tf.float64)
