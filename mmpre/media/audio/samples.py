"""Decodes a window of indexed audio, as mono at any rate.

Lossy decoders carry state from packet to packet, such as the generator of AAC's substituted noise. So that a window
equals the same slice of the whole, bit for bit, decoding always starts afresh at the same few packets.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import av
import numpy as np

from mmpre import limits
from mmpre.core import buffers
from mmpre.errors import MediaError
from mmpre.media.audio import resampler
from mmpre.media.blobs import Blob
from mmpre.media.clips import corrupt
from mmpre.media.containers.ffmpeg import Budget
from mmpre.media.containers.packets import PacketReader, new_decoder, packet_of
from mmpre.media.index import Audio

_BLOCK_PACKETS = 512
_WARM_UP_PACKETS = 24  # Enough for MP3's bit reservoir, and for Opus to settle.
_PIECE_SAMPLES = 1 << 15  # Audio is mixed in pieces that stay in the processor's cache.
# The decoders that take many packets as one, and what parts those: a damaged MP3 frame reads the zeros after its end.
_JOINTS = {"mp3": bytes(16), "flac": b""}
_MOST_JOINED_BYTES = 1 << 24
_SAMPLE_TYPES = {
    name: np.dtype(kind)
    for name, kind in {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}.items()
}


def length_at(audio: Audio, rate: int) -> int:
    """Returns the samples at `rate` from the first shown frame to the audio's end."""
    return -(-audio.end * rate // audio.rate)


def read_window(blob: Blob, audio: Audio, rate: int, start: int, count: int) -> np.ndarray:
    """Returns float32 [count]: the mean of the channels from sample `start` at `rate`, and zero outside the audio."""
    decode = functools.partial(_decode, blob, audio)
    return window_at(blob.name, decode, audio.rate, length_at(audio, rate), rate, start, count)


def window_at(
    name: str, decode: Callable[[int, int], np.ndarray], own_rate: int, length: int, rate: int, start: int, count: int
) -> np.ndarray:
    """As `read_window`, for audio of `length` samples at `rate`, which `decode(start, stop)` gives at `own_rate`."""
    limits.check(name, "example_bytes", 4 * count * max(rate, own_rate) // rate, "the audio's size in bytes")
    if rate == own_rate or not count:
        return decode(start, start + count)
    # Starting where the two rates' samples coincide gives every window the same filter phases.
    common = math.gcd(rate, own_rate)
    period, own_period = rate // common, own_rate // common
    reach = resampler.REACH * -(-rate // own_rate)
    first, last = (start - reach) // period, -(-(start + count + reach) // period)
    resampled = resampler.resample(decode(first * own_period, last * own_period), own_rate, rate)
    window = resampled[start - first * period :][:count]
    window[: max(0, -start)] = 0
    window[max(0, length - start) :] = 0
    return window


def plan_runs(audio: Audio, start: int, stop: int) -> list[tuple[int, int, int]]:
    """Returns the runs of packets that cover the samples from `start` to `stop`: (warm up from, keep from, stop)."""
    needed = np.flatnonzero((audio.starts < stop) & (audio.starts + audio.counts > start) & (audio.counts > 0))
    if not len(needed):
        return []
    first, last = int(needed[0]), int(needed[-1]) + 1
    is_stateless = audio.codec.startswith(("pcm_", "flac", "alac"))
    runs = []
    for block in range(first - (audio.first_packet + first) % _BLOCK_PACKETS, last, _BLOCK_PACKETS):
        kept = max(first, block)
        runs.append(
            (kept if is_stateless else max(0, block - _WARM_UP_PACKETS), kept, min(last, block + _BLOCK_PACKETS))
        )
    return runs


def _decode(blob: Blob, audio: Audio, start: int, stop: int) -> np.ndarray:
    window = buffers.zeros([stop - start], np.float32)
    low, high = max(start, audio.begin), min(stop, audio.end)
    if low >= high:
        return window
    if audio.kept and not audio.kept[0] <= low <= high <= audio.kept[1]:
        raise MediaError(blob.name, "keeps only a time range, and audio outside it was asked for.", "out_of_range")
    budget = Budget(blob.name)
    with PacketReader(blob, audio.track) as reader, np.errstate(all="ignore"):  # Damaged floats are reported below.
        for run in plan_runs(audio, low, high):
            budget.check()
            stretches = _joined_stretches if _can_join(audio, *run[1:]) else _stretches
            for position, frame in stretches(blob, audio, reader, *run):
                left, right = max(position, low), min(position + frame.samples, high)
                if left < right:
                    _mix(frame, left - position, window[left - start : right - start])
    if not np.isfinite(window).all():
        raise corrupt(blob.name, "its audio holds samples that are not numbers")
    return window


def _decoder(blob: Blob, audio: Audio) -> Callable[[av.Packet], list[Any]]:
    return new_decoder(blob, audio.track, flags2="+skip_manual", err_detect="crccheck+explode").decode


def _can_join(audio: Audio, start: int, stop: int) -> bool:
    """Says whether these packets follow each other, both in the file and in time."""
    if audio.codec not in _JOINTS or len(audio.track.stamps):
        return False
    sizes, counts = audio.track.sizes[start:stop], audio.counts[start:stop]
    in_file = np.array_equal(np.diff(audio.track.offsets[start:stop]), sizes[:-1])
    in_time = np.array_equal(np.diff(audio.starts[start:stop]), counts[:-1])
    return bool(in_file and in_time and counts.all() and sizes.sum() <= _MOST_JOINED_BYTES)


def _joined_stretches(
    blob: Blob, audio: Audio, reader: PacketReader, start: int, kept: int, stop: int
) -> Iterator[tuple[int, Any]]:
    """As `_stretches`, without Python's cost for each packet. At anything irregular, that decodes the run anew."""
    decode, fifo, counts = _decoder(blob, audio), av.AudioFifo(), audio.counts[kept:stop].tolist()
    for packet in reader.read(start, kept) if start < kept else ():
        with contextlib.suppress(av.FFmpegError):
            decode(packet)
    bounds = [0, *itertools.accumulate(audio.track.sizes[kept:stop].tolist())]
    data = blob.read(int(audio.track.offsets[kept]), bounds[-1])
    step = max(1, _PIECE_SAMPLES // counts[0])
    for first in range(0, len(counts), step):
        packets = [data[left:right] for left, right in itertools.pairwise(bounds[first : first + step + 1])]
        try:
            frames = decode(packet_of(_JOINTS[audio.codec].join(packets)))
            for frame in frames:
                fifo.write(frame)  # It refuses a change of rate or layout.
        except (av.FFmpegError, ValueError):
            frames = []
        if [frame.samples for frame in frames] != counts[first : first + step] or frames[0].sample_rate != audio.rate:
            yield from _stretches(blob, audio, reader, start, kept, stop)
            return
        yield int(audio.starts[kept + first]), fifo.read()


def _stretches(
    blob: Blob, audio: Audio, reader: PacketReader, start: int, kept: int, stop: int
) -> Iterator[tuple[int, Any]]:
    """Decodes a run. Yields short, unbroken stretches of samples in one layout, with the position of its first."""
    decode = _decoder(blob, audio)
    places = zip(audio.starts[start:stop].tolist(), audio.counts[start:stop].tolist(), strict=True)
    fifo, fifo_start, fifo_end, channels = av.AudioFifo(), 0, 0, 0
    for number, (packet, (position, count)) in enumerate(zip(reader.read(start, stop), places, strict=True), start):
        try:
            frames = decode(packet)
        except av.FFmpegError as error:
            if (
                number < kept or not count or audio.first_packet + number == 0
            ):  # A stream that was cut may start with a fragment.
                continue
            raise corrupt(blob.name, f"its audio cannot be decoded at {position / audio.rate:.2f} s") from error
        if number < kept or not count:
            continue
        for frame in frames:
            if frame.sample_rate != audio.rate:
                cause = "has audio that changes its sample rate. Convert it to one rate."
                raise MediaError(blob.name, cause, "unsupported")
            if position != fifo_end or frame.layout.nb_channels != channels:
                if fifo.samples:
                    yield fifo_start, fifo.read()
                fifo, fifo_start, channels = av.AudioFifo(), position, frame.layout.nb_channels
            elif position - fifo_start >= _PIECE_SAMPLES:
                yield fifo_start, fifo.read()
                fifo_start = position
            frame.pts = None
            try:
                fifo.write(frame)
            except ValueError as error:
                raise corrupt(blob.name, f"its audio changes format at {position / audio.rate:.2f} s") from error
            position = fifo_end = position + frame.samples
    if fifo.samples:
        yield fifo_start, fifo.read()


def _mix(frame: Any, first: int, out: np.ndarray) -> None:
    """Writes the unclamped mean of a frame's channels, from its sample `first` on, with full scale at 1."""
    kind, count = _SAMPLE_TYPES[frame.format.packed.name], frame.layout.nb_channels
    if frame.format.is_planar:
        channels = [np.frombuffer(plane, kind, len(out), first * kind.itemsize) for plane in frame.planes[:count]]
    else:
        packed = np.frombuffer(frame.planes[0], kind, len(out) * count, first * count * kind.itemsize)
        channels = list(packed.reshape(-1, count).T)
    out[:] = channels[0]
    for channel in channels[1:]:
        out += channel
    if kind.kind == "u":
        out -= 128 * count
    if (scale := count * (1 if kind.kind == "f" else 2 ** (8 * kind.itemsize - 1))) != 1:
        out /= np.float32(scale)
