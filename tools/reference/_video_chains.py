"""The video classification cases that run a whole recipe."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import mmpre
from mmpre import media
from mmpre.preprocessors.video import clips, sampling
from tools.reference import Case, compare

# Each of the original's samplers: the recipe that has it, and its step with that recipe's settings.
SAMPLERS: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "ssv2_file": ("ssv2", sampling.sample_segments, {}),
    "ssv2_folder": ("ssv2_frames", sampling.sample_segments, {"validation": "segments"}),
    "sparse": ("kinetics", sampling.sample_sparse, {}),
    "dense": ("kinetics_dense", sampling.sample_dense, {}),
}
_BINDINGS = {
    "clip_frames": "FRAMES",
    "short_side": "SHORT_SIDE",
    "crop_size": "CROP_SIZE",
    "views": "VIEWS",
    "crops": "CROPS",
    "stride": "sample_dense.stride",
}
_SAMPLE = np.s_[..., 5::14, 5::14, :]


def check(case: Case, **results: Any) -> None:
    """Compares each result with the case's array of that role, within the case's tolerance."""
    for role, result in results.items():
        compare(role, result, case.expected[role], **case.fields["tolerance"])


def _run(case: Case, path: Path, split: str) -> np.ndarray:
    """Returns what the recipe makes of one video: [T, S, S, 3], or in test [views, crops, T, S, S, 3]."""
    given = case.parameters
    bindings = [f"{name} = {given[key]}" for key, name in _BINDINGS.items() if key in given]
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "clips.jsonl")
        manifest.write_text(json.dumps({"path": str(path), "label": 0}))
        recipe = SAMPLERS[given["sampler"]][0]
        (batch,) = mmpre.load(recipe, split=split, manifest=str(manifest), batch_size=1, bindings=bindings)
    video = np.moveaxis(batch["video"][0], -4, -1)
    return video.reshape(given["views"], given["crops"], *video.shape[1:]) if split == "test" else video


def synthetic(case: Case, split: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for number, frame in enumerate(case.inputs["video"], 1):
            Image.fromarray(frame).save(Path(folder, f"img_{number:05}.png"))
        check(case, output=_run(case, Path(folder), split))


def real(case: Case, split: str) -> None:
    given = case.parameters
    path = case.media(given["media"])
    _, sampler, settings = SAMPLERS[given["sampler"]]
    settings = {**settings, "length": given["clip_frames"], "views": given.get("views", 1)}
    settings |= {"stride": given["stride"]} if given["sampler"] == "dense" else {}
    plan = sampler(clips.probe_clip({"path": str(path)}), split=split, seed=[0, 0], **settings)
    compare("frame_indices", plan["frames"], case.expected["frame_indices"])
    video = _run(case, path, split)
    check(case, sample=video[_SAMPLE], frame_means=video.mean(axis=(-3, -2), dtype=np.float64))


def real_decode(case: Case) -> None:
    given = case.parameters
    path = str(case.media(given["media"]))
    info = media.probe(path)
    for name in ("num_frames", "height", "width"):
        compare(name, getattr(info, name), given[name])
    check(case, sample=media.read_frames(path, case.expected["frame_indices"])[_SAMPLE])
