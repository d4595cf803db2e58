"""The pipeline's side of `keep`: checking the names, and carrying the columns through mixtures and packing."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core.steps import Example, Step, is_built_in
from mmpre.errors import ConfigError
from mmpre.sources import arrays
from mmpre.sources.keep import PIPELINE_KEYS
from mmpre.sources.rows import Rows

_RENAME = "To keep a column of that name, rename it in the manifest."
_WHOLE_WINDOW = 1 << 20


def check_names(keep: Iterable[str]) -> None:
    """Raises ConfigError for a name that the pipeline uses itself."""
    for name in keep:
        if name in PIPELINE_KEYS or "/" in name or not name:
            raise ConfigError(f"`keep` cannot name {name!r}, since mmpre uses that key itself. {_RENAME}")


def check_rows(keep: Iterable[str], rows: Rows, outputs: Collection[str]) -> None:
    """Raises ConfigError for a column that would not reach the batch as the manifest has it."""
    for name in keep:
        if name not in rows.schema.names:
            raise ConfigError(f"{rows.manifest}: its source gives no column {name!r} to keep.")
        if name in rows.media and name not in rows.kept:
            raise ConfigError(f"`keep` cannot name {name!r}, the files that the recipe reads. `id` names each row.")
        if name in outputs and name not in rows.kept:
            raise ConfigError(f"`keep` cannot name {name!r}, which is among the recipe's outputs already. {_RENAME}")
    for name in rows.list_shapes:
        if f"{name}_mask" in rows.schema.names:
            raise ConfigError(
                f"{rows.manifest}: its column '{name}_mask' is named like the mask of {name!r}. Rename it."
            )


def check_step(keep: Iterable[str], step: Step, before: Example, after: Example) -> None:
    """Raises ConfigError if a built-in step has overwritten a kept column that it was not told to work on."""
    if not is_built_in(step.function):
        return
    for name in keep:
        is_named = any(isinstance(value, str) and value == name for value in step.settings.values())
        if name in before and after.get(name) is not before[name] and not is_named:
            raise ConfigError(f"`keep` cannot name {name!r}, since this step makes a feature of that name. {_RENAME}")


def keys(keep: Iterable[str], example: Collection[str]) -> list[str]:
    """Returns the features that stand for the kept columns: each, its mask, and when packed, their lists."""
    spellings = ("{}", "{}_mask", "packed_{}", "packed_{}_mask")
    return [key for name in keep for spelling in spellings if (key := spelling.format(name)) in example]


def harmonize(members: Sequence[Rows]) -> list[Rows]:
    """Pads the members' lists alike, and widens whole numbers to floats where another member has floats."""
    result = []
    for rows in members:
        table, shapes = rows.table, dict(rows.list_shapes)
        for name in rows.schema.names:
            alike = [each for each in members if name in each.schema.names]
            depth = len(shapes.get(name, ()))
            alike = [each for each in alike if len(each.list_shapes.get(name, ())) == depth]
            if depth:
                shapes[name] = tuple(np.max([each.list_shapes[name] for each in alike], axis=0).tolist())
            kinds = {arrays.dtype_of(kind := each.schema.field(name).type).kind: kind for each in alike}
            if "f" in kinds and arrays.dtype_of(table[name].type).kind in "ib":
                table = table.set_column(rows.schema.names.index(name), name, table[name].cast(kinds["f"], safe=False))
        known = rows.known_fingerprint if table is rows.table else rows.fingerprint  # Alike for stored and new rows.
        result.append(dataclasses.replace(rows, table=table, shapes=shapes, known_fingerprint=known))
    return result


def through_packing(
    keep: Iterable[str], window: tf.data.Dataset, pack: Callable[[tf.data.Dataset], tf.data.Dataset]
) -> tf.data.Dataset:
    """Returns `pack(window)` with the kept columns, whichever step packs.

    A sequence gets those of the example whose `row` it has, and as `packed_NAME` those of each in `packed_row`.
    """
    if not (kept := keys(keep, window.element_spec)):
        return pack(window)
    names = [key for key in ("row", "member") if key in window.element_spec]

    def look_up(plans: Example, sequence: Example, prefix: str) -> Example:
        same = [sequence[prefix + key][..., None] == plans[key] for key in names]
        places = tf.argmax(tf.reduce_all(same, axis=0), axis=-1)
        return {prefix + key: tf.gather(plans[key], places) for key in kept}

    @tf.autograph.experimental.do_not_convert
    def add(plans: Example, sequence: Example) -> Example:
        listed: dict[str, Any] = look_up(plans, sequence, "packed_") if "packed_valid" in sequence else {}
        for key, values in listed.items():
            valid = tf.reshape(sequence["packed_valid"], [-1] + [1] * (values.shape.rank - 1))
            listed[key] = tf.ensure_shape(tf.where(valid, values, tf.zeros([], values.dtype)), values.shape)
        return look_up(plans, sequence, "") | listed | sequence

    select = tf.autograph.experimental.do_not_convert(lambda plan: {key: plan[key] for key in (*names, *kept)})
    plans = window.map(select).batch(_WHOLE_WINDOW).cache().repeat()
    return tf.data.Dataset.zip(plans, pack(window)).map(add)
