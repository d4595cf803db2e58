import math

import pytest

from mmpre.errors import ConfigError, ManifestError
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.clips import read_audio_files, read_clips, read_images
from mmpre.sources.coco import read_instances
from mmpre.sources.keep import keeping
from tests.manifest_samples import COCO, contents, json_lines, values, write, write_tar


def read(reader, manifest, *names, split="train", **files):
    with keeping(dict.fromkeys(names, "") | files):
        return reader(manifest, split=split)


@pytest.mark.parametrize(
    ("cells", "expected", "kind"),
    [
        (["1", "-2"], [1, -2], "int64"),
        (["1", "2.5e-1"], [1, 0.25], "double"),
        (["1", "NA"], [1, None], "double"),
        (["1,500", "2"], [1.5, 2], "double"),
        (["True", "false"], [True, False], "bool"),
        (["007", "12"], ["007", "12"], "large_string"),
        (["9007199254740993", ""], ["9007199254740993", ""], "large_string"),
        (["[music]", "[1]"], ["[music]", "[1]"], "large_string"),
        (["NA", "none"], ["NA", "none"], "large_string"),
        (["['a', 'b']", ""], [["a", "b"], []], "large_list<item: large_string>"),
    ],
)
def test_a_column_of_a_text_file_has_one_type(tmp_path, cells, expected, kind):
    path = write(tmp_path, "m.csv", "path;My Value\n" + "".join(f"a.mp4;{cell}\n" for cell in cells))
    rows = read(read_clips, path, "my_value")
    assert (values(rows)["my_value"], str(rows.schema.field("my_value").type)) == (expected, kind)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12", "3"], ["12", "3"]),
        ([12, "a"], ["12", "a"]),
        ([math.nan, "a"], ["", "a"]),
        (["a", ["b", "c"]], [["a"], ["b", "c"]]),
        ([{"a": 1}, None], ['{"a": 1}', ""]),
    ],
)
def test_a_column_of_json_has_one_type(tmp_path, cells, expected):
    path = write(tmp_path, "m.json", [{"path": "a.mp4", "x": cell} for cell in cells])
    assert values(read(read_clips, path, "x"))["x"] == expected


def test_all_splits_decide_type_and_shape(tmp_path):
    path = write(tmp_path, "m.csv", 'path,split,code,tags\na.mp4,val,007,"[1,2,3]"\nb.mp4,train,12,[4]\n')
    taken = read(read_clips, path, "code", "tags").take([0])
    assert (taken["code"].tolist(), taken["tags"].tolist()) == (["12"], [[4, 0, 0]])


def test_the_side_files_of_a_tar(tmp_path):
    members = {"a.wav": "A", "a.txt": "12 dogs", "a.snr.txt": "0.5\n", "a.json": {"zip": "12"}, "a.clean.flac": "C"}
    rows = read(read_audio_files, write_tar(tmp_path, "s.tar", members), "caption", "snr", "zip", clean="audio")
    assert [rows.cells(0)[name] for name in ("caption", "snr", "zip")] == ["12 dogs", 0.5, "12"]
    assert (contents(rows), contents(rows, "clean")) == ([b"A"], [b"C"])


def test_the_keys_of_coco_images(tmp_path):
    path = write(tmp_path, "m.json", COCO | {"images": [image | {"license": image["id"]} for image in COCO["images"]]})
    assert values(read(read_instances, path, "license"))["license"] == [7, 8, 9]


def test_a_column_that_the_reader_uses_or_makes(tmp_path):
    path = write(tmp_path, "m.jsonl", json_lines({"path": "a.jpg", "caption": "A kite.", "text": "Other"}))
    assert values(read(read_conversations, path, "caption"))["caption"] == ["A kite."]
    with pytest.raises(ConfigError, match="the reader makes one of that name"):
        read(read_conversations, path, "text")


def test_a_kept_column_is_not_taken_for_a_slip(tmp_path):
    path = write(tmp_path, "m.csv", "path,splat\na.jpg,1\n")
    with pytest.raises(ManifestError, match="Did you mean 'split'"):
        read(read_images, path)
    assert values(read(read_images, path, "splat"))["splat"] == [1]
