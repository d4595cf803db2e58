"""VideoMAE, TimeSformer and V-JEPA 2, on frames that torchcodec decodes."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import transformers
from torchcodec.decoders import VideoDecoder

from tools.parity_checks import Case, write_checkpoint

_FRAMES = 4
_FILES = (
    "video/R6llTwEh07w.mp4",
    "video/v_SoccerJuggling_g23_c01.avi",
    "video/WUzgd7C1pWA.mp4",
    "video/flipping_a_pancake.mkv",
    "awkward/100427.webm",
    "awkward/phone clip (1) é.mov",
)
CHECKPOINTS: dict[str, tuple[str, dict[str, Any]]] = {
    "VideoMAE, as published": ("videomae", {"feature_extractor_type": "VideoMAEFeatureExtractor", "size": 224}),
    "VideoMAEVideoProcessor": ("videomae", {"video_processor_type": "VideoMAEVideoProcessor"}),
    "TimesformerVideoProcessor": ("timesformer", {"video_processor_type": "TimesformerVideoProcessor"}),
    "VJEPA2VideoProcessor": ("vjepa2", {"video_processor_type": "VJEPA2VideoProcessor"}),
    "V-JEPA 2 with a crop of 128": ("vjepa2", {"video_processor_type": "VJEPA2VideoProcessor", "crop_size": 128}),
}


@functools.cache
def _middle_frames(path: str) -> Any:
    """The processors do not sample, so they get what `sample_dense` takes at a stride of 1: the central frames."""
    decoder = VideoDecoder(path)
    first = (len(decoder) - _FRAMES) // 2
    return decoder[first : first + _FRAMES]


def checkpoint_files(model: str, settings: Mapping[str, Any], frames: int) -> dict[str, Any]:
    """Returns the JSON files of one of CHECKPOINTS."""
    name = "preprocessor_config" if "feature_extractor_type" in settings else "video_preprocessor_config"
    config = {"model_type": model, "frames_per_clip" if model == "vjepa2" else "num_frames": frames}
    return {name: settings, "config": config}


def process(folder: Path, pixels: Any) -> dict[str, Any]:
    """Returns what a checkpoint's processor makes of one image, or of a list of frames."""
    takes_images = (folder / "preprocessor_config.json").exists()
    loader = transformers.AutoImageProcessor if takes_images else transformers.AutoVideoProcessor
    return {key: value[0] for key, value in loader.from_pretrained(folder)(pixels, return_tensors="pt").items()}


def _expected(folder: Path, row: Mapping[str, Any]) -> dict[str, Any]:
    return process(folder, list(_middle_frames(row["path"])))


def cases(folder: Path, media: Path) -> Iterator[Case]:
    rows = [{"path": str(media / name)} for name in _FILES]
    for number, (name, (model, settings)) in enumerate(CHECKPOINTS.items()):
        written = write_checkpoint(folder / str(number), **checkpoint_files(model, settings, _FRAMES))
        bindings = ["SAMPLER = @sample_dense", "sample_dense.stride = 1"]
        yield Case(name, f"hf:{written}", rows, functools.partial(_expected, written), bindings)
