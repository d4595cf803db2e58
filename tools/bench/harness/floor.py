"""The floor: decoding the needed frames and nothing else, not even converting them to RGB.

It opens the file with PyAV, on one thread. It seeks whenever a key frame lies between it and the next needed frame,
lets the decoder skip unneeded frames that no other refers to, and stops at the last needed frame. It reads no audio,
and is given the timestamps and key frames for free. It uses none of mmpre's reader, but the same build of FFmpeg.
"""

import bisect
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import av

from tools.bench.harness.host import BenchmarkError


class Index(NamedTuple):
    """The timestamps of a file's frames and of its key frames, ascending."""

    times: list[int]
    keys: list[int]
    fps: float


def read_index(path: str) -> Index:
    with av.open(path) as container:
        stream = container.streams.video[0]
        packets = [packet for packet in container.demux(stream) if packet.pts is not None]
        times = sorted(packet.pts or 0 for packet in packets if not packet.is_discard)
        keys = sorted(packet.pts or 0 for packet in packets if packet.is_keyframe)
        if len(times) < 2 or not keys:
            raise BenchmarkError(f"{path}: its packets have no timestamps to seek by.")
        return Index(times, keys, float((len(times) - 1) / ((times[-1] - times[0]) * (stream.time_base or 1))))


def decode(path: str, index: Index, numbers: Iterable[int]) -> Iterator[av.VideoFrame]:
    """Yields the distinct frames among `numbers`, in order, as the decoder leaves them."""
    wanted = sorted({index.times[number] for number in numbers})
    needed = set(wanted)
    with av.open(path) as container:
        stream = container.streams.video[0]
        codec = stream.codec_context
        codec.thread_count = 1

        def forward() -> Iterator[av.VideoFrame]:
            for packet in container.demux(stream):
                codec.skip_frame = "DEFAULT" if packet.pts in needed else "NONREF"
                yield from codec.decode(packet)

        frames, reached = forward(), index.keys[0]
        for time in wanted:
            key = index.keys[max(bisect.bisect_right(index.keys, time) - 1, 0)]
            if key > reached:
                container.seek(key, stream=stream)
                frames = forward()
            frame = next((frame for frame in frames if frame.pts == time), None)
            if frame is None:
                raise BenchmarkError(f"{path}: seeking by timestamp misses its frames.")
            yield frame
            reached = time
