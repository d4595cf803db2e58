"""Random masks over a video's tokens. True means hidden."""

import dataclasses
import math
from typing import Any

import tensorflow as tf

from mmpre.core import seeds
from mmpre.errors import ConfigError, check_choice

KINDS = ("tube", "random", "tube_row", "random_row", "factored")
RATIO_SCHEDULES = ("magvit", "maskvit")


@dataclasses.dataclass(frozen=True)
class TokenMasking:
    """A way to hide tokens on a grid of F x h x w, at a ratio r. Every subset is uniform and of exact size.

    Attributes:
        kind: "tube" hides int(r * (h * w)) cells, the same in every frame; "random" int(r * (F * h * w)) tokens;
            "tube_row" int(r * h) rows, redrawn per frame; "random_row" F * int(r * h) rows from all frames; "factored"
            int(r * (h * w)) cells, redrawn for each of the last `masked_frames` frames.
        grid: (F, h, w).
        ratio: In [0, 1], or drawn per mask: "magvit" is cos(uniform(0, 1) * pi / 2) and "maskvit" uniform(0.5, 1).
        masked_frames: For "factored". Earlier frames are visible.
        hide_more: Hide a uniformly drawn number of cells, tokens or rows, from the ratio's count up to all of them.
    """

    kind: str
    grid: tuple[int, int, int]
    ratio: float | str
    masked_frames: int = 1
    hide_more: bool = False

    def __post_init__(self) -> None:
        check_choice("mask kind", self.kind, KINDS)
        if isinstance(self.ratio, str):
            check_choice("mask ratio", self.ratio, RATIO_SCHEDULES)
        elif not (isinstance(self.ratio, int | float) and 0 <= self.ratio <= 1):
            raise ConfigError(f"The mask ratio is the share of hidden tokens, from 0 to 1; got {self.ratio}.")
        if self.kind == "factored" and not 1 <= self.masked_frames <= self.grid[0]:
            raise ConfigError(
                f"masked_frames must be from 1 to the clip's {self.grid[0]} frames of tokens; got {self.masked_frames}."
            )

    @property
    def most_hidden(self) -> int:
        """The tokens that a mask hides; an upper bound if the count is drawn."""
        frames, _, width = self.grid
        ratio = 1.0 if self.hide_more or isinstance(self.ratio, str) else self.ratio
        tokens_each = {"tube": frames, "random": 1, "factored": self.masked_frames}.get(self.kind, frames * width)
        return int(ratio * self._choices) * tokens_each

    def draw(self, seed: Any) -> tf.Tensor:
        """Returns a mask, bool [F * h * w]."""
        frames, height, width = self.grid
        count = self._draw_count(seed)
        seed = seeds.fold(seed, "subset")
        if self.kind == "tube":
            mask = tf.tile(_subsets(seed, 1, height * width, count), [frames, 1])
        elif self.kind == "random":
            mask = _subsets(seed, 1, frames * height * width, count)
        elif self.kind == "tube_row":
            mask = tf.repeat(_subsets(seed, frames, height, count), width, axis=1)
        elif self.kind == "random_row":
            mask = tf.repeat(_subsets(seed, 1, frames * height, frames * count), width, axis=1)
        else:
            last = _subsets(seed, self.masked_frames, height * width, count)
            mask = tf.pad(last, [[frames - self.masked_frames, 0], [0, 0]])
        return tf.reshape(mask, [frames * height * width])

    @property
    def _choices(self) -> int:
        """How many cells, tokens or rows the ratio is a share of."""
        frames, height, width = self.grid
        if self.kind in ("tube_row", "random_row"):
            return height
        return height * width * (frames if self.kind == "random" else 1)

    def _draw_count(self, seed: Any) -> Any:
        if isinstance(self.ratio, str):
            unit = seeds.uniform(seeds.fold(seed, "ratio"))
            ratio = tf.cos(unit * math.pi / 2) if self.ratio == "magvit" else 0.5 + unit / 2
            count = tf.cast(ratio * self._choices, tf.int32)
        else:
            count = int(self.ratio * self._choices)
        return seeds.integer(seeds.fold(seed, "count"), count, self._choices) if self.hide_more else count


def _subsets(seed: Any, rows: int, size: int, count: Any) -> tf.Tensor:
    """Returns bool [rows, size], with `count` true values at uniformly drawn places in each row."""
    return tf.math.top_k(seeds.uniform(seed, shape=[rows, size]), size).indices < count
