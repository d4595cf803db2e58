"""Molmo's overlapping crops of an image, and the tokens that stand for them. NumPy, for kernels to call."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mmpre.errors import ConfigError, check_choice
from mmpre.ops.image import placement
from mmpre.ops.image.placement import Placement, Size
from mmpre.ops.text.vocabularies import ImageTokenIds

MODES = ("overlap-and-resize-c2", "resize")
MASK_LAYOUTS = ("published", "aligned")
DISCARDED = -100

# Working these out holds the GIL, and a dataset has few sizes that are common. Callers must not change the results.
_remembered = functools.lru_cache(maxsize=1024)


class ImageTokens(NamedTuple):
    """An image's tokens, int32 [T], and each pooled cell's place among them or -100, int32 [crops, cells**2]."""

    tokens: np.ndarray
    cell_positions: np.ndarray


@dataclasses.dataclass(frozen=True)
class CropLayout:
    """How an image becomes crops and tokens: one global crop of the whole, then a grid of overlapping local ones.

    Attributes:
        mode: "overlap-and-resize-c2", or "resize" for the global crop alone.
        crop_size: A crop's side, in pixels.
        patch_size: A patch's side, in pixels.
        pooling: The side, in patches, of the cell that one token stands for.
        margins: The patches before and after a crop's own part, which it shares with its neighbours.
        max_crops: The most local crops of one image.
        column_tokens: Whether `<im_col>` ends each row of tokens.
        mask_layout: "aligned" gives each crop its own mask row. "published" leaves out the global crop's, as the
            released checkpoints saw it: an image's other rows move up by one, and its last is -1.
    """

    mode: str = MODES[0]
    crop_size: int = 336
    patch_size: int = 14
    pooling: int = 2
    margins: tuple[int, int] = (4, 4)
    max_crops: int = 12
    column_tokens: bool = True
    mask_layout: str = "published"

    def __post_init__(self) -> None:
        check_choice("crop mode", self.mode, MODES)
        check_choice("mask_layout", self.mask_layout, MASK_LAYOUTS)
        for name in ("crop_size", "patch_size", "pooling", "max_crops"):
            if not isinstance(value := getattr(self, name), int) or value < 1:
                raise ConfigError(f"{name} must be a positive integer, not {value!r}.")
        if self.crop_size % self.patch_size:
            raise ConfigError(f"crop_size {self.crop_size} must be a multiple of patch_size {self.patch_size}.")
        margins = tuple(self.margins) if isinstance(self.margins, list | tuple) else ()
        if len(margins) != 2 or not all(isinstance(margin, int) and margin >= 0 for margin in margins):
            raise ConfigError(f"margins must be two numbers of patches, not {self.margins!r}.")
        object.__setattr__(self, "margins", margins)
        if self.overlaps and (any(margin % self.pooling for margin in margins) or self._window < 1):
            raise ConfigError(
                f"margins {margins} must be multiples of pooling {self.pooling}, and together less than a crop's "
                f"{self.patches} patches."
            )

    @property
    def description(self) -> str:
        """The text from which `layout_from` builds this layout inside a kernel."""
        return json.dumps(dataclasses.asdict(self))

    @property
    def overlaps(self) -> bool:
        return self.mode != "resize"

    @property
    def patches(self) -> int:
        """Patches along a crop's side."""
        return self.crop_size // self.patch_size

    @property
    def cells(self) -> int:
        """Pooled cells along a crop's side."""
        return -(-self.patches // self.pooling)

    @property
    def crop_shape(self) -> tuple[int, int]:
        """The shape of one crop: patches, and values in each."""
        return self.patches**2, 3 * self.patch_size**2

    @property
    def _window(self) -> int:
        return self.patches - sum(self.margins)

    @functools.cached_property
    def _tilings(self) -> np.ndarray:
        most = self.max_crops if self.overlaps else 1
        tilings = [(rows, columns) for rows in range(1, most + 1) for columns in range(1, most // rows + 1)]
        return np.array(sorted(tilings, key=lambda tiling: (tiling[0] * tiling[1], tiling[0])))

    def select_tiling(self, size: Sequence[int]) -> Size:
        """Returns the rows and columns of local crops that cover an image with the least enlargement, or shrinking."""
        return self._select_tiling(*size)

    @_remembered
    def _select_tiling(self, *size: int) -> Size:
        inner = np.array(size, np.float32) - sum(self.margins) * self.patch_size
        with np.errstate(divide="ignore", invalid="ignore"):
            scales = ((self._tilings * self._window * self.patch_size).astype(np.float32) / inner).min(axis=1)
        best = scales.argmax() if (scales < 1).all() else np.where(scales < 1, np.inf, scales).argmin()
        rows, columns = self._tilings[best].tolist()
        return rows, columns

    def count_crops(self, tiling: Size) -> int:
        """Returns an image's number of crops, the global one included."""
        return 1 + tiling[0] * tiling[1] * self.overlaps

    @property
    def most_crops(self) -> int:
        """The most crops that one image can have."""
        return self.count_crops((1, self.max_crops))

    def most_crops_within(self, length: int) -> int:
        """Returns a bound on the crops of any images whose tokens together fit in `length`."""
        tilings, ids = [(rows, columns) for rows, columns in self._tilings.tolist()], ImageTokenIds(*range(5))
        return max(
            length * self.count_crops(tiling) // len(self.image_tokens(tiling, ids).tokens) for tiling in tilings
        )

    @_remembered
    def image_tokens(self, tiling: Size, ids: ImageTokenIds) -> ImageTokens:
        """Returns the global block of tokens, then the local one, and where each crop's cells stand in them."""
        whole = np.arange(self.cells)[None]
        first = self._block(whole, whole, ids, 0)
        if not self.overlaps:
            return first
        second = self._block(self._grid_places(tiling[0]), self._grid_places(tiling[1]), ids, len(first.tokens))
        return ImageTokens(*(np.concatenate(pair) for pair in zip(first, second, strict=True)))

    def _grid_places(self, crops: int) -> np.ndarray:
        """Returns [crops, t]: along one axis, each cell's place in the grid, or -1 if a neighbour shows it."""
        places, filled = np.full((crops, self.cells), -1), 0
        before, after = self.margins
        for crop in range(crops):
            count = -(-(self._window + before * (crop == 0) + after * (crop == crops - 1)) // self.pooling)
            start = before // self.pooling if crop else 0
            places[crop, start : start + count] = np.arange(filled, filled + count)
            filled += count
        return places

    def _block(self, rows: np.ndarray, columns: np.ndarray, ids: ImageTokenIds, start: int) -> ImageTokens:
        line = [ids.patch] * (columns.max() + 1) + [ids.column] * self.column_tokens
        tokens = np.array([ids.start, *line * (rows.max() + 1), ids.end], np.int32)
        row, column = rows[:, None, :, None], columns[None, :, None, :]
        positions = np.where((row >= 0) & (column >= 0), start + 1 + row * len(line) + column, DISCARDED)
        return ImageTokens(tokens, positions.reshape(-1, self.cells**2).astype(np.int32))

    @_remembered
    def _canvases(self, size: Size) -> list[tuple[Placement, list[Size]]]:
        """Returns the global and the local canvas, each with the first patch of each of its crops."""
        canvases = [(placement.place(size, (self.crop_size, self.crop_size)), [(0, 0)])]
        if self.overlaps:
            rows, columns = self.select_tiling(size)
            height, width = ((count * self._window + sum(self.margins)) * self.patch_size for count in (rows, columns))
            corners = [(row * self._window, column * self._window) for row in range(rows) for column in range(columns)]
            canvases.append((placement.place(size, (height, width)), corners))
        return canvases

    def write_crops(self, out: np.ndarray, image: np.ndarray, table: np.ndarray, padding: np.ndarray) -> None:
        """Fills `out`, C-contiguous [crops, *crop_shape], from uint8 [h, w, 3]. See `placement.render`.

        `out` is float32, or else uint8, to which values in 0..255 are rounded.
        """
        count, side = self.patches, self.patch_size
        line = np.dtype(f"V{3 * side * out.itemsize}")  # NumPy copies a patch's row faster as one item.
        crops = iter(out.reshape(-1).view(line).reshape(-1, count, count, side))
        places, grids = zip(*self._canvases(image.shape[:2]), strict=True)
        for canvas, corners in zip(placement.render(image, places, table, padding), grids, strict=True):
            canvas = cv2.convertScaleAbs(canvas) if out.dtype == np.uint8 else canvas
            patches = canvas.reshape(len(canvas) // side, side, -1).view(line).swapaxes(1, 2)
            for row, column in corners:
                next(crops)[...] = patches[row : row + count, column : column + count]

    @_remembered
    def crop_masks(self, size: Size) -> np.ndarray:
        """Returns float32 [crops, patches**2]: each patch's share of real pixels, in the order of `mask_layout`."""
        count, side, masks = self.patches, self.patch_size, []
        for where, corners in self._canvases(size):
            down, across = (
                np.diff(np.arange(0, length + 1, side).clip(span.start, span.stop))
                for length, span in zip(where.canvas, where.window, strict=True)
            )
            shares = np.outer(down, across) / side**2
            masks += [shares[row : row + count, column : column + count].ravel() for row, column in corners]
        if self.overlaps and self.mask_layout == "published":
            masks = [*masks[1:], np.full(count**2, -1)]
        return np.array(masks, np.float32)


@functools.cache
def layout_from(description: str) -> CropLayout:
    """Returns the layout that has this `description`."""
    return CropLayout(**json.loads(description))
