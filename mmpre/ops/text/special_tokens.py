"""Keeps text that spells a special token, such as "<|im_end|>", from becoming that token."""

import json
import re
import uuid
from collections.abc import Collection

import tokenizers

_BRACKETED = re.compile(r"\|?(<.+>|\[.+\])\|?")


def is_special(token: str, *, flagged: bool = False) -> bool:
    """Says whether a token that was added to a vocabulary is markup, rather than a word or a run of spaces.

    Tokenizers leave some markup unflagged, such as "<tool_call>", and some flag a plain "!" as their padding.
    """
    return len(token.strip()) > 1 and (flagged or bool(_BRACKETED.fullmatch(token)))


def without_tokens(tokenizer: tokenizers.Tokenizer, tokens: Collection[str]) -> tokenizers.Tokenizer:
    """Returns a copy in which no text spells these tokens. All others keep their ids.

    The library's `encode_special_tokens` is not enough: a Unigram or word-level model finds them among its own pieces.
    """
    config = json.loads(tokenizer.to_str())
    model, names = config["model"], {token: uuid.uuid4().hex for token in tokens}
    for added in config["added_tokens"]:
        added["content"] = names.get(added["content"], added["content"])
    if model["type"] == "Unigram":
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
    else:
        model["vocab"] = {names.get(piece, piece): number for piece, number in model["vocab"].items()}
        model["unk_token"] = names.get(model["unk_token"], model["unk_token"])
    if model["type"] == "BPE":
        model["merges"] = [pair for pair in model["merges"] if names.keys().isdisjoint([*pair, "".join(pair)])]
    return tokenizers.Tokenizer.from_str(json.dumps(config))
