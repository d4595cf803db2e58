"""The audio-visual cases that run a whole recipe, from a file and a manifest, through `mmpre.load`."""

import ast
import contextlib
import json
import tempfile
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

import mmpre
from tools.reference import Case, compare
from tools.reference._av_time import check, fixed_draws, renamed

_RECIPES = {"offset": "av_sync", "syncability": "av_syncability", "pretraining": "av_pretrain"}
_WINDOW_STEPS = {"av_sync": "crop_with_offset", "av_syncability": "crop_for_syncability"}
_TARGETS = {"offset": "offset_seconds", "start": "video_start_seconds", "class": "offset_class", "syncable": "syncable"}


def recipe(case: Case) -> None:
    values, name = case.parameters, _RECIPES[case.parameters["recipe"]]
    bindings = [f"probe_clip.legacy_audio_skip = {values.get('audio_decoding') == 'legacy'}"]
    bindings += [f"{ours} = {x}" for ours, x in renamed(values, FPS="fps", SAMPLE_RATE="sample_rate").items()]
    if "crop_size" in values:
        bindings.append(f"crop_or_zoom.size = {values['crop_size']}")
    if "offset" in values:
        bindings.append(f"{_WINDOW_STEPS[name]}.fixed_offsets = True")

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if "media" in case.fields:
            path = case.media(case.fields["media"])
        else:
            path = _write_lossless(case, folder / "clip.mov")
            bindings.append("probe_clip.short_side = None")
        row = {"path": str(path), **renamed(values, offset_sec="offset", vstart_sec="start")}
        (folder / "clips.jsonl").write_text(json.dumps(row))
        if "draws" in case.fields:
            stack.enter_context(fixed_draws(case.fields["draws"]))
        (batch,) = mmpre.load(
            name,
            split=values["split"],
            manifest=folder / "clips.jsonl",
            batch_size=1,
            bindings=bindings,
            on_error="raise",
        )

    for role, expected in case.expected.items():
        got = batch[role][0]
        compare(f"{role}'s shape", got.shape, case.fields.get("shapes", {}).get(role, got.shape))
        check(case, role, got[_index(case.fields.get("select", {}).get(role, "[:]"))], expected)
    for target, expected in case.fields.get("targets", {}).items():
        compare(target, batch[_TARGETS[target]][0], expected)


def _index(text: str) -> tuple[Any, ...]:
    """Reads a NumPy index such as "[[0,9],:,::4]"."""

    def read(node: Any) -> Any:
        if isinstance(node, ast.Slice):
            return slice(*(part and ast.literal_eval(part) for part in (node.lower, node.upper, node.step)))
        return ast.literal_eval(node)

    subscript: Any = ast.parse(f"x{text.strip()[:-1]},]", mode="eval").body  # The comma makes one item a tuple too.
    return tuple(map(read, subscript.slice.elts))


def _write_lossless(case: Case, path: Path) -> Path:
    """Writes the case's tiled inputs as PNG frames and float samples, which decode to the same values."""
    lengths = case.fields.get("tile", {})
    streams = {role: np.resize(x, (lengths.get(role, len(x)), *x.shape[1:])) for role, x in case.inputs.items()}
    with av.open(path, "w") as container:
        video: Any = container.add_stream("png", rate=Fraction(case.parameters["fps"]).limit_denominator(1001))
        video.pix_fmt, (video.height, video.width) = "rgb24", streams["video"].shape[-2:]
        audio: Any = container.add_stream("pcm_f32le", rate=case.parameters["sample_rate"], layout="mono")
        for frame in np.ascontiguousarray(np.moveaxis(streams["video"], 1, -1)):
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        sound = av.AudioFrame.from_ndarray(streams["audio"][None], "flt", "mono")
        sound.sample_rate, sound.pts = case.parameters["sample_rate"], 0
        container.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])
    return path
