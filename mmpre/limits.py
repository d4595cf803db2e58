"""Limits that keep one absurd file from exhausting memory or time. Each is an `MMPRE_MAX_*` environment variable."""

import dataclasses
import functools
import math
import os
from typing import Any

from mmpre.errors import ConfigError, MediaError, suggest


@dataclasses.dataclass(frozen=True)
class Limits:
    """The limits in force. The field `frame_pixels` is set by `MMPRE_MAX_FRAME_PIXELS`, and so on.

    Attributes:
        frame_pixels: Height times width of one frame or image.
        example_frames: Frames decoded for one example.
        example_bytes: Bytes of one example's decoded frames, images or audio, and of its finished features.
        file_packets: Packets in one stream, or frames in a folder.
        decode_seconds: CPU time for one pass over a file.
        manifest_line_bytes: Length of one line of a manifest.
        json_depth: Nesting of arrays and objects in JSON.
        decoded_bytes_per_thread: Decoded pixels that a stream works on at once, for each of at least 6 threads. Above
            it, fewer threads work, so raise it if memory is plentiful.
        service_wait_seconds: How long a stream waits while no worker of its service delivers anything.
    """

    frame_pixels: int = 1 << 27
    example_frames: int = 100_000
    example_bytes: int = 1 << 33
    file_packets: int = 10_000_000
    decode_seconds: float = 600.0
    manifest_line_bytes: int = 1 << 24
    json_depth: int = 100
    decoded_bytes_per_thread: int = 40_000_000
    service_wait_seconds: float = 60.0

    def excess(self, name: str, amount: float, what: str) -> str:
        """Returns "" if `amount` is within the limit `name`; else a sentence about `what`, with the remedy."""
        limit = getattr(self, name)
        if amount <= limit:
            return ""
        return f"{what} is {amount:,}, over the limit of {limit:,}. If that is intended, raise {variable(name)}."


def variable(name: str) -> str:
    """Returns the environment variable that sets the limit `name`."""
    return f"MMPRE_MAX_{name.upper()}"


_VARIABLES = tuple(variable(field.name) for field in dataclasses.fields(Limits))


def current() -> Limits:
    """Returns the limits that the environment sets now. Raises ConfigError for a value that is no positive number."""
    return _limits(tuple(map(os.environ.get, _VARIABLES)))


def check(path: str, name: str, amount: float, what: str) -> None:
    """Raises MediaError of kind "limit" if `amount`, which measures `what` in the file `path`, is over a limit."""
    # This runs several times an example, and reading one variable costs an eighth of reading them all.
    if amount > _value(name, os.environ.get(variable(name))):
        cause = current().excess(name, amount, what)
        raise MediaError(path, cause, "limit")


@functools.lru_cache(maxsize=1)
def _limits(texts: tuple[str | None, ...]) -> Limits:
    for name in os.environ:
        if name.startswith(variable("")) and name not in _VARIABLES:
            raise ConfigError(f"The environment variable {name} is no limit. {suggest(name, _VARIABLES)}")
    return Limits(*(_value(field.name, text) for field, text in zip(dataclasses.fields(Limits), texts, strict=True)))


def _value(name: str, text: str | None) -> Any:
    default = getattr(Limits, name)
    if not text:
        return default
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise ConfigError(f"{variable(name)} is {text!r}. Set it to a positive number, such as 1e9.")
    return type(default)(number)
