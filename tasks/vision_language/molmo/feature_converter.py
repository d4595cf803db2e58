"""Molmo's final padding and shifting, as a seqio FeatureConverter."""

from collections.abc import Mapping
from typing import ClassVar

import seqio
import tensorflow as tf

from mmpre.core.steps import Example
from mmpre.errors import ConfigError
from mmpre.ops.text.vocabularies import TextVocabulary

from . import model_inputs
from .model_inputs import CROP_FEATURES, TOKEN_FEATURES

_Spec = seqio.FeatureConverter.FeatureSpec
_DERIVED_FEATURES = ("input_tokens", "position_ids", "sequence_ids")


def read_lengths(lengths: Mapping[str, int] | None) -> tuple[int | None, int | None]:
    """Returns L and K from seqio's lengths, in which any token feature may give L and any crop feature K."""
    found = []
    for names in ((*TOKEN_FEATURES, *_DERIVED_FEATURES), CROP_FEATURES):
        given = {name: length for name, length in (lengths or {}).items() if name in names}
        if len(set(given.values())) > 1:
            raise ConfigError(f"These features must be equally long: {given}.")
        found.append(next(iter(given.values()), None))
    return found[0], found[1]


class MolmoFeatureConverter(seqio.FeatureConverter):
    """Cuts and pads to `{"target_tokens": L, "images": K}`, then derives the shifted features. Others pass through.

    It takes TASK_FEATURES of any length, aligned with the targets, and iteration raises InvalidArgumentError where a
    cut would lose a crop, an image token or a prompt. The Task `molmo` applies the same functions itself, at the
    lengths that seqio hands it, so that such a row is a bad row instead. Its examples are only checked here.

    Args:
        vocabulary: Gives BOS and the image tokens. Not needed for the examples of `molmo`.
        weighting: See `model_inputs.shift_features`. For `molmo`, bind `shift_targets.weighting` instead.
    """

    TASK_FEATURES: ClassVar = {
        "target_tokens": _Spec(tf.int32),
        "loss_masks": _Spec(tf.float32),
        "subsegment_ids": _Spec(tf.int32),
        "images": _Spec(tf.float32, rank=3),
        "image_masks": _Spec(tf.float32, rank=2),
        "image_input_idx": _Spec(tf.int32, rank=2),
    }
    MODEL_FEATURES: ClassVar = {**TASK_FEATURES, **dict.fromkeys(_DERIVED_FEATURES, _Spec(tf.int32))}

    def __init__(self, vocabulary: TextVocabulary | None = None, *, weighting: str | None = None) -> None:
        super().__init__(pack=False, apply_length_check=False, bos_id=vocabulary.bos_id if vocabulary else 0)
        self._vocabulary, self._weighting = vocabulary, weighting

    def __call__(self, ds: tf.data.Dataset, task_feature_lengths: Mapping[str, int]) -> tf.data.Dataset:
        # seqio's own method refuses features that it was not told of, such as `id` and `metadata/...`.
        expected = dict(self.TASK_FEATURES)
        if "images" in ds.element_spec and ds.element_spec["images"].dtype.is_floating:
            expected["images"] = _Spec(ds.element_spec["images"].dtype, rank=3)
        ds = self._validate_dataset(ds, expected, {}, strict=False, error_label="input_validation")
        return self._convert_features(ds, task_feature_lengths)

    def get_model_feature_lengths(self, task_feature_lengths: Mapping[str, int]) -> dict[str, int]:
        length, crops = read_lengths(task_feature_lengths)
        lengths = {key: crops if key in CROP_FEATURES else length for key in self.MODEL_FEATURES}
        return {key: value for key, value in lengths.items() if value is not None}

    def _convert_features(self, ds: tf.data.Dataset, task_feature_lengths: Mapping[str, int]) -> tf.data.Dataset:
        if "input_tokens" in ds.element_spec:
            self._check_converted(ds.element_spec, task_feature_lengths)
            return ds
        vocabulary, (length, crops) = self._vocabulary, read_lengths(task_feature_lengths)
        if vocabulary is None or length is None or crops is None:
            raise ConfigError("The converter needs a vocabulary, and the lengths {'target_tokens': L, 'images': K}.")

        @tf.autograph.experimental.do_not_convert
        def convert(example: Example) -> Example:
            misfit = model_inputs.find_misfit(example, length, crops, vocabulary.image_token_ids.end)
            tf.debugging.Assert(misfit == "", ["An example does not fit:", misfit])
            padded = model_inputs.pad_features(example, length, crops)
            return model_inputs.shift_features(padded, bos_id=vocabulary.bos_id, weighting=self._weighting)

        return ds.map(convert, num_parallel_calls=tf.data.AUTOTUNE)

    def _check_converted(self, specs: Mapping[str, tf.TensorSpec], lengths: Mapping[str, int]) -> None:
        if self._weighting is not None:
            raise ConfigError("The recipe has weighted these losses already. Bind shift_targets.weighting instead.")
        for key, length in self.get_model_feature_lengths(lengths).items():
            if key in specs and specs[key].shape[0] != length:
                raise ConfigError(
                    f"The recipe made {key!r} {specs[key].shape[0]} long, not {length}. "
                    "Bind SEQUENCE_LENGTH and fit_sequence.total_crops to these lengths."
                )
