"""Works out which packet gives which frame, and when and how it is shown, decoding as little as it can."""

import contextlib
import itertools
from fractions import Fraction
from typing import Any

import av
import numpy as np

from mmpre.media.blobs import Blob, BlobFile
from mmpre.media.clips import check_pixels, corrupt
from mmpre.media.containers import matroska
from mmpre.media.containers.ffmpeg import Budget
from mmpre.media.containers.packets import PacketReader, configure, new_decoder, packet_of
from mmpre.media.containers.scanner import NO_STAMP, Scan
from mmpre.media.index import PLACEHOLDER_BYTES, Video
from mmpre.media.video.bitstreams import stub
from mmpre.media.video.frames import GUESSING_CODECS, is_intra

# These store no times of showing, or only some; FFmpeg guesses the rest.
_UNTIMED_FORMATS = frozenset({"avi", "asf", "h264", "hevc", "m4v", "mpegvideo"})
_HEAD_PACKETS = 48
_LONGEST_BARE_HEADER = 64
_VP9_HEADER_BYTES = 48
_UPRIGHT = (False, False, False)


def index_video(file: BlobFile, scan: Scan, format_name: str) -> tuple[Video, Fraction]:
    """Returns a stream's index, and the time of its first shown frame on the container's clock."""
    blob, stream = file.blob, scan.stream
    check_pixels(blob.name, stream.codec_context.height, stream.codec_context.width)
    height, width, turn, interlaced = _first_frame_header(file, scan, format_name)
    check_pixels(blob.name, height, width)
    order, stamps, skippable = _showing_order(blob, scan, format_name, interlaced)
    if not len(order):
        raise corrupt(blob.name, "none of its frames can be decoded")
    if order.min() > 0 and _claims_to_start_whole(scan, format_name):
        raise corrupt(blob.name, "its first frame cannot be decoded")
    numbers = np.full(len(scan.pts), -1)
    numbers[order] = np.arange(len(order))
    time_base = stream.time_base
    rates = [rate for rate in (stream.average_rate, stream.guessed_rate) if rate and rate > 0]
    if stamps is None:
        time_base, stamps = 1 / (stream.guessed_rate or Fraction(25)), np.arange(len(order))
    ticks = stamps - stamps[0]
    fps, constant_rate = _frame_rate(ticks, time_base, rates)
    if constant_rate and 1 / (fps * time_base) % 1:
        # The timestamps are rounded, as to milliseconds in Matroska. The even times are the true ones.
        ticks, unit = np.arange(len(order)), 1 / fps
    else:
        unit = time_base
    shown = numbers[numbers >= 0]
    # A palette comes once, beside the first packet, so decoding can start nowhere else.
    is_key = scan.keys & ((numbers >= 0) | skippable) & (not scan.first.has_sidedata("palette"))
    video = Video(
        track=scan.track,
        codec=scan.codec,
        numbers=numbers,
        keys=np.union1d([0], np.flatnonzero(is_key)),
        ticks=ticks,
        time_base=(unit.numerator, unit.denominator),
        fps=float(fps),
        constant_rate=constant_rate,
        height=width if turn[0] else height,
        width=height if turn[0] else width,
        turn=turn,
        reorder_depth=int((np.arange(len(shown)) - shown).max()),
        skippable=skippable,
    )
    return video, int(stamps[0]) * time_base


def _claims_to_start_whole(scan: Scan, format_name: str) -> bool:
    """Tells a damaged first frame from a stream that was cut inside a group of pictures, as broadcasts are."""
    if format_name == "mpegts" or scan.hidden[0] or scan.track.sizes[0] <= _LONGEST_BARE_HEADER:
        return False
    if scan.keys[0] or (format_name == "avi" and scan.stream.frames > len(scan.keys)):
        return True
    # A parser clears the flag of a packet that it cannot read, but the container's index keeps it.
    entries = scan.stream.index_entries
    return len(entries) > 0 and entries[0].is_keyframe and entries[0].pos <= scan.track.offsets[0]


def _first_frame_header(file: BlobFile, scan: Scan, format_name: str) -> tuple[int, int, tuple[bool, bool, bool], bool]:
    """Returns the stored height and width of the first frame, its turn, and whether it is interlaced.

    Headers can be wrong about the size, and PyAV tells the rotation only through a frame. So the decoder is asked,
    but where possible it gets only the start of the first packet: a whole key frame costs as much as ten others.
    """
    decoder = configure(scan.stream.codec_context, ec="0", skip_loop_filter="all", flags="+output_corrupt")
    data = bytes(scan.first)
    frames = []
    with contextlib.suppress(av.FFmpegError):
        is_vp9_in_matroska = scan.codec == "vp9" and format_name.startswith("matroska")
        if is_vp9_in_matroska and not matroska.may_be_turned(file, scan.first.pos or 0):
            bare: Any = configure(av.CodecContext.create("vp9", "r"))
            with contextlib.suppress(av.FFmpegError):
                # Any other last byte might pass for the marker of a packet with several frames.
                bare.decode(packet_of(data[:_VP9_HEADER_BYTES] + b"\0"))
            if bare.width:
                return bare.height, bare.width, _UPRIGHT, False
        if scan.keys[0]:
            frames = decoder.decode(packet_of(stub(scan.codec, decoder.extradata, data))) + decoder.decode(None)
    if not frames:
        frames = _first_frames(file.blob, scan, decoder)
    if not frames:
        check_pixels(file.blob.name, decoder.height, decoder.width)
        raise corrupt(file.blob.name, "its first frame cannot be decoded")
    frame = frames[0]
    return frame.height, frame.width, _turn(frame), frame.interlaced_frame


def _first_frames(blob: Blob, scan: Scan, decoder: Any) -> list[av.VideoFrame]:
    """Decodes the first key frame that gives a frame."""
    with PacketReader(blob, scan.track) as reader:
        for start in np.flatnonzero(scan.keys)[:3].tolist() or [0]:
            decoder.flush_buffers()
            with contextlib.suppress(av.FFmpegError):
                for packet in itertools.chain(reader.read(start, start + _HEAD_PACKETS), [None]):
                    if frames := decoder.decode(packet):
                        return frames
    return []


def _turn(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """Returns the quarter turn or mirroring that is nearest to the frame's display matrix."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return _UPRIGHT
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return (True, b < 0, c < 0) if abs(b) > abs(a) else (False, d < 0, a < 0)


def _showing_order(
    blob: Blob, scan: Scan, format_name: str, interlaced: bool
) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """Returns the packets that show a frame, in order; their times, if any are known; and if they can be skipped."""
    pts, dts = scan.pts, scan.dts
    shown = ~scan.hidden
    if scan.codec == "vp8":
        shown &= scan.heads & 0x1000 > 0  # Alternate reference frames have packets of their own.
    reorders = scan.stream.codec_context.has_b_frames
    untimed = format_name in _UNTIMED_FORMATS
    if untimed and not reorders:
        pts = dts
    order = np.flatnonzero(shown)[np.argsort(pts[shown], kind="stable")]
    stamps = pts[order]
    is_timed = NO_STAMP not in stamps and (np.diff(stamps) > 0).all() and not (untimed and reorders)
    in_fields = interlaced and scan.codec == "h264" and not format_name.startswith(("mov", "matroska"))
    has_placeholders = scan.codec == "mpeg4" and scan.track.sizes.min() <= PLACEHOLDER_BYTES
    if is_timed and len(order) and not in_fields and not has_placeholders:
        first_key = int(scan.keys.argmax())
        starts_cleanly = first_key == 0 and stamps[0] >= pts[0]
        if starts_cleanly and not (reorders and (np.diff(order) > 0).all() and len(order) > 2):
            return order, stamps, True
        # A stream that was cut may begin with frames that cannot be decoded. And if the times do not show the
        # reordering that the codec allows, they may be mere counts. The first frames tell.
        stop = first_key + _HEAD_PACKETS
        head, _ = _decoded_order(blob, scan, stop, shown)
        if len(head) and (np.diff(pts[head]) > 0).all():
            keep = (stamps >= pts[head[0]]) & (order >= head.min())
            return order[keep], stamps[keep], True
    order, emitters = _decoded_order(blob, scan, len(pts), shown)
    if format_name == "avi" and len(order) > 1 and not interlaced:
        # Each chunk is a frame, so one that gave none is damaged; unless it leads the first group, or is a placeholder.
        silent = np.setdiff1d(np.arange(np.sort(order)[1], len(pts)), order)
        if len(lost := silent[scan.track.sizes[silent] > _LONGEST_BARE_HEADER]):
            raise corrupt(blob.name, f"video packet {lost[0]} cannot be decoded")
    return order, _repaired_stamps(scan, order, emitters, untimed), False


def _decoded_order(blob: Blob, scan: Scan, stop: int, shown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Decodes the first `stop` packets roughly. Returns each frame's packet, and the packet at which it came out."""
    decoder = new_decoder(blob, scan.track, skip_loop_filter="all", skip_idct="all", ec="0")
    codec, extradata, budget = scan.codec, decoder.extradata, Budget(blob.name)
    unique: dict[int, int] = {}
    has_begun = codec not in GUESSING_CODECS
    with PacketReader(blob, scan.track) as reader:
        for number, packet in itertools.chain(enumerate(reader.read(0, stop)), [(-1, None)]):
            budget.check()
            if packet is not None:
                if len(headers := stub(codec, extradata, bytes(packet))) < packet.size:
                    packet = packet_of(headers)
                packet.pts, packet.dts = number, None
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError as error:
                # Leaving a damaged frame out would renumber all that follow.
                if unique and packet is not None and packet.size > PLACEHOLDER_BYTES:
                    raise corrupt(blob.name, f"video packet {number} cannot be decoded") from error
                continue
            for frame in frames:
                has_begun = has_begun or is_intra(frame)
                if has_begun and frame.pts is not None and shown[frame.pts]:
                    unique.setdefault(frame.pts, number)
    return np.array(list(unique), np.int64), np.array(list(unique.values()), np.int64)


def _repaired_stamps(scan: Scan, order: np.ndarray, emitters: np.ndarray, untimed: bool) -> np.ndarray | None:
    """Returns ascending times for frames in the decoder's order, or None if the stream has too few."""
    stamps = scan.pts[order]
    known = stamps[stamps != NO_STAMP]
    if not len(known):
        return None
    first = known.min() if len(known) < len(stamps) else stamps[0]
    if untimed or (np.diff(known) <= 0).sum() > len(known) / 10:
        # Frames leave a decoder as evenly as packets enter it.
        stamps = np.where(emitters >= 0, scan.dts[emitters], NO_STAMP)
        if untimed and scan.dts[order[0]] != NO_STAMP:
            first = scan.dts[order[0]]
    steps = np.diff(stamps)
    usable = (steps > 0) & (stamps[1:] != NO_STAMP) & (stamps[:-1] != NO_STAMP)
    if not usable.any():
        return None
    return first + np.cumsum([0, *np.where(usable, steps, int(np.median(steps[usable])))])


def _frame_rate(ticks: np.ndarray, time_base: Fraction, declared: list[Fraction]) -> tuple[Fraction, bool]:
    """Returns the frames per second, and whether all frames lie on that rate's grid, to within rounding."""
    if len(ticks) == 1:
        return (declared[0] if declared else Fraction(25)), True
    mean = (len(ticks) - 1) / (int(ticks[-1]) * time_base)
    steps = np.diff(ticks)
    if steps.min() == steps.max() and steps[0] * time_base * 1000 % 1:
        return mean, True
    usual = [Fraction(round(mean)), Fraction(round(mean * 1001 / 1000) * 1000, 1001)]
    simple = [rate for rate in declared if rate.denominator in (1, 2, 1001)]
    for rate in (*simple, *usual, *declared, mean):
        if rate:
            step = float(1 / (rate * time_base))
            slack = min(max(1.0, 0.001 / time_base), step / 4)
            if np.abs(ticks - np.arange(len(ticks)) * step).max() <= slack:
                return rate, True
    return mean, False
