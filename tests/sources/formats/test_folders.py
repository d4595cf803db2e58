import pytest
from PIL import Image

from mmpre.errors import ManifestError
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.clips import read_clips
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
    assert (found["path"], found["id"]) == ([["cafe\u0301.jpg"]], ["café.jpg"])


def test_an_empty_folder(tmp_path):
    with pytest.raises(ManifestError, match="holds no videos or folders of frames"):
        read_clips(tmp_path, split="train")


def animate(path, count=3):
    path.parent.mkdir(parents=True, exist_ok=True)
    first, *rest = (Image.new("RGB", (16, 16), (80 * number, 0, 0)) for number in range(count))
    first.save(path, save_all=True, append_images=rest)


def test_every_image_suffix_gives_a_row_and_other_files_are_reported(tmp_path, caplog):
    fill(tmp_path, "a.jpg", "b.avif", "c.HEIC", "d.jfif", "e.cr2", "f.cr2", "x/g.mp4", ".DS_Store")
    assert values(read_conversations(tmp_path, split="test"))["id"] == ["a.jpg", "b.avif", "c.HEIC", "d.jfif"]
    assert "left out, as they are not images: e.cr2 and more .cr2 files, x/g.mp4." in caplog.text


@pytest.mark.parametrize("suffix", ["gif", "GIF", "webp", "png", "apng", "avif"])
def test_animations_in_class_folders_are_clips(tmp_path, suffix, caplog):
    names = [f"{label}/{name}.{suffix}" for label in ("jump", "wave") for name in "abc"]
    for name in names:
        animate(tmp_path / name)
    found = values(read_clips(tmp_path, split="train"))
    assert (found["path"], found["label"]) == (names, [0, 0, 0, 1, 1, 1])
    assert "left out" not in caplog.text


def test_stills_and_previews_are_no_clips(tmp_path, caplog):
    for number in range(3):
        animate(tmp_path / f"frames/run/7/{number}.webp", count=1)
    animate(tmp_path / "frames/run/7/preview.gif")
    assert values(read_clips(tmp_path / "frames", split="train"))["path"] == ["run/7"]
    animate(fill(tmp_path, "videos/a.mp4") / "videos/a.gif")
    assert values(read_clips(tmp_path / "videos", split="test"))["path"] == ["a.mp4"]
    assert "not videos: a.gif." in caplog.text
