"""`molmo` with Pillow, torchvision and NumPy, for one image, question and answer."""

import functools

import numpy as np
import tokenizers
import torch
from PIL import Image, ImageOps
from torchvision.transforms.v2 import functional

from tools.bench.peer.refcoco import BOS, CLIP_MEAN, CLIP_SCALE, EOS
from tools.bench.recipes.cases import Job, Row

_CROP, _PATCH, _PATCHES, _CELLS = 336, 14, 24, 12
_MARGINS, _STRIDE, _MARGIN_CELLS = 112, 224, 2
_CROPS, _LENGTH = 13, 2304
_TILINGS = sorted(((r, c) for r in range(1, 13) for c in range(1, 13) if r * c < _CROPS), key=lambda t: t[0] * t[1])


def _select_tiling(height: int, width: int) -> tuple[int, int]:
    inner = np.array([height, width], np.float32) - _MARGINS
    with np.errstate(divide="ignore"):
        scores = (np.array(_TILINGS, np.float32) * _STRIDE / inner).min(1)
    return _TILINGS[np.where(scores >= 1, scores, np.inf).argmin() if (scores >= 1).any() else scores.argmax()]


def _write_crops(out: torch.Tensor, image: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """Fills `out` with the patches of a normalised image's overlapping crops, and returns each patch's real share."""
    sides, target = np.array(image.shape[1:], np.float32), np.array([rows, columns]) * _STRIDE + _MARGINS
    size = np.maximum((sides * (target.astype(np.float32) / sides).min()).astype(int), 1)
    (height, width), (top, left) = size.tolist(), ((target - size) // 2).tolist()
    canvas = (-CLIP_MEAN * CLIP_SCALE).view(3).repeat(int(target[1])).repeat(int(target[0]), 1).unflatten(1, (-1, 3))
    canvas[top : top + height, left : left + width] = functional.resize(image, [height, width]).permute(1, 2, 0)
    crops = canvas.unfold(0, _CROP, _STRIDE).unfold(1, _CROP, _STRIDE)
    patches = crops.unflatten(4, (_PATCHES, _PATCH)).unflatten(3, (_PATCHES, _PATCH)).permute(0, 1, 3, 5, 4, 6, 2)
    out.view(patches.shape).copy_(patches)

    def shares(count: int, start: int, length: int) -> torch.Tensor:
        edges = torch.arange(count)[:, None] * _STRIDE + torch.arange(_PATCHES + 1) * _PATCH
        return edges.clamp(start, start + length).diff() / _PATCH

    return torch.einsum("ry,cx->rcyx", shares(rows, top, height), shares(columns, left, width)).flatten(0, 1).flatten(1)


@functools.cache
def _token_block(rows: int, columns: int, ids: tuple[int, ...]) -> tuple[list[int], np.ndarray]:
    """Returns a grid's tokens, and for each crop's cells their places among them, or -100."""
    start, end, patch, column = ids

    def places(count: int) -> np.ndarray:
        grid = np.arange(count)[:, None] * (_CELLS - 2 * _MARGIN_CELLS) + np.arange(_CELLS)
        grid[1:, :_MARGIN_CELLS] = grid[:-1, -_MARGIN_CELLS:] = -1
        return grid

    ys, xs = places(rows)[:, None, :, None], places(columns)[None, :, None, :]
    height, width = int(ys.max()) + 1, int(xs.max()) + 1
    cells = np.where((ys >= 0) & (xs >= 0), 1 + ys * (width + 1) + xs, -100)
    return [start, *([patch] * width + [column]) * height, end], cells.reshape(rows * columns, -1)


def _padded(values: object, dtype: type) -> torch.Tensor:
    array: np.ndarray = np.asarray(values, dtype)
    return torch.from_numpy(np.concatenate([array, np.full(_LENGTH - len(array), -1, dtype)]))


class Maker:
    """Resizes in float, as the output demands, but normalises the image once, before both resizes."""

    def __init__(self, job: Job) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_file(job.tokenizer)
        self._ids = tuple(map(self._tokenizer.token_to_id, ("<im_start>", "<im_end>", "<im_patch>", "<im_col>")))

    def __call__(self, row: Row) -> dict[str, torch.Tensor]:
        with Image.open(row["path"]) as picture:
            ImageOps.exif_transpose(picture, in_place=True)
            image = functional.pil_to_tensor(picture if picture.mode == "RGB" else picture.convert("RGB"))
        image = image.float().sub_(CLIP_MEAN).mul_(CLIP_SCALE)
        rows, columns = _select_tiling(*image.shape[1:])
        count = 1 + rows * columns
        images, masks = torch.empty(_CROPS, _PATCHES**2, 3 * _PATCH**2), torch.full((_CROPS, _PATCHES**2), -1.0)
        _write_crops(images[:1], image, 1, 1)
        masks[: count - 1] = _write_crops(images[1:count], image, rows, columns)
        images[count:] = -1
        return {"images": images, "image_masks": masks, **self._text(row, rows, columns)}

    def _text(self, row: Row, rows: int, columns: int) -> dict[str, torch.Tensor]:
        whole, whole_cells = _token_block(1, 1, self._ids)
        local, local_cells = _token_block(rows, columns, self._ids)
        cells = np.full((_CROPS, _CELLS**2), -1, np.int32)
        cells[0] = whole_cells + 1
        cells[1 : 1 + len(local_cells)] = np.where(local_cells >= 0, local_cells + 1 + len(whole), -100)
        prompt = whole + local + self._tokenizer.encode(f" User: {row['question']} Assistant:").ids
        answer = [*self._tokenizer.encode(f" {row['answer']}").ids, EOS]
        length = len(prompt) + len(answer)
        return {
            "target_tokens": _padded(prompt + answer, np.int32),
            "input_tokens": _padded([BOS, *prompt, *answer], np.int32),
            "loss_masks": _padded([0] * len(prompt) + [1] * len(answer), np.float32),
            "subsegment_ids": _padded(np.zeros(length + 1), np.int32),
            "position_ids": torch.arange(_LENGTH, dtype=torch.int32),
            "image_input_idx": torch.from_numpy(cells),
        }
