"""Rows whose media lie in a cache."""

import dataclasses
import functools
import hashlib
import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mmpre import storage
from mmpre.core.steps import Step
from mmpre.errors import DataError
from mmpre.pipeline.recipe import Recipe
from mmpre.records import stored_media
from mmpre.records.shards import ShardSet
from mmpre.sources.labels import read_classes
from mmpre.sources.rows import PATH_SEPARATOR, Rows

# Where each record's directory lies, as columns of the index.
PLACE_COLUMNS = ("offset", "directory_start", "directory_length", "directory_checksum")
# The index holds the rows' own columns under this prefix.
ROW_PREFIX = "row/"


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class CachedRows(Rows):
    """The manifest's rows as they were when the cache was written, whose paths lead into its shards."""

    shards: ShardSet
    places: np.ndarray

    def take(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        taken = super().take(rows)
        for place, row in enumerate(rows.tolist()):
            shard = self.shards.path(row // self.shards.shard_records)
            offset, start, length, crc = self.places[row].tolist()
            ordinal = 0
            for name in self.file_columns:
                paths = list(filter(None, taken[name][place].split(PATH_SEPARATOR)))
                taken[name][place] = PATH_SEPARATOR.join(
                    stored_media.locator(shard, offset + start, length, crc, ordinal + count, path)
                    for count, path in enumerate(paths)
                )
                ordinal += len(paths)
        return taken

    @functools.cached_property
    def fingerprint(self) -> str:
        return self.shards.details["rows_fingerprint"]


def probe_settings(recipe: Recipe) -> dict[str, Any] | None:
    """Returns how the recipe opens clips, or None if its files are not clips."""
    for step in recipe.steps["plan"]:
        if isinstance(step, Step) and step.name == "probe_clip":
            defaults = {key: each.default for key, each in inspect.signature(step.function).parameters.items()}
            return defaults | dict(step.settings)
    return None


def recipe_facts(recipe: Recipe, media: str) -> dict[str, str]:
    """Returns the few settings that come before the cache cut. All others can change freely."""
    facts = recipe.source_facts()
    if (probe := probe_settings(recipe)) is not None:
        facts["probe_clip.template"] = repr(probe["template"])
        facts |= {"probe_clip.sample_rate": repr(probe["sample_rate"])} if media == "frames" else {}
    return facts


def row_facts(rows: Rows) -> dict[str, str]:
    """Returns the rows' fingerprint column by column, so that a difference can be named."""
    facts = {"the number of rows": str(len(rows))}
    for name, column in rows.columns.items():
        facts[f"the digest of the column {name!r}"] = Rows({name: column}, rows.lines, "", "").fingerprint
    return facts


def class_facts(names: Sequence[str]) -> dict[str, str]:
    """Returns the class list's fingerprint. The list can change while every row's label id stays."""
    return {
        "the digest of the class list": hashlib.blake2b(json.dumps(list(names)).encode(), digest_size=8).hexdigest()
    }


def find(cache_dir: str, tasks: Sequence[str], split: str) -> ShardSet:
    """Returns a split's cache, from the folder that `mmpre cache` was given or from the Task's own folder in it.

    `tasks` holds the names that the cache may go under, the most specific first.
    """
    cache_dir, task = storage.absolute(cache_dir), tasks[-1]
    for folder in (*(storage.join(cache_dir, name) for name in tasks), cache_dir):
        if shards := ShardSet.open(folder, "cache", split):
            return shards
    found = storage.list_folder(cache_dir) if storage.is_folder(cache_dir) else []
    hint = f" It holds: {', '.join(found[:8])}." if found else ""
    raise DataError(
        f"{cache_dir}: there is no cache of {task}'s {split} split. Write it with `mmpre cache {task} --split {split}`."
        + hint
    )


def open_rows(shards: ShardSet, recipe: Recipe, manifest: Any, root: Any, labels: Any) -> CachedRows:
    """Returns a cache's rows. It is refused as stale if it differs from the recipe, or from a given manifest."""
    details: Mapping[str, Any] = shards.details
    facts, rows = dict(shards.facts), None
    if manifest is not None:  # Without one no reader runs, so an option that the recipe leaves unset cannot matter.
        rows = recipe.read_rows(manifest, root=root, labels=labels)
        facts = {name: value for name, value in facts.items() if name not in details["recipe_facts"]} | row_facts(rows)
    facts |= recipe_facts(recipe, details["media"])
    if labels is not None:
        facts |= class_facts(read_classes(labels).names if rows is None else rows.class_names)
    if differences := shards.differences(facts):
        raise DataError(
            f"{shards.folder}: the cache is stale: {'; '.join(differences[:4])}. Read it with the settings that it was "
            "written with, or write it again with `mmpre cache --overwrite`."
        )
    dtypes = {ROW_PREFIX + name: dtype for name, dtype in details["columns"].items()}
    columns = shards.read_columns(dtypes | dict.fromkeys(("line", *PLACE_COLUMNS), np.int64))
    return CachedRows(
        {name: columns[ROW_PREFIX + name] for name in details["columns"]},
        columns["line"],
        details["manifest"],
        details["root"],
        tuple(details["file_columns"]),
        tuple(details["class_names"]),
        shards=shards,
        places=np.stack([columns[name] for name in PLACE_COLUMNS], axis=1),
    )
