"""Rows whose media lie in a cache."""

import functools
import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mmpre import storage
from mmpre.core.features import openings
from mmpre.core.finishing import FLAT
from mmpre.errors import ConfigError, DataError
from mmpre.pipeline import feed, kept_columns
from mmpre.pipeline.building import fingerprints
from mmpre.pipeline.building.config import Config
from mmpre.pipeline.building.recipe import Recipe
from mmpre.records import stored_media
from mmpre.records.seqio_shards import open_seqio_shards
from mmpre.records.shards import ShardSet
from mmpre.sources import arrays
from mmpre.sources.labels import read_classes
from mmpre.sources.rows import Rows, as_paths

# Where each record's directory lies, as columns of the index.
PLACE_COLUMNS = ("offset", "directory_start", "directory_length", "directory_checksum")
# The index holds the rows' own columns under this prefix.
ROW_PREFIX = "row/"
# Version 1 joins the files of a row that has several with this.
_JOINER = "\x1f"

_logger = logging.getLogger("mmpre")


def _locate(shards: ShardSet, places: np.ndarray, row: int, place: int, path: str) -> str:
    offset, start, length, crc = places[row].tolist()
    return stored_media.locator(shards.path(row // shards.shard_records), offset + start, length, crc, place, path)


def describe_rows(rows: Rows) -> dict[str, Any]:
    """Returns what `open_rows` needs besides the rows' values."""
    return {
        "rows_fingerprint": rows.fingerprint,
        "columns": {field.name: arrays.dtype_of(field.type).name for field in rows.schema},
        "shapes": rows.list_shapes,
        "file_columns": list(rows.media),
        "modalities": dict(rows.media),
        "kept": list(rows.kept),
        "manifest": rows.manifest,
        "root": rows.root,
        "class_names": list(rows.class_names),
    }


def recipe_facts(recipe: Recipe, media: str) -> dict[str, str]:
    """Returns the few settings that come before the cache cut. All others can change freely."""
    facts = fingerprints.of_source(recipe.source)
    if recipe.windows:
        facts |= {f"recipe.window_{name}": f"{value:g}" for name, value in vars(recipe.windows).items()}
    for column, opening in openings(recipe.features).items():
        suffix = "" if column == "path" else f" for {column!r}"
        if opening.template:
            facts[f"{opening.step}.template{suffix}"] = repr(opening.template)
        if media != "original":
            facts[f"{opening.step}.sample_rate{suffix}"] = repr(opening.sample_rate)
    return facts


def plan_facts(recipe: Recipe) -> dict[str, str]:
    """Returns the settings of the plan steps, which decide the pixels that a `video` cache keeps."""
    return dict(fingerprints.of_steps({"plan": recipe.steps["plan"]}, Config((), []), {}).inputs)


def short_side_of(shards: ShardSet) -> int | None:
    """Returns the short side to which a cache's frames were shrunk, if they were."""
    given = shards.facts.get("--short_side", "")
    return int(given) if given.isdigit() else shards.details.get("short_side")


def warn_if_enlarged(member: feed.Member, short_side: int) -> None:
    """Warns if a recipe makes larger frames than a cache keeps."""
    features = member.recipe.features
    if not any(opening.template for opening in openings(features).values()):
        return
    if any(info.layout == FLAT for info in features.values()):
        _logger.warning(
            "The cache keeps frames with a short side of at most %d, and the recipe will take that for their size, so "
            "the model may see less detail and fewer tokens. Raise --short_side to keep more.",
            short_side,
        )
        return
    for key, spec in member.program.element_spec.items():
        if key in features and features[key].modality == "video":
            sides = spec.shape[-3:-1] if spec.shape[-1] == 3 else spec.shape[-2:]
            if (side := min(each or 0 for each in sides)) > short_side:
                _logger.warning(
                    "The cache keeps frames with a short side of at most %d, but the recipe's %s has %d, so they are "
                    "enlarged. Write the cache with --short_side %d or more.",
                    *(short_side, key, side, side),
                )


def row_facts(rows: Rows) -> dict[str, str]:
    """Returns the rows' fingerprint column by column, so that a difference can be named."""
    digests = {_column_fact(name): rows.digest(name) for name in rows.schema.names}
    return {"the number of rows": str(len(rows)), **digests}


def _column_fact(name: str) -> str:
    return f"the digest of the column {name!r}"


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
        if shards := ShardSet.open(folder, "cache", split) or open_seqio_shards(folder, split):
            return shards
    found = storage.list_folder(cache_dir) if storage.is_folder(cache_dir) else []
    hint = f" It holds: {', '.join(found[:8])}." if found else ""
    raise DataError(
        f"{cache_dir}: there is no cache of {task}'s {split} split. Write it with `mmpre cache {task} --split {split}`."
        + hint
    )


def open_rows(shards: ShardSet, recipe: Recipe, manifest: Any, root: Any, labels: Any) -> Rows:
    """Returns a cache's rows. It is refused as stale if it differs from the recipe, or from a given manifest."""
    details: Mapping[str, Any] = shards.details
    keep = recipe.columns
    needed = dict.fromkeys([*recipe.keep, *recipe.weighting.columns])
    for name in [name for name in needed if name not in details["columns"]][:1]:
        raise ConfigError(
            f"{shards.folder}: the cache has no column {name!r}. Write it again with `mmpre cache --overwrite --keep "
            f"{','.join(needed)}`."
        )
    unwanted = [name for name in details.get("kept", ()) if name not in keep]
    facts, rows = dict(shards.facts), None
    if manifest is not None:  # Without one no reader runs, so an option that the recipe leaves unset cannot matter.
        rows = recipe.read_rows(manifest, root=root, labels=labels)
        facts = {name: value for name, value in facts.items() if name not in details["recipe_facts"]} | row_facts(rows)
        facts |= {fact: shards.facts[fact] for fact in map(_column_fact, unwanted)}
    facts |= recipe_facts(recipe, details["media"])
    if details.get("sampled"):
        _check_plan(shards, recipe)
    if labels is not None:
        facts |= class_facts(read_classes(labels, details["class_names"]).names if rows is None else rows.class_names)
    if differences := shards.differences(facts):
        raise DataError(
            f"{shards.folder}: the cache is stale: {'; '.join(differences[:4])}. Read it with the settings that it was "
            "written with, or write it again with `mmpre cache --overwrite`."
        )
    rows = _stored_rows(shards, unwanted)
    kept_columns.check_rows(recipe.keep, rows, recipe.outputs)
    return rows


def _check_plan(shards: ShardSet, recipe: Recipe) -> None:
    others = {name: value for name, value in shards.facts.items() if name not in shards.details["plan_facts"]}
    if differences := shards.differences(others | plan_facts(recipe)):
        raise DataError(
            f"{shards.folder}: the cache is stale: it holds only the frames that its recipe samples, and "
            f"{'; '.join(differences[:4])}. Write it again with `mmpre cache --overwrite`, and add --all_frames if it "
            "is to serve other settings too."
        )


def _stored_rows(shards: ShardSet, unwanted: Sequence[str]) -> Rows:
    details = shards.details
    dtypes = {name: dtype for name, dtype in details["columns"].items() if name not in unwanted}
    shapes = {name: tuple(shape) for name, shape in details.get("shapes", {}).items()}
    stored = {ROW_PREFIX + name: object if name in shapes else dtype for name, dtype in dtypes.items()}
    index = shards.read_columns(stored | dict.fromkeys(("line", *PLACE_COLUMNS), np.int64))
    columns = {}
    for name, dtype in dtypes.items():
        values, depth = index[ROW_PREFIX + name], len(shapes.get(name, ()))
        if name == "path" and (depth or any(_JOINER in cell for cell in values)):
            lists = (as_paths(cell.split(_JOINER) if isinstance(cell, str) else cell) for cell in values)
            values, depth = np.fromiter(lists, object), 1
        columns[name] = arrays.from_numpy(values, dtype, depth)
    # Version 1 does not say what the files hold, but only rows of clips have times.
    usual = "video" if "start_seconds" in columns else "image"
    return Rows(
        pa.table(columns),
        index["line"],
        details["manifest"],
        details["root"],
        details.get("modalities", dict.fromkeys(details["file_columns"], usual)),
        tuple(details["class_names"]),
        kept=tuple(name for name in details.get("kept", ()) if name in columns),
        shapes=shapes,
        locate=functools.partial(_locate, shards, np.stack([index[name] for name in PLACE_COLUMNS], axis=1)),
        known_fingerprint="" if unwanted else details["rows_fingerprint"],
    )
