"""What the general steps say of their features. Each function is, or returns, the `describe` of a step."""

import dataclasses
import operator
from collections.abc import Mapping
from typing import Any

from mmpre.core.features import Describe, FeatureInfo, Features, Opening, changed

Settings = Mapping[str, Any]


def opened(features: Features, column: str, opening: Opening) -> Features:
    """Returns the info of a column of clips. If two steps probe it, it is opened for both."""
    if earlier := features.get(column, FeatureInfo("clip")).opening:
        template, sample_rate = earlier.template or opening.template, earlier.sample_rate or opening.sample_rate
        opening = dataclasses.replace(earlier, template=template, sample_rate=sample_rate)
    return changed(features, column, "clip", opening=opening)


def sets(modality: str | None = None, /, **fields: Any) -> Describe:
    """Describes a step that gives its `key` these fields. A function among them takes the step's settings.

    Without a `modality`, the feature keeps its own.
    """

    def describe(features: Features, settings: Settings) -> Features:
        key = settings["key"]
        values = {name: value(settings) if callable(value) else value for name, value in fields.items()}
        if modality is None and key not in features:
            return {}
        return changed(features, key, modality or features[key].modality, **values)

    return describe


def finished(modality: str) -> Describe:
    """Describes a step that normalises its `key` by its settings `mean` and `std`, and gives it a `layout`."""
    return sets(modality, **{name: operator.itemgetter(name) for name in ("layout", "mean", "std")})
