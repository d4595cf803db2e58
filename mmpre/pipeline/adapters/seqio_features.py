"""A recipe's outputs as seqio Features, and the FeatureConverter that leaves them as they are."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import seqio
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.pipeline.building.recipe import Recipe
from mmpre.sources.rows import SPLITS

Specs = Mapping[str, tf.TensorSpec]


class OutputFeatures(Mapping[str, seqio.Feature]):
    """The features of any of a recipe's splits.

    Args:
        recipes: Returns a split's recipes, which give the names and the vocabularies.
        specs: Returns a split's element spec. That needs the manifest's columns, so it waits until it is asked for.
        current: Returns the features under the gin configuration of the moment.
    """

    def __init__(
        self,
        recipes: Callable[[str], Sequence[Recipe]],
        specs: Callable[[str], Specs],
        current: Callable[[], "OutputFeatures"],
    ) -> None:
        self._recipes, self._specs = {split: recipes(split) for split in SPLITS}, functools.cache(specs)
        self._names = {
            split: {
                "id",
                "row",
                "valid",
                *(key for each in own for key in (*each.outputs, *each.keep) if "*" not in key),
            }
            for split, own in self._recipes.items()
        }
        self._features = {key: _Feature(current, key) for key in sorted(set().union(*self._names.values()))}

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)

    def __getitem__(self, key: str) -> seqio.Feature:
        return self._features[key]

    def __repr__(self) -> str:
        return f"OutputFeatures({', '.join(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._features,)

    def spec(self, key: str) -> tf.TensorSpec:
        """Returns a feature's spec in the first split that has it."""
        for split in (split for split in SPLITS if key in self._names[split]):
            return self._specs(split)[key]
        raise ConfigError(
            f"The recipe no longer has the output {key!r}. Set recipe.outputs before copying its features."
        )

    def vocabulary(self, key: str) -> seqio.Vocabulary | None:
        """Returns the vocabulary of a feature that holds token ids."""
        described = (each.features.get(key) for own in self._recipes.values() for each in own)
        return next((info.load_vocabulary() for info in described if info and info.vocabulary is not None), None)

    def sequences(self) -> dict[str, seqio.Feature]:
        """Returns the features that have a length in both validation and test."""
        return {
            key: feature
            for key, feature in self.items()
            if all(key in self._names[split] and self._specs(split)[key].shape.rank for split in SPLITS[1:])
        }


class _Feature(seqio.ContinuousFeature):
    """Looks its fields up when they are read, since Tasks are registered before gin names the data and tokenizer."""

    def __init__(self, current: Callable[[], OutputFeatures], key: str) -> None:
        self.__dict__.update(_current=current, _key=key, required=False, add_eos=False)

    @property
    def vocabulary(self) -> seqio.Vocabulary:
        return self._current().vocabulary(self._key) or seqio.PassThroughVocabulary(size=0)

    @property
    def dtype(self) -> tf.DType:
        return self._current().spec(self._key).dtype

    @property
    def rank(self) -> int:
        return self._current().spec(self._key).shape.rank

    def __reduce__(self) -> tuple[Any, ...]:
        return seqio.ContinuousFeature, (self.vocabulary, self.add_eos, self.required, self.dtype, self.rank)


class RecipeFeatureConverter(seqio.FeatureConverter):
    """Hands a recipe's examples to a model as they are, but for their text features, which no JAX device can hold.

    Unlike `seqio.PassThroughFeatureConverter`, it works with `seqio.Evaluator`.
    """

    TASK_FEATURES: ClassVar[dict[str, Any]] = {}
    MODEL_FEATURES: ClassVar[dict[str, Any]] = {}
    PACKING_FEATURE_DTYPES: ClassVar[dict[str, Any]] = {}

    def __init__(self, pack: bool = False, **_: Any) -> None:
        if pack:
            raise ConfigError(
                "This converter does not pack. Pass pack=False, and set recipe.pack = True in the recipe."
            )
        super().__init__(pack=False, apply_length_check=False)

    def __call__(self, ds: tf.data.Dataset, task_feature_lengths: Mapping[str, int] | None) -> tf.data.Dataset:
        return self._convert_features(ds, task_feature_lengths)

    def _convert_features(self, ds: tf.data.Dataset, task_feature_lengths: Mapping[str, int] | None) -> tf.data.Dataset:
        numeric = [key for key, spec in ds.element_spec.items() if spec.dtype != tf.string]
        return ds.map(tf.autograph.experimental.do_not_convert(lambda example: {key: example[key] for key in numeric}))

    def get_model_feature_lengths(self, task_feature_lengths: Mapping[str, int]) -> dict[str, int]:
        return dict(task_feature_lengths or {})
