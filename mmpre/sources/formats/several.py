"""A list or a pattern of manifests, in any formats, as one table. A list is written with `::` between its names."""

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Sequence

import numpy as np

from mmpre import storage
from mmpre.errors import ManifestError
from mmpre.sources import keep, problems
from mmpre.sources.cells import objects, split_name
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.rows import Part
from mmpre.sources.table import Table
from mmpre.sources.webdataset import tar_names

SEPARATOR = "::"
_SAVED_SETTINGS = ".mmpre.json"
_NO_SPLIT = "(not in the file's name)"


def names_in(manifest: str) -> list[str]:
    """Returns the manifests of a list, or just this one."""
    return manifest.split(SEPARATOR) if SEPARATOR in manifest and not os.path.exists(manifest) else [manifest]


def matches(manifest: Manifest) -> bool:
    return len(names_in(manifest.name)) > 1 or bool(_expand(manifest.name))


def read(manifest: Manifest) -> Table:
    """Returns the rows of each manifest in turn. If their names tell of several splits, those are the rows' splits."""
    paths = [path for name in names_in(manifest.name) for path in _expand(name) or [name]]
    folder = _common([storage.parent(path) for path in paths])
    names = [_inside(folder, path) for path in paths]
    root = manifest.root if manifest.root_given else None
    parts = [part(manifest, path, name, root) for path, name in zip(paths, names, strict=True)]
    # To name just `val-*.csv` is like naming val.csv: it serves whichever split is asked for.
    return join(manifest, parts, splits_of(names, at_least=2), names_decide=False)


def _expand(name: str) -> list[str]:
    """Returns the files that a pattern names; nothing if it is no pattern, or one of tars, which are a format."""
    if not tar_names.is_pattern(name) or tar_names.is_tar(name) or name.startswith("hf://") or storage.exists(name):
        return []
    root, found = tar_names.find_files(name, lambda path: not path.endswith(_SAVED_SETTINGS), "file")
    return [] if any(map(tar_names.is_tar, found)) else [storage.join(root, path) for path in found]


def part(manifest: Manifest, path: str, name: str, root: str | None) -> Manifest:
    """Returns the file that is called `name` in a manifest. Without a `root`, its paths start from its own folder."""
    own = {"root": root or storage.parent(path), "root_given": root is not None, "relative_name": name if root else ""}
    return dataclasses.replace(manifest, name=path, **own)  # type: ignore[arg-type]


def split_in(path: str) -> str:
    """Returns the split that a file's name, or else its nearest folder's, has as a word; or ""."""
    words = (word for name in reversed(path.split("/")) for word in re.findall(r"[^\W\d_]+", name))
    return next(filter(None, map(split_name, words)), "")


def splits_of(names: Sequence[str], *, at_least: int) -> list[str]:
    """Returns each file's split, or "" throughout if the names tell of fewer splits than `at_least`."""
    found = list(map(split_in, names))
    return [split or _NO_SPLIT for split in found] if len(set(found) - {""}) >= at_least else [""] * len(names)


def join(
    manifest: Manifest,
    parts: Sequence[Manifest],
    splits: Sequence[str],
    *,
    names_decide: bool,
    read: Callable[[Manifest], Table] | None = None,
) -> Table:
    """Returns the rows of all the parts, with lines that count through them.

    Args:
        manifest: The whole.
        parts: Its files.
        splits: Each one's split, or "". The media of other splits than the one that is being read are left alone.
        names_decide: Whether `splits` hold even for a file that has a column `split`.
        read: Reads a part, if not just by its format.
    """
    read, tables, before, ends = read or manifest.read, [], 0, []
    for each, split in zip(parts, splits, strict=True):
        is_other = bool(split and manifest.split) and split != manifest.split and "split" not in manifest.columns
        with contextlib.ExitStack() as stack:
            found = stack.enter_context(problems.collect_problems()) if problems.is_collecting() else []
            table = read(dataclasses.replace(each, needs_media=manifest.needs_media and not is_other))
            has_own = "split" in table and not names_decide
            table = read(each) if is_other and has_own and table.layout.format == "columnar" else table
        if split and not has_own:
            _set_split(table, split)
        for problem in found:
            place = problem.part or f"{problem.manifest}:{problem.line}"
            problems.report(
                dataclasses.replace(problem, manifest=manifest.name, line=before + problem.line, part=place)
            )
        tables.append(table)
        ends.append(before)
        before += max([*table.lines[-1:].tolist(), *(problem.line for problem in found)], default=0)
    return _concatenate(manifest, tables, ends)


def _set_split(table: Table, split: str) -> None:
    if not table.layout.has_header:
        raise ManifestError(
            f"{table.manifest}: has no header, so it cannot be read with the files of other splits. Name only those "
            "of one split."
        )
    if "split" in table and any(split_name(str(cell)) not in (None, split) for cell in table.cells["split"]):
        message = "%s: its rows are in the split %r, by its name. To go by its column `split`, name the file itself."
        problems.logger.warning(message, table.manifest, split)
    table.cells["split"] = np.full(len(table), split, object)


def _concatenate(manifest: Manifest, tables: Sequence[Table], starts: Sequence[int]) -> Table:
    first = next((table for table in tables if len(table)), tables[0])
    roots = {table.root for table in tables}
    root = first.root if len(roots) == 1 else _common(list(roots))
    all_text = all(table.layout.all_text for table in tables if len(table))
    lines = np.concatenate([table.lines + start for table, start in zip(tables, starts, strict=True)])
    names = dict.fromkeys(name for table in tables for name in table.cells)
    cells = {name: _column(tables, name, all_text) for name in names}
    in_memory = any(table.layout.format == "memory" for table in tables)
    title = SEPARATOR.join(table.manifest for table in tables) if in_memory else manifest.name
    whole, parts = Table(title, root, cells, lines), []
    for table, start in zip(tables, starts, strict=True):
        if len(table) and (table.layout.has_header, table.layout.has_header or len(table.cells)) != (
            first.layout.has_header,
            first.layout.has_header or len(first.cells),
        ):
            raise ManifestError(
                f"{table.manifest}: has the columns {problems.show(list(table.cells))}, but {first.manifest} has "
                f"{problems.show(list(first.cells))}. Give all the files a header row."
            )
        for name, classes in table.class_names.items():
            if classes and whole.class_names.setdefault(name, classes) != classes:
                raise ManifestError(
                    f"{table.manifest}: has other class names for `{name}` than the files before it. Read them as "
                    "the members of a mixture, or write them with one class list."
                )
        folder = "" if len(roots) == 1 else _inside(root, table.root)
        whole.places.update(table.places, folder)
        whole.use.ignored |= table.use.ignored
        whole.text_columns |= table.text_columns
        for name, before, inner in table.layout.parts or [Part(table.manifest, 0)]:
            parts.append(Part(name, start + before, storage.join(folder, inner).removesuffix("/")))
    whole.use.headings = tuple(dict.fromkeys(name for table in tables for name in table.use.headings))
    layouts = [table.layout for table in tables]
    whole.layout = dataclasses.replace(
        first.layout,
        format="columnar" if all(each.format == "columnar" for each in layouts) else "several",
        unit=first.layout.unit if first.layout.unit == "sample" else "row",
        all_text=all_text,
        exact_paths=all(each.exact_paths for each in layouts),
        parts=tuple(parts),
    )
    return whole


def _column(tables: Sequence[Table], name: str, all_text: bool) -> np.ndarray:
    """Beside files with types, a text file's cells become the lists or numbers that they spell."""
    typed = (table.cells[name] for table in tables if name in table and not table.layout.all_text)
    has_numbers = any(isinstance(cell, int | float) for cells in typed for cell in cells[:100])

    def own(table: Table) -> np.ndarray:
        if name not in table:
            return np.full(len(table), "" if all_text else None, object)
        if all_text or not table.layout.all_text:
            return table.cells[name]
        if has_numbers and name not in ("id", "path"):
            return objects(keep.parse_texts(table.cells[name].tolist(), decimal_comma=table.layout.delimiter == ";"))
        return table.structured(name, may_be_text=name not in ("messages", "conversations", "segmentation"))

    return np.concatenate(list(map(own, tables)))


def _common(folders: Sequence[str]) -> str:
    """Returns the deepest folder that holds all of these, or "" if they lie on different services."""
    levels = zip(*(_absolute(folder).rstrip("/").split("/") for folder in folders), strict=False)
    shared = [level[0] for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels)]
    return "" if len(shared) < 3 and (not shared or shared[0]) else "/".join(shared) or "/"


def _absolute(path: str) -> str:
    return path if "://" in path else storage.absolute(path)


def _inside(folder: str, path: str) -> str:
    return f"{_absolute(path).rstrip('/')}/".removeprefix(folder and f"{folder.rstrip('/')}/").removesuffix("/")
