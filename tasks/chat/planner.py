"""From a row to its tokens and the plan of its media, by headers alone. Plain Python, for kernels to call."""

import bisect
import dataclasses
import functools
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mmpre.core.features import IGNORED_LABEL, Sampled
from mmpre.errors import ConfigError, DataError
from mmpre.media import images
from mmpre.media.opener import Clip, open_clip
from mmpre.ops.text.chat_templates import ChatTemplate, Message, Segment, text_part
from mmpre.ops.text.placeholders import widen_placeholders
from mmpre.ops.text.vocabularies import vocabulary_from

from . import frame_sampling
from .frame_sampling import Sampling, Timeline
from .models import ChatModel, Size, Visual, model_from

ON_LONG = ("reject", "fewer_frames", "fewer_pixels", "shrink")

_SHARE_LEVELS = 128


class Row(NamedTuple):
    """The columns that `read_media_chats` makes, with `chat` parsed."""

    chat: Mapping[str, Any]
    images: Sequence[str]
    videos: Sequence[str]
    start_seconds: float = math.nan
    end_seconds: float = math.nan


class Planned(NamedTuple):
    """What to decode for one `Visual`: the `frames` of a video file, or else each of its image files."""

    visual: Visual
    files: Sequence[str]
    frames: Sequence[int] = ()


class Draft(NamedTuple):
    """A tokenized row in which each run of media tokens is still one token."""

    ids: np.ndarray
    is_trained: np.ndarray
    media: Sequence[Planned]

    @property
    def runs(self) -> list[int]:
        return [run for each in self.media for run in each.visual.runs]

    @property
    def length(self) -> int:
        runs = self.runs
        return len(self.ids) + sum(runs) - len(runs)


class _Opened(NamedTuple):
    files: Sequence[str]
    header: Size | Timeline


def open_part(part: Mapping[str, Any], row: Row, fps: float) -> _Opened:
    """Reads the header of a part of a message. Listed frames are taken to have this rate."""
    if "image" in part:
        return _Opened([row.images[part["image"]]], images.image_size(row.images[part["image"]]))
    start, end = (part.get(name, math.nan) for name in ("start", "end"))
    if math.isnan(start) and math.isnan(end):
        start, end = row.start_seconds, row.end_seconds
    if "video" in part:
        return _Opened([row.videos[part["video"]]], frame_sampling.open_video(row.videos[part["video"]], start, end))
    files = list(row.images[slice(*part["frames"])])
    return _Opened(files, frame_sampling.open_frames(files, start, end, fps))


def read_frames(planned: Planned, size: Size | None = None) -> Iterator[np.ndarray]:
    """Yields an image, or one frame at a time, so that memory does not grow with a video's length."""
    if not planned.frames:
        yield from map(images.read_image, planned.files)
        return
    numbers, repeats = np.unique(planned.frames, return_counts=True)
    for frame, count in zip(_open(planned).frames(numbers, size=size), repeats.tolist(), strict=True):
        yield from [frame] * count


def read_for_model(planned: Planned) -> tuple[Iterator[np.ndarray], Visual]:
    """Returns the frames, and their `Visual` without any resizing that a cache has done already."""
    size = _final_size(planned)
    clip = _open(planned) if planned.frames else None
    if clip and size == getattr(clip, "stored_size", None) and size != (clip.info.height, clip.info.width):
        return read_frames(planned, size), planned.visual._replace(sizes=[size])
    return read_frames(planned), planned.visual


def _open(planned: Planned) -> Clip:
    return open_clip(planned.files[0], template=frame_sampling.FRAME_TEMPLATE, with_audio=False)


def _final_size(planned: Planned) -> Size:
    height, width = planned.visual.sizes[-1]
    return height, width


def sampled_frames(example: Mapping[str, Any], model: ChatModel) -> Iterator[Sampled]:
    """See `Opening.sampled`. Only the choice among answers is random, and the frames do not depend on it."""
    videos = (planned for plan in example["media_plan"] for planned in decode_media(plan) if planned.frames)
    return (Sampled(planned.files[0], planned.frames, _final_size(planned), model.method) for planned in videos)


def encode_media(media: Sequence[Planned]) -> str:
    """Returns a row's `media_plan`."""
    return json.dumps([each._replace(visual=each.visual._replace(text="")) for each in media])


def decode_media(plan: str | bytes) -> list[Planned]:
    """Inverts `encode_media`, but for the text. A bad row's plan may be empty."""
    return [Planned(Visual(*visual), *rest) for visual, *rest in json.loads(plan or "[]")]


class Planner:
    """Lays out rows. Threads may share it. For the arguments, see `lay_out_chat`."""

    def __init__(
        self,
        *,
        model: str,
        vocabulary: str,
        template: str,
        video_template: str | None,
        sampling: Mapping[str, Any],
        length: int,
        inference: bool,
        on_long: str,
    ) -> None:
        self.model, self.length = model_from(model), length
        self._sampling, self._inference, self._on_long = Sampling(**sampling), inference, on_long
        self._tokenizer = tokenizer = vocabulary_from(vocabulary).pretrained
        self.token_ids = media_token_ids(tokenizer, self.model.TOKENS)
        self.pad_id = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        reserved = [*self.model.placeholders, *self.model.TOKENS.values()]
        self._template = ChatTemplate(tokenizer, template, reserved)
        self._video_template = ChatTemplate(tokenizer, video_template, reserved) if video_template else self._template
        self._any_placeholder = re.compile("|".join(map(re.escape, self.model.placeholders)))

    def draft(self, row: Row, *, choice: float | None, needs_answer: bool) -> Draft:
        """Tokenizes a row, and makes it fit if `on_long` allows. The result may still be too long.

        Args:
            row: The row.
            choice: In [0, 1), it picks among alternative answers. None picks the longest.
            needs_answer: Whether a conversation without one is an error.

        Raises:
            DataError: The text cannot be laid out; or as MediaError, a file's header cannot be read.
        """
        if "fault" in row.chat:
            raise DataError(row.chat["fault"])
        if "text" in row.chat:
            return self._bare_text(row.chat["text"], row.chat["loss"])
        messages = list(row.chat["messages"])
        if self._inference and messages[-1]["role"] == "assistant":
            messages.pop()
        elif needs_answer and not self._inference and not any("loss" in message for message in messages):
            raise DataError("it has no answer to train on. Add one, or use the row with INFERENCE = True")
        parts = (part for message in messages for part in message["parts"])
        opened = [open_part(part, row, self._sampling.fps) for part in parts if not isinstance(part, str)]
        has_video = any(isinstance(each.header, Timeline) for each in opened)
        template = self._video_template if has_video else self._template
        count = 1 + max(len(message.get("others", ())) for message in messages)

        @functools.cache
        def rendered(variant: int) -> list[Segment]:
            turns = [self._message(message, variant) for message in messages]
            return template.render(turns, add_generation_prompt=self._inference)

        @functools.cache
        def drafted(variant: int, max_frames: int, level: int) -> Draft:
            media = [self._plan(each, max_frames, (level / _SHARE_LEVELS) ** 2) for each in opened]
            return Draft(*template.encode(self._with_media(rendered(variant), media)), media)

        def longest(max_frames: int, level: int) -> Draft:
            return max((drafted(variant, max_frames, level) for variant in range(count)), key=lambda each: each.length)

        frames, level = self._reduction(longest)
        return longest(frames, level) if choice is None else drafted(int(choice * count), frames, level)

    def features(self, draft: Draft) -> dict[str, np.ndarray]:
        """Returns what has an entry for each token, on its first axis."""
        places = np.flatnonzero(functools.reduce(np.logical_or, (draft.ids == x for x in self.token_ids.values())))
        if len(places) != len(draft.runs):
            raise DataError("the chat template writes a media token where the row has no media. Set CHAT_TEMPLATE")
        labels = np.where(draft.is_trained, draft.ids, IGNORED_LABEL)
        labels[:1] = IGNORED_LABEL  # In a packed sequence, the row before would have to predict it.
        starts, (ids, labels) = widen_placeholders(places, draft.runs, draft.ids, labels)
        own = self.model.token_features(len(ids), starts, [each.visual for each in draft.media])
        return {"input_ids": ids, "labels": labels, **own}

    def no_features(self) -> dict[str, np.ndarray]:
        """Returns the features of a row without any tokens."""
        return self.features(Draft(np.zeros(0, np.int64), np.zeros(0, bool), []))

    def explain_excess(self, draft: Draft) -> tuple[str, str]:
        """Returns the cause and the remedy for a row that is too long."""
        of_media = f", {sum(draft.runs)} of them for media" if draft.media else ""
        cause = f"it has {draft.length} tokens{of_media}, but a sequence holds {self.length}."
        if not draft.media or self._on_long == "shrink":
            return cause, f"Set SEQUENCE_LENGTH = {draft.length}, or shorten the text."
        macros = " or ".join(sorted({self.model.PIXEL_MACROS[each.visual.kind] for each in draft.media}))
        return cause, f"Set SEQUENCE_LENGTH = {draft.length}, lower {macros}, or set ON_LONG = 'shrink'."

    def _bare_text(self, text: str, has_loss: bool) -> Draft:
        ending = "" if self._inference else self._tokenizer.eos_token
        ids, is_trained = self._template.encode([Segment(self._template.escape(text) + ending, has_loss)])
        return Draft(ids, is_trained & (not self._inference), [])

    def _message(self, message: Mapping[str, Any], variant: int) -> Message:
        choices = [message["parts"], *message.get("others", ())]
        parts = [
            text_part(part) if isinstance(part, str) else {"type": "image" if "image" in part else "video"}
            for part in choices[variant % len(choices)]
        ]
        return Message(message["role"], parts, message.get("loss", False) and not self._inference)

    def _plan(self, opened: _Opened, max_frames: int, share: float) -> Planned:
        files, header = opened
        if not isinstance(header, Timeline):
            return Planned(self.model.plan_image(header, share), files)
        frames, seconds = header.frames_at(dataclasses.replace(self._sampling, max_frames=max_frames).ticks(header))
        visual = self.model.plan_video(header, seconds, share)
        return Planned(visual, [files[at] for at in frames]) if header.is_sampled else Planned(visual, files, frames)

    def _with_media(self, segments: Sequence[Segment], media: Sequence[Planned]) -> list[Segment]:
        written = (found for each in segments for found in self._any_placeholder.findall(each.text))
        if [self.model.placeholders[found] for found in written] != [each.visual.kind for each in media]:
            raise DataError(
                "the chat template does not write one placeholder for each of its images and videos. Put them in "
                "turns of the user, or set CHAT_TEMPLATE"
            )
        texts = (each.visual.text for each in media)
        return [each._replace(text=self._any_placeholder.sub(lambda _: next(texts), each.text)) for each in segments]

    def _reduction(self, longest: Callable[[int, int], Draft]) -> tuple[int, int]:
        """Returns the most frames, and then the highest level of pixels, with which a row fits."""
        frames, level = self._sampling.max_frames, _SHARE_LEVELS
        if self._on_long == "reject" or (whole := longest(frames, level)).length <= self.length:
            return frames, level
        if self._on_long != "fewer_pixels" and (most := max((len(x.visual.seconds) for x in whole.media), default=0)):
            counts = range(min(self._sampling.min_frames, most), most + 1)
            frames = self._last_that_fits(counts, lambda count: longest(count, level))
        if self._on_long != "fewer_frames" and longest(frames, level).length > self.length:
            level = self._last_that_fits(range(1, level), lambda each: longest(frames, each))
        return frames, level

    def _last_that_fits(self, values: range, draft: Callable[[int], Draft]) -> int:
        return values[max(0, bisect.bisect_right(values, self.length, key=lambda value: draft(value).length) - 1)]


def media_token_ids(tokenizer: Any, tokens: Mapping[str, str]) -> dict[str, int]:
    """Returns the id of each modality's token. Raises ConfigError if the tokenizer lacks one."""
    added = {} if tokenizer is None else tokenizer.get_added_vocab()
    if missing := sorted({token for token in tokens.values() if token not in added}):
        raise ConfigError(f"The tokenizer has no token {missing[0]}. Set TOKENIZER to the model's own, as 'hf:NAME'.")
    return {kind: added[token] for kind, token in tokens.items()}


@functools.cache
def planner_from(description: str) -> Planner:
    """Returns the planner whose arguments this JSON holds, building it once per process."""
    return Planner(**json.loads(description))
