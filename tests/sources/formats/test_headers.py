import json

import numpy as np
import pytest

from mmpre.errors import ManifestError
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.clips import read_clips
from tests.manifest_samples import values, write

SEGMENTS = """# Segments
# two rows
# YTID, start_seconds, end_seconds, positive_labels
--aaaaaaaaa, 0.000, 10.000, "/m/01,/m/02"
bbbbbbbbbbb, 20.000, 30.000, "/m/03"
"""


@pytest.mark.parametrize("cell", ['"# of people?"', "# of people?"])
def test_a_cell_that_begins_like_a_comment_is_a_row(tmp_path, caplog, cell):
    rows = read_conversations(write(tmp_path, "a.csv", f"question,answer,path\n{cell},2,a.jpg\n"), split="train")
    assert json.loads(rows.cells(0)["text"])["messages"] == ["# of people?", "2"]
    assert not caplog.records


@pytest.mark.parametrize("text", ['path,label\n"# 1.mp4",1\n# b.mp4,2\n', '"# 1.mp4" 1\nc.mp4 1\n# b.mp4 2\n'])
def test_a_comment_among_the_rows_gets_a_warning(tmp_path, caplog, text):
    paths = values(read_clips(write(tmp_path, "a.csv", text), split="train"))["path"]
    assert paths[0] == "# 1.mp4"
    assert "b.mp4" not in "".join(paths)
    assert ":3: '# b.mp4" in caplog.text


@pytest.mark.parametrize("delimiter", ", \t;")
def test_numpys_header(tmp_path, delimiter):
    rows, header = [["a.mp4", "3", "train"], ["b.mp4", "4", "val"]], delimiter.join(["path", "label", "split"])
    np.savetxt(tmp_path / "a.txt", rows, fmt="%s", delimiter=delimiter, header=header)
    found = values(read_clips(tmp_path / "a.txt", split="val"))
    assert (found["path"], found["label"]) == (["b.mp4"], [4])


@pytest.mark.parametrize("columns", [None, {"path": "YTID"}])
def test_audiosets_segments(tmp_path, caplog, columns):
    found = values(read_clips(write(tmp_path, "a.csv", SEGMENTS), split="train", columns=columns))
    assert (found["path"], found["end_seconds"]) == (["--aaaaaaaaa", "bbbbbbbbbbb"], [10, 30])
    assert "the column 'positive_labels' is ignored. It seems to hold multi-label data" in caplog.text


@pytest.mark.parametrize("text", ["# video list\na.mp4 3\n", "# file,class\na.mp4,3\n", "# dir frames label\na 9 3\n"])
def test_other_comments_leave_a_list_as_it_is(tmp_path, text):
    rows = read_clips(write(tmp_path, "a.txt", text), split="train")
    assert (values(rows)["label"], rows.layout.has_header) == ([3], False)


def test_a_title_above_a_commented_header(tmp_path):
    path = write(tmp_path, "a.csv", "My clips,,\n,,\n# path,label,split\na.mp4,3,train\nb.mp4,4,val\n")
    assert values(read_clips(path, split="val"))["label"] == [4]


def test_clock_times(tmp_path):
    text = "path,start_seconds,end_seconds\na.mp4,0:05,01:02.5\nb.mp4,90:00,1:30:01\nc.mp4,0 days 00:00:03,\n"
    found = values(read_clips(write(tmp_path, "a.csv", text), split="train"))
    assert (found["start_seconds"], found["end_seconds"]) == ([5, 5400, 3], [62.5, 5401, None])


@pytest.mark.parametrize(
    "document",
    [
        {"path": {"0": "a.mp4"}, "label": {"0": 1}},
        {"0": {"path": "a.mp4", "label": 1}},
        {"columns": ["path"], "index": [0], "data": [["a.mp4"]]},
    ],
)
def test_pandas_other_orientations_are_named(tmp_path, document):
    with pytest.raises(ManifestError, match=r'pandas.*orient="records"'):
        read_clips(write(tmp_path, "a.json", document), split="train")
