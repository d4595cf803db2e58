"""Feature info: what a feature is, so that jobs and adapters need not know which step made it. No TensorFlow."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

# The label that PyTorch's losses leave out.
IGNORED_LABEL = -100


class Sampled(NamedTuple):
    """The frames of a file that are read in every epoch, and the (height, width) to which a `method` resizes them."""

    path: str
    numbers: Sequence[int]
    size: tuple[int, int]
    method: str


@dataclasses.dataclass(frozen=True)
class Opening:
    """How a probing step opens the clips that a column names. A cache stores them to suit it.

    Attributes:
        step: The step's name, under which a cache records these settings and a profile lists the cost.
        template: The names of the frames in a folder, or "" if it reads no video.
        sample_rate: The rate at which it reads audio, or None if it reads none.
        needs_signal: Whether a row whose audio is silent is of no use to the recipe.
        sampled: For a step that makes no `VideoPlan`: what a planned example, as NumPy values, reads of its videos.
    """

    step: str
    template: str = ""
    sample_rate: int | None = None
    needs_signal: bool = False
    sampled: Callable[[Mapping[str, Any]], Iterable[Sampled]] | None = None


@dataclasses.dataclass(frozen=True)
class FeatureInfo:
    """What a feature holds. A field that does not apply keeps its default.

    Attributes:
        modality: "video", "image", "audio", "spectrogram" or "tokens"; "clip" for a column that names video or audio
            files; or a word of a family's own.
        layout: The order of its last axes, such as "cthw".
        mean: What was subtracted to normalise it, one number or one for each channel. Pixels count in 0..1.
        std: What it was then divided by.
        rate: Frames, samples or spectra per second.
        vocabulary: The seqio Vocabulary of its token ids, or a function that loads it.
        mask: The feature that is true, or 1, where this one is not padding.
        permutation: The einops pattern by which its axes were moved away from `layout`.
        column: The column that names the file which it is decoded from.
        opening: How the files of a "clip" column are opened.
        details: Anything else that a preview panel needs.
    """

    modality: str
    layout: str = ""
    mean: Any = None
    std: Any = None
    rate: float | None = None
    vocabulary: Any = None
    mask: str = ""
    permutation: str = ""
    column: str = ""
    opening: Opening | None = None
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def load_vocabulary(self) -> Any:
        """Returns its Vocabulary, or None. Loading may need a download, so only those who need it do it."""
        return self.vocabulary() if callable(self.vocabulary) else self.vocabulary


Features = Mapping[str, FeatureInfo]
# Takes the info so far and all of a step's settings. Returns the info of the features that the step makes or changes.
Describe = Callable[[Features, Mapping[str, Any]], Features]


def changed(features: Features, key: str, modality: str, **fields: Any) -> Features:
    """Returns the info of one feature, with this modality and these fields, and any others as they were."""
    return {key: dataclasses.replace(features.get(key, FeatureInfo(modality)), modality=modality, **fields)}


def openings(features: Features) -> dict[str, Opening]:
    """Returns how each column of clips is opened. Other columns of files hold images."""
    return {column: info.opening for column, info in features.items() if info.opening}
