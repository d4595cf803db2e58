"""One pass over a TFRecord file, which notes its small values and where its media lie, and is kept for later runs.

Version 1 of the index holds a `Directory` for each clip that lies in pieces; then `Index`'s fields as compressed JSON;
then the position of that JSON, as 8 bytes.
"""

import contextlib
import dataclasses
import gzip
import itertools
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from mmpre import storage
from mmpre.errors import ManifestError
from mmpre.media.containers import tf_examples
from mmpre.media.containers.signatures import media_kind
from mmpre.media.containers.tf_examples import HEAD_BYTES, TAIL_BYTES, Feature
from mmpre.media.locators import file_checksum
from mmpre.media.video.frame_sequences import Directory
from mmpre.sources.stored.local_copies import Advance, local_copy
from mmpre.sources.tfrecords import dmvr

VERSION = 1
# A feature's sample rate and channels, by its key, where a schema says that it holds samples.
AudioKeys = Mapping[str, Sequence[int]]

_MOST_RECORD_BYTES = 1 << 31  # As for any protobuf message.
_MOST_NUMBER_BYTES = 1 << 16  # More numbers than fit in this are no annotation.
_COPY_AGAIN = "Download or copy the file again."


@dataclasses.dataclass
class Index:
    """What a file's records hold.

    Attributes:
        data: The file in which the media lie: the user's own, or its decompressed copy.
        path: The index file.
        records: Each record's cells by key, or else the cause why it cannot be read. A cell of media is
            {"range": [start, size]} in `data`, or {"directory": [start, size]} in the index file.
        media: The keys that hold media, each with "image", "video", "audio", "frames" for lists of images, or
            "unknown" for what is neither text, nor a few numbers, nor media in a known format.
        tags: Each record's checksum, which stands for its media in fingerprints.
        warning: About audio whose rate is not known.
    """

    data: str
    path: str
    records: list[dict[str, Any] | str]
    media: dict[str, str]
    tags: list[str]
    warning: str


def begins_with_record(path: str) -> bool:
    """Says whether a file starts as a TFRecord does, plain or gzipped."""
    head = storage.read_bytes(path, 0, 4096)
    if _is_gzipped(head):
        with contextlib.suppress(zlib.error):
            head = zlib.decompressobj(wbits=31).decompress(head, HEAD_BYTES)
    return tf_examples.record_length(head) is not None


def _is_gzipped(head: bytes) -> bool:
    """A plain file's first record may have a length that spells gzip's mark."""
    return head.startswith(b"\x1f\x8b") and tf_examples.record_length(head) is None


def read_index(source: str, audio: AudioKeys) -> Index:
    """Returns a file's index, making it first unless the one in the user's cache folder is up to date."""
    try:
        size, head = storage.size(source), storage.read_bytes(source, 0, HEAD_BYTES)
    except FileNotFoundError:
        raise ManifestError(f"{source}: there is no such file. Check the name and the working folder.") from None
    except PermissionError:
        raise ManifestError(f"{source}: cannot be opened: permission denied.") from None
    data = storage.absolute(source)
    if _is_gzipped(head):
        data = local_copy(source, "tfrecords", VERSION, lambda *how: _decompress(source, *how), size=size)
    # The directories hold the checksum of the copy, which may be made again while its source stays.
    key = [audio, data != storage.absolute(source) and file_checksum(data)]

    def write(file: BinaryIO, advance: Advance) -> None:
        _Indexer(source, data, audio, file).run(advance)

    path = local_copy(source, "tfrecord-indexes", VERSION, write, size=0, key=key)
    try:
        end = storage.size(path) - 8
        start = int.from_bytes(storage.read_bytes(path, max(0, end), 8), "little")
        return Index(data, path, **json.loads(zlib.decompress(storage.read_bytes(path, min(start, max(0, end))))))
    except zlib.error:
        raise ManifestError(f"{source}: its index is damaged. Delete {path} to have it made again.") from None


def _decompress(source: str, copy: BinaryIO, advance: Advance) -> None:
    with storage.open_file(source) as file, gzip.GzipFile(fileobj=file) as plain:
        for pieces in records_of(source, plain):
            advance(sum(map(copy.write, pieces)))


def records_of(source: str, file: Any) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yields each record's head, data and checksum. `source` names the open file in messages."""
    for number in itertools.count(1):
        try:
            if not (head := file.read(HEAD_BYTES)):
                return
            length = tf_examples.record_length(head)
            if length is None and number == 1:
                cause = "is no TFRecord file, plain or gzipped, or its start is damaged."
                raise ManifestError(f"{source}:1: {cause} {_COPY_AGAIN}")
            if len(head) == HEAD_BYTES and (length is None or length > _MOST_RECORD_BYTES):
                cause = "the record's length is damaged, so the later ones cannot be found."
                raise ManifestError(f"{source}:{number}: {cause} {_COPY_AGAIN}")
            data, checksum = file.read(length or 0), file.read(TAIL_BYTES)
            if len(checksum) < TAIL_BYTES:
                raise EOFError
        except EOFError:
            cause = "the file is cut short, in this record."
            raise ManifestError(f"{source}:{number}: {cause} {_COPY_AGAIN} If it is being written, wait.") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            cause = f"the file is damaged, here or in an earlier record ({error})."
            raise ManifestError(f"{source}:{number}: {cause} {_COPY_AGAIN}") from None
        yield head, data, checksum


@dataclasses.dataclass
class _Bytes:
    """A feature of bytes. Whether it is text or media is decided for its key, once all the records have been seen."""

    ranges: list[tuple[int, int]]
    texts: list[str]


class _Indexer:
    def __init__(self, source: str, data: str, audio: AudioKeys, file: BinaryIO) -> None:
        self._source, self._audio, self._file = source, audio, file
        self._blank = Directory(data, file_checksum(data))
        self._media: dict[str, str] = {}
        self._warning = ""

    def run(self, advance: Advance) -> None:
        records: list[Any] = []
        tags = []
        with storage.open_file(self._blank.file) as file:
            for _, data, checksum in records_of(self._source, file):
                advance(len(data))
                tags.append(checksum.hex())
                records.append(self._record(data, checksum, file.tell() - TAIL_BYTES - len(data)))
        for record in (record for record in records if isinstance(record, dict)):
            for key, cell in record.items():
                if isinstance(cell, _Bytes):
                    record[key] = self._located(cell.ranges) if key in self._media else _single(cell.texts)
        fields = {"records": records, "media": self._media, "tags": tags, "warning": self._warning}
        start = self._file.tell()
        self._file.write(zlib.compress(json.dumps(fields).encode(), 1) + start.to_bytes(8, "little"))

    def _record(self, data: bytes, checksum: bytes, start: int) -> dict[str, Any] | str:
        if tf_examples.masked_checksum([data]) != checksum:
            return "the record is damaged: its checksum does not fit."
        try:
            return self._cells(data, start)
        except ValueError as error:
            return f"the record is no tf.train.Example or SequenceExample: {error}."

    def _cells(self, data: bytes, start: int) -> dict[str, Any]:
        cells: dict[str, Any] = {}
        frames, samples = {}, {}
        for key, feature in tf_examples.features(data).items():
            ranges = [(start + low, high - low) for low, high in feature.spans]
            if not ranges:
                cells[key] = None
            elif feature.kind == "bytes":
                kind, texts = _look_at(data, feature)
                if kind == "image" and (feature.is_sequence or len(ranges) > 1):
                    frames[key], kind = ranges, "frames"
                elif kind and kind != "unknown":
                    cells[key] = self._located(ranges)
                else:
                    cells[key] = _Bytes(ranges, texts)
                self._note(key, kind)
            else:
                packed = b"".join(data[low:high] for low, high in feature.spans)
                values = tf_examples.numbers(packed, feature.kind)
                if key in self._audio or dmvr.is_audio(key) or len(packed) > _MOST_NUMBER_BYTES:
                    samples[key] = feature.kind, ranges, len(values)
                else:  # A float32 of 0.1 is meant as 0.1.
                    cells[key] = _single(
                        values.tolist() if feature.kind == "int" else list(map(float, map(str, values)))
                    )
        return cells | self._clips(cells, frames, samples)

    def _clips(self, cells: Mapping[str, Any], frames: Mapping[str, Any], samples: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the cells of the lists of frames and of samples. DMVR's frames have its samples as their audio."""
        clips, audio = {}, {}
        for key, (kind, ranges, count) in samples.items():
            rate, channels = self._audio[key] if self._audio.get(key, [0])[0] else dmvr.stated_audio(cells, key)
            if not rate and key == dmvr.SAMPLES:
                rate, assumed = dmvr.sample_rate(cells, count // channels, len(frames.get(dmvr.FRAMES, ())))
                self._warning = self._warning or assumed
            elif not rate and (key in self._audio or dmvr.is_audio(key)):
                self._warning = f"the samples under {key!r} are left out. Store their rate as 'sample_rate'."
            if rate:
                self._note(key, "audio")
                audio[key] = {"audio": ranges, "audio_kind": kind, "samples": count // channels}
                audio[key] |= {"sample_rate": rate, "channels": channels}
                clips[key] = self._directory(**audio[key])
        for key, ranges in frames.items():
            own = audio.get(dmvr.SAMPLES, {})
            fps = dmvr.frame_rate(cells, len(ranges), own["samples"] / own["sample_rate"] if own else None)
            clips[key] = self._directory(frames=ranges, fps=fps, **own)
        return clips

    def _note(self, key: str, kind: str) -> None:
        if kind and (self._media.get(key, "unknown") == "unknown" or kind in ("frames", "video")):
            self._media[key] = kind

    def _located(self, ranges: list[tuple[int, int]]) -> dict[str, Any]:
        return {"range": ranges[0]} if len(ranges) == 1 else self._directory(frames=ranges)

    def _directory(self, **fields: Any) -> dict[str, Any]:
        start = self._file.tell()
        return {"directory": (start, self._file.write(dataclasses.replace(self._blank, **fields).to_bytes()))}


def _look_at(data: bytes, feature: Feature) -> tuple[str, list[str]]:
    """Returns what kind of media a feature of bytes holds, or else "" and its text."""
    low, high = feature.spans[0]
    if kind := media_kind(data[low : min(high, low + 512)]):
        return kind, []
    try:
        return "", [data[low:high].decode() for low, high in feature.spans]
    except UnicodeDecodeError:
        return "unknown", []


def _single(values: list[Any]) -> Any:
    """An example has only lists, so a list of one stands for that value."""
    return values[0] if len(values) == 1 else values
