"""Short, JSON-able stand-ins for batches, and their comparison."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_BUCKETS = 12
# The allowed root mean square of the error, as a share of the feature's own standard deviation.
# Pixels: FFmpeg's and OpenCV's code for other processors rounds differently, by about a level in 255.
# Audio: the logarithm enlarges the rounding of faint bands. Other floats come from a few operations in float32.
_PIXELS = ("video", "image", "images", "targets")
_TOLERANCES = {**dict.fromkeys(_PIXELS, 0.04), "audio": 0.002}
_FLOAT_TOLERANCE = 1e-4


def sign(batch: Mapping[str, Any], *, exact: bool) -> dict[str, Any]:
    """Returns each feature's dtype, shape and hash. Unless `exact`, pixels and floats get a sketch, not a hash."""
    signatures: dict[str, Any] = {}
    for key, value in sorted(batch.items()):
        array = np.asarray(value)
        is_text = array.dtype.kind in "OU"
        kind = f"{'str' if is_text else array.dtype}{list(array.shape)}"
        if not exact and (array.dtype.kind == "f" or key in _PIXELS):
            signatures[key] = [kind, [float(f"{number:.7g}") for number in _sketch(array)]]
        elif array.size <= 4 and len(text := json.dumps(array.tolist())) <= 80:
            signatures[key] = [kind, text]
        else:
            data = json.dumps(array.tolist()).encode() if is_text else np.ascontiguousarray(array).data
            signatures[key] = [kind, hashlib.sha256(data).hexdigest()[:16]]
    return signatures


def _sketch(array: np.ndarray) -> list[float]:
    """Returns the standard deviation, then a count sketch: a few sums of the values under fixed random signs.

    The distance between two sketches estimates the root mean square of the arrays' difference. Unlike a mean or a
    histogram, it changes when values move.
    """
    values = array.astype(np.float64).ravel()
    signs = np.random.RandomState(0).randint(2, size=values.size) * 2 - 1
    sums = np.bincount(np.arange(values.size) % _BUCKETS, values * signs)
    return [values.std(), *(sums / np.sqrt(values.size))]


def differences(found: Mapping[str, Any], expected: Mapping[str, Any]) -> Iterator[str]:
    """Yields a line for each feature in which two signed batches differ."""
    for key in sorted({*found, *expected}):
        if key not in found or key not in expected:
            yield f"{key} is {'new' if key in found else 'missing'}"
            continue
        (kind, value), (released_kind, released) = found[key], expected[key]
        if kind != released_kind:
            yield f"{key} is {kind}, and was {released_kind}"
        elif isinstance(released, str):
            if value != released:
                yield f"{key} is {value}, and was {released}"
        else:
            error = np.linalg.norm(np.subtract(value[1:], released[1:]))
            allowed = _TOLERANCES.get(key, _FLOAT_TOLERANCE) * released[0] + 1e-6 * np.linalg.norm(released)
            if not error <= allowed:
                yield f"{key} is off by about {error:.3g} (root mean square), and {allowed:.3g} is allowed"
