import json

import numpy as np
import pytest
from PIL import Image

CAPTIONS = [["a dog <b>", "do"], ["a very long caption " * 9], ["é?"]]


@pytest.fixture(scope="package")
def data(tmp_path_factory):
    """A folder for each class in `photos`, and the same images in `captions.jsonl`."""
    folder, random, rows = tmp_path_factory.mktemp("encoders"), np.random.default_rng(0), []
    for path, shape, caption in zip(("cat/a", "cat/b", "dog/c"), ((5, 8), (9, 4), (6, 6)), CAPTIONS, strict=True):
        rows.append({"path": f"photos/{path}.png", "caption": caption})
        (folder / rows[-1]["path"]).parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(60, 200, (*shape, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        Image.fromarray(pixels).save(folder / rows[-1]["path"])
    (folder / "captions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder
