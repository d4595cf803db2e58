import json

import numpy as np
import pytest
import seqio
from PIL import Image

import mmpre
import mmpre.tasks
from tests.clips import write_clips

TINY_KINETICS = ["FRAMES = 2", "SHORT_SIDE = 32", "CROP_SIZE = 24", "NUM_CLASSES = 2"]
TINY_MOLMO = [
    *("SEQUENCE_LENGTH = 128", "crop_layout.mode = 'resize'", "crop_layout.crop_size = 28"),
    "crop_layout.margins = (0, 0)",
]


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """The manifest of four short clips, labelled a, b, a, b."""
    return write_clips(tmp_path_factory.mktemp("seqio_clips"), 4, seconds=1)


@pytest.fixture(scope="session")
def captions(tmp_path_factory):
    """Bindings for a tiny `molmo` on six captioned images."""
    folder = tmp_path_factory.mktemp("seqio_captions")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)).save(folder / "image.png")
    rows = [{"path": "image.png", "caption": f"n{row}"} for row in range(6)]
    (folder / "captions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    tokenizer = mmpre.ops.write_byte_tokenizer(str(folder / "bytes.json"))
    return [*TINY_MOLMO, f"TOKENIZER = {tokenizer!r}", f"MANIFEST = '{folder / 'captions.jsonl'}'"]


@pytest.fixture(autouse=True)
def _no_cache_dirs(monkeypatch):
    monkeypatch.setattr(seqio.utils, "_GLOBAL_CACHE_DIRECTORIES", [])


def assert_same_examples(got, expected):
    got, expected = (list(dataset.as_numpy_iterator()) for dataset in (got, expected))
    assert len(got) == len(expected) > 0
    np.testing.assert_equal(got, expected)
