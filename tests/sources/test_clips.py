import pytest

from mmpre.errors import ConfigError
from mmpre.sources.clips import read_clips
from tests.manifest_samples import values, write

KINETICS = "label,youtube_id,time_start,time_end,split\nyoga,absent,0,10,val\nair drumming,-3B32lodo2M,59,69,val\n"
UCF = "Hammering/v_Hammering_g08_c01.avi{}\nHammerThrow/v_HammerThrow_g08_c01.avi{}\n"


def test_folder_lists_keep_digits_as_text(tmp_path):
    found = values(read_clips(write(tmp_path, "train.csv", "007 30 3\n"), split="train"))
    assert (found["id"], found["frame_count"], found["label"]) == (["007"], [30], [3])


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.mp4,1\nb.mp4,\nc.mp4,0\n",
        "path,label\na.mp4,run\nb.mp4\nc.mp4,hop\n",
        "\na.mp4,run\nb.mp4,\nc.mp4,hop\n",
        '\n{"path": "a.mp4", "label": 1}\n{"path": "b.mp4"}\n{"path": "c.mp4", "label": 0}\n',
    ],
)
def test_a_blank_label_among_others_is_none(tmp_path, caplog, text):
    assert values(read_clips(write(tmp_path, "m.txt", text), split="train"))["label"] == [1, -1, 0]
    assert "m.txt:3: 'b.mp4' has no label" in caplog.text


def test_something_something(tmp_path):
    write(tmp_path, "labels.json", {"Holding something": "0", "Dropping something": "1"})
    entries = [{"id": "42", "label": "dropping a cup", "template": "Dropping [something]", "placeholders": ["a cup"]}]
    found = values(read_clips(write(tmp_path, "train.json", entries), split="train"))
    assert (found["id"], found["path"], found["label"]) == (["42"], ["42"], [1])
    found = values(read_clips(write(tmp_path, "test.json", [{"id": "43"}]), split="test"))
    assert (found["path"], found["label"]) == (["43"], [-1])


@pytest.mark.parametrize(
    "path", ["-3B32lodo2M_000059_000069", "val/air drumming/-3B32lodo2M_000059_000069", "air_drumming/-3B32lodo2M"]
)
def test_kinetics_finds_its_layout(tmp_path, path):
    write(tmp_path, f"{path}.mp4")
    found = values(read_clips(write(tmp_path, "val.csv", KINETICS), split="val"))
    assert (found["id"][1], found["path"][1], found["label"]) == ("-3B32lodo2M_000059_000069", path, [1, 0])
    assert found["start_seconds"] == [None, None]


def test_kinetics_in_other_layouts(tmp_path):
    path = write(tmp_path, "val.csv", KINETICS)
    rows = read_clips(path, split="val", path_template="{label_}/{youtube_id}-{time_start:03}.mkv")
    assert values(rows)["path"][1] == "air_drumming/-3B32lodo2M-059.mkv"
    untrimmed = {"path": "youtube_id", "start_seconds": "time_start", "end_seconds": "time_end"}
    assert values(read_clips(path, split="val", columns=untrimmed))["end_seconds"] == [10, 69]
    with pytest.raises(ConfigError, match="Did you mean 'youtube_id'"):
        read_clips(path, split="val", path_template="{youtube}")


def test_ucf101_training_and_test_lists_agree(tmp_path):
    train, test = (
        write(tmp_path, "trainlist01.txt", UCF.format(" 1", " 2")),
        write(tmp_path, "b.txt", UCF.format("", "")),
    )
    assert values(read_clips(train, split="train"))["label"] == [0, 1]
    assert values(read_clips(test, split="test"))["label"] == [0, 1]
    write(tmp_path, "classInd.txt", "1 Archery\r\n2 Hammering\r\n3 HammerThrow\r\n")
    rows = read_clips(test, split="test")
    assert (values(rows)["label"], rows.class_names[0]) == ([1, 2], "Archery")


def test_ucf101_lists_rewritten_from_zero(tmp_path, caplog):
    assert values(read_clips(write(tmp_path, "a.txt", UCF.format(" 0", " 1")), split="train"))["label"] == [0, 1]
    unclear = write(tmp_path, "a.txt", UCF.format(" 34", " 35"))
    assert values(read_clips(unclear, split="train", form="general"))["label"] == [34, 35]
    assert not caplog.records
    assert values(read_clips(unclear, split="train"))["label"] == [33, 34]
    assert "count from 1" in caplog.text
