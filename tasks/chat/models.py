"""What sets one chat model apart: its sizes, its patches, the text that stands for its media, and its positions."""

import abc
import dataclasses
import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from .frame_sampling import Timeline

Size = tuple[int, int]


class Visual(NamedTuple):
    """An image or a video, as a model takes it. It survives a trip through JSON.

    Attributes:
        kind: "image" or "video".
        text: What stands for it, with just one media token for each run of them.
        runs: The length of each of those runs.
        sizes: The (height, width) to which it is resized, one after another.
        grid: Steps in time, rows and columns, of tiles or patches.
        units: The tiles or patches that it fills.
        seconds: When each of a video's frames is shown.
        step_seconds: The mean time from one step to the next.
    """

    kind: str
    text: str
    runs: Sequence[int]
    sizes: Sequence[Size]
    grid: tuple[int, int, int]
    units: int
    seconds: Sequence[float] = ()
    step_seconds: float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChatModel(abc.ABC):
    """The base of each model's module. Its fields are the settings of a processor.

    Attributes:
        method: The filter that resizes, one of `resizing.METHODS`.
    """

    # By modality: the token that the model replaces by features, and the feature that holds the pixels.
    TOKENS: ClassVar[Mapping[str, str]]
    PIXEL_KEYS: ClassVar[Mapping[str, str]]
    # The macros by which a user gets fewer tokens, for messages.
    PIXEL_MACROS: ClassVar[Mapping[str, str]]

    method: str

    @property
    def description(self) -> str:
        """The text from which `model_from` makes it again, in any process."""
        return json.dumps([type(self).__name__, dataclasses.asdict(self)])

    @property
    @abc.abstractmethod
    def placeholders(self) -> dict[str, str]:
        """What a template writes for an image or a video, each with its modality. The first that matches counts."""

    @property
    @abc.abstractmethod
    def channel_run(self) -> int:
        """How many values in a row of the pixels' memory are of one channel."""

    @abc.abstractmethod
    def plan_image(self, size: Size, share: float) -> Visual:
        """Plans an image with at most about this share, in (0, 1], of its usual pixels. It may raise DataError."""

    @abc.abstractmethod
    def plan_video(self, timeline: Timeline, seconds: Sequence[float], share: float) -> Visual:
        """Plans the frames that are shown at these times. See `plan_image`."""

    @abc.abstractmethod
    def pixel_shape(self, length: int) -> tuple[int, ...]:
        """Returns [units, ...], with room for all that a sequence of this length can hold."""

    @abc.abstractmethod
    def write(self, out: np.ndarray, frames: Iterable[np.ndarray], visual: Visual) -> None:
        """Resizes frames, each uint8 [H, W, 3], into the visual's units."""

    @abc.abstractmethod
    def read(self, units: np.ndarray, visual: Visual) -> list[np.ndarray]:
        """Returns the frames or tiles, each [H, W, 3], that `write` has put into these units."""

    @abc.abstractmethod
    def media_features(self, visuals: Sequence[Visual], length: int) -> dict[str, np.ndarray]:
        """Returns what the model takes beside pixels and tokens. The shapes depend only on the sequence's length."""

    @abc.abstractmethod
    def dummy_features(self, token_ids: Mapping[str, int]) -> dict[str, np.ndarray]:
        """Returns what `mmpre.torch.model_inputs` needs to add the smallest image, given the ids of TOKENS."""

    def token_features(self, length: int, starts: np.ndarray, visuals: Sequence[Visual]) -> dict[str, np.ndarray]:
        """Returns `position_ids` and any more, each int64 [length, ...], given where each run of media starts."""
        return {"position_ids": np.arange(length, dtype=np.int64)}


@functools.cache
def model_from(description: str) -> ChatModel:
    name, fields = json.loads(description)
    return next(each for each in ChatModel.__subclasses__() if each.__name__ == name)(**fields)
