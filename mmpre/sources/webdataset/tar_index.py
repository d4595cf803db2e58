"""A tar's index file, which spares every later run the pass over the tar.

It lies beside the tar as `.NAME.tar.mmpre.json.gz`, or in the cache folder's `tar-indexes` if that place is read-only.
It is made again if it is damaged or the tar has changed. Version 1 is gzipped JSON with these keys:
- `version`.
- `tar`: its `size` in bytes, and `modified` as text: nanoseconds since 1970, or a bucket's ETag or generation.
- `members`: for each file, its name, the offset and size of its data, the CRC-32 of its 512-byte header, and for
  `.cls`, `.json` and `.txt` its bytes as Latin-1 text, else null.
"""

import collections
import concurrent.futures
import contextlib
import fcntl
import gzip
import hashlib
import itertools
import json
import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from mmpre import storage
from mmpre.errors import ManifestError
from mmpre.sources.problems import logger
from mmpre.sources.stored import local_copies
from mmpre.sources.webdataset import tar_scanner
from mmpre.sources.webdataset.tar_scanner import Member

VERSION = 1
# The time goes to waiting for a disk or a bucket.
_THREADS = 8


def read_indexes(paths: Sequence[str]) -> Iterator[list[Member]]:
    """Gives `read_index` of each tar in turn, working a few tars ahead."""
    pool = concurrent.futures.ThreadPoolExecutor(_THREADS)
    try:
        submitted = (pool.submit(read_index, path) for path in paths)
        running = collections.deque(itertools.islice(submitted, _THREADS))
        while running:
            yield running.popleft().result()
            running.extend(itertools.islice(submitted, 1))
    finally:
        pool.shutdown(cancel_futures=True)


def read_index(path: str) -> list[Member]:
    """Returns a tar's members: from its index if that is up to date, and else from the tar, saving a new index."""
    if not path.lower().endswith(".tar"):
        raise tar_scanner.compressed(path)
    stamp = _stamp(path)
    if (members := _load(path, stamp)) is not None:
        return members
    with _turn(path) as locked:
        if locked and (members := _load(path, stamp)) is not None:
            return members
        members = tar_scanner.scan(path, stamp["size"])
        if _stamp(path) != stamp:
            raise ManifestError(f"{path}: changed while it was being indexed. Wait until it is written, and run again.")
        _save(path, {"version": VERSION, "tar": stamp, "members": members})
    return members


def index_paths(path: str) -> tuple[str, str]:
    """Returns where a tar's index may lie: beside it, or else in the user's cache folder."""
    digest = hashlib.blake2b(os.fsencode(storage.absolute(path)), digest_size=16).hexdigest()
    return (
        storage.join(storage.parent(path), f".{os.path.basename(path)}.mmpre.json.gz"),
        os.path.join(local_copies.folder("tar-indexes"), f"{digest}.json.gz"),
    )


def _stamp(path: str) -> dict[str, Any]:
    try:
        size, modified = storage.stamp(path)
    except FileNotFoundError:
        raise ManifestError(f"{path}: there is no such file. Check the name and the working folder.") from None
    except PermissionError:
        raise ManifestError(f"{path}: cannot be opened: permission denied.") from None
    return {"size": size, "modified": modified}


@contextlib.contextmanager
def _turn(path: str) -> Iterator[bool]:
    """Lets one rank index a tar while the others wait, and says whether it could lock it.

    Without locks, as in a bucket, ranks may repeat the work. That is harmless: each writes the same file, atomically.
    """
    with contextlib.ExitStack() as stack:
        locked = False
        if not storage.is_remote(path):
            with contextlib.suppress(OSError):
                fcntl.flock(stack.enter_context(open(path, "rb")), fcntl.LOCK_EX)
                locked = True
        yield locked


def _load(path: str, stamp: dict[str, Any]) -> list[Member] | None:
    for place in index_paths(path):
        try:
            stored = json.loads(gzip.decompress(storage.read_bytes(place)))
            if stored["version"] == VERSION and stored["tar"] == stamp:
                return list(map(Member._make, stored["members"]))
            is_newer = stored["version"] > VERSION
        except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError):
            continue  # Absent, private or damaged. An outage shows when the tar itself is read.
        if is_newer:
            raise ManifestError(
                f"{place}: has format version {stored['version']}, which needs a newer mmpre. Upgrade it, or delete "
                "this index to have it made again."
            )
    return None


def _save(path: str, index: dict[str, Any]) -> None:
    data = gzip.compress(json.dumps(index, separators=(",", ":")).encode(), compresslevel=6, mtime=0)
    places = index_paths(path)
    for place in places:
        with contextlib.suppress(OSError):
            with storage.write_atomic(place) as file:
                file.write(data)
            return
    logger.warning(
        "%s: its index can be saved neither beside it nor in %s, so every run will index it again. Set XDG_CACHE_HOME "
        "to a folder that can be written.",
        path,
        storage.parent(places[1]),
    )
