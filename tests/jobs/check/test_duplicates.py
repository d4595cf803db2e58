import pytest

from mmpre.jobs.check.duplicates import find_duplicates
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.clips import read_clips


@pytest.fixture
def find(tmp_path):
    for name in ("a.mp4", "b.mp4", "e\u0301.mp4", "a.jpg"):
        (tmp_path / name).touch()
    (tmp_path / "link.mp4").symlink_to("a.mp4")

    def run(*lines, reader=read_clips):
        (tmp_path / "list.csv").write_text("\n".join(lines))
        others = {"test": reader(tmp_path / "list.csv", split="test")} if "split" in lines[0] else {}
        found = find_duplicates(reader(tmp_path / "list.csv", split="train"), others)
        return [(each.line, each.severity, each.kind) for each in found]

    return run


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("y,b.mp4,0,", None),
        ("y,a.mp4,0,5", None),
        ("x,a.mp4,0,", ("error", "duplicate_id")),
        ("x,b.mp4,0,", ("error", "duplicate_id")),
        ("x,a.mp4,0,5", ("warning", "duplicate_id")),
        ("y,link.mp4,0,", ("warning", "duplicate_file")),
        ("y,a.mp4,1,", ("warning", "conflicting_label")),
    ],
)
def test_repeats_within_a_split(find, second, expected):
    assert find("id,path,label,end_seconds", "x,a.mp4,0,", second) == ([(3, *expected)] if expected else [])


def test_a_file_without_ids_may_have_many_ranges_but_each_once(find):
    assert find("path,end_seconds", "a.mp4,1", "a.mp4,2", "a.mp4,2") == [(4, "error", "duplicate_id")]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("a.mp4", "a"),
        ("a.mp4", ".\\a.mp4"),
        ("a.mp4", "link.mp4"),
        ("\xe9.mp4", "e\u0301"),
        ("gone.mp4", "x/../gone.mp4"),
        ("s3://bucket/a.mp4", "s3://bucket/a"),
    ],
)
def test_a_leak_is_found_under_any_spelling(find, ours, theirs):
    assert find("path,split", f"{ours},train", f"{theirs},test", "b.mp4,train") == [(2, "error", "split_leak")]


def test_only_overlapping_ranges_leak(find):
    lines = ["a.mp4,0,5,train", "a.mp4,4,6,train", "a.mp4,20,,test", "a.mp4,5,9,test"]
    assert find("path,start_seconds,end_seconds,split", *lines) == [
        (2, "warning", "shared_file"),
        (3, "error", "split_leak"),
    ]


def test_an_image_with_other_captions_is_only_shared(find):
    lines = ["a.jpg,A cat.,train", "a.jpg,A pet.,train", "a.jpg,A pet.,test"]
    assert find("path,caption,split", *lines, reader=read_conversations) == [
        (2, "warning", "shared_file"),
        (3, "error", "split_leak"),
    ]
