"""Decodes chosen frames of an indexed video.

Each packet goes to the decoder under its own number in place of a timestamp, so every frame that comes out says
which it is. A frame that is missing, out of order or patched up by the decoder is never passed on.
"""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter
from PIL import Image

from mmpre.errors import MediaError
from mmpre.media.blobs import Blob
from mmpre.media.clips import Box, Size, check_pixels, corrupt, crop
from mmpre.media.containers.ffmpeg import Budget
from mmpre.media.containers.packets import PacketReader, new_decoder
from mmpre.media.image_modes import to_rgb
from mmpre.media.index import PLACEHOLDER_BYTES, Video
from mmpre.media.video.bitstreams import has_hole

_DEEPEST_REORDER = 15
_MOST_ATTEMPTS = 4
_BURST_FRAMES, _BURST_PIXELS = 16, 1 << 21
# Others gain nothing, or (AV1, VP9) mean something else by it.
_SKIPPING_CODECS = frozenset({"h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4"})
# Without a frame to predict from, these decoders make up a grey one, and do not say so.
GUESSING_CODECS = frozenset({"hevc", "mpeg1video", "mpeg2video", "mpeg4", "h263", "flv1", "msmpeg4v3", "wmv2"})
# Animated images. In other codecs an alpha channel is often just padding. The GIF decoder fills in white itself.
_TRANSPARENT_CODECS = frozenset({"apng", "png", "webp"})
# By their numbers in ITU-T H.273.
_UNSUPPORTED_MATRICES = {8: "YCgCo", 10: "BT.2020 with constant luminance", 11: "SMPTE 2085", 14: "ICtCp", 15: "IPT-C2"}
_UNSUPPORTED_MATRICES |= {12: "chroma-derived-nc", 13: "chroma-derived-c", 16: "YCgCo-Re", 17: "YCgCo-Ro"}


class _Undecodable(Exception):
    """A run of packets did not give exactly the frames that the index promises."""


def read_rgb_frames(
    blob: Blob, video: Video, numbers: np.ndarray, size: Size | None, box: Box | None
) -> Iterator[np.ndarray]:
    """Yields frames as `Clip.frames` does."""
    height, width = size or (video.height, video.width)
    check_pixels(blob.name, height, width)
    check_pixels(blob.name, video.height, video.width)
    transpose, reverse_rows, reverse_columns = video.turn
    if transpose:
        height, width = width, height
    scale, reformat = VideoReformatter().reformat, VideoReformatter().reformat
    burst = min(_BURST_FRAMES, max(1, _BURST_PIXELS // (video.height * video.width)))
    for frame in _in_bursts(decode_frames(blob, video, numbers), burst):
        try:
            if video.codec in _TRANSPARENT_CODECS:
                frame = _on_white(blob.name, frame)
            if frame.height != height and frame.format.name in ("yuv420p", "yuvj420p"):
                frame = scale(frame, width, height, threads=1)  # Two steps take a third of the time of one.
            plane: Any = reformat(frame, width, height, "rgb24", threads=1).planes[0]
        except av.FFmpegError as error:
            raise MediaError(blob.name, _why_not_rgb(frame), "unsupported") from error
        if (line_size := plane.line_size) > 0:
            pixels = np.ndarray((height, width, 3), np.uint8, plane, 0, (line_size, 3, 1))
        else:  # RGB that is stored bottom up.
            pixels = reformat(frame, format="rgb24").to_ndarray()
        if transpose:
            pixels = pixels.swapaxes(0, 1)
        if reverse_rows or reverse_columns:
            pixels = pixels[:: -1 if reverse_rows else 1, :: -1 if reverse_columns else 1]
        yield crop(pixels, box)


def _on_white(name: str, frame: av.VideoFrame) -> av.VideoFrame:
    if not frame.format.has_palette and not any(part.is_alpha for part in frame.format.components):
        return frame
    pixels = frame.to_ndarray(format="rgba", threads=1)
    if pixels[..., 3].min() == 255:
        return frame
    return av.VideoFrame.from_ndarray(np.asarray(to_rgb(name, Image.fromarray(pixels), "white")), "rgb24")


def _why_not_rgb(frame: av.VideoFrame) -> str:
    if matrix := _UNSUPPORTED_MATRICES.get(frame.colorspace):
        return (
            f"has the colour matrix {matrix}, which FFmpeg cannot convert to RGB. Convert it to BT.709 with "
            "FFmpeg's zscale filter; or, if the tag is wrong, encode it again with `-vf setparams=colorspace=bt709`."
        )
    return (
        f"has {frame.format.name} pixels with colour matrix {frame.colorspace}, primaries {frame.color_primaries} and "
        f"transfer {frame.color_trc} (ITU-T H.273), which cannot be converted to RGB. Convert it to BT.709 in yuv420p."
    )


def _in_bursts(frames: Iterator[av.VideoFrame], size: int) -> Iterator[av.VideoFrame]:
    """Decodes several frames at a time.

    A decoder leaves the processor's caches cold, so Python that runs between two of its calls holds the GIL longer
    than the same Python in a loop of its own.
    """
    while burst := list(itertools.islice(frames, size)):
        yield from burst


def decode_frames(blob: Blob, video: Video, numbers: np.ndarray) -> Iterator[av.VideoFrame]:
    """Yields the decoded frames with these ascending, distinct numbers."""
    with PacketReader(blob, video.track) as reader:
        decoding = _Decoding(blob, video, reader)
        runs = collections.deque(plan_runs(blob.name, video, numbers))
        while runs:
            start, stop, wanted = runs.popleft()
            # Key frames are not always what they claim, and strict decoding minds some harmless flaws. So a run that
            # fails is tried again with every frame checked, then from the key frame before, and then from the start.
            attempts = [(start, False), *((key, True) for key in starting_keys(video, start))]
            for attempt, (key, careful) in enumerate(attempts, 1):
                while key == 0 and attempt == _MOST_ATTEMPTS and runs:  # One pass from the start serves them all.
                    _, later_stop, later = runs.popleft()
                    stop = max(stop, later_stop)
                    wanted.extend(later)
                try:
                    yield from decoding.run(key, stop, wanted, careful)
                    break
                except (_Undecodable, av.FFmpegError) as error:
                    if attempt == len(attempts) or (key < start and decoding.key_was_true):
                        raise corrupt(blob.name, f"frame {wanted[0]} cannot be decoded intact") from error


def is_intra(frame: av.VideoFrame) -> bool:
    """Says whether a frame was decoded without any other."""
    return frame.key_frame or frame.pict_type == PictureType.I


def starting_keys(video: Video, key: int) -> list[int]:
    """Returns the packets to try decoding from, in turn: this key frame, the one before, and the first."""
    earlier = int(video.keys[max(0, int(np.searchsorted(video.keys, key)) - 1)])
    return list(dict.fromkeys((key, earlier, 0)))


def plan_runs(name: str, video: Video, numbers: np.ndarray) -> list[tuple[int, int, collections.deque[int]]]:
    """Returns the runs of packets (start, stop) that must be decoded, each with the frames that it is to give."""
    shown = np.flatnonzero(video.numbers >= 0)
    by_number = shown[np.argsort(video.numbers[shown], kind="stable")]
    packets = by_number[np.searchsorted(video.numbers[by_number], numbers).clip(max=len(shown) - 1)]
    if (video.numbers[packets] != numbers).any():
        raise MediaError(name, "keeps only a time range, and a frame outside it was asked for.", "out_of_range")
    keys = np.searchsorted(video.keys, packets, "right") - 1
    # In an open group, frames that follow a key frame but are shown before it refer to the group before.
    keys -= (video.numbers[video.keys[keys]] > numbers) & (keys > 0)
    stops = packets + 1
    if not video.skippable:  # A frame's second field is a packet that shows nothing itself.
        stops = np.append(shown, len(video.numbers))[np.searchsorted(shown, stops)]
    runs: list[tuple[int, int, collections.deque[int]]] = []
    for number, start, stop in zip(numbers.tolist(), video.keys[keys].tolist(), stops.tolist(), strict=True):
        wanted: collections.deque[int] = collections.deque()
        if runs and start <= runs[-1][1]:
            earlier_start, earlier_stop, wanted = runs.pop()
            start, stop = min(start, earlier_start), max(stop, earlier_stop)
        wanted.append(number)
        runs.append((start, stop, wanted))
    return runs


class _Decoding:
    """One read of one video."""

    def __init__(self, blob: Blob, video: Video, reader: PacketReader) -> None:
        self._blob = blob
        self._video = video
        self._reader = reader
        self._budget = Budget(blob.name)
        self._idle_decoder: Any = None
        self.key_was_true = False  # Whether the last run began with a true key frame for what it was to give.

    def run(self, start: int, stop: int, wanted: collections.deque[int], careful: bool) -> Iterator[av.VideoFrame]:
        """Yields the wanted frames from a run of packets, taking each off `wanted`. A careful run skips none."""
        numbers = self._video.numbers[start:stop].tolist()
        remaining = set(wanted)
        first = min(numbers[0], wanted[0])
        in_order = sorted(numbers)
        following = dict(itertools.pairwise(in_order))
        # H.264 can also start at a gradual refresh, but then its frames are only nearly right.
        has_begun = numbers[0] <= 0 if self._video.codec == "h264" else self._video.codec not in GUESSING_CODECS
        # A frame may be predicted from one that is shown later, so it waits until all decoded before it have passed.
        latest = np.maximum.accumulate(self._video.numbers[start:stop]).tolist()
        waiting: collections.deque[tuple[int, av.VideoFrame]] = collections.deque()
        previous, self.key_was_true = -1, False
        for frame in self._decode(start, numbers, remaining, careful):
            if frame.pts is None or not 0 <= frame.pts < len(numbers):
                raise _Undecodable
            number = numbers[frame.pts]
            if frame.pts == 0:
                self.key_was_true = is_intra(frame) and bool(wanted) and number <= wanted[0]
            has_begun = has_begun or is_intra(frame)
            if number < first or number == previous >= 0:
                continue
            if frame.is_corrupt:
                raise _Undecodable
            if number < 0:
                continue
            if not has_begun or number < previous or (careful and previous >= 0 and number != following[previous]):
                raise _Undecodable
            previous = number
            if number in remaining:
                if len(waiting) == len(wanted) or number != wanted[len(waiting)]:
                    raise _Undecodable
                waiting.append((latest[frame.pts], frame))
            while waiting and waiting[0][0] <= number:
                wanted.popleft()
                yield waiting.popleft()[1]
        if len(waiting) != len(wanted) or (careful and previous != in_order[-1]):
            raise _Undecodable
        for _, frame in waiting:
            wanted.popleft()
            yield frame

    def _decode(self, start: int, numbers: list[int], wanted: set[int], careful: bool) -> Iterator[av.VideoFrame]:
        video = self._video
        decoder, self._idle_decoder = self._idle_decoder, None
        if decoder is None or careful:
            decoder = self._new_decoder(careful)
        skips = video.skippable and video.codec in _SKIPPING_CODECS and not careful
        skipping = False
        decode, check_budget, extradata = decoder.decode, self._budget.check, decoder.extradata
        reader = self._reader
        for place, packet in enumerate(reader.read(start, start + len(numbers))):
            check_budget()
            if reader.may_hold_zeros and has_hole(video.codec, extradata, bytes(packet)):
                raise _Undecodable
            if skips and skipping == (numbers[place] in wanted):
                skipping = not skipping
                decoder.skip_frame = "NONREF" if skipping else "DEFAULT"
            packet.pts, packet.dts = place, None
            try:
                yield from decode(packet)
            except av.FFmpegError:
                # Nothing that is wanted rests on a placeholder, or on what belongs before the run's key frame.
                is_placeholder = numbers[place] < 0 and packet.size <= PLACEHOLDER_BYTES
                is_leading = place > 0 and max(numbers[1 : place + 1]) < min(numbers[0], *wanted)
                if not (is_placeholder or (is_leading and video.codec in _SKIPPING_CODECS)):
                    raise
        yield from decode(None)
        if not careful:
            decoder.flush_buffers()
            decoder.skip_frame = "DEFAULT"
            self._idle_decoder = decoder

    def _new_decoder(self, careful: bool) -> Any:
        video = self._video
        # The H.264 decoder flags every frame that it patches up, so it need not stop at the first oddity.
        is_lenient = careful and video.codec == "h264"
        decoder = new_decoder(self._blob, video.track, err_detect="crccheck" if is_lenient else "crccheck+explode")
        if video.codec == "h264":  # Left to find this out itself, it drops frames on the way.
            decoder.reorder_depth = _DEEPEST_REORDER if careful else min(video.reorder_depth, _DEEPEST_REORDER)
        return decoder
