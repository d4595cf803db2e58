"""Decodes a window of indexed audio, as mono at any rate.

Lossy decoders carry state from packet to packet, such as the generator of AAC's substituted noise. So that a window
equals the same slice of the whole, bit for bit, decoding always starts afresh at the same few packets.
"""

import functools
import gc
import math
from collections.abc import Callable, Iterator
from typing import Any

import av
import numpy as np

from mmpre import limits
from mmpre.core import buffers
from mmpre.errors import MediaError
from mmpre.media.blobs import Blob
from mmpre.media.clips import corrupt
from mmpre.media.containers.ffmpeg import Budget
from mmpre.media.containers.packets import PacketReader, new_decoder
from mmpre.media.index import Audio

_BLOCK_PACKETS = 512
_WARM_UP_PACKETS = 24  # Enough for MP3's bit reservoir, and for Opus to settle.
_PIECE_SAMPLES = 1 << 15  # Audio is mixed and resampled in pieces that stay in the processor's cache.
_FILTER_REACH = 32  # Twice what the resampler looks to each side, in samples of the lower rate.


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
    reach = _FILTER_REACH * -(-rate // own_rate)
    first, last = (start - reach) // period, -(-(start + count + reach) // period)
    resampled = _resample(decode(first * own_period, last * own_period), own_rate, rate)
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
    with PacketReader(blob, audio.track) as reader:
        for run in plan_runs(audio, low, high):
            budget.check()
            for position, frame in _stretches(blob, audio, reader, *run):
                samples = _mono(frame)
                left, right = max(position, low), min(position + len(samples), high)
                if left < right:
                    window[left - start : right - start] = samples[left - position : right - position]
    if not np.isfinite(window).all():
        raise corrupt(blob.name, "its audio holds samples that are not numbers")
    return window


def _stretches(
    blob: Blob, audio: Audio, reader: PacketReader, start: int, kept: int, stop: int
) -> Iterator[tuple[int, Any]]:
    """Decodes a run. Yields short, unbroken stretches of samples in one layout, with the position of its first."""
    decode = new_decoder(blob, audio.track, flags2="+skip_manual", err_detect="crccheck+explode").decode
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


def _mono(frame: Any) -> np.ndarray:
    """Returns the unclamped mean of a frame's channels, as float32 with full scale at 1."""
    kind = np.dtype(
        {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}[frame.format.packed.name]
    )
    count = frame.layout.nb_channels
    if frame.format.is_planar:
        channels = [np.frombuffer(plane, kind, frame.samples) for plane in frame.planes[:count]]
    else:
        channels = list(np.frombuffer(frame.planes[0], kind, frame.samples * count).reshape(-1, count).T)
    with np.errstate(all="ignore"):  # Damaged floats are reported by the caller.
        total = channels[0].astype(np.float32, copy=count > 1)
        for channel in channels[1:]:
            total += channel
        if kind.kind == "u":
            total -= 128 * count
        scale = count * (1 if kind.kind == "f" else 2 ** (8 * kind.itemsize - 1))
        return total if scale == 1 else total / np.float32(scale)


def _resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add("abuffer", f"sample_rate={rate}:sample_fmt=fltp:channel_layout=mono:time_base=1/{rate}")
    sink = graph.add("abuffersink")
    graph.link_nodes(source, graph.add("aresample", str(new_rate)), sink).configure()
    resampled, count = buffers.empty([len(samples) * new_rate // rate + 1], np.float32), 0
    for piece in np.array_split(samples, max(1, len(samples) // max(_PIECE_SAMPLES, _FILTER_REACH * rate // new_rate))):
        frame: Any = av.AudioFrame("fltp", "mono", len(piece))
        frame.sample_rate = rate
        np.frombuffer(frame.planes[0], np.float32, len(piece))[:] = piece
        source.push(frame)
        made = sink.pull()  # The end stays in the filter, but lies within the margin that the caller added.
        resampled[count : count + made.samples] = np.frombuffer(made.planes[0], np.float32, made.samples)
        count += made.samples
    # A graph and its filters refer to each other, and PyAV offers no way to close one. Emptying the graph's tables of
    # them frees its buffers now, and not at a garbage collection, which training scripts often turn off.
    for table in gc.get_referents(graph):
        if isinstance(table, dict | list):
            table.clear()
    return resampled[:count]
