"""Packs several of `molmo`'s planned examples into each training sequence, before any pixel is read."""

import gin
import numpy as np
import tensorflow as tf

from mmpre.core.kernels import kernel
from mmpre.core.rejection import reject
from mmpre.core.setting_checks import check_counts
from mmpre.core.steps import Example, configurable, step
from mmpre.errors import ConfigError
from mmpre.ops.text import bin_packing, sequences
from mmpre.preprocessors.expectations import require_after

from . import model_inputs
from .crop_layout import CropLayout
from .model_inputs import TOKEN_FEATURES

# A sequence takes these from its first example, and lists the first three of all its examples as `packed_*`.
_LISTED = ("id", "row", "member")
_INHERITED = (*_LISTED, "seed", "error")
_MERGED = (*TOKEN_FEATURES, "image_input_idx", "image_paths", "image_sizes", "orient", "cut_tokens")
_WHOLE_WINDOW = 1 << 20


@configurable
def recipe_packs() -> bool:
    """Says whether the recipe that is being built has a pack step, so that one binding can switch packing on."""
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
    specs = window.element_spec
    require_after(specs, "cut_tokens", "fit_sequence")
    length, own_crops = specs["target_tokens"].shape[0], specs["image_input_idx"].shape[0]
    crops = max(own_crops, layout.most_crops_within(length)) if total_crops is None else total_crops
    if not isinstance(crops, int) or crops < own_crops:
        raise ConfigError(
            f"total_crops is {crops!r}, but one example may have {own_crops}. Raise it or set fit_sequence.total_crops."
        )
    check_counts(max_examples=max_examples)

    @tf.autograph.experimental.do_not_convert
    def measure(plan: Example) -> Example:
        kept = {key: plan[key] for key in (*_INHERITED, *_MERGED) if key in plan}
        counts = {"tokens": model_inputs.count_tokens(plan), "crops": model_inputs.count_crops(plan)}
        return {**kept, **counts, "images": tf.size(plan["orient"])}

    @tf.autograph.experimental.do_not_convert
    def pack(plans: Example) -> tf.data.Dataset:
        @tf.autograph.experimental.do_not_convert
        def merge(members: tf.Tensor) -> Example:
            members = tf.boolean_mask(members, members >= 0)
            return _merge({key: tf.gather(x, members) for key, x in plans.items()}, length, crops, max_examples)

        sizes, returns = tf.stack([plans["tokens"], plans["crops"]], 1), tf.TensorSpec([None, None], tf.int32)
        bins = _choose_bins(sizes, length, crops, max_examples, returns=returns)
        return tf.data.Dataset.from_tensor_slices(bins).map(merge)

    return window.map(measure).padded_batch(_WHOLE_WINDOW).flat_map(pack)


@kernel("choose_bins")
def _choose_bins(sizes: np.ndarray, length: int, room: int, most: int) -> np.ndarray:
    bins = bin_packing.choose_bins(sizes.tolist(), length=length, room=room, most=most)
    widest = max(map(len, bins))
    return np.array([[*members, *[-1] * (widest - len(members))] for members in bins], np.int32)


def _merge(plans: Example, length: int, crops: int, max_examples: int) -> Example:
    """Joins the unpadded parts of stacked plans."""

    def join(values: tf.Tensor, counts: str) -> tf.Tensor:
        return tf.boolean_mask(values, tf.sequence_mask(plans[counts], tf.shape(values)[1]))

    numbers, places = tf.range(tf.size(plans["row"])), plans["image_input_idx"]
    starts = tf.cumsum(plans["tokens"], exclusive=True)[:, None, None]
    merged = {key: join(plans[key], "tokens") for key in TOKEN_FEATURES}
    merged["image_input_idx"] = join(tf.where(places >= 0, places + starts, places), "crops")
    listed = {f"packed_{key}": plans[key] for key in _LISTED if key in plans} | {"packed_valid": numbers >= 0}
    return {
        **model_inputs.pad_features(merged, length, crops),
        **{key: plans[key][0] for key in _INHERITED if key in plans},
        **{key: sequences.trim_and_pad(values, max_examples) for key, values in listed.items()},
        **{key: join(plans[key], "images") for key in ("image_paths", "image_sizes", "orient")},
        "image_owners": tf.repeat(numbers, plans["images"]),
        "sequence_ids": sequences.trim_and_pad(tf.repeat(numbers, plans["tokens"]), length),
        "cut_tokens": tf.reduce_sum(plans["cut_tokens"]),
    }


def drop_unreadable(example: Example, failures: tf.Tensor) -> Example:
    """Takes the loss from the packed examples whose images failed to decode, and lists their causes in `dropped`.

    `failures` has each image's cause, or "". The whole sequence is a bad row only if no example is left.
    """
    slots, images = tf.size(example["packed_valid"]), tf.size(failures)
    failed = tf.where(failures != "", tf.range(images), images)
    first_failed = tf.minimum(tf.math.unsorted_segment_min(failed, example["image_owners"], slots), images)
    causes = tf.gather(tf.concat([failures, [""]], 0), first_failed)
    valid = tf.ensure_shape(example["packed_valid"] & (causes == ""), example["packed_valid"].shape)
    is_lost = tf.gather(causes != "", tf.maximum(example["sequence_ids"], 0)) & (example["sequence_ids"] >= 0)
    is_empty = ~tf.reduce_any(valid)
    listed = (causes != "") & ~(is_empty & (tf.range(slots) == 0))  # The first is then reported as the bad row.
    dropped = tf.where(listed, causes + " (row " + tf.strings.as_string(example["packed_row"]) + " of the split)", "")
    return {
        **reject(example, is_empty, "{}", causes[0]),
        "loss_masks": tf.where(is_lost, 0.0, example["loss_masks"]),
        "packed_valid": valid,
        "dropped": tf.ensure_shape(dropped, valid.shape),
    }
