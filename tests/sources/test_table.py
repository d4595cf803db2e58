import pytest

from mmpre.errors import ConfigError, ManifestError
from mmpre.sources.clips import read_clips
from mmpre.sources.problems import collect_problems
from tests.manifest_samples import json_lines, values, write

RECORDS = [{"path": 7, "Label": 1, "end_seconds": 2.5}, {"path": "b", "id": "B", "Label": "0"}]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.json", RECORDS), ("a.json", {"version": 1, "clips": RECORDS}), ("a.txt", json_lines(*RECORDS))],
)
def test_json_forms(tmp_path, name, content):
    found = values(read_clips(write(tmp_path, name, content), split="test"))
    assert (found["id"], found["path"], found["label"]) == (["7", "B"], ["7", "b"], [1, 0])
    assert found["end_seconds"] == [2.5, None]


def test_splits_aliases_and_root(tmp_path):
    path = write(tmp_path, "a.csv", "path,split\na,train\nb,Val\n/c,validation\ns3://d/e,valid\n")
    rows = read_clips(path, split="val")
    assert rows.take([0, 1, 2])["path"].tolist() == [f"{tmp_path}/b", "/c", "s3://d/e"]
    assert rows.where(0) == f"{path}:3"
    assert read_clips(path, split="train", root="media").take([0])["path"].tolist() == ["media/a"]
    with pytest.raises(ManifestError, match=r"no rows in the split 'test', only in \['Val', 'train'"):
        read_clips(path, split="test")
    with pytest.raises(ConfigError, match="Did you mean 'train'"):
        read_clips(path, split="trian")


def test_rows_of_another_split_are_announced(tmp_path, caplog):
    assert len(read_clips(write(tmp_path, "a.csv", "path,split\na,train\nb,holdout\n"), split="train")) == 1
    assert "split 'holdout' are in none of" in caplog.text


def test_column_mapping(tmp_path):
    path = write(tmp_path, "a.csv", "Title\nClip Name,path,kind\na,wrong,3\n")
    found = values(read_clips(path, split="train", columns={"path": "clip name", "label": 3}))
    assert (found["path"], found["label"]) == (["a"], [3])
    with pytest.raises(ManifestError, match=r"no column 'knd'\. Did you mean 'kind'"):
        read_clips(path, split="train", columns={"label": "knd"})
    with pytest.raises(ConfigError, match="Did you mean 'label'"):
        read_clips(path, split="train", columns={"lable": "kind"})
    bare = write(tmp_path, "b.csv", "3,x,a.mp4\n")
    assert values(read_clips(bare, split="train", columns={"path": 3, "label": 1}))["label"] == [3]


def test_a_mistyped_optional_column_is_not_ignored(tmp_path):
    path = write(tmp_path, "a.csv", "path,spilt,idx\na,test,0\n")
    with pytest.raises(ManifestError, match=r"'spilt'\. Did you mean 'split'"):
        read_clips(path, split="train")
    assert len(read_clips(path, split="train", columns={"split": None})) == 1


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("5\t2", r"ends at 2\.0 s, not after its start at 5\.0 s"),
        ("\t0", "not after its start"),
        ("-1\t2", r"starts at -1\.0 s"),
        ("1,500\t", "thousands or for decimals"),
        ("0,5\t\nb\t1.500\t", "thousands or for decimals"),
        ("1_0\t", "not a number"),
        ("inf\t", "not a number"),
        ("1:75\t", "not a number"),
    ],
)
def test_bad_times(tmp_path, cells, message):
    with pytest.raises(ManifestError, match=message):
        read_clips(write(tmp_path, "a.tsv", f"path\tstart_seconds\tend_seconds\na\t{cells}\n"), split="train")


def test_problems_are_collected_and_their_rows_left_out(tmp_path):
    text = (
        "path,label,split,start_seconds,end_seconds\ngood,1,train,,\na,1O,train,,\nb,1,train,3,2\nc,1,trian,,\n"
        ",1,train,,\nd,1,train,1,2,3\ne,1,train,soon,\nother,x,test,,\nfine,2,train,,\n"
    )
    path = write(tmp_path, "a.csv", text)
    with collect_problems() as problems:
        rows = read_clips(path, split="train")
        read_clips(path, split="train")
    assert (values(rows)["path"], rows.lines.tolist()) == (["good", "fine"], [2, 10])
    kinds = ["bad_label", "bad_range", "bad_split", "bad_path", "bad_row", "bad_number"]
    assert [(problem.line, problem.kind) for problem in problems] == list(enumerate(kinds, 3))
    assert (problems[2].path, problems[2].remedy) == ("c", "Did you mean 'train'?")
    with pytest.raises(ManifestError):
        read_clips(path, split="train")


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("path,subset\na,train\nb,Val\n", {"split": "subset"}),
        ("path,class\na,cat\n", {"label": "class"}),
        ("path,vehicle\na,train\nb,bus\n", None),
        ("path,split,label,subset,class\na,train,0,train,1\nb,train,0,test,1\n", None),
    ],
)
def test_a_column_that_stands_in_for_an_absent_one_gets_a_warning(tmp_path, caplog, text, meant):
    path = write(tmp_path, "a.csv", text)
    read_clips(path, split="train")
    assert [message.partition("`columns` to ")[2] for message in caplog.messages] == ([f"{meant}."] if meant else [])
    caplog.clear()
    read_clips(path, split="train", columns=dict.fromkeys(meant or ()))
    assert not caplog.messages
