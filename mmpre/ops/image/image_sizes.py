"""The kernel that plans the image recipes: sizes from headers, with no pixel read."""

from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core.kernels import kernel
from mmpre.media import images
from mmpre.media.orientation import annotated_view
from mmpre.ops.decoding import read_or_placeholder


def split_paths(paths: str | np.ndarray) -> list[str]:
    """Returns the files in a kernel's argument: one path or a vector of them, in which "" is no file."""
    listed = [paths] if isinstance(paths, str) else [path.decode(errors="surrogateescape") for path in paths]
    return list(filter(None, listed))


def probe_sizes(paths: Any, error: Any, *, orient: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns int32 [images, 2], the (height, width) of each file in `paths`, one or a vector, and the error.

    With an error there are no sizes. `orient` turns the images as their EXIF data says.
    """
    return _probe(error, paths, orient, returns=[tf.TensorSpec([None, 2], tf.int32), tf.TensorSpec([], tf.string)])


@kernel("probe_images")
def _probe(error: str, paths: Any, orient: bool) -> tuple[np.ndarray, str]:
    sizes, error = read_or_placeholder(
        error, lambda: [images.image_size(path, orient=orient) for path in split_paths(paths)], list
    )
    return np.array(sizes, np.int32).reshape(-1, 2), error


def probe_annotated(
    path: Any, error: Any, stated: Any, *, orient: bool | None, setting: str
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns what `annotated_view` does, as int32 [2] and a bool, and the error. With an error the size is 1x1."""
    returns = [tf.TensorSpec([2], tf.int32), tf.TensorSpec([], tf.bool), tf.TensorSpec([], tf.string)]
    return _probe_annotated(error, path, stated, orient is None, bool(orient), setting, returns=returns)


@kernel("probe_annotated_image")
def _probe_annotated(
    error: str, path: str, stated: np.ndarray, by_size: bool, orient: bool, setting: str
) -> tuple[np.ndarray, np.bool_, str]:
    (size, orient), error = read_or_placeholder(
        error,
        lambda: annotated_view(path, (stated[0], stated[1]), None if by_size else orient, setting),
        lambda: ((1, 1), False),
    )
    return np.array(size, np.int32), np.bool_(orient), error
