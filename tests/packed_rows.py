"""Small conversations of varied lengths, for the tests of packing."""

import json

import numpy as np
from PIL import Image

import mmpre
from mmpre.ops.text.vocabularies import write_byte_tokenizer

TINY = ["crop_layout.crop_size = 16", "crop_layout.patch_size = 2", "crop_layout.margins = (2, 2)"]
TINY += ["crop_layout.max_crops = 4", "MAX_IMAGES = 2", "SEQUENCE_LENGTH = 400"]
BAD = [
    {"path": "absent.png", "caption": "Lost."},
    {"path": "cut.png", "caption": "Cut."},
    {"messages": ["q", "x" * 500]},
]


def write_image(path, size):
    Image.fromarray(np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)).save(path)


def good_rows(count):
    lengths = np.random.default_rng(0).integers(3, 150, count).tolist()
    return [
        {"path": f"{n % 4}.png", "caption": f"{n} " + "x" * length} if n % 3 else {"messages": [f"{n}?", "y" * length]}
        for n, length in enumerate(lengths)
    ]


class Data:
    """A folder with images, a tokenizer and a manifest."""

    def __init__(self, folder, rows):
        self.folder = folder
        for number, size in enumerate([(30, 47), (41, 22), (7, 9), (20, 20)]):
            write_image(folder / f"{number}.png", size)
        (folder / "cut.png").write_bytes((folder / "0.png").read_bytes()[:900])  # It fails only when it is decoded.
        write_byte_tokenizer(folder / "bytes.json")
        self.bindings = [f"TOKENIZER = '{folder / 'bytes.json'}'", *TINY]
        self.manifest = self.write("rows.jsonl", rows)

    def write(self, name, rows):
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(self.folder / name)

    def load(self, *bindings, split="train", **options):
        options = {"manifest": self.manifest, "pack": True, "threads": 1, "batch_size": 2, **options}
        return mmpre.load("molmo", split, bindings=[*self.bindings, *bindings], **options)

    def flags(self):
        return ["molmo", f"--manifest={self.manifest}", *(f"--gin={binding}" for binding in self.bindings)]


def sequences(batches):
    """Returns the good rows of each valid sequence."""
    return [
        rows[valid].tolist()
        for batch in batches
        for rows, valid in zip(batch["packed_row"], batch["packed_valid"], strict=True)
        if valid.any()
    ]


def rows_of(batches):
    return sorted(row for rows in sequences(batches) for row in rows)
