"""How chat rows are counted, and merged into one sequence."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from mmpre.core.features import IGNORED_LABEL
from mmpre.core.packers import LOSS_TOKENS, TOKENS, Budget, Packer, Plans
from mmpre.core.steps import Example, configurable
from mmpre.errors import ConfigError

from .steps import TOKEN_FEATURES


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChatPacker(Packer):
    """Tokens are the only budget: a sequence has room for the pixels of whatever tokens it can hold."""

    recurrent: bool = False

    def budgets(self, spec: Mapping[str, Any]) -> dict[str, Budget]:
        length = spec["maximum_length"].shape[0]
        return {TOKENS: Budget(length, length, "SEQUENCE_LENGTH")}

    def count(self, plan: Example) -> dict[str, tf.Tensor]:
        trained = tf.math.count_nonzero(plan["labels"] != IGNORED_LABEL, dtype=tf.int32)
        return {TOKENS: tf.size(plan["input_ids"]), LOSS_TOKENS: trained}

    def needs(self, plan: Example) -> dict[str, tf.Tensor]:
        return {**self.count(plan), TOKENS: plan["needed_tokens"]}

    def merge(self, plans: Plans, budgets: Mapping[str, Budget]) -> Example:
        if "for_generation" in plans.features:
            raise ConfigError("A model cannot generate from packed rows. Leave out `pack` where INFERENCE is True.")
        if self.recurrent:
            raise ConfigError(
                "This model has linear attention, whose state runs on from one packed row into the next unless its "
                "fast kernels are installed. Leave out `pack`; or, with those, set chat_packer.recurrent = False."
            )
        merged = {key: plans.join(key) for key in TOKEN_FEATURES if key in plans.features}
        return merged | {
            "media_plan": tf.strings.reduce_join(plans["media_plan"], 1),
            "pad_id": plans["pad_id"][0],
            "maximum_length": tf.zeros([budgets[TOKENS].per_sequence, 0], tf.uint8),
        }


@configurable
def chat_packer(*, max_rows: int = Packer.max_rows, recurrent: bool = False) -> ChatPacker:
    """Returns the packer of the chat recipes.

    Args:
        max_rows: The most rows in a sequence.
        recurrent: Whether the model carries a state along the sequence. Packing is then refused.
    """
    return ChatPacker(max_rows=max_rows, recurrent=recurrent)
