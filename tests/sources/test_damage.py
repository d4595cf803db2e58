"""However a manifest is cut or corrupted, reading it gives well-formed rows or a ManifestError."""

import contextlib
import json
import random
from pathlib import Path

import numpy as np
import pytest

from mmpre.errors import ManifestError
from mmpre.sources.labels import read_classes
from mmpre.sources.problems import collect_problems
from tests.manifest_samples import SAMPLES, write, write_sample

ROUNDS = 150
PIECES = [
    *(bytes([byte]) for byte in b'\n\r\t ,;|"\\/[]{}:#-.0e\0\xff\xc3'),
    b"9" * 5000,
    b"null",
    b"\\ud800",
    b"1e999",
]
VALUES = [
    None,
    True,
    -1,
    1.5,
    10**400,
    float("nan"),
    "",
    "x",
    "\ud800",
    "a\0b",
    [],
    [[]],
    [None],
    [1, "a"],
    {},
    {"a": 1},
]


def damaged(data, draw):
    for _ in range(draw.randint(1, 3)):
        at, piece = draw.randint(0, len(data)), draw.choice(PIECES)
        other = draw.randint(0, len(data))
        data = draw.choice(
            [
                data[:at],
                data[at:],
                data[:at] + piece + data[at:],
                data[:at] + piece + data[at + 1 :],
                data[:at] + draw.randbytes(1) + data[at + 1 :],
                data[:at] + data[other:],
            ]
        )
    return data


def replaced(value, draw):
    """Returns a JSON value with one part replaced or removed."""
    if not isinstance(value, list | dict) or not value or draw.random() < 0.1:
        return draw.choice(VALUES)
    copy, key = value.copy(), draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[key] = replaced(value[key], draw)
    if draw.random() < 0.1:
        del copy[key]
    return copy


def check(reader, path, draw):
    collecting = collect_problems() if draw.random() < 0.5 else contextlib.nullcontext()
    try:
        with collecting:
            rows = reader(path, split=draw.choice(["train", "train", "test"]))
    except ManifestError as error:
        assert str(Path(path).parent) in str(error)
        return
    for column in rows.take(np.arange(len(rows))).values():
        assert len(column) == len(rows)
        if column.dtype == object:
            column = column.ravel()
            assert "".join(column).encode(errors="replace").decode() == "".join(column)
        else:
            assert column.dtype in (np.int64, np.float64)


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_bytes(tmp_path, name):
    reader, path = write_sample(tmp_path, name)
    data, draw = Path(path).read_bytes(), random.Random(name)
    for _ in range(ROUNDS):
        check(reader, write(tmp_path, name, damaged(data, draw)), draw)


@pytest.mark.parametrize("name", [*(name for name in SAMPLES if ".json" in name), "instances.json"])
def test_wrong_values_in_valid_json(tmp_path, name):
    reader, path = write_sample(tmp_path, name if name in SAMPLES else "refs(unc).p")
    lines, draw = [json.loads(line) for line in (tmp_path / name).read_bytes().splitlines()], random.Random(name)
    for _ in range(ROUNDS):
        write(tmp_path, name, "\n".join(json.dumps(replaced(line, draw)) for line in lines))
        check(reader, path, draw)


@pytest.mark.parametrize("text", ["1 a\n2 b c\n", 'id,name\n0,a\n1,"b, c"\n', '[{"id": 0, "name": "a"}]', '{"a": "0"}'])
def test_damaged_class_lists(tmp_path, text):
    draw = random.Random(text)
    for _ in range(ROUNDS):
        with contextlib.suppress(ManifestError):
            names = read_classes(write(tmp_path, "classes.txt", damaged(text.encode(), draw))).names
            assert len(set(names)) == len(names) > 0
