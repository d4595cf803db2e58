"""Packs several of `molmo`'s planned examples into each sequence, before any pixel is read."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from mmpre.core.kernels import kernel
from mmpre.core.packers import LOSS_TOKENS, TOKENS, Budget, Packer, Plans
from mmpre.core.setting_checks import check_counts
from mmpre.core.steps import Example, configurable, step
from mmpre.errors import ConfigError
from mmpre.ops.text import bin_packing
from mmpre.pipeline.building.maps import without_autograph
from mmpre.pipeline.packed import merging
from mmpre.preprocessors.expectations import require_after

from . import model_inputs
from .crop_layout import CropLayout
from .model_inputs import TOKEN_FEATURES

_CROPS = "crops"
_WHOLE_WINDOW = 1 << 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class MolmoPacker(Packer):
    """Counts and merges the plans that `fit_sequence` leaves. `molmo_packer` describes the settings."""

    layout: CropLayout
    total_crops: int | None = None

    def budgets(self, spec: Mapping[str, Any]) -> dict[str, Budget]:
        require_after(dict(spec), "cut_tokens", "fit_sequence")
        length, own = spec["target_tokens"].shape[0], spec["image_input_idx"].shape[0]
        crops = max(own, self.layout.most_crops_within(length)) if self.total_crops is None else self.total_crops
        if not isinstance(crops, int) or crops < own:
            raise ConfigError(
                f"total_crops is {crops!r}, but one example may have {own}. Raise it or set fit_sequence.total_crops."
            )
        return {
            TOKENS: Budget(length, length, "SEQUENCE_LENGTH"),
            _CROPS: Budget(crops, own, "fit_sequence.total_crops"),
        }

    def count(self, plan: Example) -> dict[str, tf.Tensor]:
        losses = tf.math.count_nonzero(plan["loss_masks"] > 0, dtype=tf.int32)
        return {TOKENS: model_inputs.count_tokens(plan), _CROPS: model_inputs.count_crops(plan), LOSS_TOKENS: losses}

    def needs(self, plan: Example) -> dict[str, tf.Tensor]:
        counts = self.count(plan)
        return counts | {TOKENS: counts[TOKENS] + plan["cut_tokens"], _CROPS: counts[_CROPS] + plan.get("cut_crops", 0)}

    def merge(self, plans: Plans, budgets: Mapping[str, Budget]) -> Example:
        tokens, places = plans.counts[TOKENS], plans["image_input_idx"]
        places = tf.where(places >= 0, places + tf.cumsum(tokens, exclusive=True)[:, None, None], places)
        merged = {key: plans.join(key, tokens) for key in TOKEN_FEATURES}
        merged["image_input_idx"] = tf.boolean_mask(places, tf.sequence_mask(plans.counts[_CROPS], tf.shape(places)[1]))
        return {
            **model_inputs.pad_features(merged, budgets[TOKENS].per_sequence, budgets[_CROPS].per_sequence),
            **{key: plans.join(key) for key in ("image_paths", "image_sizes", "orient")},
            "image_owners": plans.owners(plans.lengths["orient"]),
            "cut_tokens": tf.reduce_sum(plans["cut_tokens"]),
        }


@configurable
def molmo_packer(*, layout: CropLayout = gin.REQUIRED, total_crops: int | None = None, max_rows: int = 256) -> Packer:
    """Returns how `pack=True` counts and merges `molmo`'s rows.

    Args:
        layout: The crops' layout.
        total_crops: K of a packed sequence. By default it is as many as any images that fit in L tokens can have.
        max_rows: The most rows in a sequence, and the length of the `packed_*` features.
    """
    return MolmoPacker(layout=layout, total_crops=total_crops, max_rows=max_rows)


@configurable
def recipe_packs() -> bool:
    """Says whether the recipe that is being built packs, so that one binding can switch packing on."""
    return bool(gin.get_bindings("mmpre.recipe", resolve_references=False).get("pack"))


@step("pack")
def pack_sequences(
    window: tf.data.Dataset,
    *,
    layout: CropLayout = gin.REQUIRED,
    total_crops: int | None = None,
    max_examples: int = 256,
) -> tf.data.Dataset:
    """Merges a window of plans from `fit_sequence` into as few as it can.

    Each merged plan gains `sequence_ids` [L], which number its examples from 0 and are -1 on padding. Entry i of
    `packed_id`, `packed_row`, `packed_valid` and, in a mixture, `packed_member` belongs to example i.

    Args:
        window: Planned good examples.
        layout: The crops' layout.
        total_crops: K of a packed sequence. By default it is as many as any images that fit in L tokens can have.
        max_examples: The most examples in a sequence, and the length of the `packed_*` features.
    """
    check_counts(max_examples=max_examples)
    packer = MolmoPacker(layout=layout, total_crops=total_crops, max_rows=max_examples)
    budgets = packer.budgets(window.element_spec)
    limits = budgets[TOKENS].per_sequence, budgets[_CROPS].per_sequence, max_examples

    def pack(plans: Example) -> tf.data.Dataset:
        def merge(members: tf.Tensor) -> Example:
            return merging.merge(packer, budgets, merging.take(plans, tf.boolean_mask(members, members >= 0)))

        sizes = tf.stack([plans[merging.COUNT + name] for name in budgets], 1)
        bins = _choose_bins(sizes, *limits, returns=tf.TensorSpec([None, None], tf.int32))
        return tf.data.Dataset.from_tensor_slices(bins).map(without_autograph(merge))

    measured = window.map(without_autograph(lambda plan: merging.measure(packer, plan)))
    return measured.padded_batch(_WHOLE_WINDOW).flat_map(without_autograph(pack))


@kernel("choose_bins")
def _choose_bins(sizes: np.ndarray, max_tokens: int, max_crops: int, max_examples: int) -> np.ndarray:
    bins = bin_packing.choose_bins(
        sizes.tolist(), max_tokens=max_tokens, max_crops=max_crops, max_examples=max_examples
    )
    widest = max(map(len, bins))
    return np.array([[*members, *[-1] * (widest - len(members))] for members in bins], np.int32)
