"""Rejection: why a row is bad, and how that travels in an example's `error` tensor."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from mmpre.errors import ConfigError, MediaError, shorten

# The `error` of a slot that only pads a batch. Kernels skip it like any bad row, but it is nobody's fault.
PADDING = "<padding>"

_SEPARATOR = "\x1d"  # It comes before each field, so plain text is told apart by its first character.
_LAST_SENTENCE = re.compile(r"(.*[.?]) ([A-Z].*)", re.DOTALL)
_MAX_FIELD_LENGTH = 1000


@dataclasses.dataclass(frozen=True)
class Rejection:
    """Why a row is bad.

    Attributes:
        kind: One stable word for scripts, such as "missing" or "too_short".
        file: The file at fault, or "" if it is the row as a whole.
        cause: What was found.
        remedy: What to do, or "".
    """

    kind: str
    file: str
    cause: str
    remedy: str = ""

    @classmethod
    def from_message(cls, message: str, kind: str | None = None, file: str = "") -> "Rejection":
        """Takes a message of several sentences to end with its remedy."""
        parts = _LAST_SENTENCE.fullmatch(message)
        return cls(kind or "rejected", file, *(parts.groups() if parts else [message]))

    @classmethod
    def from_error(cls, error: Exception) -> "Rejection":
        """Returns the rejection for what a kernel or a host step raised."""
        if isinstance(error, MediaError):
            return cls.from_message(error.cause, error.kind, error.path)
        return cls.from_message(str(error) or type(error).__name__)

    @classmethod
    def decode(cls, error: str) -> "Rejection":
        """Reads an example's `error`. Plain text, which a step may also put there, has the kind "rejected"."""
        start, *fields = error.split(_SEPARATOR, 4)
        kind, file, cause, remedy = ("", "", error, "") if start or len(fields) != 4 else fields
        # Without a remedy of its own, a message may end in a value that brings one.
        found = cls(kind, file, cause, remedy) if remedy else cls.from_message(cause, kind, file)
        return cls(*found._short_fields())

    def encode(self) -> str:
        """Returns the text for an example's `error`."""
        return "".join(_SEPARATOR + field for field in self._short_fields())

    def _short_fields(self) -> list[str]:
        return [shorten(field, _MAX_FIELD_LENGTH).replace(_SEPARATOR, " ") for field in dataclasses.astuple(self)]

    @property
    def message(self) -> str:
        """The cause and the remedy."""
        return f"{self.cause} {self.remedy}".rstrip()

    def __str__(self) -> str:
        return f"{self.file}: {self.message}" if self.file else self.message


def error_of(example: Mapping[str, Any]) -> tf.Tensor:
    """Returns why the example is bad, or "" while it is good. Kernels take it so that they can skip their work."""
    return tf.convert_to_tensor(example.get("error", ""))


def reject(
    example: dict[str, Any], condition: Any, message: str, *values: Any, kind: str | None = None
) -> dict[str, Any]:
    """Marks the example as a bad row if `condition` holds and it is not bad already.

    The pipeline adds the manifest's line and the file to the message.

    Args:
        example: The step's features, which must keep their shapes whatever the condition.
        condition: Scalar bool.
        message: The cause, then the remedy as a last sentence, with a `{}` for each value.
        *values: Scalars, which may be tensors. Floats are shown with two decimals.
        kind: One word for scripts, such as "too_short". It is `MediaError.kind`, and `mmpre check` counts by it.
    """
    if values and message.count("{}") != len(values):
        raise ConfigError(f"The message {message!r} needs one {{}} for each of its {len(values)} values.")
    if message == "{}" and values and kind is None:  # The value is the whole error, and may be encoded already.
        template = message
    else:
        template = _SEPARATOR.join(["", *dataclasses.astuple(Rejection.from_message(message, kind))])
    first, *rest = template.split("{}") if values else [template]
    parts = [first]
    for value, text in zip(values, rest, strict=True):
        parts += [_as_text(value), text]
    error = error_of(example)
    return {**example, "error": tf.where(tf.logical_and(condition, error == ""), tf.strings.join(parts), error)}


def _as_text(value: Any) -> Any:
    if not tf.is_tensor(value):
        return f"{value:g}" if isinstance(value, float) else str(value)
    if value.dtype == tf.string:
        return value
    return tf.strings.as_string(value, precision=2 if value.dtype.is_floating else -1)
