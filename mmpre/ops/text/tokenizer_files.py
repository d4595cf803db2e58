"""Where a tokenizer's files are, what they hash to, and why they cannot be loaded."""

import contextlib
import fnmatch
import hashlib
import json
import os
from collections.abc import Iterator

from mmpre import storage
from mmpre.errors import ConfigError
from mmpre.ops.text import clip_tokenizer

# What decides the ids, among the files of a Hugging Face checkpoint.
_CONFIG_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_VOCABULARY_FILES = ("tokenizer.*", "vocab*", "merges*", "*.model", "*.spm", "*.codes", "*.tiktoken", "tekken.json")


@contextlib.contextmanager
def loading_errors(kind: str, source: str) -> Iterator[None]:
    """Turns whatever loading a tokenizer raises into one ConfigError."""
    try:
        yield
    except Exception as error:  # The libraries share no base class but this.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        cause = "there is no such file or folder" if isinstance(error, FileNotFoundError) else cause
        if kind == "clip":
            raise ConfigError(
                f"Cannot load CLIP's tokenizer from {source or clip_tokenizer.PUBLISHED_NAME}: {cause}. Name a copy of "
                f"its {' or '.join(clip_tokenizer.FILE_NAMES[:2])} with --gin \"TOKENIZER='clip-PATH'\", "
                "or choose another tokenizer with --gin \"TOKENIZER='hf-NAME'\"."
            ) from error
        raise ConfigError(
            f"Cannot load the tokenizer {source!r}: {cause}. Choose another, or a folder that holds a copy, with "
            "--gin \"TOKENIZER='hf-NAME'\" (in Python: bindings=[\"TOKENIZER='hf-NAME'\"])."
        ) from error


def content_digest(kind: str, path: str) -> str:
    """Returns a digest of a tokenizer's file, or of those in its folder that decide the ids."""
    if kind != "hf":
        return digest(storage.read_bytes(clip_tokenizer.locate(path) if kind == "clip" else path))
    names = storage.list_folder(path)
    patterns = [*_CONFIG_FILES, *(["tokenizer.json"] if "tokenizer.json" in names else _VOCABULARY_FILES)]
    chosen = [name for pattern in patterns for name in fnmatch.filter(names, pattern)]
    return digest(json.dumps({name: content_digest("file", storage.join(path, name)) for name in chosen}).encode())


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def downloaded_folder(name: str, cache: str | None) -> str:
    import huggingface_hub

    files = ("tokenizer_config.json", "tokenizer.json", "config.json")
    paths = [huggingface_hub.try_to_load_from_cache(name, file, cache) for file in files]
    return next(os.path.dirname(path) for path in paths if isinstance(path, str))


def absolute(path: str, folder: str | None = None) -> str:
    """Returns a path that means the same to a worker with another working directory."""
    path = os.path.expanduser(path)
    if "://" in path:
        return path
    return storage.join(folder, path) if folder and not os.path.isabs(path) else os.path.abspath(path)
