"""Animated WebP and AVIF as clips. Pillow decodes them; FFmpeg reads GIF and APNG as it does any video."""

from collections.abc import Iterator

import numpy as np

from mmpre import limits
from mmpre.errors import MediaError
from mmpre.media.blobs import Blob, BlobFile
from mmpre.media.clips import Box, MediaInfo, Numbers, Size, check_pixels, checked_numbers, crop, no_audio
from mmpre.media.containers.ffmpeg import Budget
from mmpre.media.image_modes import to_rgb
from mmpre.media.images import open_image
from mmpre.media.scaling import ANTIALIASED, resize_frame

FORMATS = ("WEBP", "AVIF")
_UNSTATED_MILLISECONDS = 100  # How long browsers show a frame that has no duration.


class AnimationClip:
    """A `Clip` without audio, laid on white. Opening it decodes every frame, as only that tells their times."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        budget, durations = Budget(blob.name), []
        with open_image(BlobFile(blob), whole=True) as image:
            count = getattr(image, "n_frames", 1)
            limits.check(blob.name, "file_packets", count, "the number of frames")
            for number in range(count):
                budget.check()
                image.seek(number)
                image.load()
                durations.append(image.info.get("duration") or _UNSTATED_MILLISECONDS)
            if not durations:
                raise MediaError(blob.name, "holds no frames. Download it again, or leave it out.", "empty")
            ends = np.cumsum(durations) / 1000
            self.info = MediaInfo(
                num_frames=count,
                height=image.height,
                width=image.width,
                fps=1000 * count / sum(durations),
                frame_seconds=np.append(0.0, ends[:-1]),
                duration_seconds=float(ends[-1]),
                constant_rate=max(durations) - min(durations) <= 1,  # They are rounded to milliseconds.
                has_video=True,
                video_codec="webp" if image.format == "WEBP" else "av1",
            )

    def frames(self, numbers: Numbers, *, size: Size | None = None, box: Box | None = None) -> Iterator[np.ndarray]:
        """See `Clip.frames`."""
        wanted = checked_numbers(self.blob.name, self.info, numbers).tolist()
        height, width = size or (self.info.height, self.info.width)
        check_pixels(self.blob.name, height, width)
        return (crop(resize_frame(pixels, (height, width), ANTIALIASED), box) for pixels in self._decode(wanted))

    def audio_length(self, rate: int) -> int:
        """See `Clip.audio_length`."""
        return 0

    def audio(self, rate: int, start: int = 0, count: int | None = None) -> np.ndarray:
        """See `Clip.audio`."""
        raise no_audio(self.blob.name)

    def _decode(self, numbers: list[int]) -> Iterator[np.ndarray]:
        with open_image(BlobFile(self.blob), whole=True) as image:
            for number in numbers:
                image.seek(number)
                yield np.array(to_rgb(self.blob.name, image, "white"))
