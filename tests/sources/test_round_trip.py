"""Random rows, written by Python's own writers, are read back as they were."""

import csv
import functools
import io
import json
import random

import pytest

from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.clips import read_clips
from tests.manifest_samples import values, write

PIECES = [
    "# ",
    "#",
    "a",
    "B c",
    "é",
    "猫",
    '"',
    "'",
    ",",
    ";",
    "|",
    "\t",
    "\n",
    " ",
    "\\",
    "1",
    "nan",
    "{",
    "]",
    "=",
    "😀",
]
NAMES = ["007", "7", "1e5", "1.10", "-3", "nan", "null", "a b.mp4", "é, ü.mp4", "#1.mp4", 'a"b.mp4', "x;y.mp4", "True"]
CLASSES = ["007", "2", "1.5", "10", "cat", "zip, fast", "1 person", "# of legs", "NA", "a;b"]


def delimited(records, **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), **options)
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


WRITERS = {
    "a.csv": delimited,
    "quoted.csv": functools.partial(delimited, quoting=csv.QUOTE_ALL),
    "numbers.csv": functools.partial(delimited, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"),
    "semicolons.csv": functools.partial(delimited, delimiter=";"),
    "a.tsv": functools.partial(delimited, dialect="excel-tab"),
    "a.json": functools.partial(json.dumps, indent=1),
    "a.jsonl": lambda records: "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records),
}


def saved(folder, name, records, rng):
    order = rng.sample(list(records[0]), len(records[0]))
    if order[0] in ("id", "label"):  # Unquoted, "# 1" there is a row that was commented out: see test_headers.
        order.insert(0, order.pop(order.index("path")))
    return write(folder, name, WRITERS[name]([{key: record[key] for key in order} for record in records]))


def prose(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(1, 7))).strip() or "x"


@pytest.mark.parametrize("name", WRITERS)
def test_clips(tmp_path, name):
    for seed in range(30):
        rng = random.Random(seed)
        records = [
            {
                "path": rng.choice(NAMES),
                "id": prose(rng),
                "label": rng.choice([*CLASSES, None]),
                "start_seconds": rng.choice([None, 0, 1.5, 1e-05, 1234.567]),
            }
            for _ in range(rng.randint(1, 8))
        ]
        found = values(read_clips(saved(tmp_path, name, records, rng), split="train", labels=CLASSES))
        found["label"] = [[*CLASSES, None][label] for label in found["label"]]
        assert {key: found[key] for key in records[0]} == {
            key: [each[key] for each in records] for key in records[0]
        }, seed


@pytest.mark.parametrize("name", WRITERS)
def test_conversations(tmp_path, name):
    for seed in range(30):
        rng = random.Random(seed)
        records = [
            {"image": rng.choice([*NAMES, None]), "question": prose(rng), "answer": prose(rng)}
            for _ in range(rng.randint(1, 8))
        ]
        found = values(read_conversations(saved(tmp_path, name, records, rng), split="train"))
        assert [list(paths) for paths in found["path"]] == [
            [each["image"]] * bool(each["image"]) for each in records
        ], seed
        written = [[each["question"], each["answer"]] for each in records]
        assert [json.loads(text)["messages"] for text in found["text"]] == written, seed
