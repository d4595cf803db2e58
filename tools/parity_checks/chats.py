"""The five chat processors, each given every conversation in transformers' own form, while mmpre reads three dialects.

transformers decodes the videos itself, with torchcodec. Positions come from the models' own `get_rope_index`. Labels
are checked by their text: they must decode to the answers, each with its end-of-turn token.

No clip here has several video streams, of which torchcodec takes another. Nor is there one whose frames would move
with torchcodec's rate for Matroska, which it estimates from timestamps that are rounded to milliseconds.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from tools.parity_checks import Case, tiny_chat
from tools.parity_checks.tiny_chat import PUBLISHED, SMOLVLM2

_IMAGES = (
    *("coco/val2017/000000006818.jpg", "coco/val2017/000000397133.jpg", "coco/val2017/000000226111.jpg"),
    *("images/Landscape_6.jpg", "images/grayscale.jpg", "images/cmyk.jpg"),
)
_VIDEOS = (
    *("video/R6llTwEh07w.mp4", "video/v_SoccerJuggling_g23_c01.avi", "video/WUzgd7C1pWA.mp4", "awkward/100427.webm"),
    *("video/av1_video.mkv", "av_sync/lrs3_C8zY0oAdQrs_00018.mp4"),
)

# A turn is a role, then its parts. A part is text, or a modality and a path.
Turns = Sequence[Sequence[Any]]


def conversations(media: Path, *, videos: bool, mixed: bool) -> Iterator[Turns]:
    images, clips = [("image", str(media / x)) for x in _IMAGES], [("video", str(media / x)) for x in _VIDEOS]
    yield [("system", "Be brief."), ("user", "2 + 2?"), ("assistant", "4"), ("user", "Über 9?"), ("assistant", "\nNo.")]
    for each in (*images[2:], *(clips[2:] if videos else ())):
        yield [("user", each, "\nWhat is shown?"), ("assistant", "A scene, the assistant said.")]
    for first, second in (images[:2], *([clips[:2]] if videos else ()), *([(clips[0], images[0])] if mixed else ())):
        yield [("user", "See ", first), ("assistant", "I do."), ("user", second, " And this?"), ("assistant", "🙂 too")]


def as_messages(turns: Turns) -> list[dict[str, Any]]:
    def typed(part: Any) -> dict[str, str]:
        return {"type": "text", "text": part} if isinstance(part, str) else {"type": part[0], "path": part[1]}

    return [{"role": role, "content": list(map(typed, parts))} for role, *parts in turns]


def in_dialects(turns: Turns) -> list[dict[str, Any]]:
    """Returns the conversation as LLaVA, LLaMA-Factory and transformers write it."""
    texts = [(role, "".join(x if isinstance(x, str) else f"<{x[0]}>" for x in parts)) for role, *parts in turns]
    media = [part for turn in turns for part in turn if not isinstance(part, str)]
    files = {
        kind: [path for _, path in own]
        for kind, own in itertools.groupby(sorted(media, key=lambda x: x[0]), lambda x: x[0])
    }
    names = {"user": "human", "assistant": "gpt", "system": "system"}
    llava = {"conversations": [{"from": names[role], "value": text} for role, text in texts]}
    factory = {"messages": [{"role": role, "content": text} for role, text in texts if role != "system"]}
    return [
        llava | {kind: paths[0] if len(paths) == 1 else paths for kind, paths in files.items()},
        factory
        | {f"{kind}s": paths for kind, paths in files.items()}
        | {r: text for r, text in texts if r == "system"},
        {"messages": as_messages(turns)},
    ]


def process(processor: Any, turns: Turns, **options: Any) -> dict[str, Any]:
    """Returns the processor's batch of one. Qwen2's samples no frames unless it is given a rate."""
    rate = {"fps": 2} if type(processor).__name__.startswith("Qwen2") else None
    options |= {"tokenize": True, "return_dict": True, "return_tensors": "pt", "processor_kwargs": rate}
    return dict(processor.apply_chat_template(as_messages(turns), **options))


def labels_of(tokenizer: Any, ids: torch.Tensor, turns: Turns) -> torch.Tensor:
    """Finds each answer by decoding backwards from its end-of-turn token, as far as the header of its turn."""
    labels = torch.full_like(ids, -100)
    ends = (ids == tokenizer.eos_token_id).nonzero()[:, 0].tolist()[-len(turns) :]
    for (role, *parts), end in zip(turns, ends, strict=True):
        if role == "assistant":
            answer = (" " if "utterance" in tokenizer.eos_token else "") + "".join(parts)
            start = next(at for at in range(end, 0, -1) if tokenizer.decode(ids[at:end]).endswith(answer))
            labels[start : end + 1] = ids[start : end + 1]
    return labels


class _Oracle:
    def __init__(self, name: str, listed: Sequence[Turns], *, inference: bool = False) -> None:
        self._name, self._listed, self._inference = name.removeprefix("hf:"), listed, inference
        self._of = functools.lru_cache(1)(self._features)

    @functools.cached_property
    def _processor(self) -> Any:
        return transformers.AutoProcessor.from_pretrained(self._name)

    def __call__(self, row: Mapping[str, Any]) -> dict[str, Any]:
        return self._of(int(row["id"].partition("-")[0]))

    def _features(self, number: int) -> dict[str, Any]:
        turns = self._listed[number]
        made = process(self._processor, turns[: -1 if self._inference else None], add_generation_prompt=self._inference)
        made.pop("pixel_attention_mask", None)
        features = {key: value[0] for key, value in made.items() if key in ("input_ids", "attention_mask")}
        features["position_ids"] = torch.arange(len(features["input_ids"]))
        if not self._inference:
            features["labels"] = labels_of(self._processor.tokenizer, features["input_ids"], turns)
        if "mm_token_type_ids" not in made:
            tiles = made.get("pixel_values", torch.zeros(0, 0, 1, 1, 1)).flatten(0, 1)  # Each video is padded apart.
            return features | ({"pixel_values": tiles[tiles.flatten(1).any(1)]} if len(tiles) else {})
        model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(self._name))
        positions = torch.cat([features["position_ids"][None], model.get_rope_index(**made)[0][:, 0]])
        return made | features | {"position_ids": positions, "mm_token_type_ids": made["mm_token_type_ids"][0]}


def _case(title: str, name: str, listed: Sequence[Turns], length: int, dialects: slice) -> Case:
    written = ((number, in_dialects(turns)[dialects]) for number, turns in enumerate(listed))
    rows = [{"id": f"{number}-{at}", **row} for number, own in written for at, row in enumerate(own)]
    return Case(title, name, rows, _Oracle(name, listed), [f"SEQUENCE_LENGTH = {length}"])


def cases(folder: Path, media: Path) -> Iterator[Case]:
    for model_type, title in tiny_chat.CLASSES.items():
        # SmolVLM2's processor loses the images of a conversation that has a video too.
        listed = list(conversations(media, videos=model_type != "idefics3", mixed=model_type.startswith("qwen")))
        tiny = Path(tiny_chat.write(folder / title, model_type).removeprefix("hf:"))
        transformers.AutoProcessor.from_pretrained(tiny).save_pretrained(tiny)  # With every setting spelt out.
        yield _case(f"{title}, tiny, in three dialects", f"hf:{tiny}", listed, 2048, slice(3))
        if model_type in PUBLISHED:
            name = tiny_chat.write(folder / f"published_{title}", model_type, *PUBLISHED[model_type])
        else:
            name = f"hf:{SMOLVLM2}"
        yield _case(f"{title}, as published", name, listed, 4096 if model_type == "smolvlm" else 8192, slice(2, 3))
