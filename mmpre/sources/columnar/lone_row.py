"""One row as a manifest, for `mmpre.transform`. Every source takes it, and nothing is written to disk."""

import contextlib
import contextvars
import dataclasses
import io
import re
import uuid
from collections.abc import Iterator
from typing import Any

from mmpre.errors import ManifestError
from mmpre.media import locators
from mmpre.media.blobs import Blob
from mmpre.sources.columnar import in_memory, media_tables, packs
from mmpre.sources.columnar.arrow_cells import Features
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.problems import RowError
from mmpre.sources.table import Table

NAME = "<row>"
_SCHEME = "bytes://"
_LOCATOR = re.compile(rf"{_SCHEME}[0-9a-f]{{32}}")

_row: contextvars.ContextVar[tuple[dict[str, list[Any]], Features]] = contextvars.ContextVar("row")
_media: dict[str, Blob] = {}  # Kernels run on other threads, so this is shared.
locators.register_scheme(_SCHEME, _media.__getitem__)


class _Holder(packs.Packer):
    """Keeps media in memory, and puts a locator in their place."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.locators: list[str] = []

    def store(self, data: Any, given: str) -> str:
        self.locators.append(f"{_SCHEME}{uuid.uuid4().hex}")
        _media[self.locators[-1]] = Blob.from_bytes(bytes(data))
        return self.locators[-1]


@contextlib.contextmanager
def holding(item: Any) -> Iterator[None]:
    """Makes `item`, a row as in a list in memory, this thread's manifest NAME until the block ends."""
    holder, columns, media = _Holder(), {}, {}
    with contextlib.ExitStack() as undo:
        undo.callback(lambda: [_media.pop(locator) for locator in holder.locators])
        for name, cell in in_memory.as_record(item, NAME).items():
            held = len(holder.locators)
            try:
                columns[name] = [holder.plain(cell)]
            except RowError as error:
                raise ManifestError(f"{NAME}: in `{name}`, {error.cause} {error.remedy}") from None
            if len(holder.locators) > held:
                media[name] = ""
        columns.pop("split", None)
        undo.callback(_row.reset, _row.set((columns, Features({}, media))))
        yield


def cells() -> dict[str, list[Any]]:
    """Returns the row as columns."""
    return _row.get()[0]


def named(text: str) -> str:
    """Returns text, such as an id, with the size of the row's bytes in place of their locators."""
    return _LOCATOR.sub(lambda found: _media[found[0]].name if found[0] in _media else found[0], text)


def matches(manifest: Manifest) -> bool:
    return manifest.name == NAME and _row.get(None) is not None


def read(manifest: Manifest) -> Table:
    """Returns the row that `holding` was given."""
    table = media_tables.tabulate(manifest, *_row.get(), "memory")
    table.layout = dataclasses.replace(table.layout, needs_targets=False)
    return table
