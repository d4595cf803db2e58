"""A large manifest's rows, parsed once into a file that every rank and every later run maps into memory.

The file is a line of JSON, a pickle and the columns' buffers. It is made again when a file that was read, the reader's
options, `keep` or mmpre's code changes. `mmpre check` always parses anew, as does a manifest in memory or at `hf://`.
"""

import contextlib
import dataclasses
import functools
import json
import logging
import mmap
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from mmpre import limits, storage
from mmpre.sources import keep, problems
from mmpre.sources.problems import logger
from mmpre.sources.rows import Rows
from mmpre.sources.stored import local_copies

VERSION = 1
LARGE_BYTES = 4 << 20
_MAX_LOOKUPS = 20_000  # Repeating more, as for a folder of media, would take as long as reading it.
_ALIGNMENT = 64


def read_once(read: Callable[[], Rows], reader: Callable[..., Rows], manifest: str, options: Mapping[str, Any]) -> Rows:
    """Returns `read()`, which calls `reader` on a manifest, or the stored result if nothing that it looked at changed.

    The result is stored if the files that it read are large together. Its warnings are logged again each time.
    """
    try:
        given = json.dumps([manifest, options, keep.wanted()], default=os.fspath)
    except TypeError:  # Such as labels from a generator.
        return read()
    if problems.is_collecting():
        return read()
    place = "" if os.path.isabs(manifest) or storage.is_remote(manifest) else os.getcwd()
    key = local_copies.digest(
        reader.__module__, reader.__qualname__, given, place, repr(limits.current()), os.geteuid()
    )
    path = os.path.join(local_copies.folder("rows"), f"{key}.v{VERSION}")
    load = functools.partial(_load, path, reader.__module__)
    if (rows := load()) is not None:
        return rows
    with contextlib.ExitStack() as stack:

        def wait_for_turn() -> None:
            if stack.enter_context(local_copies.turn(path, manifest)) and (found := load()) is not None:
                raise _Stored(found)

        journal = _Journal(wait_for_turn)
        try:
            with storage.observing(journal.note), _warnings() as warnings:
                rows = read()
        except _Stored as stored:
            return stored.args[0]
        if not journal.is_large or len(journal.lookups) > _MAX_LOOKUPS:
            return rows
        rows = dataclasses.replace(rows, known_fingerprint=rows.fingerprint)
        try:
            _save(path, rows, {"code": _code(reader.__module__), "lookups": journal.results(), "warnings": warnings})
        except OSError as error:
            remedy = "Set XDG_CACHE_HOME to a writable folder with free space."
            logger.warning(
                "%s: is parsed on every start, as its rows cannot be saved (%s). %s", manifest, error, remedy
            )
    return mapped if (mapped := load(warn=False)) is not None else rows


class _Stored(BaseException):
    """Ends a reader's work, since another process has done it meanwhile. No reader may catch it."""


class _Journal:
    """What a reader has asked of `storage`. A file is stamped before it is read, so a change meanwhile shows."""

    def __init__(self, on_large: Callable[[], None]) -> None:
        self.lookups: dict[tuple[str, ...], Any] = {}
        self.is_large = False
        self._bytes, self._on_large = 0, on_large

    def note(self, *lookup: str) -> None:
        if lookup in self.lookups or len(self.lookups) > _MAX_LOOKUPS:
            return
        self.lookups[lookup] = None
        if lookup[0] == "read":
            with storage.observing(None):
                found = self.lookups[lookup] = _look_up(*lookup)
                self._bytes += found[0] if isinstance(found, list) else 0
                if self._bytes >= LARGE_BYTES and not self.is_large:
                    self.is_large = True
                    self._on_large()

    def results(self) -> list[Any]:
        return [[lookup, _look_up(*lookup) if found is None else found] for lookup, found in self.lookups.items()]


def _look_up(kind: str, path: str, pattern: str = "") -> Any:
    try:
        if kind in ("list", "glob"):
            names = storage.glob(path, pattern) if kind == "glob" else storage.list_folder(path)
            return local_copies.digest([name for name in names if not name.startswith(".")])
        size, version, is_folder = storage.status(path)
        # Tools such as rsync restore the time of modification, but none can restore that of the last change.
        changed = os.stat(path).st_ctime_ns if kind == "read" and not storage.is_remote(path) else 0
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        return type(error).__name__
    return "folder" if is_folder else [size, version, changed]


@functools.cache
def _code(module: str) -> str:
    """Returns a digest of the code that decides the rows: this package, the reader's own, NumPy and Arrow."""
    folders = {os.path.dirname(os.path.dirname(__file__)), os.path.dirname(sys.modules[module].__file__ or "")}
    with storage.observing(None):
        files = [os.path.join(folder, name) for folder in folders for name in storage.glob(folder, "**/*.py")]
        return local_copies.digest(
            sorted(storage.read_bytes(file).decode() for file in files), np.__version__, pa.__version__
        )


@contextlib.contextmanager
def _warnings() -> Iterator[list[str]]:
    messages, thread = list[str](), threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno >= logging.WARNING:
            messages.append(record.getMessage())
        return True

    logger.addFilter(note)
    try:
        yield messages
    finally:
        logger.removeFilter(note)


def _save(path: str, rows: Rows, head: dict[str, Any]) -> None:
    """Writes a line of JSON, a pickle of the rows without their arrays, and then each array's bytes."""
    buffers: list[pickle.PickleBuffer] = []
    parts = [memoryview(pickle.dumps(rows, 5, buffer_callback=buffers.append)), *(each.raw() for each in buffers)]
    os.makedirs(os.path.dirname(path), exist_ok=True)
    for partial in storage.partial_files(os.path.dirname(path), [os.path.basename(path)]):
        storage.remove(partial)
    with storage.write_atomic(path) as file:
        file.write(json.dumps({"version": VERSION, "sizes": [part.nbytes for part in parts], **head}).encode() + b"\n")
        for part in parts:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            file.write(part)


def _load(path: str, module: str, *, warn: bool = True) -> Rows | None:
    """Returns None if the file is absent, damaged or stale. Nobody else's file is trusted, since it holds a pickle."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_uid != os.geteuid():
                return None
            head = json.loads(file.readline())
            if head["code"] != _code(module) or any(_look_up(*lookup) != found for lookup, found in head["lookups"]):
                return None
            end, data = file.tell(), memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        parts = []
        for size in head["sizes"]:
            start = end + -end % _ALIGNMENT
            parts.append(data[start : (end := start + size)])
        if end != len(data):
            return None
        rows: Rows = pickle.loads(parts[0], buffers=parts[1:])
    except (OSError, ValueError, LookupError, TypeError, EOFError, pickle.UnpicklingError):
        return None
    for message in head["warnings"] if warn else ():
        logger.warning("%s", message)
    return rows
