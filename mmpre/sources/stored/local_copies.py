"""Files in the user's cache folder that are made once from a source, and again when that changes."""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from mmpre import storage
from mmpre.errors import ManifestError, StorageError

# Takes the number of bytes that have just been dealt with.
Advance = Callable[[int], Any]

logger = logging.getLogger("mmpre.copies")  # Not the readers' own, whose warnings are stored with their rows.

_QUIET_BYTES = 64 << 20
_TAIL_BYTES = 1 << 16
_REMEDY = "Set XDG_CACHE_HOME to a writable folder with free space."


def folder(kind: str) -> str:
    """Returns the cache's folder for one kind of file. It may not exist yet."""
    return os.path.join(
        os.path.abspath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")), "mmpre", kind
    )


def digest(*values: Any) -> str:
    """Returns a name for JSON values."""
    return hashlib.blake2b(json.dumps(values, sort_keys=True).encode(), digest_size=12).hexdigest()


def local_copy(
    source: str, kind: str, version: int, write: Callable[[BinaryIO, Advance], None], *, size: int, key: Any = None
) -> str:
    """Returns the path of what `write` makes of `source`, calling it only if there is no such file yet.

    One process writes while the others wait. The file appears whole or not at all, and replaces those that were made
    from earlier contents of the source.

    Args:
        source: One file, local or in a bucket.
        kind: The cache's folder for such files.
        version: That of their format.
        write: Takes the open file, and a function to call as it advances towards `size`.
        size: About how many bytes it will write. An index, which takes next to no room, gives 0.
        key: Any other JSON values that decide the content.
    """
    stamp, stem = _stamp(source), digest(storage.absolute(source), version, key)
    path = os.path.join(folder(kind), f"{stem}-{stamp}.v{version}")
    if os.path.exists(path):
        return path
    try:
        with turn(os.path.join(folder(kind), stem), source) as is_alone:
            if os.path.exists(path):
                return path
            if is_alone:
                _remove_earlier(path, stem)
            with _progress(source, folder(kind), size) as advance, storage.write_atomic(path) as file:
                write(file, advance)
                if _stamp(source) != stamp:
                    raise ManifestError(
                        f"{source}: changed while it was read. Wait until it is written, and run again."
                    )
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise StorageError(f"{source}: needs a file in {folder(kind)} ({error.strerror}). {_REMEDY}") from error
    return path


def _remove_earlier(path: str, stem: str) -> None:
    place, name = os.path.split(path)
    with storage.observing(None):  # What else the cache holds has no bearing on any rows.
        for old in [*storage.glob(place, f"{stem}-*"), *storage.partial_files(place, [name])]:
            storage.remove(os.path.join(place, old))


@contextlib.contextmanager
def turn(path: str, source: str, *, wait: bool = True) -> Iterator[bool]:
    """Lets one process at a time work on `path`, and says whether that could be arranged.

    Where it cannot, as on a disk without locks, processes repeat the work. Each writes the same file, atomically.
    Without `wait`, it also says no if it is another process's turn.
    """
    with contextlib.ExitStack() as stack:
        is_alone = False
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            lock = stack.enter_context(
                open(os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.lock"), "ab")
            )
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not wait:
                    raise
                logger.info("%s: waiting for another process that is reading it.", source)
                fcntl.flock(lock, fcntl.LOCK_EX)
            is_alone = True
        yield is_alone


def _stamp(source: str) -> str:
    """The end of a file, which holds the checksum or the index of most formats, shows a change that kept its time."""
    try:
        size, modified = storage.stamp(source)
        tail = storage.read_bytes(source, max(0, size - _TAIL_BYTES))
    except FileNotFoundError:
        raise ManifestError(f"{source}: there is no such file. Check the name and the working folder.") from None
    except PermissionError:
        raise ManifestError(f"{source}: cannot be opened: permission denied.") from None
    return digest(size, modified, hashlib.blake2b(tail).hexdigest())


@contextlib.contextmanager
def _progress(source: str, place: str, size: int) -> Iterator[Advance]:
    from tqdm import tqdm

    os.makedirs(place, exist_ok=True)
    free = shutil.disk_usage(place).free
    needed, left = (tqdm.format_sizeof(count, "B") for count in (size, free))
    if size > free:
        raise StorageError(f"{source}: needs a copy of about {needed} in {place}, which has {left} free. {_REMEDY}")
    if size:
        log = logger.warning if size >= _QUIET_BYTES else logger.info
        log("%s: cannot be read in place, so about %s are copied once into %s.", source, needed, place)
    with tqdm(desc=os.path.basename(source), total=size or None, unit="B", unit_scale=True, delay=2) as bar:
        yield bar.update
