"""The errors that mmpre raises on purpose. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """The base of mmpre's errors."""


class ConfigError(Error, ValueError):
    """A recipe, binding or argument is wrong. Exit status 2."""


class DataError(Error, ValueError):
    """A manifest, media file, export or cache is wrong. Exit status 1."""


class ManifestError(DataError):
    """An annotation file cannot be read. The message names file, line, cause and remedy."""


class MediaError(DataError):
    """A video, audio or image file cannot be read, or a row cannot be used.

    Attributes:
        path: The file, or a description of in-memory bytes.
        cause: What is wrong with it, in words.
        kind: One word for scripts, such as "missing", "empty", "truncated" or "not_media".
    """

    def __init__(self, path: str, cause: str, kind: str = "unreadable") -> None:
        super().__init__(path, cause, kind)
        self.path = path
        self.cause = cause
        self.kind = kind

    def __str__(self) -> str:
        return f"{shorten(self.path)}: {shorten(self.cause, 1200)}"


class StorageError(Error, OSError):
    """A disk, bucket or service is failing. It stops a run, and never counts as a bad row. Exit status 1."""


class WorkerError(Error, RuntimeError):
    """A worker process died. The message says how."""


def shorten(text: str, max_length: int = 400) -> str:
    """Leaves the middle out of text that is too long for a message."""
    half = max_length // 2 - 2
    return text if len(text) <= max_length else f"{text[:half]}...{text[-half:]}"


def suggest(given: str, valid: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest valid name, or else lists them all."""
    names = {name.lower(): name for name in sorted(valid)}
    nearest = difflib.get_close_matches(given.lower(), names, n=1)
    if nearest:
        return f"Did you mean {names[nearest[0]]!r}?"
    return f"Choose from: {', '.join(names.values())}."


def check_choice(name: str, given: object, valid: Iterable[str]) -> None:
    """Raises ConfigError unless the option `name` has one of the valid values."""
    choices = list(valid)
    if given not in choices:
        raise ConfigError(f"Unknown {name} {given!r}. {suggest(str(given), choices)}")
