import json

import pytest

from mmpre.errors import ManifestError
from mmpre.sources.chat.conversations import read_conversations
from tests.manifest_samples import CAPTIONS, TURNS, json_lines, values, write

DESCRIBE = "Describe this image."


def say(role, content):
    return {"role": role, "content": content}


def texts(rows):
    return [json.loads(text) for text in rows.columns["text"]]


@pytest.mark.parametrize(
    ("record", "kind", "messages"),
    [
        ({"caption": "A"}, "conversation", [DESCRIBE, "A"]),
        ({"caption": ["A", "B"], "prompt": "Say"}, "shared_prompt", ["Say", "A", "B"]),
        ({"question": "Q", "answer": 0}, "conversation", ["Q", "0"]),
        ({"question": "Q", "answers": [{"answer": "A"}, {"answer": "B"}]}, "shared_prompt", ["Q", "A", "B"]),
        ({"question": ["Q", "R"], "answer": ["A", "B"]}, "conversations", [["Q", "A"], ["R", "B"]]),
        ({"question": ["Q", "R"], "answer": [["A", "B"], "C"]}, "questions", [["Q", "A", "B"], ["R", "C"]]),
        ({"messages": ["Q", "A", "R", "B"]}, "conversation", ["Q", "A", "R", "B"]),
        ({"messages": [["Q", "A"], ["R", "B"]]}, "conversations", [["Q", "A"], ["R", "B"]]),
        ({"messages": ["Q", "A", "B"], "kind": "shared_prompt"}, "shared_prompt", ["Q", "A", "B"]),
        ({"messages": [say("system", "S"), say("user", "Q"), say("assistant", "A")]}, "conversation", ["S\n\nQ", "A"]),
        (
            {"messages": [say("user", [{"type": "text", "text": "Q "}, {"type": "image"}]), say("assistant", "A")]},
            "conversation",
            ["Q <|image|>", "A"],
        ),
        ({"conversations": TURNS}, "conversation", ["<|image|>\nWhat?", "A café."]),
    ],
)
def test_kinds_of_text(tmp_path, record, kind, messages):
    rows = read_conversations(write(tmp_path, "a.jsonl", json_lines({"path": "a.jpg", **record})), split="train")
    assert texts(rows) == [{"kind": kind, "messages": messages, "weight": 1.0}]


def test_none_one_or_several_images(tmp_path):
    records = [
        {"messages": ["A tag?", "<image>"], "weight": 0.5},
        {"image": "a.jpg"},
        {"images": ["a.jpg", "b\\c.jpg"]},
    ]
    rows = read_conversations(write(tmp_path, "a.jsonl", json_lines(*records)), split="test", prompt="Say")
    assert values(rows)["path"] == [[], ["a.jpg"], ["a.jpg", "b/c.jpg"]]
    assert values(rows)["id"][1:] == ["a.jpg", "a.jpg|b/c.jpg"]
    assert [(text["messages"], text["weight"]) for text in texts(rows)[:2]] == [
        (["A tag?", "<image>"], 0.5),
        (["Say"], 1),
    ]


def test_lists_in_csv_cells(tmp_path):
    text = 'path,question,answer\na.jpg,Q,"[""A"", ""B""]"\nb.jpg,Q,"[\'A\', \'B\']"\nc.jpg,Where?,"[0.1, 0.2]"\n'
    found = [text["messages"] for text in texts(read_conversations(write(tmp_path, "a.csv", text), split="train"))]
    assert found == [["Q", "A", "B"], ["Q", "A", "B"], ["Where?", "[0.1, 0.2]"]]


def test_coco_captions(tmp_path):
    write(tmp_path, "val2017/set/b.jpg")
    rows = read_conversations(write(tmp_path, "annotations/captions_val2017.json", CAPTIONS), split="train")
    assert [text["messages"][1:] for text in texts(rows)] == [["Café"], ["B", "B 2"], ["C"]]
    assert rows.root == str(tmp_path / "val2017")


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"question": "Q"}, "'Q' has no answer"),
        ({"messages": ["Q", "A", "R"]}, "'R' has no answer"),
        ({"answer": "A"}, "an answer but no question"),
        ({"caption": "A", "messages": ["Q", "A"]}, "several kinds of text"),
        ({"question": ["Q", "R"], "answer": ["A"]}, "2 questions and 1 answers"),
        ({"messages": [say("user", "Q"), say("user", "R")]}, "message 2 is from the user"),
        ({"messages": [say("tool", "Q")]}, "a message is"),
        ({"messages": ["Q", "A"], "kind": "question"}, "Did you mean 'questions'"),
        ({"caption": "A", "weight": -1}, "`weight` is -1"),
        ({"captoin": "A"}, "Did you mean 'caption'"),
        ({"text": "A"}, "has no column `caption`"),
    ],
)
def test_bad_text(tmp_path, record, message):
    with pytest.raises(ManifestError, match=message):
        read_conversations(write(tmp_path, "a.jsonl", json_lines({"path": "a.jpg", **record})), split="train")


@pytest.mark.parametrize(
    ("record", "column"),
    [
        ({"source": "web", "file_name": "a.jpg", "question": "Who?", "answer": "Me."}, "file_name"),
        ({"pictures": ["a.PNG", "b.png"], "messages": ["Who?", "Me."]}, "pictures"),
        ({"photo": "17", "caption": "A dog."}, "photo"),
    ],
)
def test_images_under_another_name_are_not_left_out_in_silence(tmp_path, record, column):
    path = write(tmp_path, "a.jsonl", json.dumps(record))
    with pytest.raises(ManifestError, match=f"no column 'path' for its images.*{{'path': '{column}'}}"):
        read_conversations(path, split="train")
    assert read_conversations(path, split="train", columns={"path": column}).columns["path"][0]
    assert not read_conversations(path, split="train", columns={"path": None}).columns["path"][0]
