"""Feature info: what a feature is, so that jobs and adapters need not know which step made it. No TensorFlow."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class FeatureInfo:
    """What a feature holds. A field that does not apply keeps its default.

    Attributes:
        modality: "video", "image", "audio", "spectrogram" or "tokens", or a word of a family's own.
        layout: The order of its last axes, such as "cthw".
        mean: What was subtracted to normalise it, one number or one for each channel.
        std: What it was then divided by.
        rate: Frames, samples or spectra per second.
        vocabulary: The seqio Vocabulary of its token ids.
    """

    modality: str
    layout: str = ""
    mean: Any = None
    std: Any = None
    rate: float | None = None
    vocabulary: Any = None


Features = Mapping[str, FeatureInfo]
# Takes the info so far and all of a step's settings. Returns the info of the features that the step makes or changes.
Describe = Callable[[Features, Mapping[str, Any]], Features]
