"""CLIP's byte-pair tokenizer as a seqio Vocabulary."""

import functools
import gzip
import html
import itertools
import json
import os
import zlib
from collections.abc import Iterable, Sequence

import ftfy
import regex

from mmpre import storage
from mmpre.errors import ConfigError
from mmpre.ops.text.vocabularies import KernelVocabulary

PUBLISHED_NAME = "openai/clip-vit-base-patch32"

_FILE_NAMES = ("merges.txt", "bpe_simple_vocab_16e6.txt.gz", "bpe_simple_vocab_16e6.txt", "tokenizer.json")
_MOST_MERGES = 48894  # OpenAI's file lists more merges than its models use.
_START, _END, _END_OF_WORD = "<|startoftext|>", "<|endoftext|>", "</w>"
_WORDS = regex.compile(
    r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+", regex.IGNORECASE
)
_CACHED_WORDS = 1 << 16

# Each byte is spelt as one printable character. The order of this dict is the order of the first 256 ids.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_SPELLING = {byte: chr(byte) for byte in _PRINTABLE} | {
    byte: chr(256 + rank) for rank, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}
_BYTES = {character: byte for byte, character in _SPELLING.items()}


class ClipVocabulary(KernelVocabulary):
    """CLIP's tokenizer. Text is repaired, HTML-unescaped and lower-cased first.

    With n merges the start token (`bos_id`) is 512 + n, and the end token (`eos_id`) follows it. `encode` adds neither.
    Id 0 pads, and is also a "!" inside a word, so padded tokens need a mask.

    Args:
        source: A merges file (plain or .gz), a Hugging Face `tokenizer.json`, or a folder with one of those. By default
            the published merges are fetched from the Hugging Face hub, or taken from its cache.

    Raises:
        ConfigError: The merges cannot be loaded.
    """

    def __init__(self, source: str | os.PathLike[str] | None = None) -> None:
        super().__init__()
        source = os.path.expanduser(source or "")
        self._source = os.path.abspath(source) if source and "://" not in source else source
        _load(self._source)
        self.description = f"clip-{self._source}" if self._source else "clip"

    @property
    def bos_id(self) -> int:
        return self._base_vocab_size - 2

    @property
    def eos_id(self) -> int:
        return self._base_vocab_size - 1

    @property
    def _base_vocab_size(self) -> int:
        return len(_load(self._source).pieces)

    def _encode(self, s: str) -> list[int]:
        return _load(self._source).encode(s)

    def _decode(self, ids: Iterable[int]) -> str:
        return _load(self._source).decode(ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClipVocabulary) and _load(self._source).pieces == _load(other._source).pieces

    def __hash__(self) -> int:
        return self._base_vocab_size

    def __repr__(self) -> str:
        return f"ClipVocabulary({self._source or None!r})"


class _BytePairs:
    def __init__(self, merges: Sequence[tuple[str, ...]]) -> None:
        letters = list(_SPELLING.values())
        self.pieces = [*letters, *(letter + _END_OF_WORD for letter in letters), *map("".join, merges), _START, _END]
        self.ids = {piece: number for number, piece in enumerate(self.pieces)}
        self._ranks = {pair: rank for rank, pair in enumerate(merges)}
        self._encode_word = functools.lru_cache(_CACHED_WORDS)(self._merge)

    def encode(self, text: str) -> list[int]:
        if not (text.isascii() and text.isprintable()) or "&" in text:  # Otherwise there is nothing to repair.
            text = html.unescape(html.unescape(ftfy.fix_text(text)))
        return [number for word in _WORDS.findall(text.strip().lower()) for number in self._encode_word(word)]

    def decode(self, ids: Iterable[int]) -> str:
        start, end = self.ids[_START], self.ids[_END]
        spelt = "".join(self.pieces[i] for i in itertools.takewhile(lambda i: i != end, ids) if 0 <= i < start)
        return bytes(map(_BYTES.__getitem__, spelt)).decode(errors="replace").replace(_END_OF_WORD, " ").strip()

    def _merge(self, word: str) -> tuple[int, ...]:
        if word in (_START, _END):
            return (self.ids[word],)
        parts = [_SPELLING[byte] for byte in word.encode(errors="replace")]
        parts[-1] += _END_OF_WORD
        while known := [pair for pair in itertools.pairwise(parts) if pair in self._ranks]:
            best = min(known, key=self._ranks.__getitem__)
            merged = parts[:1]
            for part in parts[1:]:
                if (merged[-1], part) == best:
                    merged[-1] += part
                else:
                    merged.append(part)
            parts = merged
        return tuple(self.ids[part] for part in parts)


@functools.cache
def _load(source: str) -> _BytePairs:
    try:
        return _BytePairs(_read_merges(_locate(source)))
    except (OSError, ValueError, EOFError, zlib.error) as error:
        cause = "no such file or folder" if source and isinstance(error, FileNotFoundError) else str(error)
        raise ConfigError(
            f"Cannot load CLIP's tokenizer from {source or PUBLISHED_NAME}: {cause.partition(chr(10))[0].rstrip('.')}. "
            f"Name a copy of its {_FILE_NAMES[0]} or {_FILE_NAMES[1]} with --gin \"TOKENIZER='clip-PATH'\", "
            "or choose another tokenizer with --gin \"TOKENIZER='hf-NAME'\"."
        ) from error


def _locate(source: str) -> str:
    if not source:
        import huggingface_hub  # Slow to import, and not needed with a local file.

        if isinstance(cached := huggingface_hub.try_to_load_from_cache(PUBLISHED_NAME, _FILE_NAMES[0]), str):
            return cached
        try:
            return huggingface_hub.hf_hub_download(PUBLISHED_NAME, _FILE_NAMES[0])
        except Exception as error:  # The hub's client lets its HTTP library's own errors through.
            raise OSError("it is not in the Hugging Face cache and could not be downloaded") from error
    if not storage.is_folder(source):
        return source
    for name in _FILE_NAMES:
        if storage.exists(path := storage.join(source, name)):
            return path
    raise ValueError(f"the folder holds none of {', '.join(_FILE_NAMES)}")


def _read_merges(path: str) -> list[tuple[str, ...]]:
    data = storage.read_bytes(path)
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig")
    if path.endswith(".json"):
        match json.loads(text):
            case {"model": {"merges": list(entries)}}:
                lines = [entry if isinstance(entry, str) else " ".join(entry) for entry in entries]
            case _:
                raise ValueError("the JSON has no model.merges")
    else:
        lines = text.splitlines()
        lines = lines[1:] if lines and "#version" in lines[0] else lines
    merges = [tuple(line.split()) for line in lines if line.strip()][:_MOST_MERGES]
    for pair in merges:
        if len(pair) != 2 or not _BYTES.keys() >= set("".join(pair)):
            raise ValueError(f"{' '.join(pair)!r:.40} is not a merge of two pieces")
    if not any(second.endswith(_END_OF_WORD) for _, second in merges):
        raise ValueError(f"no merge ends a word with {_END_OF_WORD}, so these are not CLIP's merges")
    return merges
