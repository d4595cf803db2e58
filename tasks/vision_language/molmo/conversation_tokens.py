"""Turns prompts and answers into one sequence, with its losses and subsegments. Plain Python, for kernels to call.

A token may attend to the earlier tokens whose subsegment id is at least its own. That lets several annotations share
one image, or one prompt, without seeing each other.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mmpre.errors import DataError, check_choice
from mmpre.ops.text.vocabularies import IMAGE_TOKENS, PLACEHOLDER, TextVocabulary

KINDS = ("conversation", "conversations", "shared_prompt", "questions", "text")
MESSAGE_FORMATS = ("role", "none")

_SHARED_ID = 10000
_MOST_ANSWERS = 99


class Tokens(NamedTuple):
    """A sequence: int32 tokens, float32 losses and int32 subsegment ids, all [T]."""

    tokens: np.ndarray
    losses: np.ndarray
    subsegments: np.ndarray


class _Piece(NamedTuple):
    tokens: list[int]
    loss: float
    subsegment: int


def format_messages(
    messages: Sequence[str], *, message_format: str, always_start_with_space: bool, adds_space: bool
) -> list[str]:
    """Returns alternating prompts and answers as the tokenizer should see them, one by one."""
    check_choice("message_format", message_format, MESSAGE_FORMATS)
    formatted = []
    for number, message in enumerate(messages):
        text = f"User: {message} Assistant:" if message_format == "role" and number % 2 == 0 else message
        formatted.append(f" {text}" if not adds_space and (number or always_start_with_space) else text)
    return formatted


def question_subsegments(lengths: Sequence[Sequence[int]]) -> np.ndarray:
    """Returns each token's int32 id, given for each question the lengths of its prompt and then of its answers."""
    ids: list[int] = []
    for question, parts in enumerate(lengths, 1):
        if len(parts) - 1 > _MOST_ANSWERS:
            raise DataError(f"question {question} has {len(parts) - 1} answers, more than {_MOST_ANSWERS}. Split it")
        ids += [200 * question - 100 * (part > 0) + len(ids) + part for part in range(len(parts))]
    return np.repeat(np.array(ids, np.int32), [length for parts in lengths for length in parts])


@dataclasses.dataclass(frozen=True)
class ConversationEncoder:
    """Tokenizes annotations of the KINDS.

    Attributes:
        vocabulary: A tokenizer with the image tokens.
        message_format: "role" wraps prompts as "User: ... Assistant:"; "none" does not.
        always_start_with_space: Whether the first message gets a leading space, like the others.
        inference: Whether to leave out the last prompt's answer, or answers.
    """

    vocabulary: TextVocabulary
    message_format: str = "role"
    always_start_with_space: bool = True
    inference: bool = False

    def encode(
        self,
        kind: str,
        messages: Sequence[Any],
        *,
        images: int,
        weight: float = 1.0,
        weights: Sequence[Sequence[float]] = (),
    ) -> Tokens:
        """Returns the sequence, with one placeholder for each image. Images go first unless the text places them.

        Args:
            kind: One of KINDS.
            messages: By kind: [prompt, answer, ...]; a list of those; [prompt, answer 1, answer 2, ...]; a list of
                those; [text], which is trained whole, or continued in inference.
            images: How many images go with the text.
            weight: The loss of the answers' tokens and of the EOS after each.
            weights: For each list of messages, a further factor for each answer. By default 1.

        Raises:
            DataError: The text cannot be laid out.
        """
        check_choice("kind of text", kind, KINDS)
        groups = [list(group) for group in (messages if kind in ("conversations", "questions") else [messages])]
        if not groups or not all(groups):
            raise DataError("the text has no prompt. Write one")
        losses = [
            itertools.chain([weight * factor for factor in factors], itertools.repeat(weight))
            for factors in weights or [()] * len(groups)
        ]
        if kind == "text":
            [tokens] = self._tokenize(groups[0], plain=True)
            whole = _Piece([*tokens, self.vocabulary.eos_id], weight, 0)
            pieces, image_id = [_Piece(tokens, 0, 0) if self.inference else whole], 0
        elif kind in ("conversation", "conversations"):
            if self.inference and len(groups[-1]) % 2 == 0:
                groups[-1].pop()
            pieces, image_id = self._conversations(groups, losses, numbered=kind == "conversations")
        else:
            groups[-1] = groups[-1][:1] if self.inference else groups[-1]
            pieces, image_id = self._questions(groups, losses, numbered=kind == "questions")
        placeholder = self.vocabulary.image_token_ids.placeholder
        placed = sum(piece.tokens.count(placeholder) for piece in pieces)
        if placed not in (0, images):
            cause = f"the number of image placeholders, {placed}, is not that of its images, {images}"
            raise DataError(f"{cause}. Write one {PLACEHOLDER} for each image, or none")
        pieces.insert(0, _Piece([placeholder] * (images - placed), 0, image_id))
        lengths = [len(piece.tokens) for piece in pieces]
        if not sum(lengths):
            raise DataError("the text is empty, and there is no image. Remove the row")
        return Tokens(
            np.array([token for piece in pieces for token in piece.tokens], np.int32),
            np.repeat(np.array([piece.loss for piece in pieces], np.float32), lengths),
            np.repeat(np.array([piece.subsegment for piece in pieces], np.int32), lengths),
        )

    def count_prompt(self, prompt: str) -> int:
        """Returns how many tokens a first prompt takes."""
        return len(self._tokenize([prompt])[0])

    def _conversations(
        self, groups: list[list[str]], losses: Sequence[Iterator[float]], *, numbered: bool
    ) -> tuple[list[_Piece], int]:
        pieces = []
        for number, (messages, loss) in enumerate(zip(groups, losses, strict=True), 1 if numbered else 0):
            for turn, tokens in enumerate(self._tokenize(messages)):
                answer = [*tokens, self.vocabulary.eos_id]
                pieces.append(_Piece(answer, next(loss), number) if turn % 2 else _Piece(tokens, 0, number))
        return pieces, max(_SHARED_ID, len(groups) + 1) if numbered else 0

    def _questions(
        self, groups: list[list[str]], losses: Sequence[Iterator[float]], *, numbered: bool
    ) -> tuple[list[_Piece], int]:
        counts = [max(len(group), 2) for group in groups]  # An unanswered prompt still needs its last token.
        if numbered:
            ids = question_subsegments([[1] * count for count in counts]).tolist()
        else:
            ids = [max(_SHARED_ID, counts[0]), *range(1, counts[0])]
        next_ids, pieces = iter(ids), []
        for (text, *answer_texts), loss in zip(groups, losses, strict=True):
            [prompt] = self._tokenize([text])
            answers = [[*self._tokenize(["", answer], 1)[0], self.vocabulary.eos_id] for answer in answer_texts]
            if not prompt:
                raise DataError("a prompt that several answers share is empty. Write one, or use message_format 'role'")
            pieces.append(_Piece(prompt[:-1], 0, next(next_ids)))
            # An answer's first token is predicted from the prompt's last, so each answer gets its own copy of that.
            for answer in answers or [[]]:
                subsegment = next(next_ids)
                pieces += [_Piece(prompt[-1:], 0, subsegment), _Piece(answer, next(loss), subsegment)]
        largest = max(piece.subsegment for piece in pieces if piece.tokens)
        return pieces, largest + 1 if numbered else ids[0]

    def _tokenize(self, messages: Sequence[str], first: int = 0, *, plain: bool = False) -> list[list[int]]:
        texts = format_messages(
            messages,
            message_format="none" if plain else self.message_format,
            always_start_with_space=self.always_start_with_space,
            adds_space=self.vocabulary.adds_space,
        )
        return [self._tokenize_text(texts[at], is_prompt=not (plain or at % 2)) for at in range(first, len(texts))]

    def _tokenize_text(self, text: str, *, is_prompt: bool) -> list[int]:
        ids = self.vocabulary.image_token_ids
        text = text.encode(errors="replace").decode()  # JSON can hold half a surrogate pair, which tokenizers refuse.
        tokens = list(self.vocabulary.encode(text))
        if not is_prompt and PLACEHOLDER in text:  # Tokenized in two halves, it stays text.
            halves = re.split(r"(?<=<\|)(?=image\|>)", text)
            tokens = [token for half in halves for token in self.vocabulary.encode(half)]
        elif tokens.count(ids.placeholder) != text.count(PLACEHOLDER):  # SentencePiece finds it only at a word's start.
            parts = [[ids.placeholder, *self.vocabulary.encode(part)] for part in text.split(PLACEHOLDER)]
            tokens = [token for part in parts for token in part][1:]
        for token, name in zip(ids[:-1], IMAGE_TOKENS, strict=False):
            if token in tokens:
                raise DataError(f"the text holds {name}, which the model would take for part of an image. Remove it")
        return tokens
