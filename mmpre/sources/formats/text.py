"""An annotation file's bytes to text, lines or JSON, whatever saved it."""

import codecs
import functools
import io
import itertools
import json
import math
import os
import re
import stat
from collections.abc import Iterator
from typing import Any

import numpy as np

from mmpre import limits, storage
from mmpre.errors import ManifestError
from mmpre.sources.problems import logger

_HEAD_BYTES = 4096
_BLOCK_CHARACTERS = 1 << 18
_SAVE_AS_UTF8 = 'Save it as UTF-8 (in Excel, "CSV UTF-8").'

_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
# By fsspec's names. The content decides, since browsers unpack a download and leave its name.
_COMPRESSED = re.compile(rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9]1AY&SY)|(?P<xz>\xfd7zXZ)")
_OTHER_FILES = (
    (b"PK\x03\x04", "is a spreadsheet or a zip archive. Save or unpack it as CSV."),
    (b"\xd0\xcf\x11\xe0", "is a spreadsheet. Save it as CSV."),
    (b"\x28\xb5\x2f\xfd", "is compressed with Zstandard. Unpack it with unzstd."),
    (b"PAR1\x15", "is a Parquet file where text belongs. Unpack it if it is compressed, or convert it to CSV."),
    (b"<!doctype html", "is a web page, perhaps from a failed download. Download the file again."),
    (b"<html", "is a web page, perhaps from a failed download. Download the file again."),
    (b"version https://git-lfs", "is a Git LFS pointer. Fetch the file with `git lfs pull`."),
)
_NOT_TEXT = "is not a text file. Name a CSV, TSV, list, JSON or JSON Lines file, or a folder."

# Any bytes decode as Windows-1252, so text that would come out garbled is refused: it has a UTF-8 letter, a long run of
# high bytes (Cyrillic, Chinese), or the bytes that DOS and Mac OS use for accents.
_NOT_WESTERN = re.compile(
    rb"[\xc2-\xc5][\x80-\xbf]|\xe2\x80|[\x80-\xff]{4}|[\x81-\x83\x86-\x89\x8b\x8d-\x90\x98\x9b\x9d]|[a-z][\x8a\x8c\x8e]"
)
_NOT_JSON_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def read_bytes(path: str, length: int | None = None) -> bytes:
    """Returns a file's bytes, or the first `length` of them. Raises ManifestError if it cannot be opened."""
    try:
        if not storage.is_remote(path) and os.path.exists(path) and stat.S_ISFIFO((found := os.stat(path)).st_mode):
            return _drain(path, found.st_ino)[:length]
        return storage.read_bytes(path, length=length)
    except FileNotFoundError:
        raise ManifestError(f"{path}: there is no such file. Check the name and the working folder.") from None
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise ManifestError(f"{path}: cannot be opened: {os.strerror(error.errno or 0)}.") from None


@functools.lru_cache(maxsize=8)
def _drain(pipe: str, inode: int) -> bytes:
    """A pipe can be read only once, but a manifest is opened for each split."""
    return storage.read_bytes(pipe)


def read_text(path: str) -> str:
    """Returns a file's text, with "\\n" for every kind of line end and no byte-order marks.

    It may be compressed with gzip, bzip2 or xz. UTF-8, UTF-16 and UTF-32 are recognised. Anything else is read as
    Windows-1252, with a warning, if it looks Western European, and is refused otherwise.
    """
    head = read_bytes(path, _HEAD_BYTES)
    if found := _COMPRESSED.match(head):
        return decode_text(_decompress(path, str(found.lastgroup)), path)
    _refuse_other_files(path, head)  # Before the rest is read: this may be a long video, named by mistake.
    return decode_text(read_bytes(path) if len(head) == _HEAD_BYTES else head, path)


def _decompress(path: str, compression: str) -> bytes:
    from fsspec.compression import compr  # Slow to import, and most runs never need it.

    data = io.BytesIO(read_bytes(path))
    try:
        return compr[compression](data, mode="rb").read()
    except Exception as error:  # The decompressors share no base class of errors.
        raise ManifestError(f"{path}: is compressed, but damaged or cut short ({error}). Fetch it again.") from error


def decode_text(data: bytes, path: str) -> str:
    """Returns what `read_text` does, from the file's bytes."""
    text = _decode(path, data)
    del data
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ManifestError(f"{path}:{line}: holds a zero byte, so it is damaged or not text. Write the file again.")
    # Files joined with `cat` keep their marks, and DOS's `copy` ends one with Ctrl-Z.
    return text.replace("\ufeff", "").removesuffix("\x1a")


def refuse_known_files(path: str, head: bytes) -> None:
    """Raises ManifestError for what is often named by mistake, such as a spreadsheet or a failed download."""
    for start, description in _OTHER_FILES:
        if head.startswith(start) or head.lstrip().lower().startswith(start):
            raise ManifestError(f"{path}: {description}")


def _refuse_other_files(path: str, head: bytes) -> None:
    refuse_known_files(path, head)
    if b"\0" in head and head[257:262] == b"ustar":
        raise ManifestError(f"{path}: is a tar file. To read it as a WebDataset shard, give it the suffix .tar.")
    if not np.frombuffer(head, np.uint32, len(head) // 4).all():  # That is a zero in every encoding.
        raise ManifestError(f"{path}: {_NOT_TEXT}")


def _decode(path: str, data: bytes) -> str:
    """Given a free choice, detectors misread short files in UTF-8 or Windows-1252, so those are decoded as such."""
    head = data[:_HEAD_BYTES]  # A stray zero byte does not make it wide: any even number of bytes reads as Chinese.
    if head.count(0) > max(len(head) / 10, 1) or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        import charset_normalizer  # Most runs never need it.

        # Its own ranking takes file names for noise, and a few letters for Chinese in the other byte order.
        readings = charset_normalizer.from_bytes(data, cp_isolation=_WIDE_ENCODINGS, threshold=math.inf)
        found = max(
            map(str, readings), key=lambda text: ("\0" not in text, len(text.encode("ascii", "ignore"))), default=None
        )
        if found is None:
            raise ManifestError(f"{path}: is not valid UTF-16: it is damaged, cut short or not text. {_SAVE_AS_UTF8}")
        return found
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    if _NOT_WESTERN.search(data) or data.startswith(codecs.BOM_UTF8):
        raise ManifestError(f"{path}:{line}: is not UTF-8, and its encoding cannot be told. {_SAVE_AS_UTF8}")
    logger.warning("%s:%d: is not UTF-8, so it is read as Windows-1252. %s", path, line, _SAVE_AS_UTF8)
    return data.decode("cp1252")


def split_lines(text: str, path: str) -> Iterator[str]:
    """Gives the lines of `text` without their ends, holding few at a time. A line over the limit is an error."""
    return itertools.chain.from_iterable(_line_blocks(text, path))


def _line_blocks(text: str, path: str) -> Iterator[list[str]]:
    limit = limits.current()
    start, first_line = 0, 1
    while start < len(text):
        end = text.find("\n", start + _BLOCK_CHARACTERS)
        end = len(text) - text.endswith("\n") if end < 0 else end
        lines = text[start:end].split("\n")
        if 4 * (end - start) > limit.manifest_line_bytes:
            for number, line in enumerate(lines, first_line):
                if cause := limit.excess("manifest_line_bytes", len(line.encode()), "the line's length in bytes"):
                    raise ManifestError(f"{path}:{number}: {cause}")
        yield lines
        start, first_line = end + 1, first_line + len(lines)


def load_json(text: str, max_depth: int) -> Any:
    """Returns the value of a JSON text. Raises ValueError if it is not JSON, or is nested deeper than `max_depth`."""
    if text.count("[") + text.count("{") > max_depth and (depth := _depth(text)) > max_depth:
        raise ValueError(limits.current().excess("json_depth", depth, "its nesting").removesuffix("."))
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("its nesting is deeper than Python can read") from None


def _depth(text: str) -> int:
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_JSON_STRUCTURE).replace(b'""', b""), np.uint8)
    brackets = marks[~np.logical_xor.accumulate(marks == ord('"')) & (marks != ord('"'))]
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    return int(np.cumsum(np.where(opens, 1, -1)).max(initial=0))


def parse_json(text: str, path: str) -> Any:
    """Returns the value of the JSON document `text`, or raises ManifestError with the place in `path`."""
    try:
        return load_json(text, limits.current().json_depth)
    except json.JSONDecodeError as error:
        raise ManifestError(
            f"{path}:{error.lineno}: is not valid JSON at column {error.colno}: {error.msg}. "
            "Correct it, or fetch the file again if it was cut short."
        ) from None
    except ValueError as error:
        raise ManifestError(f"{path}: the JSON cannot be read: {error}.") from None
