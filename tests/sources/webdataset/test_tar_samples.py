import json
import shutil

import pytest

from mmpre.errors import ConfigError, ManifestError
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.cleaning import write_cleaned
from mmpre.sources.clips import read_clips
from mmpre.sources.coco import read_instances
from mmpre.sources.problems import collect_problems
from mmpre.tasks.av_sync.av_clips import read_av_clips
from mmpre.tasks.referring_segmentation.references import read_referring
from tests.manifest_samples import TRIANGLE, TURNS, contents, tar_bytes, values, write, write_tar

CLIPS = {
    "a.cls": "3\n",
    "./v1.0/cafe\u0301.MP4": "C",
    "a.mp4": "A",
    "._a.mp4": "resource fork",
    "README": "",
    "./v1.0/cafe\u0301.json": {"Label": 1, "start_seconds": 0.5, "path": "/before/packing.mp4"},
    "b.webm": "B",
    "b.json": {"id": "own", "label": 9},
    "b.cls": "\ufeff2\r\n",
}
TALK = {
    "a.jpg": "A",
    "a.txt": "Un café,\r\n“noir”\n",
    "a.json": {"url": "x", "key": "a", "height": 4, "caption": "older"},
    "b.png": "B",
    "b.json": {"image": "coco/123.jpg", "conversations": TURNS},
    "c.10.jpg": "Z",
    "c.2.jpg": "Y",
    "c.json": ["Same?", "No"],
    "d.x.jpg": "X",
    "d.w.jpg": "W",
    "d.json": {"images": ["d.x.jpg", "w.jpg"], "question": "Which?", "answer": ["This", "That"]},
    "e.json": {"image": None, "messages": ["Hi", "Hello"]},
}
MASKS = {
    "a.jpg": "A",
    "a.mask.png": "M",
    "a.txt": "left one\nthe cup\n",
    "b.jpg": "B",
    "b.png": "N",
    "b.json": {"sentences": [{"sent": "dog"}]},
    "c.png": "C",
    "c.json": {"sentence": "cat", "segmentation": TRIANGLE},
}


def test_clips_take_labels_and_columns(tmp_path):
    rows = read_clips(write_tar(tmp_path, "s.tar", CLIPS), split="train")
    found = values(rows)
    assert found["id"] == ["s.tar/a", "s.tar/v1.0/café", "own"]
    assert found["path"] == ["s.tar/a.mp4", "s.tar/v1.0/café.MP4", "s.tar/b.webm"]
    assert (found["label"], found["start_seconds"]) == ([3, 1, 2], [None, 0.5, None])
    assert contents(rows) == [b"A", b"C", b"B"]


def test_side_files_know_a_clip_by_its_key(tmp_path):
    path = write_tar(tmp_path, "s.tar", {"test/p/1.mp4": "P", "test/q/1.mp4": "Q", "test/r/1.mp4": "R"})
    offsets = write(tmp_path, "o.csv", "path,offset_sec,vstart_sec\ntest/r/1,1,2\ntest/p/1,-1,2\n")
    rows = read_av_clips(path, split="test", offsets=offsets, exclude=write(tmp_path, "bad.txt", "test/q/1\n"))
    assert (values(rows)["offset_sec"], contents(rows)) == ([-1, 1], [b"P", b"R"])


def test_images_with_text(tmp_path):
    rows = read_conversations(write_tar(tmp_path, "s.tar", TALK), split="train")
    assert contents(rows) == [b"A", b"B", b"Y+Z", b"X+W", b""]
    assert [json.loads(text)["messages"] for text in values(rows)["text"]] == [
        ["Describe this image.", "Un café,\n“noir”"],
        ["<|image|>\nWhat?", "A café."],
        ["Same?", "No"],
        ["Which?", "This", "That"],
        ["Hi", "Hello"],
    ]


def test_images_with_masks(tmp_path):
    write_tar(tmp_path, "s.tar", MASKS)
    rows = read_referring(tmp_path, split="train")
    assert (contents(rows), contents(rows, "mask")) == ([b"A", b"B", b"C"], [b"M", b"N", b""])
    assert values(rows)["sentences"] == ['["left one","the cup"]', '["dog"]', '["cat"]']
    assert json.loads(values(rows)["segmentation"][2]) == TRIANGLE


def test_images_alone(tmp_path):
    assert contents(read_instances(write_tar(tmp_path, "s.tar", {"a.jpg": "A"}), split="test")) == [b"A"]


def test_columns_choose_members(tmp_path):
    path = write_tar(tmp_path, "s.tar", {"a.left.mp4": "L", "a.right.mp4": "R", "a.verb.txt": "4", "a.noun": "5"})
    with pytest.raises(ManifestError, match=r"s\.tar/a: the sample has several videos.*\{'path': 'left\.mp4'\}"):
        read_clips(path, split="train")
    rows = read_clips(path, split="train", columns={"path": "right.mp4", "label": "verb.txt"})
    assert (contents(rows), values(rows)["label"]) == ([b"R"], [4])
    with pytest.raises(ManifestError, match=r"a\.noun is not read as text"):
        read_clips(path, split="train", columns={"path": "right.mp4", "label": "noun"})


@pytest.mark.parametrize(
    ("reader", "members", "message"),
    [
        (read_clips, [("b.cls", "1"), ("b.jpg", "")], r"b: the sample has no video, only \['cls', 'jpg'\]"),
        (read_clips, [("b.mp4", ""), ("b.mp4", "")], r"b: the tar holds 'b\.mp4' twice"),
        (read_clips, [("b.mp4", ""), ("b.json", "{")], r"b: b\.json cannot be read as JSON"),
        (read_clips, [("b.mp4", ""), ("b.json", [1])], r"b: b\.json holds \[1\], not an object"),
        (read_clips, [("b.mp4", ""), ("b.cls", b"\x80\x02K\x01\0.")], r"b: b\.cls is not text"),
        (read_clips, [("b.mp4", ""), ("b.cls", "1.5")], r"b\.mp4: the label '1\.5' is not a whole number"),
        (read_conversations, [("b.json", {"conversations": TURNS})], "b: the sample has no image"),
        (read_conversations, [("b.json", {"image": "b.jpg", "caption": "B"})], "b: the sample has no image"),
        (read_conversations, [("b.jpg", ""), ("b.json", {"images": ["p", "q"]})], "b: the sample's JSON lists 2"),
        (read_conversations, [("b.0.jpg", ""), ("b.1.jpg", "")], r"b\.0\.jpg: the prompt .* has no answer"),
        (read_referring, [("b.jpg", ""), ("b.txt", "it")], r"b\.jpg: the row has no mask"),
    ],
)
def test_a_bad_sample_is_named_by_shard_and_key(tmp_path, reader, members, message):
    write_tar(tmp_path, "s-0.tar", {"a.mp4": "", "a.jpg": "", "a.mask.png": "", "a.cls": "0", "a.txt": "A"})
    write_tar(tmp_path, "s-1.tar", members)
    with pytest.raises(ManifestError, match=rf"s-\{{0\.\.1\}}\.tar:2: s-1\.tar/{message}"):
        reader(tmp_path / "s-{0..1}.tar", split="train")


def test_the_names_of_tars_give_splits_where_they_differ(tmp_path):
    for name, label in {"k4-train-0.tar": "run", "k4-train-1.tar": "hop", "val/0.tar": "run"}.items():
        write_tar(tmp_path, name, {"a.mp4": name, "a.cls": label})
    for manifest in (tmp_path, tmp_path / "**/*.tar"):
        rows = read_clips(manifest, split="validation")
        assert (contents(rows), values(rows)["label"], rows.lines.tolist()) == ([b"val/0.tar"], [1], [3])
    assert len(read_clips(tmp_path / "k4-train-*.tar", split="validation")) == 2


def test_a_folder_with_media_of_its_own_ignores_its_tars(tmp_path, caplog):
    write_tar(tmp_path, "download.tar", CLIPS)
    write(tmp_path, "a.mp4")
    assert values(read_clips(tmp_path, split="train"))["path"] == ["a.mp4"]
    assert "its tars are ignored" in caplog.text


def test_any_manifest_can_name_members(tmp_path):
    write_tar(tmp_path, "s.tar", CLIPS)
    write(tmp_path, "unpacked.tar/d.mp4", "D")
    path = write(tmp_path, "m.csv", "path\ns.tar/./b.webm\nunpacked.tar/d.mp4\ns.tar/e.mp4\ns.tar/a.mp4\n")
    with collect_problems() as problems:
        assert contents(read_clips(path, split="train")) == [b"B", b"D", b"A"]
    assert [(problem.line, problem.cause) for problem in problems] == [(4, "s.tar has no media file 'e.mp4'.")]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json"])
@pytest.mark.parametrize(
    ("reader", "members"), [(read_clips, CLIPS), (read_conversations, TALK), (read_referring, MASKS)]
)
def test_a_cleaned_copy_leads_into_the_tars_and_can_move_with_them(tmp_path, reader, members, suffix):
    write(tmp_path, "old/data/s.tar", tar_bytes({"0.cls": "1", **members}))
    with collect_problems() as problems:
        rows = reader(tmp_path / "old/data/*.tar", split="train")
    assert [problem.line for problem in problems] == [1]
    with pytest.raises(ConfigError, match="not a tar"):
        write_cleaned(rows, [1], tmp_path / "clean.tar")
    write_cleaned(rows, [1, 3], tmp_path / f"old/clean.{suffix}")
    expected = {name: column[:1] + column[2:] for name, column in {**values(rows), "bytes": contents(rows)}.items()}
    shutil.move(tmp_path / "old", tmp_path / "new")
    cleaned = reader(tmp_path / f"new/clean.{suffix}", split="train")
    assert {**values(cleaned), "bytes": contents(cleaned)} == expected
