"""The characters that a CTC model writes, as a seqio Vocabulary."""

import functools
import hashlib
import itertools
import json
import re
import string
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from mmpre import storage
from mmpre.checkpoints import hub
from mmpre.checkpoints.checkpoint import Checkpoint
from mmpre.core.kernels import call_here
from mmpre.errors import ConfigError

_ENGLISH = ["<pad>", "<unk>", "|", "'", *string.ascii_lowercase]
_SPECIAL = {"pad": ("<pad>", "[PAD]"), "unk": ("<unk>", "[UNK]"), "bos": ("<s>",), "eos": ("</s>",)}
_SPECIAL |= {"word_delimiter": ("|", " ")}
_TOKENIZERS = (None, "Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer")
_SPOKEN_PUNCTUATION = "#%&/@\\§‰"
_APOSTROPHES = "\u2019\u02bc"
_REMEDY = "Set TOKENIZER to a vocab.json that gives each character's id, or to hf:NAME of a model for CTC."


class Alphabet(seqio.Vocabulary):
    """One token for each character, and a blank, which also pads. It has no start or end token.

    Attributes:
        description: The text from which `alphabet_from` builds it, in any process.
    """

    def __init__(self, description: str) -> None:
        super().__init__()
        self.description = description
        ids, special, self._upper = json.loads(description)
        self._blank, self._unknown = ids[special["pad"]], ids.get(special["unk"])
        markup = {special[role] for role in ("pad", "unk", "bos", "eos")}
        self._ids = {token: number for token, number in ids.items() if token not in markup}
        self._texts = {number: token for token, number in ids.items()}
        if (space := ids.get(special["word_delimiter"])) is not None:
            self._ids[" "], self._texts[space] = space, " "
        # As in transformers, a token of several characters takes the spaces around it.
        longer = sorted((token for token in self._ids if len(token) > 1), key=len, reverse=True)
        self._longer = re.compile(rf"\s*({'|'.join(map(re.escape, longer))})\s*" if longer else "(?!)")

    @property
    def bos_id(self) -> None:
        return None

    @property
    def eos_id(self) -> None:
        return None

    @property
    def pad_id(self) -> int:
        return self._blank

    @property
    def unk_id(self) -> int | None:
        return self._unknown

    @property
    def _base_vocab_size(self) -> int:
        return max(self._texts) + 1

    def normalize(self, text: str) -> str:
        """Returns the text in the alphabet's case and Unicode form, without the punctuation that it lacks."""
        parts = self._longer.split(unicodedata.normalize("NFC", text))
        parts[::2] = ("".join(map(self._spelling, part)) for part in parts[::2])
        return " ".join("".join(parts).split())

    def _spelling(self, character: str) -> str:
        if character.isspace():
            return " "
        others = ["'"] if character in _APOSTROPHES else [character.upper(), character.lower()]
        forms = (unicodedata.normalize(form, each) for form in ("NFC", "NFD") for each in (character, *others))
        for spelling in (character, *forms):
            if all(each in self._ids for each in spelling):
                return spelling
        if not unicodedata.category(character).startswith("P") or character in _SPOKEN_PUNCTUATION:
            return character
        return " " if " " in self._ids and character not in f"'{_APOSTROPHES}" else ""

    def missing(self, text: str) -> list[str]:
        """Returns the characters of the text that have no token, each once."""
        return [token for token in dict.fromkeys(self._split(text)) if token not in self._ids]

    def _split(self, text: str) -> list[str]:
        tokens: list[str] = []
        for place, part in enumerate(self._longer.split(text)):
            tokens += [part] if place % 2 else part.upper() if self._upper else part
        return tokens

    def _encode(self, s: str) -> list[int]:
        ids = (self._ids.get(token, self._unknown) for token in self._split(s))
        return [number for number in ids if number is not None]

    def _decode(self, ids: Iterable[int]) -> str:
        """Labels hold no blank. Ids that do, other than at the end, are a model's frames, whose repeats are merged."""
        kept = [int(number) for number in ids if number >= 0]
        while kept and kept[-1] == self._blank:
            kept.pop()
        if self._blank in kept:
            kept = [number for number, _ in itertools.groupby(kept) if number != self._blank]
        return "".join(self._texts.get(number, "") for number in kept).strip()

    def _encode_tf(self, s: tf.Tensor) -> tf.Tensor:
        def encode(text: str) -> np.ndarray:
            return np.array(self._encode(text), np.int32)

        return call_here("encode_characters", encode, s, returns=[tf.TensorSpec([None], tf.int32)])[0]

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        def decode(rows: np.ndarray) -> np.ndarray:
            texts = [self._decode(rows[index]).encode() for index in np.ndindex(rows.shape[:-1])]
            return np.array(texts, object).reshape(rows.shape[:-1])

        return call_here("decode_characters", decode, ids, returns=[tf.TensorSpec(ids.shape[:-1], tf.string)])[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Alphabet) and self.description == other.description

    def __hash__(self) -> int:
        return hash(self.description)

    def __repr__(self) -> str:
        return f"Alphabet({hashlib.sha256(self.description.encode()).hexdigest()[:32]})"


@functools.lru_cache(maxsize=32)
def alphabet_from(description: str) -> Alphabet:
    """Returns the alphabet that has this `description`."""
    return Alphabet(description)


def build_alphabet(name: str | None) -> Alphabet:
    """Returns the alphabet of "hf:NAME" or "hf:FOLDER", or of a vocab.json. None gives the English letters."""
    config: dict[str, Any] = {}
    if name is None:
        ids: Any = {token: number for number, token in enumerate(_ENGLISH)}
    elif hub.is_checkpoint(name):
        checkpoint = Checkpoint(name)
        config = checkpoint.json("special_tokens_map.json") | checkpoint.json("tokenizer_config.json")
        if config.get("tokenizer_class") not in _TOKENIZERS:
            raise ConfigError(f"{name} uses {config['tokenizer_class']}, which mmpre does not support. {_REMEDY}")
        if not (ids := checkpoint.json("vocab.json")):
            raise ConfigError(f"{name} has no vocab.json. {_REMEDY}")
        ids = ids.get(config["target_lang"], ids) if config.get("target_lang") else ids
    else:
        try:
            ids = json.loads(storage.read_bytes(storage.absolute(name)))
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot read the alphabet {name}: {error}. {_REMEDY}") from error
    if not isinstance(ids, dict) or not all(isinstance(number, int) and number >= 0 for number in ids.values()):
        raise ConfigError(f"{name} does not give each token one id. If it has several languages, save one's. {_REMEDY}")
    special = {role: _special_token(config, role, ids) for role in _SPECIAL}
    if special["pad"] not in ids:
        raise ConfigError(f"{name} lacks the token {special['pad']!r}, which is CTC's blank. Add it. {_REMEDY}")
    return alphabet_from(json.dumps([ids, special, bool(config.get("do_lower_case"))], sort_keys=True))


def _special_token(config: dict[str, Any], role: str, ids: dict[str, int]) -> str:
    saved, usual = config.get(f"{role}_token"), _SPECIAL[role]
    return saved["content"] if isinstance(saved, dict) else saved or next(filter(ids.__contains__, usual), usual[0])
