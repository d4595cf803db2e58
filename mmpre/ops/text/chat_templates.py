"""Tokenizes a conversation by a checkpoint's chat template, and finds the tokens of its answers.

An answer starts where the template's generation prompt for it ends, and runs through the end-of-turn token. So the
template needs no generation markers, and nothing that a message says can move the loss.
"""

import bisect
import functools
import itertools
import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np

from mmpre.errors import ConfigError, DataError, shorten
from mmpre.ops.text import special_tokens

# Unicode's noncharacters. They break up a special token that a message spells, until the text is tokenized.
_BREAK = "\ufdd0\ufdd1"
_PROBE = "Answer 1"


class Message(NamedTuple):
    """One turn.

    Attributes:
        role: "system", "user" or "assistant".
        parts: As templates take them: {"type": "text", "text": ...}, {"type": "image"} or {"type": "video"}.
        is_trained: Whether its tokens carry a loss.
    """

    role: str
    parts: Sequence[Mapping[str, str]]
    is_trained: bool = False


class Segment(NamedTuple):
    """A stretch of a rendered conversation."""

    text: str
    is_trained: bool


def text_part(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


class ChatTemplate:
    """A Jinja chat template, with its tokenizer. Threads may share it.

    Args:
        tokenizer: One of transformers'. It renders the template in a sandbox.
        template: Its text.
        reserved: What no message may spell, beside the tokenizer's special tokens.

    Raises:
        ConfigError: The template fails on a question and its answer.
    """

    def __init__(self, tokenizer: Any, template: str, reserved: Sequence[str] = ()) -> None:
        if not tokenizer.is_fast:
            raise ConfigError("Chat needs a tokenizer with a tokenizer.json. Save it again with transformers 5.")
        self._tokenizer, self._template = tokenizer, template
        added = {token.content: token.special for token in tokenizer.added_tokens_decoder.values()}
        self._special = {text for text, flag in added.items() if (flag or text in reserved) and len(text.strip()) > 1}
        self._any_special, self._any_reserved = _any_of(self._special), _any_of({*self._special, *reserved})
        self._text_only = functools.cache(
            lambda: special_tokens.without_tokens(tokenizer.backend_tokenizer, self._special)
        )
        self._bos = tokenizer.bos_token
        question = [Message("user", [text_part("Question")])]
        try:
            asked, prompt = self._render(question, False), self._render(question, True)
            answered = self._render([*question, Message("assistant", [text_part(_PROBE)])], False)
        except DataError as error:
            raise ConfigError(f"Even for a question and its answer, {error}. Set CHAT_TEMPLATE to another.") from error
        if _PROBE not in answered:
            raise ConfigError("The chat template does not write the text of an answer. Set CHAT_TEMPLATE to another.")
        self._opening_length = len(prompt) - _shared_length(asked, prompt)
        closing = self._any_special.search(answered.rpartition(_PROBE)[2])
        self._end_of_turn = closing[0] if closing else ""
        self._header = prompt.rpartition(self._end_of_turn)[2] if closing else ""

    def render(self, messages: Sequence[Message], *, add_generation_prompt: bool = False) -> list[Segment]:
        """Returns the text, in which media are as the template writes them. Raises DataError if the template fails."""
        messages = [message._replace(parts=self._escaped_parts(message.parts)) for message in messages]
        text, segments, done = self._render(messages, add_generation_prompt), [], 0
        trained = [number for number, message in enumerate(messages) if message.is_trained]
        answers = self._answers_by_header(messages, text) if trained else {}
        for number in trained:
            start, stop = answers.get(number) or self._answer_by_prompt(messages, number, text, done)
            segments += [Segment(text[done:start], False), Segment(text[start:stop], True)]
            done = stop
        return [*segments, Segment(text[done:], False)]

    def _answers_by_header(self, messages: Sequence[Message], text: str) -> dict[int, tuple[int, int]]:
        """Finds all answers at once if each turn has its end token, and just the answers open as the prompt does."""
        ends = [found.end() for found in re.finditer(re.escape(self._end_of_turn), text)] if self._header else []
        if len(ends) < len(messages):
            return {}
        turns = dict(enumerate(itertools.pairwise(ends[-len(messages) :]), 1))  # A default system turn may lead.
        opened = [number for number, (start, _) in turns.items() if text.startswith(self._header, start)]
        if opened != [number for number, message in enumerate(messages) if message.role == "assistant"]:
            return {}
        return {number: (turns[number][0] + len(self._header), turns[number][1]) for number in opened}

    def _answer_by_prompt(self, messages: Sequence[Message], number: int, text: str, done: int) -> tuple[int, int]:
        prompt = self._render(messages[:number], True)
        start = _shared_length(prompt, text)
        if self._end_of_turn:
            stop = text.find(self._end_of_turn, start) + len(self._end_of_turn)
        else:
            stop = _shared_length(self._render(messages[: number + 1], False), text)
        if not max(done, len(prompt) - self._opening_length) <= start < stop:
            raise DataError(
                f"the chat template rewrites what comes before message {number + 1} when it adds that answer, so its "
                "tokens cannot be found. Set CHAT_TEMPLATE to one that writes each turn after the last"
            )
        return start, stop

    def escape(self, text: str) -> str:
        """Returns a text that `encode` keeps as text, whatever it spells."""
        text = text.encode(errors="replace").decode()  # JSON can hold half a surrogate pair, which tokenizers refuse.
        while self._any_reserved.search(text):  # One may hold another.
            text = self._any_reserved.sub(lambda found: found[0][0] + _BREAK + found[0][1:], text)
        return text

    def encode(self, segments: Sequence[Segment]) -> tuple[np.ndarray, np.ndarray]:
        """Tokenizes the segments as one text. Returns int64 ids, and whether each lies at least partly in an answer."""
        texts, backend = [segment.text for segment in segments], self._tokenizer.backend_tokenizer
        has_start = bool(self._bos) and texts[0].startswith(self._bos)
        if any(_BREAK in text for text in texts):
            original, backend = backend, self._text_only()

            def renamed(token: re.Match[str]) -> str:
                return str(backend.id_to_token(original.token_to_id(token[0])))

            texts = [self._any_special.sub(renamed, text).replace(_BREAK, "") for text in texts]
        encoding = backend.encode("".join(texts), add_special_tokens=not has_start)
        is_trained, start = np.zeros(len(encoding), bool), 0
        for text, segment in zip(texts, segments, strict=True):
            if segment.is_trained:
                is_trained[_tokens_before(encoding, start) : _tokens_before(encoding, start + len(text))] = True
            start += len(text)
        return np.array(encoding.ids, np.int64), is_trained

    def _escaped_parts(self, parts: Sequence[Mapping[str, str]]) -> list[Mapping[str, str]]:
        escaped: list[Mapping[str, str]] = []
        for is_text, group in itertools.groupby(parts, lambda part: "text" in part):
            run = list(group)
            if not is_text:
                escaped += run
            elif _BREAK in (whole := self.escape("".join(part["text"] for part in run))) or len(run) == 1:
                escaped.append(text_part(whole))  # Two parts may spell a token between them.
            else:
                escaped += [text_part(self.escape(part["text"])) for part in run]
        return escaped or [text_part("")]

    def _render(self, messages: Sequence[Message], add_generation_prompt: bool) -> str:
        conversation = [{"role": message.role, "content": message.parts} for message in messages]
        try:
            return self._tokenizer.apply_chat_template(
                conversation, chat_template=self._template, add_generation_prompt=add_generation_prompt, tokenize=False
            )
        except (jinja2.TemplateError, TypeError, ValueError, LookupError) as error:
            raise DataError(f"the chat template fails ({shorten(str(error), 200).rstrip('.')})") from error


def _tokens_before(encoding: Any, place: int) -> int:
    """Counts the tokens that end at or before a character's place. One that the tokenizer added has no place."""

    def end(number: int) -> int:
        span = encoding.token_to_chars(number)
        return span[1] if span else sys.maxsize if number else 0

    return bisect.bisect_right(range(len(encoding)), place, key=end)


def _any_of(texts: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


def _shared_length(first: str, second: str) -> int:
    return len(first if second.startswith(first) else os.path.commonprefix([first, second]))  # noqa: RUF071
