"""Lists the packets of a file's streams, from an MP4's own tables or else by reading through the file."""

import array
import dataclasses
import struct
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from mmpre import limits
from mmpre.media import mp4
from mmpre.media.blobs import BlobFile
from mmpre.media.clips import corrupt, truncated
from mmpre.media.index import Track

NO_STAMP = -(2**63)
HEAD_BYTES = 2

# Codecs whose packets an MP4 stores just as the decoder takes them.
_TABLE_CODECS = frozenset({"h264", "hevc", "av1", "vp9", "mpeg4", "aac"})
# Codecs whose decoders need no more than the settings below, which is all that PyAV can copy.
_PORTABLE_CODECS = _TABLE_CODECS | {"vp8", "mpeg1video", "mpeg2video", "mjpeg", "prores", "theora", "ffv1", "flv1"}
_PORTABLE_CODECS |= {"msmpeg4v3", "h263", "mp2", "mp3", "ac3", "eac3", "opus", "vorbis", "flac", "alac"}
_PORTABLE_CODECS |= {"pcm_u8", "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be", "pcm_s32le", "pcm_f32le"}
_VIDEO_SETTINGS = ("width", "height", "colorspace", "color_range", "codec_tag", "extradata")
_AUDIO_SETTINGS = ("sample_rate", "extradata")


@dataclasses.dataclass
class Scan:
    """One stream's packets as the container describes them. The arrays have an entry per packet.

    Attributes:
        stream: PyAV's stream, which is valid while its container is open.
        pts: When each is shown, or NO_STAMP.
        dts: When each is decoded, or NO_STAMP.
        hidden: Whether an edit list leaves it out.
        durations: In the stream's time base; 0 if unknown.
        heads: Its first HEAD_BYTES bytes, as a big-endian number; 0 if they were not read.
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
    return _from_packets(file, container, streams)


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
        rows = ((entry.pos, entry.size, entry.timestamp, entry.flags) for entry in entries)
        table = np.fromiter(rows, "i8,i8,i8,i8", len(entries))
        offsets, sizes, dts, flags = (table[name].copy() for name in table.dtype.names or ())
        if (end := int((offsets + sizes).max())) > file.blob.size:
            raise truncated(file.blob.name, f"it has {file.blob.size:,} of {end:,} bytes")
        if offsets[0] < 0 or (np.diff(offsets) <= 0).any() or not sizes.all():  # An edit list repeats samples.
            return []
        tables.append((stream, offsets, sizes, dts, flags, delays))
    firsts: dict[int, av.Packet] = {}
    for packet in container.demux(streams):  # It ends with an empty packet for each stream.
        firsts.setdefault(packet.stream_index, packet)
        packet.stream.discard = av.stream.Discard.all
        if len(firsts) == len(streams):
            break
    scans = []
    for stream, offsets, sizes, dts, flags, delays in tables:
        first = firsts[stream.index]
        if first.pos != offsets[0] or first.size != sizes[0] or first.pts is None:
            raise corrupt(file.blob.name, "its index does not match its data")
        pts = dts + delays + (first.pts - dts[0] - delays[0])
        unknown = np.zeros_like(dts)
        track = _track(stream, offsets, sizes, unknown[:0].copy())
        scans.append(Scan(stream, track, pts, dts, flags & 1 > 0, flags & 2 > 0, unknown, unknown, first))
    return scans


def _from_packets(file: BlobFile, container: InputContainer, streams: list[Any]) -> list[Scan]:
    name = file.blob.name
    most_packets = limits.current().file_packets
    rows = {stream.index: array.array("q") for stream in streams}
    first: dict[int, av.Packet] = {}
    last: dict[int, av.Packet] = {}
    changing = set()  # Streams whose packets bring new settings for the decoder.
    for packet in container.demux(streams):
        if not (size := packet.size):
            continue
        number, pts, dts, offset = packet.stream_index, packet.pts, packet.dts, packet.pos
        if packet.is_corrupt and packet.stream.type == "video":
            if offset is not None and offset + size + 64 >= file.blob.size:
                raise truncated(name, "its last packet is incomplete")
            raise corrupt(name, "data is missing from a packet")
        is_key = packet.is_keyframe
        if is_key and packet.has_sidedata("new_extradata") and number in first:
            changing.add(number)
        first.setdefault(number, packet)
        last[number] = packet
        row = rows[number]
        row.extend((-1 if offset is None else offset, size, NO_STAMP if pts is None else pts))
        row.extend((NO_STAMP if dts is None else dts, is_key, packet.is_discard, packet.duration or 0))
        row.append(int.from_bytes(bytes(memoryview(packet)[:HEAD_BYTES]).ljust(HEAD_BYTES, b"\0")))
        if len(row) > 8 * most_packets:
            limits.check(name, "file_packets", len(row) // 8, "the number of packets")
    scans = []
    for stream in streams:
        table = np.frombuffer(rows[stream.index], np.int64).reshape(-1, 8)
        if container.format.name.startswith(("mov", "avi")):
            _check_against_index(file, stream, len(table))
        if not len(table):
            continue
        offsets, sizes, shown, decoded, keys, hidden, durations, heads = table.T
        stamps = decoded if container.format.name == "avi" else np.where(shown == NO_STAMP, decoded, shown)
        track = _track(stream, offsets.copy(), sizes.copy(), np.where(stamps == NO_STAMP, 0, stamps))
        if stream.index in changing:
            track = dataclasses.replace(track, settings={})
        padding = marked_samples(last[stream.index])[1]
        head = first[stream.index]
        scans.append(Scan(stream, track, shown, decoded, keys > 0, hidden > 0, durations, heads, head, padding))
    return scans


def _check_against_index(file: BlobFile, stream: Any, count: int) -> None:
    entries = stream.index_entries
    if len(entries) and (end := entries[-1].pos + entries[-1].size) > file.blob.size:
        raise truncated(file.blob.name, f"it has {file.blob.size:,} of {end:,} bytes")
    if stream.type == "video" and count < len(entries) and count < (listed := sum(e.size > 0 for e in entries)):
        raise corrupt(file.blob.name, f"only {count:,} of the {listed:,} frames in its index can be found")


def _track(stream: Any, offsets: np.ndarray, sizes: np.ndarray, stamps: np.ndarray) -> Track:
    decoder = stream.codec_context
    settings = {}
    if decoder.codec.canonical_name in _PORTABLE_CODECS:
        names = _VIDEO_SETTINGS if stream.type == "video" else _AUDIO_SETTINGS
        settings = {name: getattr(decoder, name) for name in names}
        if stream.type == "audio" and decoder.channels:
            settings["layout"] = decoder.layout.name
    return Track(stream.index, decoder.name, settings, offsets, sizes, stamps)
