"""Files on local disks and in buckets (`s3://`, `gs://`), behind one set of functions.

A file that is not there raises FileNotFoundError. A failing disk or service raises StorageError, for a bucket after a
bounded number of tries, so that an outage is never mistaken for bad data.
"""

import contextlib
import contextvars
import errno
import io
import os
import posixpath
import re
import shutil
import stat
import tempfile
import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from glob import escape, iglob
from typing import Any, BinaryIO, NamedTuple, TypeVar

from mmpre.errors import ConfigError, Error, StorageError
from mmpre.stalls import Watch

Path = str | os.PathLike[str]
_T = TypeVar("_T")

_PACKAGES = {"s3": "s3fs", "gs": "gcsfs"}
_PREFIXES = tuple(f"{scheme}://" for scheme in _PACKAGES)
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_PARTIAL = re.compile(r"\.([0-9a-f]{8})\.[0-9a-f]{32}\.partial")
_PAUSES_SECONDS = (0.5, 2.0, 5.0)
_BLOCK_BYTES = 1 << 20
_LISTED_NAMES = 50
# A thread waits for its request, and connections are made on demand, so `threads` is the real bound. botocore's is 10.
_S3_CONNECTIONS = 4096
# These are faults of the disk or the machine. Any other OSError is about one path, and is passed on as it is.
_OUTAGES = frozenset(
    getattr(errno, name)
    for name in (
        *("ENOSPC", "EDQUOT", "EFBIG", "EROFS", "EIO", "ESTALE", "EMFILE", "ENFILE"),
        *("ETIMEDOUT", "ENOTCONN", "ECONNABORTED", "EHOSTDOWN"),
    )
)


class Status(NamedTuple):
    """What is known of a path. `version` changes when a file is rewritten."""

    size: int
    version: str
    is_folder: bool


_observer: contextvars.ContextVar[Callable[..., None] | None] = contextvars.ContextVar("observer", default=None)


@contextlib.contextmanager
def observing(observer: Callable[..., None] | None) -> Iterator[None]:
    """Calls `observer` before this thread's look-ups, with "status", "read", "list" or "glob" and its arguments."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def note(kind: str, path: Path, *more: str) -> None:
    """Tells any observer of a look-up, such as one that another thread has made."""
    if observer := _observer.get():
        observer(kind, os.fspath(path), *more)


def is_remote(path: Path) -> bool:
    """Says whether `path` lies in a bucket."""
    return os.fspath(path).startswith(_PREFIXES)


def join(folder: Path, name: Path) -> str:
    """Returns `name` inside `folder`, or `name` alone if it is absolute or in a bucket."""
    return os.fspath(name) if is_remote(name) else os.path.join(folder, name)


def absolute(path: Path) -> str:
    """Returns a path that means the same in any working folder."""
    if is_remote(path):
        return _without_dots(path)
    _refuse_url(path)
    # Only the file system knows where ".." leads after a symbolic link.
    return os.path.realpath(path) if os.pardir in os.fspath(path).split(os.sep) else os.path.abspath(path)


def _without_dots(path: Path) -> str:
    """Resolves "." and "..", which a bucket takes for names. What would leave the bucket stays, and so is missing."""
    scheme, _, bucket, *parts = os.fspath(path).split("/")
    kept: list[str] = []
    for part in parts:
        if part == ".." and kept and kept[-1] != "..":
            kept.pop()
        elif part != ".":
            kept.append(part)
    return "/".join([scheme, "", bucket, *kept])


def _refuse_url(path: Path) -> None:
    """The operating system would take "http://host/x" for a folder named "http:"."""
    if found := _URL.match(os.fspath(path)):
        raise ConfigError(f"{os.fspath(path)}: {found[0]} is not supported. Use a local path, s3:// or gs://.")


def parent(path: Path) -> str:
    """Returns the folder that holds `path`; "." for a bare name."""
    return os.path.dirname(os.fspath(path).rstrip("/") or "/") or "."


def status(path: Path) -> Status:
    """Returns a path's size, version and kind, in one request."""
    note("status", path)
    if is_remote(path):
        with Watch(path):
            info = _remote(path, lambda system, key: system.info(key))
        version = info.get("ETag") or info.get("generation") or ""
        return Status(int(info["size"] or 0), str(version), info["type"] == "directory")
    with Watch(path), reporting(path):
        try:
            result = os.stat(path)
        except (NotADirectoryError, ValueError) as error:  # ValueError: the name holds a null byte.
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", os.fspath(path)) from error
    return Status(result.st_size, f"{result.st_ino}-{result.st_mtime_ns}", stat.S_ISDIR(result.st_mode))


def namesakes(path: Path) -> dict[str, Status] | None:
    """Returns what a bucket holds at `path` and at `path.*`, by what follows `path`, in one request.

    Returns None if one request cannot tell, as without the right to list.
    """
    with Watch(path):
        return _remote(path, _list_namesakes)


def stamp(path: Path) -> tuple[int, str]:
    """Returns what changes when a file is rewritten, but not when it is moved or mounted on another machine."""
    found = status(path)
    return found.size, found.version if is_remote(path) else found.version.partition("-")[2]


def exists(path: Path) -> bool:
    """Says whether a file or folder is there."""
    with contextlib.suppress(FileNotFoundError):
        status(path)
        return True
    return False


def is_folder(path: Path) -> bool:
    """Says whether `path` is a folder, or a prefix of keys in a bucket."""
    with contextlib.suppress(FileNotFoundError):
        return status(path).is_folder
    return False


def size(path: Path) -> int:
    """Returns a file's size in bytes."""
    return status(path).size


def list_folder(path: Path) -> list[str]:
    """Returns the sorted names of the files and folders directly inside `path`."""
    note("list", path)
    if is_remote(path):
        keys = _remote(path, lambda system, key: system.ls(key, detail=False))
        own_key = _without_dots(path).partition("://")[2].rstrip("/")
        return sorted({posixpath.basename(key.rstrip("/")) for key in keys if key.rstrip("/") != own_key})
    with Watch(path), reporting(path):
        return sorted(os.listdir(path))


def glob(folder: Path, pattern: str) -> list[str]:
    """Returns the sorted paths inside `folder` that match. `**` is any number of folders. Hidden ones never match."""
    note("glob", folder, pattern)
    if not is_remote(folder):  # fsspec would not follow links to folders.
        with reporting(folder):
            return sorted(iglob(pattern, root_dir=folder, recursive=True))
    lead = dots[0] if (dots := re.match(r"(.*/)?\.\.?/", pattern)) else ""
    base, pattern = _without_dots(join(folder, lead)).rstrip("/") + "/", pattern[len(lead) :]
    keys = _remote(base, lambda system, key: system.glob(escape(key) + pattern))
    paths, written = (key.removeprefix(base.partition("://")[2]) for key in keys), pattern.split("/")
    return sorted(lead + path for path in paths if all(part[:1] != "." or part in written for part in path.split("/")))


def read_bytes(path: Path, start: int | None = None, length: int | None = None) -> bytes:
    """Returns a file's bytes, or `length` of them from `start`. Fewer come back if the file ends first."""
    note("read", path)
    if length == 0:
        return b""
    if is_remote(path):
        with Watch(path):
            return _remote(path, lambda system, key: _read_range(system, key, start or 0, length))
    with Watch(path), reporting(path), open(path, "rb") as file:
        if start:
            file.seek(start)
        return file.read(length)


def open_file(path: Path) -> BinaryIO:
    """Opens a seekable binary file for reading. In a bucket, each read fetches only about the range asked for."""
    note("read", path)
    if is_remote(path):
        return io.BufferedReader(_RemoteFile(os.fspath(path)), _BLOCK_BYTES)
    with Watch(path), reporting(path):
        return open(path, "rb")


@contextlib.contextmanager
def write_atomic(path: Path) -> Iterator[BinaryIO]:
    """Gives a binary file that appears at `path`, whole, only if the block ends without an error.

    Missing folders are made. A kill may leave a hidden `.*.partial` file, but never part of `path`.
    """
    if is_remote(path):
        # Staging on disk lets a failed upload be tried again from the start.
        with reporting(tempfile.gettempdir()), tempfile.NamedTemporaryFile(prefix="mmpre-") as staged:
            yield staged.file  # type: ignore[misc]
            staged.flush()
            _remote(path, lambda system, key: system.put_file(staged.name, key))
        return
    _refuse_url(path)
    partial = os.path.join(parent(path), f".{_tag(os.path.basename(path))}.{uuid.uuid4().hex}.partial")
    try:
        with reporting(path):
            os.makedirs(parent(path), exist_ok=True)
            with open(partial, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(partial)
        raise


def partial_files(folder: Path, names: Iterable[str] | None = None) -> list[str]:
    """Returns the files that `write_atomic` has begun in a folder and not finished: all, or those for these names."""
    tags = None if names is None else set(map(_tag, names))
    found = map(_PARTIAL.fullmatch, [] if is_remote(folder) else list_folder(folder))
    return [join(folder, each[0]) for each in found if each and (tags is None or each[1] in tags)]


def _tag(name: str) -> str:
    """Stands for a name in its partial file's, which no pattern for the whole files may match, hidden or not."""
    return f"{zlib.crc32(os.fsencode(name)):08x}"


def remove(path: Path) -> None:
    """Removes a file, or a folder with all that it holds. A path that is not there is left so."""
    with contextlib.suppress(FileNotFoundError), reporting(path):
        if not is_remote(path):
            (shutil.rmtree if os.path.isdir(path) and not os.path.islink(path) else os.remove)(path)
        elif is_folder(path):
            for name in list_folder(path):  # fsspec's own `rm` would take "[" or "*" in a name for a pattern.
                remove(join(path, name))
        else:
            _remote(path, lambda system, key: system.rm_file(key))


@contextlib.contextmanager
def reporting(path: Path) -> Iterator[None]:
    """Turns a full or failing disk, met inside the block, into a StorageError that names `path`."""
    try:
        yield
    except OSError as error:
        if isinstance(error, Error) or error.errno not in _OUTAGES:
            raise
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space, or write elsewhere" if full else "Check the disk or mount"
        raise StorageError(f"{os.fspath(path)}: {error.strerror}. {remedy}, then run again.") from error


def _file_system(path: str) -> Any:
    import fsspec  # Slow to import, and most runs never need it.

    scheme = path.partition("://")[0]
    options = {}
    if scheme == "s3":  # An argument would replace the user's own `config_kwargs` whole.
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"max_pool_connections": _S3_CONNECTIONS, **own}
    try:
        # Other processes write to the same folders, so a remembered listing would soon be wrong.
        return fsspec.filesystem(scheme, use_listings_cache=False, **options)
    except ImportError as error:
        package = _PACKAGES[scheme]
        raise ConfigError(f"{path}: {scheme}:// needs the {package} package. Run: pip install {package}") from error


def _remote(path: Path, request: Callable[[Any, str], _T]) -> _T:
    """Returns `request(file system, path)`, trying again after each of a few pauses."""
    path = os.fspath(path)
    pauses = list(_PAUSES_SECONDS)
    while True:
        try:
            return request(_file_system(path), _without_dots(path))
        except ConfigError:
            raise
        except FileNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", path) from error
        except Exception as error:  # The clients of buckets share no base class of errors.
            if _is_refusal(error):
                raise StorageError(f"{path}: access failed ({error}). Check your credentials and rights.") from error
            if not pauses:
                raise StorageError(
                    f"{path}: still failing after {len(_PAUSES_SECONDS) + 1} tries ({type(error).__name__}: {error}). "
                    "Check the network and the service, then run again."
                ) from error
        time.sleep(pauses.pop(0))


def _is_refusal(error: Exception) -> bool:
    """Says whether access was denied. gcsfs gives 401 as an error's `code`, and 403 only in an OSError's text."""
    return (
        isinstance(error, PermissionError)
        or "Credentials" in type(error).__name__
        or getattr(error, "code", None) in (401, 403)
        or (isinstance(error, OSError) and str(error).startswith("Forbidden"))
    )


def _read_range(system: Any, key: str, start: int, length: int | None) -> bytes:
    # Given no range at all, s3fs asks for the size first.
    first = start if key.startswith("s3://") else start or None
    try:
        return system.cat_file(key, start=first, end=None if length is None else start + length)
    except Exception as error:
        # A bucket refuses a range that starts past the end, where a disk gives no bytes. s3fs gives many faults EINVAL.
        if getattr(error, "code", None) == 416:
            return b""
        if getattr(error, "errno", None) == errno.EINVAL and start >= system.size(key):
            return b""
        raise


def _list_namesakes(system: Any, path: str) -> dict[str, Status] | None:
    """Names come sorted, so "1", "1.webm" and "1/" lie before "10". fsspec's own listings would go on to the end."""
    bucket, _, key = path.partition("://")[2].partition("/")
    try:
        if path.startswith("s3://"):
            page = system.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, Delimiter="/", MaxKeys=_LISTED_NAMES)
            files = {x["Key"]: Status(x["Size"], x.get("ETag", ""), False) for x in page.get("Contents", [])}
            folders, goes_on = [x["Prefix"] for x in page.get("CommonPrefixes", [])], page.get("IsTruncated")
        else:
            page = system.call(
                "GET", "b/{}/o", bucket, prefix=key, delimiter="/", maxResults=_LISTED_NAMES, json_out=True
            )
            files = {
                x["name"]: Status(int(x["size"]), str(x.get("generation", "")), False) for x in page.get("items", [])
            }
            folders, goes_on = page.get("prefixes", []), page.get("nextPageToken")
    except Exception as error:
        if _is_refusal(error) or getattr(error, "errno", None) == errno.EINVAL:  # Some buckets list only whole folders.
            return None
        raise
    if goes_on and max([*files, *folders], default="") < f"{key}/":
        return None
    found = {name.removesuffix("/"): Status(0, "", True) for name in folders} | files
    return {name[len(key) :]: status for name, status in found.items() if name == key or name.startswith(f"{key}.")}


class _RemoteFile(io.RawIOBase):
    """An object in a bucket, read by ranges."""

    def __init__(self, path: str) -> None:
        self.name = path
        self._size = size(path)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readall(self) -> bytes:
        return self._take(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, length: int) -> bytes:
        data = read_bytes(self.name, self._position, max(0, min(length, self._size - self._position)))
        self._position += len(data)
        return data
