"""seqio's metric functions for examples whose targets need not be tokens."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import flax.struct
import seqio

from mmpre.errors import ConfigError, suggest

Features = Mapping[str, seqio.Feature]

# What stands for seqio's default target, "targets", in a recipe without a feature of that name.
_USUAL_TARGETS = ("targets", "label", "labels", "target_tokens")


def as_metric(
    metric_fn: Callable[..., Any], postprocess_fn: Callable[..., Any] | None, get_features: Callable[[], Features]
) -> seqio.metrics.Metric:
    """Returns the function as seqio does, except that a target without a vocabulary reaches it as it is."""

    @flax.struct.dataclass
    class RecipeMetric(seqio.metrics.PassthroughLegacyMetric.from_metric_fn(metric_fn, postprocess_fn)):  # type: ignore[misc]
        def actual_compute(
            self, examples: Any, _: Features, target_field_name: str = "targets", cached_targets: Any = None
        ) -> Any:
            features, key = get_features(), target_field_name
            if key == "targets":
                key = next((name for name in _USUAL_TARGETS if name in features), key)
            elif key not in features:
                raise ConfigError(f"target_field_name is {key!r}, which is no feature. {suggest(key, features)}")
            target = {key: features.get(key) or seqio.ContinuousFeature()}
            return super().actual_compute(examples, target, key, cached_targets)

        def postprocess_targets(self, examples: Iterable[Any], features: Features, key: str) -> list[Any]:
            vocabulary = features[key].vocabulary
            return [self.postprocess(_target(each, key, vocabulary), example=each, is_target=True) for each in examples]

    return RecipeMetric.empty()


def _target(example: Mapping[str, Any], key: str, vocabulary: seqio.Vocabulary) -> Any:
    target = example.get(f"{key}_pretokenized")
    if target is None:
        is_plain = isinstance(vocabulary, seqio.PassThroughVocabulary)
        target = example.get(key) if is_plain else vocabulary.decode(list(example[key]))
    return target.decode(errors="surrogateescape") if isinstance(target, bytes) else target
