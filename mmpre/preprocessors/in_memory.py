"""Lets the steps work on an ordinary seqio Task's examples, which hold their media rather than name files."""

import base64
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from mmpre.core import steps
from mmpre.core.plans import ImagePlan, VideoPlan, plans_in
from mmpre.core.rejection import error_of
from mmpre.core.steps import Example, Step
from mmpre.errors import MediaError
from mmpre.media.blobs import Blob
from mmpre.media.clips import MediaInfo
from mmpre.media.images import image_size
from mmpre.media.locators import HIDDEN, register_scheme
from mmpre.media.video.frame_folders import FOLDER_FPS, ImageClip
from mmpre.ops import decoding
from mmpre.preprocessors.expectations import length_of

_FRAMES_PREFIX = f"{HIDDEN}frames:"
_NAME = "the example's frames"


def holds_pixels(value: tf.Tensor) -> bool:
    """Returns whether a feature is uint8 [H, W, C] or [T, H, W, C]."""
    return value.dtype == tf.uint8 and value.shape.rank in (3, 4)


def as_locator(value: tf.Tensor) -> tf.Tensor:
    """Returns what the decoders can open, for pixels or for a vector of encoded frames. Nothing is lost."""
    if value.dtype == tf.uint8:
        value = tf.io.encode_png(value, compression=0)
    if not value.shape.rank:
        return value
    return _FRAMES_PREFIX + tf.strings.reduce_join(tf.io.encode_base64(value, pad=True), separator=",")


def _open_frames(locator: str) -> ImageClip:
    if not (frames := list(filter(None, locator.removeprefix(_FRAMES_PREFIX).split(",")))):
        raise MediaError(_NAME, "there are none. Leave the example out.", "empty")

    def read(number: int) -> Blob:
        return Blob.from_bytes(base64.urlsafe_b64decode(frames[number]), f"{_NAME} (frame {number})")

    count, size = len(frames), image_size(read(0), orient=False)
    seconds = np.arange(count) / FOLDER_FPS
    info = MediaInfo(count, *size, FOLDER_FPS, seconds, count / FOLDER_FPS, has_video=True, video_codec="images")
    return ImageClip(_NAME, info, read)


def _on_pixels(step: Step, example: Example, run: Callable[[Example], Example]) -> Example:
    """Carries a plan step out at once if its feature holds pixels, by planning and decoding them around it."""
    key = step.all_settings.get("key")
    is_probe, is_planned = "column" in step.all_settings, any(plan.key == key for plan in plans_in(example))
    if is_probe or is_planned or key not in example or not holds_pixels(pixels := tf.convert_to_tensor(example[key])):
        return run(example)
    size, path = [length_of(pixels, -3), length_of(pixels, -2)], as_locator(pixels)
    if pixels.shape.rank == 3:
        image = ImagePlan(run(ImagePlan(example, key).start(path, size, orient=False)), key)
        return image.decoded(*decoding.decode_planned_image(image, error_of(image.example), alpha="white"))
    timeline = {"frames": tf.range(length_of(pixels, 0)), "fps": tf.constant(FOLDER_FPS, tf.float64)}
    video = VideoPlan(run(VideoPlan(example, key).start(path, size, template="", with_audio=False, **timeline)), key)
    return video.decoded(*decoding.decode_frames(video, error_of(video.example)))


register_scheme(_FRAMES_PREFIX, _open_frames)
steps.AROUND_LONE_STEPS["plan"] = _on_pixels
