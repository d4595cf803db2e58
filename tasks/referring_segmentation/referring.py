"""The kernels of referring segmentation: sentences to tokens, and an image with its mask to the model's square."""

import json
from typing import Any, NamedTuple

import numpy as np
import seqio
import tensorflow as tf

from mmpre.core import buffers
from mmpre.core.kernels import kernel
from mmpre.errors import DataError, MediaError
from mmpre.media import images
from mmpre.media.blobs import Blob
from mmpre.media.locators import find_blob
from mmpre.media.orientation import annotated_view
from mmpre.ops.decoding import read_or_placeholder
from mmpre.ops.image import coco_masks
from mmpre.ops.text import vocabularies

from . import letterbox

_TEXT = tf.TensorSpec([], tf.string)


class Letterboxed(NamedTuple):
    """An image in its square.

    Attributes:
        image: uint8 [S, S, 3].
        mask: float32 [S, S] in [0, 1] if it was warped; else the mask at its own size, as an RLE string.
        inverse: float64 [2, 3], from the square's (x, y, 1) to the image's (x, y).
        original_size: int32 (height, width).
    """

    image: Any
    mask: Any
    inverse: Any
    original_size: Any


def tokenize(
    sentences: Any, vocabulary: seqio.Vocabulary, *, length: int, rows: int = 1, start: Any = 0.0
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Lays sentences out as start token, text, end token, zeros. A text that is too long is cut before its end token.

    Args:
        sentences: A JSON list of strings.
        vocabulary: From `vocabularies.build_vocabulary`.
        length: Tokens in a row, at least 2.
        rows: The most sentences to take. Rows beyond the last one are zeros.
        start: float64 in [0, 1): where in the list to begin, as a share of its length.

    Returns:
        tokens: int32 [rows, length].
        mask: bool [rows, length], false on padding.
        count: int32, the sentences in the list.
    """
    returns = [tf.TensorSpec([rows, length], tf.int32), tf.TensorSpec([rows, length], tf.bool)]
    return _tokenize(
        sentences, vocabulary.description, length, rows, start, returns=[*returns, tf.TensorSpec([], tf.int32)]
    )


def read_letterboxed(
    path: Any,
    error: Any,
    *,
    mask_path: Any,
    segmentation: Any,
    annotated_size: Any,
    size: int,
    warp_mask: bool,
    orient: bool | None,
    alpha: str,
) -> tuple[Letterboxed, tf.Tensor]:
    """Reads an image and its mask. Returns them letterboxed, and the error.

    Args:
        path: The image file.
        error: The example's error so far.
        mask_path: A mask file whose nonzero pixels are the object, or "".
        segmentation: Without a mask file, a COCO segmentation as JSON. With neither, the mask is empty.
        annotated_size: The (height, width) that the image must have; or negative, for any.
        size: The square's side.
        warp_mask: Whether to letterbox the mask too, or to encode it as it is.
        orient: As for `annotated_view`. If True, a mask file follows its own EXIF orientation too.
        alpha: As for `read_image`.
    """
    specs = Letterboxed(
        image=tf.TensorSpec([size, size, 3], tf.uint8),
        mask=tf.TensorSpec([size, size], tf.float32) if warp_mask else _TEXT,
        inverse=tf.TensorSpec([2, 3], tf.float64),
        original_size=tf.TensorSpec([2], tf.int32),
    )
    height, width = annotated_size
    settings = size, warp_mask, orient is None, bool(orient), alpha
    *parts, error = _read(error, path, mask_path, segmentation, height, width, *settings, returns=[*specs, _TEXT])
    return Letterboxed(*parts), error


@kernel("tokenize_sentences")
def _tokenize(text: str, description: str, length: int, rows: int, start: float) -> tuple[Any, ...]:
    vocabulary, sentences = vocabularies.vocabulary_from(description), json.loads(text or "[]")
    tokens, mask = np.zeros((rows, length), np.int32), np.zeros((rows, length), bool)
    for row, sentence in enumerate(sentences[int(start * len(sentences)) :][:rows]):
        # JSON can spell half of a surrogate pair, which no tokenizer takes.
        words = vocabulary.encode(sentence.encode(errors="replace").decode())
        ids = [vocabulary.bos_id, *words[: length - 2], vocabulary.eos_id]
        tokens[row, : len(ids)], mask[row, : len(ids)] = ids, True
    return tokens, mask, np.int32(len(sentences))


@kernel("read_letterboxed")
def _read(
    error: str,
    path: str,
    mask_path: str,
    segmentation: str,
    height: int,
    width: int,
    size: int,
    warp_mask: bool,
    by_size: bool,
    orient: bool,
    alpha: str,
) -> tuple[Any, ...]:
    def square(image: np.ndarray, mask: np.ndarray) -> Letterboxed:
        return Letterboxed(
            letterbox.warp_image(image, size),
            letterbox.warp_mask(mask, size) if warp_mask else coco_masks.encode_rle(mask),
            letterbox.matrices(mask.shape[0], mask.shape[1], size)[1],
            np.array(mask.shape, np.int32),
        )

    def read() -> Letterboxed:
        found = find_blob(path)
        blob = Blob.from_bytes(found.read(), found.name)  # One request serves the header and the pixels.
        stated = (height, width)
        if mask_path:
            mask = images.read_mask(mask_path, orient=orient)
            stated = (mask.shape[0], mask.shape[1])
        _, turned = annotated_view(blob, stated, None if by_size else orient, "decode_letterboxed.orient")
        image = images.read_image(blob, orient=turned, alpha=alpha)
        if min(height, width) > 0:
            _check_size(path, image, (height, width), "its annotation")
        if mask_path:
            _check_size(path, image, mask.shape, f"its mask {mask_path}")
        try:
            if not mask_path:
                mask = coco_masks.decode_segmentation(json.loads(segmentation or "[]"), *image.shape[:2])
            return square(image, mask)
        except (DataError, json.JSONDecodeError) as cause:
            raise MediaError(path, f"{cause}. Correct or remove the row.", "bad_annotation") from cause

    result, error = read_or_placeholder(
        error, read, lambda: square(buffers.zeros((1, 1, 3), np.uint8), np.zeros((1, 1), np.uint8))
    )
    return (*result, error)


def _check_size(path: str, image: np.ndarray, size: tuple[int, ...], owner: str) -> None:
    if image.shape[:2] != size:
        cause = (
            f"it is {image.shape[1]}x{image.shape[0]} (width x height), but "
            f"{owner} is for {size[1]}x{size[0]}. Use the image that was annotated. If the sides are swapped, "
            "check its EXIF orientation and decode_letterboxed.orient."
        )
        raise MediaError(path, cause, "bad_annotation")
