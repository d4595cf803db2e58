"""A video or audio file as a clip, and the part of one that a cache keeps."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from mmpre.errors import MediaError
from mmpre.media.audio import samples as audio_decoding
from mmpre.media.blobs import Blob, BlobFile
from mmpre.media.clips import Box, Numbers, Size, checked_numbers, no_audio
from mmpre.media.containers.packets import PacketReader
from mmpre.media.index import Audio, Index, Track, Video
from mmpre.media.indexer import build_index
from mmpre.media.video import frames as frame_decoding

# Kept on both sides of a range, for the resampler's reach and for rounding to the nearest frame.
_MARGIN_SECONDS = 0.25


class FileClip:
    """A `Clip` over encoded bytes. Given the `index` of an earlier probe, it reads nothing until it decodes."""

    def __init__(self, blob: Blob, index: Index | None = None) -> None:
        self.blob = blob
        self.index = index or build_index(BlobFile(blob))
        self.info = self.index.describe()

    def frames(self, numbers: Numbers, *, size: Size | None = None, box: Box | None = None) -> Iterator[np.ndarray]:
        """See `Clip.frames`."""
        wanted = checked_numbers(self.blob.name, self.info, numbers)
        if self.index.video is None or not len(wanted):
            return iter(())
        return frame_decoding.read_rgb_frames(self.blob, self.index.video, wanted, size, box)

    def audio_length(self, rate: int) -> int:
        """See `Clip.audio_length`."""
        return audio_decoding.length_at(self.index.audio, int(rate)) if self.index.audio else 0

    def audio(self, rate: int, start: int = 0, count: int | None = None) -> np.ndarray:
        """See `Clip.audio`."""
        if self.index.audio_fault:
            raise MediaError(self.blob.name, self.index.audio_fault, "corrupt")
        if self.index.audio is None:
            raise no_audio(self.blob.name)
        count = max(0, self.audio_length(rate) - start) if count is None else count
        return audio_decoding.read_window(self.blob, self.index.audio, int(rate), int(start), int(count))

    def cut(self, start_seconds: float = 0.0, end_seconds: float = math.inf) -> tuple[bytes, Index]:
        """Returns the packets that cover a time range, and their index. NaN leaves that end open.

        `FileClip(Blob.from_bytes(data), index)` has the same `info` as this clip. Inside the range, it gives the same
        frames under the same numbers, and the same samples at the same positions. For the few codecs that cannot be
        decoded apart from their container, the data is the whole file.
        """
        video, audio = self.index.video, self.index.audio
        if any(part and not part.track.settings for part in (video, audio)):
            return self.blob.read(), self.index
        data = bytearray()
        start_seconds = -math.inf if math.isnan(start_seconds) else start_seconds - _MARGIN_SECONDS
        end_seconds = math.inf if math.isnan(end_seconds) else end_seconds + _MARGIN_SECONDS
        if video:
            video = self._cut_video(video, start_seconds, end_seconds, data)
        if audio:
            audio = self._cut_audio(audio, start_seconds, end_seconds, data)
        return bytes(data), dataclasses.replace(self.index, video=video, audio=audio)

    def _cut_video(self, video: Video, start_seconds: float, end_seconds: float, data: bytearray) -> Video:
        first, last = np.searchsorted(self.info.frame_seconds, [start_seconds, end_seconds], "right")
        numbers = np.arange(max(0, first - 1), min(last + 1, self.info.num_frames))
        runs = frame_decoding.plan_runs(self.blob.name, video, numbers)
        start, stop = min(run[0] for run in runs), max(run[1] for run in runs)
        for key in frame_decoding.starting_keys(video, start):
            del data[:]
            keys = video.keys[(video.keys >= key) & (video.keys < stop)] - key
            track = self._copy(video.track, key, stop, data)
            part = dataclasses.replace(video, track=track, numbers=video.numbers[key:stop], keys=keys)
            if key == 0 or _decodes(Blob.from_bytes(bytes(data)), part, numbers[:1]):
                break
        return part

    def _cut_audio(self, audio: Audio, start_seconds: float, end_seconds: float, data: bytearray) -> Audio:
        low, high = (
            int(np.clip(seconds * audio.rate, audio.begin, audio.end)) for seconds in (start_seconds, end_seconds)
        )
        runs = audio_decoding.plan_runs(audio, low, high) or [(0, 0, 0)]
        start, stop = runs[0][0], runs[-1][2]
        return dataclasses.replace(
            audio,
            track=self._copy(audio.track, start, stop, data),
            starts=audio.starts[start:stop],
            counts=audio.counts[start:stop],
            first_packet=audio.first_packet + start,
            kept=(low, high),
        )

    def _copy(self, track: Track, start: int, stop: int, data: bytearray) -> Track:
        """Appends a run of packets to `data`, and returns the track that finds them there."""
        sizes = track.sizes[start:stop]
        offsets = len(data) + np.cumsum(sizes) - sizes
        with PacketReader(self.blob, track) as reader:
            for packet in reader.read(start, stop):
                data += memoryview(packet)
        return dataclasses.replace(track, offsets=offsets, sizes=sizes, stamps=track.stamps[:0])


def _decodes(blob: Blob, video: Video, numbers: np.ndarray) -> bool:
    try:
        return bool(list(frame_decoding.decode_frames(blob, video, numbers)))
    except MediaError:
        return False
