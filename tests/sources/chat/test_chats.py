import json

import pytest

from mmpre.errors import ManifestError
from mmpre.sources.chat.chats import read_chats
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.chat.dialects import Audio, Image, Turn, Video
from tests.manifest_samples import json_lines, write

URI = "data:image/png;base64,AAAA"


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def asking(*parts, **columns):
    return {"messages": [say("user", list(parts)), say("assistant", "A")], **columns}


def conversation(folder, record):
    path = write(folder, "a.jsonl", json_lines(record))
    _, [chat] = read_chats(path, lambda chat: chat, split="train", root=None, columns=None, prompt="Say")
    [only] = chat.conversations
    return only


def row(folder, record, **options):
    cells = read_conversations(write(folder, "a.jsonl", json_lines(record)), split="train", **options).cells(0)
    return {"path": cells["path"], **json.loads(cells["text"])}


@pytest.mark.parametrize(
    "record",
    [
        {
            "image": "a.jpg",
            "video": ["b.mp4"],
            "conversations": [{"from": "human", "value": "<video>Q<image>"}, {"from": "gpt", "value": "A"}],
        },
        {"images": ["a.jpg"], "videos": ["b.mp4"], "messages": [say("user", "<video>Q<image>"), say("assistant", "A")]},
        asking({"type": "video", "path": "b.mp4"}, {"type": "text", "text": "Q"}, {"type": "image"}, images=["a.jpg"]),
        asking({"video": "file://b.mp4"}, "Q", {"type": "image_url", "image_url": {"url": "a.jpg"}}),
        asking({"type": "video", "value": "b.mp4"}, "Q", {"type": "image", "url": "a.jpg"}, image="a.jpg"),
        {"prompt": [say("user", "<video>Q<image>", images=["a.jpg"])], "completion": "A", "video": "b.mp4"},
        {"prompt": "<video>Q<image>", "completion": "A", "video": "b.mp4", "image": "a.jpg"},
    ],
)
def test_the_dialects_give_the_same_turns(tmp_path, caplog, record):
    found = conversation(tmp_path, record)
    assert found.turns == (Turn("user", (Video("b.mp4"), "Q", Image("a.jpg")), 0), Turn("assistant", ("A",), 1))
    assert not found.unplaced
    assert not caplog.records


@pytest.mark.parametrize(
    ("record", "media"),
    [
        (asking({"type": "video", "video": "a.mp4", "video_start": 1, "video_end": 2.5}), [Video("a.mp4", (), 1, 2.5)]),
        (asking({"type": "video", "video_end": 2}, videos=["a.mp4"]), [Video("a.mp4", end_seconds=2)]),
        (asking({"type": "video", "video": ["1.jpg", "2.jpg"]}), [Video(frames=("1.jpg", "2.jpg"))]),
        (asking("<video>", videos=[["1.jpg", "2.jpg"]]), [Video(frames=("1.jpg", "2.jpg"))]),
        (asking("<audio>", audios=["a.wav", "b.wav"]), [Audio("a.wav"), Audio("b.wav")]),
        (
            asking({"type": "input_audio", "input_audio": {"data": "AA", "format": "wav"}}),
            [Audio("data:audio/wav;base64,AA")],
        ),
        (asking({"type": "image", "image": URI}, {"type": "image"}, images=["b.jpg"]), [Image(URI), Image("b.jpg")]),
    ],
)
def test_references_are_kept(tmp_path, record, media):
    assert conversation(tmp_path, record).media == media


@pytest.mark.parametrize(
    ("record", "messages"),
    [
        (asking("<image>Q", system="In French.", images=["a.jpg"]), ["In French.\n\n<|image|>Q", "A"]),
        ({"system": "S", "messages": [say("system", "S"), "Q", "A"]}, ["S\n\nQ", "A"]),
        ({"system": "S", "prompt": "P", "question": "Q", "answer": "A"}, ["S\n\nP\n\nQ", "A"]),
        (asking("Q", prompt="P"), ["P\n\nQ", "A"]),
        (asking("Q", prompt="Q"), ["Q", "A"]),
        ({"image": "a.jpg", "messages": ["Q", "![chart](<image>) <video>"]}, ["Q", "![chart](<image>) <video>"]),
        ({"text": "Once <image>"}, ["Once <image>"]),
    ],
)
def test_text_reaches_the_messages(tmp_path, record, messages):
    found = row(tmp_path, record)
    assert (found["messages"], "fault" in found) == (messages, False)


def test_an_image_inside_the_content(tmp_path):
    found = row(tmp_path, asking({"type": "image", "image": "a.jpg"}, {"type": "text", "text": "Q", "image": None}))
    assert (found["path"], found["messages"]) == (["a.jpg"], ["<|image|>Q", "A"])


@pytest.mark.parametrize(("flag", "weight"), [({"loss": False}, 0), ({"weight": 0}, 0), ({"weight": "0.5"}, 0.5)])
def test_a_turns_weight(tmp_path, flag, weight):
    turns = ["Q", say("assistant", "Five.", **flag), say("user", "R", loss=None), say("assistant", "Four.", loss=True)]
    assert row(tmp_path, {"messages": turns})["weights"] == [[weight, 1]]


@pytest.mark.parametrize(
    ("record", "fault"),
    [
        (asking("<video>Q", videos=["a.mp4"]), "names the video 'a.mp4'"),
        ({"video": "a.mp4", "caption": "A"}, "names the video 'a.mp4'"),
        (asking({"type": "audio", "audio": "a.wav"}, image="a.jpg"), "names the audio 'a.wav'"),
        (asking("<video>Q"), "has a <video> tag"),
        (asking("<image>Q"), "but no image"),
        (asking("Q", clip="a.mp4"), "its column `clip` names a file"),
        ({"image": "a.jpg", "messages": ["Q", say("assistant", [{"type": "image"}])]}, "an answer holds an image"),
    ],
)
def test_media_that_molmo_lacks_is_a_fault_of_the_row(tmp_path, record, fault):
    assert fault in row(tmp_path, record)["fault"]


@pytest.mark.parametrize(
    ("record", "columns"),
    [
        (asking("<image>"), {"path": None}),
        (asking("<video>"), {"videos": None}),
        (asking("Q", clip="a.mp4"), {"clip": None}),
    ],
)
def test_the_remedy_for_a_fault_gives_the_text_alone(tmp_path, record, columns):
    assert repr(columns) in row(tmp_path, record)["fault"]
    found = row(tmp_path, record, columns=columns)
    assert (found["messages"], "fault" in found) == ([*record["messages"][0]["content"], "A"], False)


def test_other_keys_are_refused_or_reported(tmp_path, caplog):
    row(tmp_path, {"messages": [say("user", [{"text": "Q", "lang": "en"}], name="Al", loss=True), "A"]})
    assert all(f"'messages.{key}' is ignored" in caplog.text for key in ("lang", "name", "loss"))
    with pytest.raises(ManifestError, match="has `tool_calls`"):
        row(tmp_path, {"messages": ["Q", say("assistant", "A", tool_calls=[{"id": 1}])]})


@pytest.mark.parametrize("cell", ["['a dog' 'a cat']", "['a dog'\n 'a cat']"])
def test_an_array_as_pandas_saves_it(tmp_path, cell):
    rows = read_conversations(write(tmp_path, "a.csv", f'path,caption\na.jpg,"{cell}"\n'), split="train")
    assert json.loads(rows.cells(0)["text"])["messages"][1:] == ["a dog", "a cat"]


def test_printed_arrays_of_messages_and_shortened_ones(tmp_path):
    cell = "[{'role': 'user', 'content': array([{'text': '1 2'}], dtype=object)}\n {'role': 'gpt', 'content': 'A'}]"
    rows = read_conversations(write(tmp_path, "a.csv", f'id,messages\n1,"{cell}"\n'), split="train")
    assert json.loads(rows.cells(0)["text"])["messages"] == ["1 2", "A"]
    with pytest.raises(ManifestError, match=r":2: .*printed in part"):
        read_conversations(write(tmp_path, "a.csv", "path,caption\na.jpg,['a' 'b' ... 'z']\n"), split="train")
