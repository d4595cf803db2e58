"""Merges the plans of one sequence. `pack=True` and the endless pack steps both do it here."""

from collections.abc import Iterable, Mapping

import tensorflow as tf

from mmpre.core.packers import TOKENS, Budget, Packer, Plans
from mmpre.core.steps import Example
from mmpre.ops.text.sequences import trim_and_pad

COUNT, _LENGTH = "count/", "length/"
# A sequence takes these from its first row, and lists the first three of all its rows as `packed_*`.
_LISTED = ("id", "row", "member")
_INHERITED = (*_LISTED, "seed", "error")


def measure(packer: Packer, plan: Example) -> Example:
    """Returns a plan that `padded_batch` can stack, with its counts and the lengths that the padding will hide."""
    dense = {key: x for key, x in plan.items() if isinstance(x, tf.Tensor) and x.shape.rank is not None}
    lengths = {_LENGTH + key: tf.shape(x)[0] for key, x in dense.items() if x.shape.rank}
    return dense | lengths | {COUNT + name: tf.cast(x, tf.int32) for name, x in packer.count(plan).items()}


def take(stacked: Example, places: tf.Tensor) -> Example:
    """Returns some of the stacked plans."""
    return {key: tf.gather(values, places) for key, values in stacked.items()}


def merge(packer: Packer, budgets: Mapping[str, Budget], stacked: Example, kept: Iterable[str] = ()) -> Example:
    """Returns the plan of a sequence.

    Args:
        packer: The family's.
        budgets: The packer's, within which the rows are.
        stacked: Results of `measure`: good rows, or else one bad row, which takes no place in the sequence.
        kept: Further features to inherit and to list.
    """
    valid = stacked["error"] == ""

    def numbers(prefix: str) -> dict[str, tf.Tensor]:
        own = {key.removeprefix(prefix): x for key, x in stacked.items() if key.startswith(prefix)}
        return {key: tf.where(valid, values, 0) for key, values in own.items()}

    features = {key: x for key, x in stacked.items() if not key.startswith((COUNT, _LENGTH))}
    plans = Plans(features, numbers(_LENGTH), numbers(COUNT))
    listed = {key: trim_and_pad(plans[key], packer.max_rows) for key in _LISTED if key in features}
    return {
        **packer.merge(plans, budgets),
        **{key: plans[key][0] for key in (*_INHERITED, *kept) if key in features},
        **{f"packed_{key}": values for key, values in listed.items()},
        **{f"packed_{key}": _padded_with_zeros(plans[key], packer.max_rows) for key in kept},
        "packed_valid": trim_and_pad(valid, packer.max_rows),
        "sequence_ids": trim_and_pad(plans.owners(plans.counts[TOKENS]), budgets[TOKENS].per_sequence),
    }


def _padded_with_zeros(values: tf.Tensor, length: int) -> tf.Tensor:
    missing = [[0, length - tf.shape(values)[0]], *[[0, 0]] * (values.shape.rank - 1)]
    padded = tf.pad(values, missing, constant_values=tf.zeros([], values.dtype))
    return tf.ensure_shape(padded, [length, *values.shape[1:]])
