"""Lists the packets of a file's streams: from the tables or headers of the usual formats, or else by demuxing it."""

import array
import dataclasses
import itertools
import operator
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from mmpre import limits
from mmpre.media.blobs import BlobFile
from mmpre.media.clips import corrupt, truncated
from mmpre.media.containers import flac, mp3, mp4, wav
from mmpre.media.containers.ffmpeg import demux
from mmpre.media.index import Track

NO_STAMP = -(2**63)
_LONGEST_LEAD = 32
_COLUMNS = 8
_BATCH_BYTES, _BATCH_PACKETS = 1 << 17, 1024  # So few that the file still has their blocks at hand.
_FRAME_SYNC = 0xFFE0  # A frame of bare MP3 or AAC starts with eleven set bits.
_ENTRY = {"pos": np.int64, "size": np.int32, "timestamp": np.int64, "flags": np.int8}
_CLOCK_STEPS = (-0.1, 10.0)  # Seconds between packets of one recording; the upper bound is FFmpeg's.

# Codecs whose packets an MP4 stores just as the decoder takes them.
_TABLE_CODECS = frozenset({"h264", "hevc", "av1", "vp9", "mpeg4", "aac"})
# Codecs whose decoders need no more than the settings below, which is all that PyAV can copy.
_PORTABLE_CODECS = _TABLE_CODECS | {"vp8", "mpeg1video", "mpeg2video", "mjpeg", "prores", "theora", "ffv1", "flv1"}
_PORTABLE_CODECS |= {"msmpeg4v3", "h263", "mp2", "mp3", "ac3", "eac3", "opus", "vorbis", "flac", "alac"}
_PORTABLE_CODECS |= {"pcm_u8", "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be", "pcm_s32le", "pcm_f32le"}
_SETTINGS = {
    "video": ("width", "height", "colorspace", "color_range", "codec_tag", "extradata"),
    "audio": ("sample_rate", "extradata"),
}


@dataclasses.dataclass
class Scan:
    """One stream's packets as the container describes them. The arrays have an entry per packet.

    Attributes:
        stream: PyAV's stream, which is valid while its container is open.
        pts: When each is shown, or NO_STAMP.
        dts: When each is decoded, or NO_STAMP.
        hidden: Whether an edit list leaves it out.
        durations: In the stream's time base; 0 if unknown.
        heads: Its first two bytes, as a big-endian number; 0 if they were not read.
        first: The first packet.
        padding: Samples of the last packet that are marked as padding.
    """

    stream: Any
    track: Track
    pts: np.ndarray
    dts: np.ndarray
    keys: np.ndarray
    hidden: np.ndarray
    durations: np.ndarray
    heads: np.ndarray
    first: av.Packet
    padding: int = 0

    @property
    def codec(self) -> str:
        """The codec's name, whichever decoder reads it."""
        return self.stream.codec_context.codec.canonical_name


def scan(file: BlobFile, container: InputContainer, streams: list[Any]) -> list[Scan]:
    """Returns a scan of each of the streams that has any packets."""
    for stream in container.streams:
        if stream not in streams:
            stream.discard = av.stream.Discard.all
    if container.format.name.startswith("mov") and (scans := _from_tables(file, container, streams)):
        return scans
    packets = demux(container, streams)
    has_headers = container.format.name in ("flac", "mp3", "wav") and len(streams) == 1
    if has_headers and (first := next(packets, None)) is not None:
        if found := _from_headers(file, container.format.name, streams[0], first):
            return [found]
        packets = itertools.chain([first], packets)
    scans = _from_packets(file, container, streams, packets)
    if scans and container.format.name in ("mpegts", "mpeg"):
        _join_clocks(scans)
    return scans


def marked_samples(packet: av.Packet) -> tuple[int, int]:
    """Returns how many samples are to be dropped from the packet's start on, and from its end."""
    marks = bytes(packet.get_sidedata("skip_samples")) if packet.has_sidedata("skip_samples") else bytes(8)
    return struct.unpack_from("<II", marks)


def _from_tables(file: BlobFile, container: InputContainer, streams: list[Any]) -> list[Scan]:
    """Reads only each stream's first packet. Returns nothing, having read none, if the tables do not suffice."""
    tables = []
    for stream in streams:
        entries = stream.index_entries
        limits.check(file.blob.name, "file_packets", len(entries), "the number of packets")
        if not len(entries) or stream.codec_context.codec.canonical_name not in _TABLE_CODECS:
            return []
        if (delays := mp4.composition_offsets(file, stream.index, len(entries))) is None:
            return []
        table = np.fromiter(map(operator.attrgetter(*_ENTRY), entries), list(_ENTRY.items()), len(entries))
        offsets, sizes, dts, flags = (table[name].copy() for name in _ENTRY)
        if (end := int((offsets + sizes).max())) > file.blob.size:
            raise truncated(file.blob.name, f"it has {file.blob.size:,} of {end:,} bytes")
        if offsets[0] < 0 or (np.diff(offsets) <= 0).any() or not sizes.all():  # An edit list repeats samples.
            return []
        tables.append((stream, offsets, sizes, dts, flags, delays))
    firsts: dict[int, av.Packet] = {}
    for packet in demux(container, streams):
        firsts.setdefault(packet.stream_index, packet)
        packet.stream.discard = av.stream.Discard.all
        if len(firsts) == len(streams):
            break
    scans = []
    for stream, offsets, sizes, dts, flags, delays in tables:
        first = firsts.get(stream.index)
        if first is None or first.pos != offsets[0] or first.size != sizes[0] or first.pts is None:
            raise corrupt(file.blob.name, "its index does not match its data")
        pts = dts + delays if delays.any() else dts
        pts += first.pts - pts[0]
        unknown = np.broadcast_to(0, len(dts))
        track = Track(stream.index, stream.codec_context.name, _settings(stream), offsets, sizes, np.zeros(0, np.int64))
        scans.append(Scan(stream, track, pts, dts, flags & 1 > 0, flags & 2 > 0, unknown, unknown, first))
    return scans


def _from_headers(file: BlobFile, format_name: str, stream: Any, first: av.Packet) -> Scan | None:
    """Lists the packets of MP3, FLAC or WAV without the demuxer. Returns None if the file is in any way unusual."""
    start, duration, settings = first.pos, first.duration, _settings(stream)
    if start is None or first.pts != 0 or not duration or not settings or file.at(start, first.size) != bytes(first):
        return None
    most, padding = limits.current().file_packets, None
    if format_name == "mp3" and (sizes := mp3.frame_sizes(file, start, most)) is not None and sizes[0] == first.size:
        frame_samples = round(duration * stream.time_base * settings["sample_rate"])
        padding = mp3.padding(file, len(sizes), frame_samples, marked_samples(first)[0])
        durations = np.full(len(sizes), duration)
    elif format_name == "flac" and (frames := flac.frames(file, start, most)) and frames[0][0] == first.size:
        padding, (sizes, durations) = 0, frames
    elif stream.codec_context.name.startswith("pcm_") and (sizes := wav.packet_sizes(file, start)) is not None:
        padding, durations = 0, sizes.astype(np.int64) * duration // first.size
    if padding is None or sizes is None or len(sizes) > most:
        return None
    offsets, pts = start + np.cumsum(sizes, dtype=np.int64) - sizes, np.cumsum(durations) - durations
    track = Track(stream.index, stream.codec_context.name, settings, offsets, sizes, np.zeros(0, np.int64))
    keys = np.ones(len(sizes), bool)
    return Scan(stream, track, pts, pts, keys, ~keys, durations, np.broadcast_to(0, len(sizes)), first, padding)


def _from_packets(
    file: BlobFile, container: InputContainer, streams: list[Any], packets: Iterable[av.Packet]
) -> list[Scan]:
    listings = {stream.index: _Listing(file, stream, container.format.name) for stream in streams}
    for batch in _batches(packets):
        for index, listing in listings.items():
            if own := [packet for packet in batch if packet.stream_index == index]:
                listing.add(own)
    return [found for listing in listings.values() if (found := listing.finish())]


def _batches(packets: Iterable[av.Packet]) -> Iterator[list[av.Packet]]:
    batch, size = [], 0
    for packet in packets:
        batch.append(packet)
        size += packet.size
        if size >= _BATCH_BYTES or len(batch) == _BATCH_PACKETS:
            yield batch
            batch, size = [], 0
    yield batch


class _Listing:
    """Collects one stream's packets as the demuxer gives them."""

    def __init__(self, file: BlobFile, stream: Any, format_name: str) -> None:
        self._file = file
        self._stream = stream
        self._format_name = format_name
        self._most_values = _COLUMNS * limits.current().file_packets
        self._values = array.array("q")
        self._first = self._last = self._before_last = av.Packet()
        self._lead = -1  # How far after its position each packet's bytes lie in the file; -1 if they do not.
        self._flagged: list[int] = []
        self._may_change = format_name.startswith(("mov", "flv"))
        self._changes = False  # Whether a packet brings new settings for the decoder.

    def add(self, packets: list[av.Packet]) -> None:
        """Takes the next packets, a column at a time: audio has so many that Python's cost for each one counts."""
        count, contents = len(self._values) // _COLUMNS, list(map(bytes, packets))
        if len(self._values) + _COLUMNS * len(packets) > self._most_values:
            limits.check(
                self._file.blob.name, "file_packets", self._most_values // _COLUMNS + 1, "the number of packets"
            )
        table = np.empty((len(packets), _COLUMNS), np.int64)
        table[:, 0] = _known([packet.pos for packet in packets], -1)
        table[:, 1] = list(map(len, contents))
        table[:, 2] = _known([packet.pts for packet in packets], NO_STAMP)
        table[:, 3] = _known([packet.dts for packet in packets], NO_STAMP)
        table[:, 4] = [packet.is_keyframe for packet in packets]
        table[:, 5] = [packet.is_discard for packet in packets]
        table[:, 6] = [packet.duration or 0 for packet in packets]
        table[:, 7] = [data[0] << 8 | data[len(data) > 1] for data in contents]
        if not count:
            self._first = packets[0]
            self._lead = self._file.at(int(table[0, 0]), _LONGEST_LEAD + len(contents[0])).find(contents[0])
        if self._lead >= 0 and not self._lie_in_file(table[:, 0], table[:, 1], contents):
            self._lead = -1
        if self._may_change:
            later = packets if count else packets[1:]
            self._changes |= any(packet.is_keyframe and packet.has_sidedata("new_extradata") for packet in later)
        self._flagged += [number for number, packet in enumerate(packets, count) if packet.is_corrupt]
        self._before_last, self._last = [self._last, *packets[-2:]][-2:]
        self._values.frombytes(table.tobytes())

    def _lie_in_file(self, offsets: np.ndarray, sizes: np.ndarray, contents: list[bytes]) -> bool:
        if offsets.min() < 0:
            return False
        if np.array_equal(offsets[1:], (offsets + sizes)[:-1]):
            offsets, contents = offsets[:1], [b"".join(contents)]
        places = zip((offsets + self._lead).tolist(), contents, strict=True)
        return all(self._file.at(place, len(data)) == data for place, data in places)

    def finish(self) -> Scan | None:
        stream, name = self._stream, self._file.blob.name
        table = np.frombuffer(self._values, np.int64).reshape(-1, _COLUMNS)
        if self._format_name.startswith(("mov", "avi")):
            _check_against_index(self._file, stream, len(table))
        if self._format_name in ("mp3", "aac") and len(table) > 1 and table[-1, -1] < _FRAME_SYNC:
            table, self._last = table[:-1], self._before_last  # Bytes after the last frame, such as a tag.
        if not len(table):
            return None
        offsets, sizes, pts, dts, keys, hidden, durations, heads = table.T
        if stream.type == "video" and self._flagged[-1:] == [len(table) - 1]:
            raise truncated(name, "its last frame is incomplete")
        # Where MPEG-TS segments were joined, whole packets just before a key frame are flagged too.
        if stream.type == "video" and not all(keys[number + 1 : number + 4].any() for number in self._flagged):
            raise corrupt(name, "data is missing from its video")
        settings = {} if self._changes else _settings(stream)
        if settings and self._lead >= 0:
            offsets, stamps = offsets + self._lead, np.zeros(0, np.int64)
        else:
            stamps = dts if self._format_name == "avi" else np.where(pts == NO_STAMP, dts, pts)
            offsets, stamps = offsets.copy(), np.where(stamps == NO_STAMP, 0, stamps)
        track = Track(stream.index, stream.codec_context.name, settings, offsets, sizes.astype(np.int32), stamps)
        padding = marked_samples(self._last)[1]
        return Scan(stream, track, pts, dts, keys > 0, hidden > 0, durations, heads, self._first, padding)


def _known(values: list[Any], otherwise: int) -> list[int]:
    return [otherwise if value is None else value for value in values]


def _join_clocks(scans: list[Scan]) -> None:
    """Where recordings were joined and the clock starts anew, makes it run on, by the same step in every stream."""
    lead, *others = scans
    bounds = _restarts(lead)
    followers = [(other, found) for other in others if len(found := _restarts(other)) == len(bounds)]
    for part, (previous, start, stop) in enumerate(zip(bounds, bounds[1:], bounds[2:], strict=False), 1):
        before, after = (pts[pts != NO_STAMP] for pts in (lead.pts[previous:start], lead.pts[start:stop]))
        if not len(before) or not len(after):
            return
        shift = int(before.max()) + max(1, int(lead.durations[start - 1])) - int(after.min())
        for member, edges in [(lead, bounds), *followers]:  # These formats have one time base for all streams.
            for stamps in (member.pts, member.dts):
                span = stamps[edges[part] : edges[part + 1]]
                span[span != NO_STAMP] += shift


def _restarts(found: Scan) -> list[int]:
    """Returns the packets at which the clock starts, and then the number of packets."""
    timed = np.flatnonzero(found.dts != NO_STAMP)
    steps = np.diff(found.dts[timed]) * float(found.stream.time_base)
    return [0, *timed[1:][(steps < _CLOCK_STEPS[0]) | (steps > _CLOCK_STEPS[1])].tolist(), len(found.dts)]


def _check_against_index(file: BlobFile, stream: Any, count: int) -> None:
    entries = stream.index_entries
    if len(entries) and (end := entries[-1].pos + entries[-1].size) > file.blob.size:
        raise truncated(file.blob.name, f"it has {file.blob.size:,} of {end:,} bytes")
    if stream.type == "video" and count < len(entries) and count < (listed := sum(e.size > 0 for e in entries)):
        raise corrupt(file.blob.name, f"only {count:,} of the {listed:,} frames in its index can be found")


def _settings(stream: Any) -> dict[str, Any]:
    """Returns what sets up a decoder for the stream apart from its container, or nothing if that cannot be done."""
    decoder = stream.codec_context
    if decoder.codec.canonical_name not in _PORTABLE_CODECS:
        return {}
    settings = {name: getattr(decoder, name) for name in _SETTINGS[stream.type]}
    if stream.type == "audio" and decoder.channels:
        settings["layout"] = decoder.layout.name
    return settings
