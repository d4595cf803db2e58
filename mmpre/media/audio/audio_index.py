"""Places a stream's packets of audio on the video's clock, decoding as little as it can."""

import contextlib
from fractions import Fraction
from typing import Any

import av
import numpy as np

from mmpre.media.blobs import Blob
from mmpre.media.clips import corrupt
from mmpre.media.containers.ffmpeg import Budget
from mmpre.media.containers.packets import PacketReader, new_decoder
from mmpre.media.containers.scanner import NO_STAMP, Scan, marked_samples
from mmpre.media.index import Audio

_FIXED_FRAME_CODECS = frozenset({"aac", "aac_latm", "mp2", "mp3", "ac3", "amr_nb", "amr_wb"})
_HIGHEST_RATE = 1 << 22
_CHUNK_PACKETS = 8192
_LASTING_PACKETS = 9
_SMALLEST_GAP_SECONDS = 0.008  # Timestamps that are off by less are taken for jitter.
_RESTART_SECONDS = 1.0  # A clock that goes back by more was restarted, as where recordings were joined.
# Samples in an Opus frame, by the configuration in the packet's first five bits (RFC 6716, section 3.1).
_OPUS_FRAME_SAMPLES = np.array([480, 960, 1920, 2880] * 3 + [480, 960] * 2 + [120, 240, 480, 960] * 4)


def index_audio(blob: Blob, scan: Scan, format_name: str, origin_seconds: Fraction | None) -> Audio:
    """Returns a stream's index. Sample 0 lies at `origin_seconds` on the container's clock, or else is the first."""
    frame, frame_bytes = _first_frame(blob, scan)
    rate, time_base = frame.sample_rate, scan.stream.time_base
    if not 0 < rate <= _HIGHEST_RATE:
        raise corrupt(blob.name, f"its sample rate is given as {rate}")
    counts = _sample_counts(blob, scan, format_name, frame.samples, frame_bytes)
    # The container counts at the rate that it declares, which for HE-AAC may be half the true one.
    priming = marked_samples(scan.first)[0] * rate // (scan.track.settings.get("sample_rate") or rate)
    if not priming and (marks := frame.side_data.get("SKIP_SAMPLES")):  # Vorbis and WMA decoders know their own.
        priming = int.from_bytes(bytes(marks)[:4], "little")
    # Leading packets that an edit list hides are part of the priming.
    first_played = int(scan.hidden.argmin())
    counts[first_played:][scan.hidden[first_played:]] = 0
    stamps = np.where(scan.pts == NO_STAMP, scan.dts, scan.pts) if NO_STAMP in scan.pts else scan.pts
    first_seconds = (0 if stamps[0] == NO_STAMP else int(stamps[0])) * time_base
    starts = _place(stamps, counts, float(time_base * rate), rate)
    if format_name == "flac":
        _check_no_frame_is_lost(blob, int(scan.track.offsets[0]), stamps, counts, rate)
    begin_seconds = first_seconds + Fraction(priming, rate)
    if time_base * rate > 1 and time_base <= Fraction(1, 1000):  # It was rounded to the clock, so round back.
        begin_seconds = first_seconds + int(Fraction(priming, rate) / time_base + 0.5) * time_base
    begin = 0 if origin_seconds is None else round((begin_seconds - origin_seconds) * rate)
    if abs(begin) > 2**48 or not counts.any():
        raise corrupt(blob.name, "its audio has no usable timestamps")
    starts += begin - priming
    end = max(0, int((starts + counts).max(where=counts > 0, initial=0)) - scan.padding)
    return Audio(scan.track, scan.codec, rate, frame.layout.nb_channels, priming, starts, counts, begin, end)


def _check_no_frame_is_lost(blob: Blob, first_offset: int, stamps: np.ndarray, counts: np.ndarray, rate: int) -> None:
    """FFmpeg's parser passes over a frame whose header is damaged. FLAC numbers its frames, so that leaves a gap."""
    if stamps[0] > 0 and blob.read(first_offset + 4, 1) == b"\0":  # Frame 0 has been given a later one's time.
        raise corrupt(blob.name, "its audio has lost its first frames")
    ends = stamps[:-1] + counts[:-1]
    if len(gaps := np.flatnonzero(stamps[1:] > ends)):
        raise corrupt(blob.name, f"its audio has lost a frame at {(ends[gaps[0]] - stamps[0]) / rate:.2f} s")


def _first_frame(blob: Blob, scan: Scan) -> tuple[Any, int]:
    """Returns the first frame that decodes, and its packet's size. Headers can be wrong about rate and channels."""
    decoder = new_decoder(blob, scan.track, flags2="+skip_manual")
    with contextlib.suppress(av.FFmpegError):
        if frames := decoder.decode(scan.first):
            return frames[0], scan.first.size
    with PacketReader(blob, scan.track) as reader:
        for packet in reader.read(1, 32):
            with contextlib.suppress(av.FFmpegError):
                if frames := decoder.decode(packet):
                    return frames[0], packet.size
    raise corrupt(blob.name, "its audio cannot be decoded")


def _sample_counts(blob: Blob, scan: Scan, format_name: str, frame_samples: int, frame_bytes: int) -> np.ndarray:
    """Returns how many samples each packet decodes to. Stored durations are rounded, or stretched over gaps."""
    if scan.codec in _FIXED_FRAME_CODECS:
        return np.full(len(scan.pts), frame_samples, np.int32)
    if scan.codec.startswith("pcm_") and scan.codec not in ("pcm_dvd", "pcm_bluray"):
        return scan.track.sizes // (frame_bytes // frame_samples)
    if scan.codec == "opus" and format_name != "mpegts":
        code = scan.heads >> 8 & 3
        return _OPUS_FRAME_SAMPLES[scan.heads >> 11] * np.where(code == 3, scan.heads & 0x3F, (code + 3) // 2)
    if format_name == "flac":
        return scan.durations.copy()
    decoder = new_decoder(blob, scan.track, flags2="+skip_manual")
    budget = Budget(blob.name)
    counts = np.zeros(len(scan.pts), np.int64)
    with PacketReader(blob, scan.track) as reader:
        for number, packet in enumerate(reader.read(0, len(counts))):
            budget.check()
            try:
                counts[number] = sum(frame.samples for frame in decoder.decode(packet))
            except av.FFmpegError as error:
                if counts.any():
                    raise corrupt(blob.name, f"audio packet {number} cannot be decoded") from error
    return counts


def _place(stamps: np.ndarray, counts: np.ndarray, samples_per_tick: float, rate: int) -> np.ndarray:
    """Returns where each packet starts, from the first: right after the one before, unless its time says otherwise.

    Only a lasting offset, larger than the timestamps' own noise, opens a gap or makes packets overlap.
    """
    starts = np.cumsum(counts) - counts
    if stamps[0] == NO_STAMP:
        return starts
    level, shift = 0.0, 0
    for first in range(0, len(starts), _CHUNK_PACKETS):  # In chunks, so that hours of audio need little memory.
        chunk = slice(first, first + _CHUNK_PACKETS)
        timed = np.flatnonzero((stamps[chunk] != NO_STAMP) & (counts[chunk] > 0))
        drift = (stamps[chunk][timed].astype(np.float64) - stamps[0]) * samples_per_tick - starts[chunk][timed]
        starts[chunk] += shift
        tolerance = max(_SMALLEST_GAP_SECONDS * rate, samples_per_tick)
        if np.abs(drift - level).max(initial=0) <= tolerance:
            continue
        if len(drift) > _LASTING_PACKETS:
            tolerance = max(tolerance, 4 * float(np.median(np.abs(np.diff(drift)))))
        padded = np.pad(drift.clip(-(2**40), 2**40), _LASTING_PACKETS // 2, "edge")
        lasting = np.median(np.lib.stride_tricks.sliding_window_view(padded, _LASTING_PACKETS), axis=1)
        for packet, offset in zip(timed.tolist(), lasting.tolist(), strict=True):
            if abs(offset - level) > tolerance:
                jump = round(offset - level) if offset - level > -_RESTART_SECONDS * rate else 0
                starts[chunk][packet:] += jump
                level, shift = offset, shift + jump
    return starts
