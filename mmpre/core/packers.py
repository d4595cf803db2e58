"""Packers: what a family of token recipes provides so that its rows can be counted and share a sequence."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from mmpre.core.rejection import reject
from mmpre.core.steps import Example
from mmpre.errors import ConfigError

# The budget that every packer has, and the count that is no budget.
TOKENS, LOSS_TOKENS = "tokens", "loss_tokens"
# int64 [n], padded with -1: the rows that `pack=True` gave to a sequence. `dropped` has the cause of each bad one.
ASSIGNED_ROWS = "assigned_rows"
# A bool that a row has where it is counted or packed. If it is true, a plan step that samples among options of
# different lengths takes the longest, so that no seed makes the row longer than it was counted.
LONGEST = "longest_option"
_MOST_ROWS = 1 << 15


class Budget(NamedTuple):
    """How much of one thing, such as tokens, a sequence and a row may have.

    Attributes:
        per_sequence: In a packed sequence.
        per_row: In one row, at most `per_sequence`. The plan steps reject or cut a row that has more.
        setting: The gin name that sets `per_row`, such as "SEQUENCE_LENGTH".
    """

    per_sequence: int
    per_row: int
    setting: str


@dataclasses.dataclass(frozen=True)
class Plans:
    """The plans of the n >= 1 rows of one sequence. Where every row is bad, there is one whose lengths are all 0.

    Attributes:
        features: Each is [n, ...], padded with zeros to the largest.
        lengths: int32 [n] for each feature that is no scalar: the length of its first axis before that padding.
        counts: int32 [n] for each of `Packer.count`.
    """

    features: Mapping[str, tf.Tensor]
    lengths: Mapping[str, tf.Tensor]
    counts: Mapping[str, tf.Tensor]

    def __getitem__(self, key: str) -> tf.Tensor:
        return self.features[key]

    def join(self, key: str, lengths: tf.Tensor | None = None) -> tf.Tensor:
        """Joins the rows' features along their first axis: whole, or each cut to its entry of `lengths`."""
        values = self.features[key]
        lengths = self.lengths[key] if lengths is None else lengths
        return tf.boolean_mask(values, tf.sequence_mask(lengths, tf.shape(values)[1]))

    def owners(self, lengths: tf.Tensor) -> tf.Tensor:
        """Returns int32 [sum(lengths)]: for each entry of a joined feature, the number of its row, from 0."""
        return tf.repeat(tf.range(tf.size(lengths)), lengths)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Packer(abc.ABC):
    """Counts and merges a family's plans. A recipe names one as `recipe.packer`, and its repr is in the fingerprint.

    The methods work on tensors in a graph. They get plans as the last plan step leaves them.

    Attributes:
        max_rows: The most rows in a sequence, and the length of the `packed_*` features.
    """

    max_rows: int = 256

    def __post_init__(self) -> None:
        if not isinstance(self.max_rows, int) or not 1 <= self.max_rows <= _MOST_ROWS:
            raise ConfigError(f"max_rows must be a whole number from 1 to {_MOST_ROWS}, not {self.max_rows!r}.")

    @abc.abstractmethod
    def budgets(self, spec: Mapping[str, Any]) -> dict[str, Budget]:
        """Returns the budget of "tokens", and any others, for plans of this element spec."""

    @abc.abstractmethod
    def count(self, plan: Example) -> dict[str, tf.Tensor]:
        """Returns int32 scalars: what a row takes of each budget, and "loss_tokens". It gets bad rows too."""

    def needs(self, plan: Example) -> dict[str, tf.Tensor]:
        """Returns `count` as it would be if nothing were cut, for `mmpre check`."""
        return self.count(plan)

    @abc.abstractmethod
    def merge(self, plans: Plans, budgets: Mapping[str, Budget]) -> Example:
        """Returns the plan of a whole sequence, for the decode steps.

        The pipeline adds `id`, `row`, `seed`, `error`, the kept columns, `packed_id`, `packed_row`, `packed_valid`,
        and `sequence_ids`: int32 [L], each token's row from 0, and -1 on padding.
        """


def drop_rows(sequence: Example, failures: tf.Tensor, owners: tf.Tensor) -> tuple[Example, tf.Tensor]:
    """Marks the rows of a packed sequence whose files failed to decode. It is bad itself only if no row is left.

    Args:
        sequence: A merged plan.
        failures: string [files]: each file's encoded `Rejection`, or "".
        owners: int32 [files]: the number of each file's row in the sequence.

    Returns:
        The sequence, with those rows false in `packed_valid` and their causes in `dropped`; and bool [L], true on
        their tokens, which the caller must leave without loss.
    """
    was_valid, numbers = sequence["packed_valid"], sequence["sequence_ids"]
    slots, files = was_valid.shape[0], tf.size(failures)
    failed = tf.where(failures != "", tf.range(files), files)
    first_failed = tf.minimum(tf.math.unsorted_segment_min(failed, owners, slots), files)
    causes = tf.ensure_shape(tf.gather(tf.concat([failures, [""]], 0), first_failed), [slots])
    valid = was_valid & (causes == "")
    is_empty = ~tf.reduce_any(valid)
    if ASSIGNED_ROWS in sequence:
        earlier = sequence["dropped"]
        dropped = tf.concat([tf.where(earlier[:slots] == "", causes, earlier[:slots]), earlier[slots:]], 0)
    else:
        listed = (causes != "") & ~(is_empty & (tf.range(slots) == 0))  # The first is then reported as the bad row.
        rows = tf.strings.as_string(sequence["packed_row"])
        dropped = tf.where(listed, causes + " (row " + rows + " of the split)", "")
    is_lost = tf.gather(causes != "", tf.maximum(numbers, 0)) & (numbers >= 0)
    return {**reject(sequence, is_empty, "{}", causes[0]), "packed_valid": valid, "dropped": dropped}, is_lost
