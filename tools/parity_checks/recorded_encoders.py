"""Records samples of what each image and video processor makes, for tests that have no torchvision.

Run `.venv-peer/bin/python -m tools.parity_checks.recorded_encoders`.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tools.parity_checks import images, videos, write_checkpoint

FOLDER = Path(__file__).parents[2] / "tests" / "reference" / "encoders"

_SAMPLES = 200
_FRAMES = 2
_ENLARGEMENT = 9  # So that most processors shrink the input, which is stored small.


def main() -> None:
    random = np.random.default_rng(0)
    values = {"pixels": random.integers(0, 256, (_FRAMES, 31, 47, 3), np.uint8) // 16 * 16}
    frames = values["pixels"].repeat(_ENLARGEMENT, 1).repeat(_ENLARGEMENT, 2)
    inputs = {"wide": frames[0], "tall": frames[0].swapaxes(0, 1), "tiny_grey": values["pixels"][0, :, :, 0]}
    cases: dict[str, dict[str, Any]] = {
        name: {"preprocessor_config": {"image_processor_type": f"{name}ImageProcessor"}} for name in images.CLASSES
    }
    cases |= {
        f"own {model}": {"preprocessor_config": settings, "config": {"model_type": model}}
        for model, settings in images.BY_HAND.items()
    }
    clips = {name: videos.checkpoint_files(*each, _FRAMES) for name, each in videos.CHECKPOINTS.items()}
    shapes: dict[str, list[int]] = {}
    for name, files in (cases | clips).items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = write_checkpoint(Path(scratch), **files)
            for kind, pixels in ({"clip": frames} if name in clips else inputs).items():
                given = list(pixels) if name in clips else Image.fromarray(pixels).convert("RGB")
                for key, made in videos.process(folder, given).items():
                    flat = made.numpy().ravel()
                    values[f"{name}/{kind}/{key}"] = flat[np.linspace(0, len(flat) - 1, _SAMPLES).astype(int)]
                    shapes[f"{name}/{kind}/{key}"] = list(made.shape)
    FOLDER.mkdir(exist_ok=True)
    np.savez_compressed(FOLDER / "values.npz", allow_pickle=False, **values)
    described = {"enlargement": _ENLARGEMENT, "checkpoints": cases | clips, "shapes": shapes}
    (FOLDER / "cases.json").write_text(json.dumps(described) + "\n")


if __name__ == "__main__":
    main()
