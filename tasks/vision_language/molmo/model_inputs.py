"""Molmo's final features: the cut, the padding and the shift. The recipe and the FeatureConverter both call this."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from mmpre.errors import check_choice
from mmpre.ops.text import sequences

TOKEN_FEATURES = ("target_tokens", "loss_masks", "subsegment_ids")
CROP_FEATURES = ("images", "image_masks", "image_input_idx")
WEIGHTINGS = ("subsegments", "root_subsegments")

Features = dict[str, Any]


def count_tokens(features: Mapping[str, Any]) -> tf.Tensor:
    """Returns the number of targets that are not padding."""
    return tf.math.count_nonzero(features["target_tokens"] >= 0, dtype=tf.int32)


def count_crops(features: Mapping[str, Any]) -> tf.Tensor:
    """Returns the number of crops that are not padding."""
    return tf.math.count_nonzero(tf.reduce_any(features["image_input_idx"] != -1, axis=1), dtype=tf.int32)


def find_misfit(features: Mapping[str, Any], length: int, crops: int, image_end_id: int) -> tf.Tensor:
    """Returns why an unshifted example cannot be cut to `length` tokens and `crops` crops, or "" if it can.

    Only answers and the prompts between them may be cut: no crop, no image token, and no prompt that awaits its answer.
    """
    tokens = features["target_tokens"]
    count, used = count_tokens(features), count_crops(features)
    # The inputs lag by one, and the model cannot end on an image token.
    cuts_image = tf.reduce_any(tokens[max(length - 2, 0) :] == image_end_id)
    cuts_prompt = (count >= length) & tf.reduce_all(features["loss_masks"][count - 1 : count] <= 0)
    too_long = tf.strings.join(
        ["it has ", tf.strings.as_string(count), f" tokens, and a sequence of {length} would cut "]
    )
    problem = tf.where(cuts_prompt, too_long + "its prompt", "")
    problem = tf.where(cuts_image, too_long + "an image", problem)
    too_many = tf.strings.join(
        ["its images need ", tf.strings.as_string(used), f" crops, but there is room for {crops}"]
    )
    return tf.where(used > crops, too_many, problem)


def pad_features(features: Mapping[str, Any], length: int, crops: int) -> Features:
    """Cuts and pads, with -1, those of TOKEN_FEATURES and CROP_FEATURES that are there."""
    lengths = {**dict.fromkeys(TOKEN_FEATURES, length), **dict.fromkeys(CROP_FEATURES, crops)}
    return {key: sequences.trim_and_pad(x, lengths[key]) if key in lengths else x for key, x in features.items()}


def shift_features(features: Mapping[str, Any], *, bos_id: int, weighting: str | None = None) -> Features:
    """Derives what the model takes from padded features that are aligned with the targets.

    Args:
        features: `target_tokens`, `loss_masks` and `subsegment_ids` [L]; `image_input_idx`, as positions in the
            targets; and, if they are packed, `sequence_ids` [L], counting the examples from 0, and -1 on padding.
        bos_id: The first input of each example.
        weighting: "subsegments" divides an example's losses by N, its number of subsegments with a loss, and
            "root_subsegments" by the root of N.

    Returns:
        The features, with `input_tokens`, `position_ids` and `sequence_ids`. The ids and `image_input_idx` now go with
        the inputs.
    """
    if weighting is not None:
        check_choice("loss weighting", weighting, WEIGHTINGS)
    targets, losses, subsegments = (features[key] for key in TOKEN_FEATURES)
    packed = features.get("sequence_ids")
    inputs = sequences.make_autoregressive_inputs(targets, packed, bos_id=bos_id)
    shifted = sequences.shift_right(subsegments, subsegments[0])
    if packed is None:
        examples = tf.zeros_like(targets)
        sequence_ids = tf.where(shifted >= 0, 0, -1)
    else:
        examples = sequence_ids = packed
        shifted = tf.where(packed == sequences.shift_right(packed), shifted, subsegments)
        inputs = tf.where(packed >= 0, inputs, -1)

    # Subsegments are few, so a table of them against the tokens is far smaller than the attention mask.
    keys, group = tf.unique(tf.cast(examples, tf.int64) * 2**32 + tf.cast(shifted + 1, tf.int64))
    group_example, group_id = tf.cast(keys // 2**32, tf.int32), tf.cast(keys % 2**32, tf.int32) - 1
    same_example = group_example[:, None] == examples
    seen = tf.cumsum(tf.cast(same_example & (group_id[:, None] <= shifted), tf.int32), axis=1, exclusive=True)
    positions = tf.gather_nd(seen, tf.stack([group, tf.range(tf.size(group))], axis=1))
    if weighting is not None:
        has_loss = tf.math.unsorted_segment_max(losses, group, tf.size(keys)) > 0
        counts = tf.maximum(tf.reduce_sum(tf.cast(same_example & has_loss[:, None], tf.float32), axis=0), 1.0)
        losses = tf.where(losses > 0, losses / (counts if weighting == "subsegments" else tf.sqrt(counts)), losses)
    places = features["image_input_idx"]
    return {
        **features,
        "input_tokens": inputs,
        "loss_masks": tf.ensure_shape(losses, targets.shape),
        "subsegment_ids": shifted,
        "sequence_ids": sequence_ids,
        "position_ids": tf.ensure_shape(positions, targets.shape),
        "image_input_idx": tf.where(places >= 0, places + 1, places),
    }
