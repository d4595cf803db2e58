import pytest

from mmpre.errors import ManifestError
from mmpre.sources.clips import read_clips
from mmpre.sources.conversations import read_conversations
from tests.manifest_samples import values, write


def fill(folder, *names):
    for name in names:
        write(folder, name)
    return folder


def test_a_flat_folder_skips_what_is_no_video(tmp_path):
    fill(tmp_path, "b.MP4", "a.webm", "._a.webm", "notes.txt", "poster.jpg", "__MACOSX/c.mp4")
    (tmp_path / "loop").symlink_to(tmp_path)
    found = values(read_clips(tmp_path, split="test"))
    assert (found["path"], found["label"]) == (["a.webm", "b.MP4"], [-1, -1])


def test_classes_are_numbered_over_all_splits(tmp_path):
    rows = read_clips(fill(tmp_path, "train/ant/1.mp4", "train/bee/2.mp4", "val/bee/x/3.mp4"), split="validation")
    assert (values(rows)["path"], values(rows)["label"], rows.class_names) == (["val/bee/x/3.mp4"], [1], ("ant", "bee"))


def test_folders_of_frames(tmp_path):
    fill(tmp_path, "run/007/img_1.jpg", "run/007/img_2.jpg", "hop/8/img_1.jpg")
    found = values(read_clips(tmp_path, split="train"))
    assert (found["path"], found["label"]) == (["hop/8", "run/007"], [0, 1])


def test_listed_names_open_as_they_are_but_ids_are_composed(tmp_path):
    found = values(read_conversations(fill(tmp_path, "cafe\u0301.jpg"), split="test"))
    assert (found["path"], found["id"]) == (["cafe\u0301.jpg"], ["café.jpg"])


def test_an_empty_folder(tmp_path):
    with pytest.raises(ManifestError, match="holds no videos or folders of frames"):
        read_clips(tmp_path, split="train")
