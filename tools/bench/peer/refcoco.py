"""`refcoco` with OpenCV and pycocotools."""

import cv2
import numpy as np
import pycocotools.mask
import tokenizers
import torch

from tools.bench.recipes.cases import Job, Row

CLIP_MEAN = 255 * torch.tensor([0.48145466, 0.4578275, 0.40821073]).view(3, 1, 1)
CLIP_SCALE = 1 / (255 * torch.tensor([0.26862954, 0.26130258, 0.27577711]).view(3, 1, 1))
BOS, EOS = 1, 2

_SIZE, _TOKENS = 416, 17


class Maker:
    """Makes training examples of rows with one sentence and polygons."""

    def __init__(self, job: Job) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_file(job.tokenizer)

    def __call__(self, row: Row) -> dict[str, torch.Tensor]:
        image = cv2.imread(row["path"], cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        assert image is not None, f"OpenCV cannot read {row['path']}"
        height, width = image.shape[:2]
        scale = _SIZE / max(height, width)
        matrix = np.array([[scale, 0, (_SIZE - width * scale) / 2], [0, scale, (_SIZE - height * scale) / 2]])
        image = cv2.warpAffine(image, matrix, (_SIZE, _SIZE), flags=cv2.INTER_CUBIC, borderValue=(123, 117, 104))
        pixels = torch.from_numpy(image).permute(2, 0, 1).to(torch.float32, memory_format=torch.contiguous_format)

        runs = pycocotools.mask.merge(pycocotools.mask.frPyObjects(row["segmentation"], height, width))
        mask = cv2.warpAffine(cv2.transpose(pycocotools.mask.decode(runs).T) * 255, matrix, (_SIZE, _SIZE))

        ids = [BOS, *self._tokenizer.encode(row["sentence"]).ids[: _TOKENS - 2], EOS]
        return {
            "image": pixels.sub_(CLIP_MEAN).mul_(CLIP_SCALE),
            "mask": torch.from_numpy(mask).float().div_(255),
            "tokens": torch.tensor(ids + [0] * (_TOKENS - len(ids)), dtype=torch.int32),
            "token_mask": torch.arange(_TOKENS) < len(ids),
        }
