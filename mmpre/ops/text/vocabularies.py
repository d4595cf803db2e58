"""Tokenizers as seqio Vocabularies, with Molmo's image tokens.

A vocabulary travels into a graph as its `description`, a short text from which any process can build it again.
"""

import abc
import functools
import itertools
import json
import os
import threading
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import sentencepiece
import seqio
import tensorflow as tf
import tokenizers
from sentencepiece import sentencepiece_model_pb2

from mmpre import storage
from mmpre.checkpoints import hub
from mmpre.core.kernels import kernel
from mmpre.errors import ConfigError
from mmpre.ops.text import clip_tokenizer, special_tokens, tokenizer_files

PLACEHOLDER = "<|image|>"
IMAGE_TOKENS = ("<im_start>", "<im_end>", "<im_patch>", "<im_col>", PLACEHOLDER)
PAD_ID = -1

_QWEN2_EMBEDDINGS = 152064
_SENTENCEPIECE_FILES = {
    **{kind: f"{kind}_tokenizer.model" for kind in ("llama", "yi", "mistral", "gemma")},
    "mistral0.3": "mistral0.3_tokenizer.model.v3",
}
_NAMES = (
    "'hf:NAME' or 'hf:FOLDER' (Hugging Face), 'FILE.json' or 'olmo-FILE' (tokenizer JSON), 'FILE.model' or one of "
    f"{', '.join(_SENTENCEPIECE_FILES)} (SentencePiece), or 'clip' or 'clip-PATH'"
)
_building = threading.RLock()


class ImageTokenIds(NamedTuple):
    """The ids of IMAGE_TOKENS."""

    start: int
    end: int
    patch: int
    column: int
    placeholder: int


class KernelVocabulary(seqio.Vocabulary):
    """A vocabulary whose graph operations run its own `encode` and `decode` in kernels.

    Attributes:
        description: The text from which `vocabulary_from` builds this vocabulary, in any process.
        fingerprint: A digest of the file contents and options that decide its ids, wherever the files lie.
        pretrained: The tokenizer of transformers that it wraps, if any.
    """

    description: str
    fingerprint: str
    pretrained: Any = None

    @property
    def unk_id(self) -> None:
        return None

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        return _decode_ids(self.description, ids, returns=tf.TensorSpec(ids.shape[:-1], tf.string))

    def _encode_tf(self, s: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
        """Encodes a string to int32 [L], or a vector of strings to ragged rows."""
        text = tf.convert_to_tensor(s, tf.string)
        returns = [tf.TensorSpec([None], tf.int32), tf.TensorSpec([None], tf.int64)]
        ids, lengths = _encode_texts(self.description, tf.reshape(text, [-1]), returns=returns)
        return tf.RaggedTensor.from_row_lengths(ids, lengths) if text.shape.rank else ids

    def __reduce__(self) -> tuple[Any, ...]:
        return vocabulary_from, (self.description,)


class ClipVocabulary(KernelVocabulary):
    """CLIP's tokenizer. Text is repaired, HTML-unescaped and lower-cased first.

    With n merges the start token (`bos_id`) is 512 + n, and the end token (`eos_id`) is next. `encode` gives neither.
    Id 0 pads, and is also a "!" inside a word, so padded tokens need a mask.
    """

    def __init__(self, source: str) -> None:
        super().__init__()
        merges = clip_tokenizer.read_merges(clip_tokenizer.locate(source))
        self._model, self._pieces = clip_tokenizer.build_tokenizer(merges)
        self._source, self.fingerprint = source, tokenizer_files.digest(json.dumps(merges).encode())

    @property
    def bos_id(self) -> int:
        return len(self._pieces)

    @property
    def eos_id(self) -> int:
        return self.bos_id + 1

    @property
    def _base_vocab_size(self) -> int:
        return self.bos_id + 2

    def _encode(self, s: str) -> list[int]:
        return self._model.encode(clip_tokenizer.clean(s)).ids

    def _decode(self, ids: Iterable[int]) -> str:
        pieces = [self._pieces[i] for i in itertools.takewhile(lambda i: i != self.eos_id, ids) if 0 <= i < self.bos_id]
        return tokenizers.decoders.ByteLevel().decode(pieces).replace(clip_tokenizer.END_OF_WORD, " ").strip()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClipVocabulary) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"ClipVocabulary({self._source or None!r})"


class TextVocabulary(KernelVocabulary):
    """What the SentencePiece, Hugging Face and JSON vocabularies share. Encoding adds no BOS or EOS; padding is -1.

    Text that spells a special token stays text. Only IMAGE_TOKENS, if they were asked for, get their own ids.

    Attributes:
        adds_space: Whether encoding puts a space before the text by itself.
    """

    adds_space = False

    def __init__(self, size: int, bos_id: int | None, eos_id: int | None) -> None:
        super().__init__()
        if eos_id is None:
            raise ValueError("it has no end-of-sequence token; name one with `eos_id`")
        self._size, self._eos_id = size, eos_id
        self._bos_id = eos_id if bos_id is None else bos_id

    @property
    def bos_id(self) -> int:
        """The id that starts a sequence: EOS, if the tokenizer has no BOS."""
        return self._bos_id

    @property
    def eos_id(self) -> int:
        return self._eos_id

    @property
    def pad_id(self) -> int:
        return PAD_ID

    @property
    def _base_vocab_size(self) -> int:
        return self._size

    @abc.abstractmethod
    def token_id(self, token: str) -> int | None:
        """Returns the id of a special token, or None if the vocabulary lacks it."""

    @functools.cached_property
    def image_token_ids(self) -> ImageTokenIds:
        """The ids of the five image tokens. Raises ConfigError if one is missing."""
        ids = {token: found for token in IMAGE_TOKENS if (found := self.token_id(token)) is not None}
        if missing := [token for token in IMAGE_TOKENS if token not in ids]:
            raise ConfigError(f"The tokenizer lacks the image tokens {', '.join(missing)}.")
        return ImageTokenIds(*ids.values())

    def decode(self, ids: Iterable[int], truncate_at_eos: bool = True) -> str:
        """Returns the text of ids, skipping negative ones.

        It stops at the first EOS, other than a leading one that serves as BOS. With `truncate_at_eos` off it drops
        every BOS and EOS instead.
        """
        kept = [int(token) for token in (np.asarray(ids) if tf.is_tensor(ids) else ids) if token >= 0]
        if not truncate_at_eos:
            return self._decode([token for token in kept if token not in (self.bos_id, self.eos_id)])
        if self.bos_id == self.eos_id and kept[:1] == [self.eos_id]:
            kept = kept[1:]
        return self._decode(kept[: kept.index(self.eos_id)] if self.eos_id in kept else kept)

    def decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        """Decodes ids [..., L] to strings [...], as `decode` does."""
        return self._decode_tf(tf.convert_to_tensor(ids))


class _SentencePiece(TextVocabulary):
    adds_space = True

    def __init__(self, path: str, image_tokens: bool, pad_to: int | str | None, **special: int) -> None:
        model = sentencepiece_model_pb2.ModelProto.FromString(storage.read_bytes(path))
        present = {piece.piece for piece in model.pieces}
        extra = [f"▁{token}" for token in IMAGE_TOKENS if image_tokens and f"▁{token}" not in present]
        size = len(model.pieces) - sum(f"▁{token}" in present for token in IMAGE_TOKENS)
        for piece in [*_fillers(size, pad_to), *extra]:
            model.pieces.add(piece=piece, score=0, type=model.SentencePiece.USER_DEFINED)
        self._model = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
        for piece in model.pieces:
            if piece.type == piece.USER_DEFINED and special_tokens.is_special(piece.piece):
                piece.type = piece.CONTROL  # No text spells one of these. Nor does it decode, hence two processors.
        self._encoder = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
        own = {"bos_id": self._model.bos_id(), "eos_id": self._model.eos_id()}
        ids = {name: value if value >= 0 else None for name, value in own.items()}
        super().__init__(len(model.pieces), **{**ids, **special})

    def token_id(self, token: str) -> int | None:
        found = self._model.piece_to_id(f"▁{token}")
        return None if self._model.is_unknown(found) else found

    def _encode(self, s: str) -> list[int]:
        return self._encoder.encode(s)

    def _decode(self, ids: Sequence[int]) -> str:
        return self._model.decode([token for token in ids if token < self._size])


class _AddedTokens(TextVocabulary):
    """A vocabulary whose library finds its added tokens in any text."""

    _model: Any

    def _hide_special_tokens(self, backend: Any, added: dict[int, Any], image_tokens: bool) -> None:
        flags = {token.content: token.special for token in added.values()}
        flags = {self._decode([number]): False for number in (self.bos_id, self.eos_id)} | flags
        hidden = {token for token, flagged in flags.items() if special_tokens.is_special(token, flagged=flagged)}
        hidden -= set(IMAGE_TOKENS if image_tokens else ())
        self._hidden_ids = set(map(self.token_id, hidden))
        # The copy takes as long to make as the tokenizer took to load, and few texts need it.
        self._text_only = functools.cache(lambda: special_tokens.without_tokens(backend, hidden))


class _HuggingFace(_AddedTokens):
    def __init__(
        self, name: str, cache: str | None, image_tokens: bool, pad_to: int | str | None, **special: int
    ) -> None:
        import transformers  # Takes seconds.

        with hub.quiet():
            self._model = transformers.AutoTokenizer.from_pretrained(name, cache_dir=cache, trust_remote_code=False)
        self.pretrained, self._ids = self._model, self._model.get_vocab()
        if len(self._ids) <= len(self._model.get_added_vocab()):  # What transformers makes of a folder without one.
            raise ValueError("no vocabulary file was found there")
        size = len(self._model) - sum(token in self._ids for token in IMAGE_TOKENS)
        if pad_to == "auto" and type(self._model).__name__.startswith("Qwen2") and PLACEHOLDER not in self._ids:
            pad_to = max(size, _QWEN2_EMBEDDINGS)
        self._model.add_tokens([*_fillers(size, pad_to), *(IMAGE_TOKENS if image_tokens else ())], special_tokens=True)
        self._ids = self._model.get_added_vocab()
        self._model.encode("")  # The first call may switch off a stored truncation, which is not safe among threads.
        ids = {"bos_id": self._model.bos_token_id, "eos_id": self._model.eos_token_id}
        super().__init__(len(self._model), **{**ids, **special})
        backend = self._model.backend_tokenizer if self._model.is_fast else None
        with hub.quiet():  # The first decoding may bring advice on the tokenizer's saved settings.
            self._hide_special_tokens(backend, self._model.added_tokens_decoder, image_tokens)

    def token_id(self, token: str) -> int | None:
        return self._ids.get(token)

    def _encode(self, s: str) -> list[int]:
        ids = self._model.encode(s, add_special_tokens=False, verbose=False)
        if self._hidden_ids.isdisjoint(ids):
            return ids
        if self._model.is_fast:
            return self._text_only().encode(s, add_special_tokens=False).ids
        return self._model.encode(s, add_special_tokens=False, verbose=False, split_special_tokens=True)

    def _decode(self, ids: Sequence[int]) -> str:
        return self._model.decode(ids)


class _Json(_AddedTokens):
    def __init__(self, path: str, image_tokens: bool, bos_id: int = 1, eos_id: int = 2) -> None:
        self._model = tokenizers.Tokenizer.from_buffer(storage.read_bytes(path))
        self._model.no_truncation()
        self._model.no_padding()
        super().__init__(self._model.get_vocab_size(), bos_id, eos_id)
        self._hide_special_tokens(self._model, self._model.get_added_tokens_decoder(), image_tokens)

    def token_id(self, token: str) -> int | None:
        return self._model.token_to_id(token)

    def _encode(self, s: str) -> list[int]:
        ids = self._model.encode(s, add_special_tokens=False).ids
        return ids if self._hidden_ids.isdisjoint(ids) else self._text_only().encode(s, add_special_tokens=False).ids

    def _decode(self, ids: Sequence[int]) -> str:
        return self._model.decode(ids, skip_special_tokens=False)


def build_vocabulary(
    name: str,
    *,
    tokenizer_dir: str | None = None,
    image_tokens: bool = True,
    pad_to: int | str | None = None,
    bos_id: int | None = None,
    eos_id: int | None = None,
    adds_space: bool | None = None,
) -> KernelVocabulary:
    """Returns a tokenizer as a seqio Vocabulary. Equal arguments give the same object, until its files change.

    Args:
        name: "hf:NAME" or "hf:FOLDER", also with "hf-"; a tokenizer JSON file, as "FILE.json" or "olmo-FILE"; a
            SentencePiece file, as "FILE.model" or as a kind such as "llama" for `llama_tokenizer.model`; or "clip" or
            "clip-PATH", which ignore the other arguments.
        tokenizer_dir: The folder that file names are relative to. For Hugging Face, the download cache.
        image_tokens: Whether to add IMAGE_TOKENS, in that order. A JSON file must hold them already.
        pad_to: First adds fillers up to this size, so that the image tokens start at this id. "auto" pads Qwen2's
            tokenizer to the 152064 embeddings of its models, and no other.
        bos_id: Replaces the tokenizer's own (1 for a JSON file). Without any, EOS serves as BOS.
        eos_id: Replaces the tokenizer's own (2 for a JSON file).
        adds_space: Whether it puts a space before the text by itself, so that conversations add none between their
            messages. By default only SentencePiece does.

    Raises:
        ConfigError: The name is unknown, or the tokenizer cannot be loaded or padded.
    """
    if not isinstance(name, str):
        raise ConfigError(f"A tokenizer's name must be text, not {name!r}. Use {_NAMES}.")
    if not (pad_to in (None, "auto") or isinstance(pad_to, int)):
        raise ConfigError(f"A tokenizer's `pad_to` must be a size, 'auto' or None, not {pad_to!r}.")
    folder = tokenizer_files.absolute(tokenizer_dir) if tokenizer_dir else None
    if name == "clip" or name.startswith("clip-"):
        kind, source = "clip", name[5:] and tokenizer_files.absolute(name[5:])
    elif name.startswith(("hf-", hub.PREFIX)):
        kind, source = "hf", name[3:]
        if os.path.isdir(os.path.expanduser(source)) or source.startswith(("/", ".", "~")):
            source = tokenizer_files.absolute(source)
        elif name.startswith(hub.PREFIX) and not folder:
            kind = "hub"
            hub.locate(name, hub.TOKENIZER_FILES)  # Its errors say all.
    elif name.startswith("olmo-") or name.endswith(".json"):
        kind, source = "json", tokenizer_files.absolute(name.removeprefix("olmo-"), folder)
    elif name in _SENTENCEPIECE_FILES or name.endswith((".model", ".model.v3")):
        kind, source = "sentencepiece", tokenizer_files.absolute(_SENTENCEPIECE_FILES.get(name, name), folder)
    else:
        hint = f" Did you mean 'hf-{name}'?" if "/" in name or os.path.isdir(name) else ""
        raise ConfigError(f"Unknown tokenizer {name!r}.{hint} Use {_NAMES}.")
    special = {key: value for key, value in (("bos_id", bos_id), ("eos_id", eos_id)) if value is not None}
    options = [] if kind == "clip" else [folder, bool(image_tokens), pad_to, special]
    options += [] if kind == "clip" or adds_space is None else [bool(adds_space)]
    with tokenizer_files.loading_errors(kind, source):
        content = tokenizer_files.content_digest(kind, source) if os.path.isabs(source) or "://" in source else None
    return vocabulary_from(json.dumps([kind, source, content, options]))


def text_vocabulary(name: str) -> KernelVocabulary:
    """Returns a tokenizer as it was published, without Molmo's image tokens."""
    return build_vocabulary(name, image_tokens=False)


def vocabulary_from(description: str) -> Any:
    """Returns the vocabulary that has this `description`, building it once per process."""
    with _building:
        return _load(description)


def write_byte_tokenizer(path: str) -> str:
    """Writes a tokenizer JSON with one token per byte, for trials that need no download, and returns its name."""
    alphabet = ["<pad>", "<s>", "</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({token: i for i, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(list(IMAGE_TOKENS))
    with storage.write_atomic(str(path)) as file:
        file.write(tokenizer.to_str().encode())
    return str(path) if str(path).endswith(".json") else f"olmo-{path}"


@functools.cache
def _load(description: str) -> KernelVocabulary:
    kind, source, content, options = json.loads(description)
    with tokenizer_files.loading_errors(kind, source):
        if content and content != tokenizer_files.content_digest(kind, source):
            raise ValueError("its files differ from those that the pipeline was built with")
        vocabulary = ClipVocabulary(source) if kind == "clip" else _load_text(kind, source, content, *options)
    vocabulary.description = description
    return vocabulary


def _load_text(
    kind: str,
    source: str,
    content: str | None,
    folder: str | None,
    image_tokens: bool,
    pad_to: Any,
    special: Any,
    adds_space: bool | None = None,
) -> TextVocabulary:
    vocabulary: TextVocabulary
    if kind == "hub":  # From the folder, so that transformers asks no host.
        kind, source = "hf", hub.locate(hub.PREFIX + source, hub.TOKENIZER_FILES)
        content = tokenizer_files.content_digest(kind, source)
    if kind == "hf":
        vocabulary = _HuggingFace(source, folder, image_tokens, pad_to, **special)
        content = content or tokenizer_files.content_digest(kind, tokenizer_files.downloaded_folder(source, folder))
    elif kind == "json":
        vocabulary = _Json(source, image_tokens, **special)
    else:
        vocabulary = _SentencePiece(source, image_tokens, pad_to, **special)
    if image_tokens and (first := vocabulary.image_token_ids.start) != pad_to and isinstance(pad_to, int):
        raise ValueError(f"its image tokens start at id {first}, not at pad_to={pad_to}")
    inputs = [content, image_tokens, vocabulary.vocab_size, vocabulary.bos_id, vocabulary.eos_id]
    if adds_space is not None and adds_space != vocabulary.adds_space:
        vocabulary.adds_space = adds_space
        inputs.append(adds_space)
    vocabulary.fingerprint = tokenizer_files.digest(json.dumps(inputs).encode())
    return vocabulary


def _fillers(size: int, pad_to: int | str | None) -> list[str]:
    if not isinstance(pad_to, int):
        return []
    if size > pad_to:
        raise ValueError(f"it has {size} tokens, more than pad_to={pad_to}")
    return [f"|<EXTRA_TOKENS_{number}>|" for number in range(pad_to - size)]


@kernel("encode_texts")
def _encode_texts(description: str, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = [vocabulary_from(description).encode(text.decode(errors="replace")) for text in texts]
    return np.array([token for row in rows for token in row], np.int32), np.array([len(row) for row in rows], np.int64)


@kernel("decode_ids")
def _decode_ids(description: str, ids: np.ndarray) -> np.ndarray:
    texts = np.empty(ids.shape[:-1], object)
    for index in np.ndindex(texts.shape):
        texts[index] = vocabulary_from(description).decode(ids[index].tolist()).encode()
    return texts
