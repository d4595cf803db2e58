import numpy as np
import pytest
from PIL import Image

from mmpre import ConfigError, MediaError, media
from mmpre.media.opener import open_clip
from mmpre.media.video.frame_folders import ImageClip
from tests.media import marked


def fill(folder, template, numbers):
    for number in numbers:
        Image.fromarray(marked.picture(number)).save(folder / template.format(number), quality=90)
    return folder


@pytest.mark.parametrize(
    ("template", "first"), [("img_{:05}.jpg", 1), ("img_{:05}.jpg", 0), ("f{}.jpg", 3), ("{:03}.png", 1)]
)
def test_frames_come_in_natural_order(tmp_path, template, first):
    fill(tmp_path, template, range(first, first + 12))
    (tmp_path / "notes.txt").write_text("x")
    (tmp_path / "._f1.jpg").write_text("x")
    info = media.probe(tmp_path)
    assert (info.num_frames, info.height, info.width, info.has_audio) == (12, 48, 80, False)
    frames = media.read_frames(tmp_path, [11, 0, 9])
    assert [marked.bar_code(frame) - first for frame in frames] == [11, 0, 9]
    np.testing.assert_array_equal(frames[1], Image.open(tmp_path / template.format(first)))


def test_a_template_picks_its_own_frames(tmp_path):
    fill(fill(tmp_path, "x_{:02}.jpg", [1, 2, 3]), "y_{:02}.jpg", [1, 2])
    assert open_clip(tmp_path, template="y_{:02d}.jpg").info.num_frames == 2
    with pytest.raises(ConfigError, match="needs one place for a number"):
        open_clip(tmp_path, template="y_%02d.jpg")


def test_missing_and_damaged_frames_are_named(tmp_path):
    fill(tmp_path, "img_{:05}.jpg", [1, 2, 4, 5, 6])
    data = (tmp_path / "img_00002.jpg").read_bytes()
    (tmp_path / "img_00002.jpg").write_bytes(data[:-100])
    (tmp_path / "img_00004.jpg").write_bytes(b"")
    (tmp_path / "img_00005.jpg").write_bytes(data[:-300] + data[-2:])
    for number, kind in {1: "truncated", 2: "missing", 3: "empty", 4: "corrupt"}.items():
        with pytest.raises(MediaError, match=f"img_0000{number + 1}.jpg") as caught:
            media.read_frames(tmp_path, [number])
        assert caught.value.kind == kind
    assert marked.bar_code(media.read_frames(tmp_path, [5])[0]) == 6


def test_an_empty_folder(tmp_path):
    with pytest.raises(MediaError, match="folder without images"):
        media.probe(tmp_path)


def test_frames_from_any_supplier_are_scaled_and_cut(tmp_path):
    info = media.probe(fill(tmp_path, "{}.jpg", range(3)))
    clip = ImageClip("record", info, lambda number: (tmp_path / f"{number}.jpg").read_bytes())
    scaled = next(clip.frames([2], size=(24, 40)))
    assert scaled.shape == (24, 40, 3) and marked.bar_code(scaled) == 2
    np.testing.assert_array_equal(next(clip.frames([2], size=(24, 40), box=(2, 3, 8, 9))), scaled[2:10, 3:12])
