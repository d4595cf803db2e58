import ast
import re

import pytest

from mmpre.errors import ManifestError
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.clips import read_clips
from mmpre.sources.coco import read_instances
from mmpre.tasks.av_sync.av_clips import read_av_clips
from mmpre.tasks.referring_segmentation.references import read_referring
from tests.manifest_samples import SAMPLES, json_lines, write, write_sample, write_tar


def remedy(message):
    """The last mapping that a message proposes for `columns`."""
    return ast.literal_eval(re.findall(r"\{'[^{}]*\}", message)[-1])


def test_every_column_is_used_or_ignored(tmp_path, caplog):
    path = write(tmp_path, "a.csv", "name,folder,label,notes,duration,width\na,b,1,fine,3.5,640\n")
    use = read_clips(path, split="train", path_template="{folder}/{name}.mp4", columns={"label": None}).column_use
    assert (use.used, list(use.ignored)) == (["name", "folder"], ["label", "notes", "duration", "width"])
    assert not caplog.records


@pytest.mark.parametrize("name", SAMPLES)
def test_published_formats_get_no_warning_of_columns(tmp_path, caplog, name):
    reader, path = write_sample(tmp_path, name)
    assert reader(path, split="train").column_use.used
    assert "ignored" not in caplog.text


@pytest.mark.parametrize(
    ("header", "cells", "named"),
    [
        ("start_timestamp,stop_timestamp", "00:00:01,00:00:02", ["start_timestamp", "stop_timestamp"]),
        ("start_seconds,duration", "1,2", ["duration"]),
        ("startTime,clip_end,start_frame", "1,2,3", ["starttime", "clip_end", "start_frame"]),
        ("verb_class,audio_file", "1,a.wav", ["verb_class", "audio_file"]),
    ],
)
def test_a_column_that_may_matter_gets_a_warning(tmp_path, caplog, header, cells, named):
    read_clips(write(tmp_path, "a.csv", f"path,{header}\na.mp4,{cells}\n"), split="train")
    assert re.findall(r"the column '(\w+)' is ignored", caplog.text) == named


@pytest.mark.parametrize(
    ("reader", "record", "expected"),
    [
        (read_clips, {"n": 1, "title": "A b", "video": "a.mp4", "label": 1}, {"path": "a.mp4"}),
        (read_clips, {"title": "A b", "video_id": "x1", "label": 1}, {"path": "x1"}),
        (read_clips, {"file": "a.mp4", "lable": 1}, {"path": "a.mp4", "label": 1}),
        (read_clips, {"video": "a.mp4", "class": 2}, {"path": "a.mp4", "label": 2}),
        (read_clips, {"path": "a.mp4", "start_time": "0:01", "stop": 2}, {"start_seconds": 1, "end_seconds": 2}),
        (read_clips, {"path": "a.mp4", "depth": "a.png"}, {"path": "a.mp4"}),
        (read_av_clips, {"speaker": "Al", "wav": "a.mp4"}, {"path": "a.mp4"}),
        (read_instances, {"n": 1, "file_name": "a.jpg"}, {"path": "a.jpg"}),
        (read_referring, {"image": "a.jpg", "text": "a cat", "seg": "m.png"}, {"path": "a.jpg", "mask": "m.png"}),
        (read_conversations, {"file_name": "a.jpg", "text": "A dog."}, {"path": ["a.jpg"]}),
        (read_conversations, {"n": 1, "image": "a.jpg", "alt": "A dog."}, {"path": ["a.jpg"]}),
        (read_conversations, {"n": 1, "body": "Some prose."}, {"path": []}),
        (read_conversations, {"image": "a.jpg", "caption": "A", "messages": ["Q", "A"]}, {"path": ["a.jpg"]}),
        (read_conversations, {"messages": ["Q", "A"], "history": [["P", "B"]]}, {"path": []}),
    ],
)
def test_following_the_remedies_ends_in_the_right_row(tmp_path, caplog, reader, record, expected):
    path, columns = write(tmp_path, "a.jsonl", json_lines(record)), None
    for _ in record:
        caplog.clear()
        try:
            rows = reader(path, split="train", columns=columns)
        except ManifestError as error:
            columns = remedy(str(error).partition(", or to {")[0])
            continue
        if not caplog.records:
            break
        columns = remedy(caplog.records[0].message)
    assert columns
    rows = reader(path, split="train", columns=columns)
    assert rows.cells(0).items() >= expected.items()
    assert "fault" not in rows.cells(0).get("text", "")


@pytest.mark.parametrize(("reader", "kinds"), [(read_conversations, ("jpg", "txt")), (read_clips, ("mp4", "cls"))])
def test_dots_in_the_keys_of_a_tar_are_named(tmp_path, reader, kinds):
    path = write_tar(tmp_path, "a.tar", {f"{key}.{kind}": "1" for key in ("bay 2.0", "hill v1.5") for kind in kinds})
    with pytest.raises(ManifestError, match="without dots in its keys"):
        reader(path, split="train")


def test_a_tars_other_members_are_listed(tmp_path, caplog):
    path = write_tar(tmp_path, "a.tar", {"a.mp4": "", "a.cls": "1", "a.npy": "", "a.wav": ""})
    assert list(read_clips(path, split="train").column_use.ignored) == ["KEY.npy", "KEY.wav"]
    assert ["KEY.wav" in record.message for record in caplog.records] == [True]
