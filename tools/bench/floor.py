"""The floor: decoding the needed frames and nothing else.

For each example it opens the file with PyAV, on one thread, and turns each distinct frame that the recipe would draw
into a uint8 RGB array of the file's own size. It seeks whenever a key frame lies between it and the next needed frame,
lets the decoder skip unneeded frames that no other refers to, reuses one colour converter, and stops at the last needed
frame. It reads no sound, scales and stacks nothing, and is given the timestamps and key frames for free. An image's
floor is one `cv2.imread`. None of this uses mmpre's reader, but it is the same build of FFmpeg.
"""

import bisect
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from tools.bench import draws
from tools.bench.cases import BenchmarkError, Job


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


def decode(path: str, index: Index, numbers: Sequence[int], converter: VideoReformatter) -> Iterator[np.ndarray]:
    """Yields the distinct frames among `numbers`, in order, each uint8 [H, W, 3]."""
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
            yield converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
            reached = time


def batches(job: Job) -> Iterator[int]:
    """Decodes the job's rows without end, and yields 1 after each."""
    rows = draws.read_rows(job)
    if job.recipe in ("molmo", "refcoco"):
        for row in itertools.cycle(rows):
            cv2.imread(row["path"], cv2.IMREAD_COLOR_RGB)
            yield 1
    files = [os.stat(row["path"]).st_ino for row in rows]
    indexes = {file: read_index(row["path"]) for file, row in dict(zip(files, rows, strict=True)).items()}
    converter = VideoReformatter()
    for file, row in itertools.cycle(zip(files, rows, strict=True)):
        index = indexes[file]
        if job.recipe == "av_sync":
            numbers = draws.av_window(row, len(index.times) / index.fps, job.split).frames(index.fps)
        else:
            numbers = draws.ssv2_frames(len(index.times), job.split)
        for _ in decode(row["path"], index, numbers, converter):
            pass
        yield 1
