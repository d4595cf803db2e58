"""A checkpoint's own processor, for `mmpre check --parity`.

transformers' video processors need torchvision, which mmpre does without. So the frames that mmpre has sampled go one
by one through the image processor, and the whole processor then writes the text for them.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mmpre.checkpoints.checkpoint import Checkpoint
from mmpre.checkpoints.processors import ParityRow, Reference
from mmpre.media.images import read_image

from .planner import Planned, Row, decode_media, open_part, read_frames


class _FramesAsImages:
    """Stands in for a video processor."""

    def __init__(self, images: Any, name: str) -> None:
        self._images, self._name = images, name
        self.fps = self.num_frames = None
        self.model_input_names: list[str] = []
        for key in ("merge_size", "temporal_patch_size"):
            setattr(self, key, getattr(images, key, None))
        self.row: ParityRow
        self.metadata: list[Any] = []

    def __call__(self, videos: Sequence[np.ndarray], **_: Any) -> dict[str, Any]:
        if self._name == "SmolVLMProcessor":
            made = self._images([frame for video in videos for frame in video], do_image_splitting=False)
            return {"pixel_values": np.asarray(made["pixel_values"]), "video_metadata": self.metadata}
        patches, grids = zip(*map(self._patches, videos), strict=True)
        made = {"pixel_values_videos": np.concatenate(patches), "video_grid_thw": np.array(grids)}
        return made | {"video_metadata": self.metadata}

    def _patches(self, video: np.ndarray) -> tuple[np.ndarray, list[int]]:
        depth, macro = self._images.temporal_patch_size, self.row.macro
        frames = [*video, *[video[-1]] * (-len(video) % depth)]
        shared_by = len(frames) if self._name == "Qwen3VLProcessor" else 1
        size = _areas(macro("VIDEO_MIN_PIXELS"), macro("VIDEO_MAX_PIXELS"), shared_by)
        colors = {"image_mean": macro("VIDEO_MEAN"), "image_std": macro("VIDEO_STD")}
        made = self._images(frames, size=size, input_data_format="channels_last", **colors)
        steps, (_, rows, columns) = len(frames) // depth, np.asarray(made["image_grid_thw"])[0].tolist()
        # The image processor has doubled each frame in time.
        single = np.asarray(made["pixel_values"]).reshape(steps, depth, rows * columns, 3, depth, -1)[..., 0, :]
        return single.transpose(0, 2, 3, 1, 4).reshape(steps * rows * columns, -1), [steps, rows, columns]


def _areas(least: int, most: int, shared_by: int = 1) -> dict[str, int]:
    return {"shortest_edge": math.ceil(min(least, most) / shared_by), "longest_edge": most // shared_by}


def _load(checkpoint: Checkpoint, name: str) -> Any:
    import transformers

    class Unchecked(getattr(transformers, name)):  # type: ignore[misc]
        def check_argument_for_proper_class(self, *_: Any) -> None:
            """Lets the stand-in pass for a video processor."""

    options = {"trust_remote_code": False}
    saved, _ = Unchecked.get_processor_dict(checkpoint.folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, **options)
    images = transformers.AutoImageProcessor.from_pretrained(checkpoint.folder, **options)
    parts = {"image_processor": images, "tokenizer": tokenizer}
    parts |= {} if name == "Idefics3Processor" else {"video_processor": _FramesAsImages(images, name)}
    settings = {key: saved[key] for key in ("image_seq_len",) if key in saved}
    return Unchecked(**parts, **settings, chat_template=saved.get("chat_template") or tokenizer.chat_template)


def _metadata(part: Mapping[str, Any], planned: Planned, row: ParityRow) -> Any:
    from transformers.video_utils import VideoMetadata

    times = (row.cells[f"videos_{name}_seconds"] for name in ("start", "end"))
    whole = Row({}, row.files.get("path", ()), row.files.get("videos", ()), *times)
    timeline: Any = open_part(part, whole, row.macro("FPS")).header
    places = np.array(planned.visual.seconds) * timeline.fps  # Where the rate varies, times are true ones.
    indices = (places.round().astype(int) if timeline.seconds is None else places).tolist()
    return VideoMetadata(timeline.count, timeline.fps, duration=timeline.duration_seconds, frames_indices=indices)


def reference(checkpoint: Checkpoint, name: str) -> Reference:
    """Loads the processor of this class. It follows the recipe's budgets of pixels."""
    processor = _load(checkpoint, name)
    special = [token.content for token in processor.tokenizer.added_tokens_decoder.values() if token.special]

    def run(row: ParityRow) -> dict[str, np.ndarray]:
        messages, inference = json.loads(row.cells["chat"]).get("messages", []), row.macro("INFERENCE")
        parts = [part for message in messages for part in message["parts"]]
        text = "".join(part for part in parts if isinstance(part, str))
        if not messages or any(token in text for token in (*special, "<video>")):
            return {}  # The processor has no bare text, and would take such a text for the token.
        media = list(
            zip((x for x in parts if not isinstance(x, str)), decode_media(row.example["media_plan"][0]), strict=True)
        )
        stills = [read_image(planned.files[0]) for part, planned in media if "image" in part]
        clips = [(part, planned) for part, planned in media if "image" not in part]
        videos = [np.stack([frame.copy() for frame in read_frames(planned)]) for _, planned in clips]
        if clips:
            processor.video_processor.row = row
            processor.video_processor.metadata = [_metadata(*each, row) for each in clips]
        turns = messages[:-1] if inference and messages[-1]["role"] == "assistant" else messages
        prompt = processor.apply_chat_template(list(map(_typed, turns)), add_generation_prompt=inference)
        made = processor(text=[prompt], **_options(row, prompt, processor.tokenizer.bos_token, stills, videos))
        per_slot = ("input_ids", "attention_mask", "mm_token_type_ids", *["pixel_values"] * ("Qwen" not in name))
        skipped = ("pixel_attention_mask", *["pixel_values"] * bool(stills and videos and "Qwen" not in name))
        return {key: np.asarray(x[0] if key in per_slot else x) for key, x in made.items() if key not in skipped}

    return run


def _typed(message: Mapping[str, Any]) -> dict[str, Any]:
    parts = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image" if "image" in part else "video"}
        for part in message["parts"] or [""]
    ]
    return {"role": message["role"], "content": parts}


def _options(row: ParityRow, prompt: str, bos: str | None, stills: list[Any], videos: list[Any]) -> dict[str, Any]:
    options: dict[str, Any] = {"add_special_tokens": not (bos and prompt.startswith(bos))}
    options |= {"videos": videos} if videos else {}
    if row.macro("INFERENCE"):
        options |= {"padding": "max_length", "max_length": row.macro("SEQUENCE_LENGTH"), "padding_side": "left"}
    if not stills:
        return options
    if row.macro("MAX_PIXELS"):
        budget: dict[str, Any] = {"size": _areas(row.macro("MIN_PIXELS"), row.macro("MAX_PIXELS"))}
    else:
        budget = {"do_image_splitting": row.macro("SPLIT_IMAGES")}
        budget |= {"size": {"longest_edge": edge}} if (edge := row.macro("LONGEST_EDGE")) else {"do_resize": False}
    return options | {"images": [stills], "images_kwargs": budget | {"input_data_format": "channels_last"}}
