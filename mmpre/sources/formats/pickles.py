"""Reads pickles of plain data. One that names any class or function is refused, so none can run code."""

import io
import pickle
from typing import Any

from mmpre.errors import ManifestError
from mmpre.sources.formats import documents
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.formats.text import read_bytes
from mmpre.sources.rows import Layout
from mmpre.sources.table import Table

_SUFFIXES = (".p", ".pkl", ".pickle")
_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", b"(lp0", b"(lp1")


def matches(manifest: Manifest) -> bool:
    """Says whether a file is a pickle, by its suffix or its first bytes."""
    return manifest.name.lower().endswith(_SUFFIXES) or read_bytes(manifest.name, 4).startswith(_STARTS)


def read(manifest: Manifest) -> Table:
    """Returns the table of a pickled list of dicts."""
    records = read_pickle(manifest.name)
    if not isinstance(records, list) or not any(isinstance(record, dict) for record in records):
        raise ManifestError(f"{manifest.name}: does not hold a list of refs or other dicts. Name a file that does.")
    return documents.tabulate(enumerate(records, 1), manifest.name, manifest.root, Layout("pickle"))


class _NotPlainError(Exception):
    pass


# The Python unpickler, because the C one sizes its memo by a number in the file: one damaged byte can take gigabytes.
class _PlainUnpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise _NotPlainError(f"{module}.{name}")

    def get_extension(self, code: int) -> None:
        raise _NotPlainError(f"extension {code}")


def read_pickle(path: str) -> Any:
    """Returns the lists, dicts, tuples, text and numbers in a pickle from Python 2 or 3."""
    data = read_bytes(path)
    if data.startswith((b"(lp0\r\n", b"(lp1\r\n")):  # Python 2's pickles are text, which Windows may convert.
        data = data.replace(b"\r\n", b"\n")
    try:
        return _PlainUnpickler(io.BytesIO(data), encoding="utf-8").load()
    except _NotPlainError as error:
        raise ManifestError(
            f"{path}: holds a Python object ({str(error)[:100]!r}), and loading that could run code. "
            "Save it with only lists, dicts, text and numbers, or as JSON."
        ) from None
    except Exception as error:  # The pickle module sets no bounds on what damaged input raises.
        raise ManifestError(f"{path}: is damaged, cut short or no pickle. Fetch it again.") from error
