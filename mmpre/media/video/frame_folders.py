"""Clips whose frames are separate images: a folder of JPEG files, or the frames of a cache."""

import dataclasses
import re
from collections.abc import Callable, Iterator

import numpy as np

from mmpre import limits, storage
from mmpre.errors import ConfigError, MediaError
from mmpre.media.blobs import Blob, reading
from mmpre.media.clips import Box, MediaInfo, Numbers, Size, check_pixels, checked_numbers, crop, no_audio
from mmpre.media.images import image_size, read_image
from mmpre.media.scaling import ANTIALIASED, resize_frame
from mmpre.media.suffixes import IMAGE_SUFFIXES, suffix_of

FOLDER_FPS = 30.0  # A folder does not say.


class ImageClip:
    """A `Clip` without audio, whose frame `i` is the encoded image `read_frame(i)`. EXIF orientation is ignored.

    Args:
        name: What errors call the clip.
        info: Its description. An image of another size is scaled to `info`'s, unless a `size` is asked for.
        read_frame: Gives an image's bytes, or a Blob, which names it in errors. Several threads may call it at once.
    """

    def __init__(self, name: str, info: MediaInfo, read_frame: Callable[[int], bytes | Blob]) -> None:
        self.name = name
        self.info = info
        self.read_frame = read_frame

    def frames(self, numbers: Numbers, *, size: Size | None = None, box: Box | None = None) -> Iterator[np.ndarray]:
        """See `Clip.frames`."""
        wanted = checked_numbers(self.name, self.info, numbers).tolist()
        height, width = size or (self.info.height, self.info.width)
        check_pixels(self.name, height, width)
        return (crop(resize_frame(self._decode(number), (height, width), ANTIALIASED), box) for number in wanted)

    def audio_length(self, rate: int) -> int:
        """See `Clip.audio_length`."""
        return 0

    def audio(self, rate: int, start: int = 0, count: int | None = None) -> np.ndarray:
        """See `Clip.audio`."""
        raise no_audio(self.name)

    def _decode(self, number: int) -> np.ndarray:
        found = self.read_frame(number)
        blob = found if isinstance(found, Blob) else Blob.from_bytes(found, f"{self.name} (frame {number})")
        return read_image(blob, orient=False)


@dataclasses.dataclass(frozen=True)
class _Folder:
    """Reads frames by a template numbered from `first`, or else by their listed names."""

    path: str
    template: str
    first: int
    names: tuple[str, ...]

    def __call__(self, number: int) -> Blob:
        path = storage.join(self.path, self.names[number] if self.names else self.template.format(self.first + number))
        with reading(path):
            return Blob.from_bytes(storage.read_bytes(path), path)


def open_folder(path: str, template: str) -> ImageClip:
    """Returns a folder's frames: those that `template` names, or else all its images in natural order.

    The highest number that fits the template gives the length, so a frame missing before it is an error when read.
    """
    with reading(path):
        listed = storage.list_folder(path)
    if numbers := _numbers(listed, template):
        first = min(1, *numbers)
        folder, count = _Folder(path, template, first, ()), max(numbers) - first + 1
    else:
        names = [name for name in listed if suffix_of(name) in IMAGE_SUFFIXES and not name.startswith(".")]
        stills = [name for name in names if suffix_of(name) not in (".gif", ".apng")]  # Frames may have a preview.
        if names and not stills:
            raise MediaError(path, f"is a folder of animations, such as {names[0]}. Name each as a clip.", "not_media")
        names = stills
        folder, count = _Folder(path, template, 0, tuple(sorted(names, key=natural_key))), len(names)
    if not count:
        raise MediaError(path, "is a folder without images. Name a video, or a folder of its frames.", "empty")
    limits.check(path, "file_packets", count, "the number of frames")
    height, width = image_size(folder(0), orient=False)
    seconds = np.arange(count) / FOLDER_FPS
    info = MediaInfo(
        count, height, width, FOLDER_FPS, seconds, count / FOLDER_FPS, has_video=True, video_codec="images"
    )
    return ImageClip(path, info, folder)


def _numbers(names: list[str], template: str) -> list[int]:
    """Returns the numbers for which the template gives one of the names."""
    parts = re.fullmatch(r"([^{}]*)\{0?(?::\d*d?)?\}([^{}]*)", template)
    if parts is None:
        raise ConfigError(f"The frame template {template!r} needs one place for a number, as in 'img_{{:05}}.jpg'.")
    pattern = f"^({re.escape(parts[1])} *([0-9]+){re.escape(parts[2])})$"
    found = [(name, int(digits)) for name, digits in re.findall(pattern, "\n".join(names), re.MULTILINE)]
    return [number for _, number in found] if found and template.format(found[0][1]) == found[0][0] else []


def natural_key(name: str) -> list[str | int]:
    """Sorts "2.jpg" before "10.jpg"."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]
