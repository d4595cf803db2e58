import numpy as np
import pytest
from PIL import Image

from mmpre import MediaError, media
from mmpre.media.opener import open_clip
from tests.media import marked

SUFFIXES = ["gif", "png", "webp", "avif"]


def write(path, frames, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, **options)
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_animation_is_a_clip(tmp_path, suffix):
    path = write(tmp_path / f"a.{suffix}", map(marked.picture, range(6)), duration=[40, 40, 80, 40, 40, 40], speed=10)
    for source in (path, path.read_bytes()):
        info = media.probe(source)
        assert (info.num_frames, info.height, info.width, info.constant_rate) == (6, 48, 80, False)
        np.testing.assert_allclose(info.frame_seconds, [0, 0.04, 0.08, 0.16, 0.2, 0.24])
        assert [marked.bar_code(frame) for frame in media.read_frames(source, [5, 0, 3])] == [5, 0, 3]
    assert next(open_clip(path).frames([2], size=(24, 40), box=(2, 2, 8, 9))).shape == (8, 9, 3)
    assert marked.bar_code(media.read_image(path)) == 0
    data = path.read_bytes()
    assert media.read_frames(data + b"trailer " * 20, range(6)).shape == (6, 48, 80, 3)
    with pytest.raises(MediaError):
        media.read_frames(data[:-60], range(media.probe(data[:-60]).num_frames))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_transparent_frames_are_laid_on_white(tmp_path, suffix):
    frames = np.zeros((3, 32, 64, 4), np.uint8)
    for number in range(3):
        frames[number, :, : 16 * number + 16, 3] = 255
    path = write(tmp_path / f"a.{suffix}", frames, duration=40, lossless=True, quality=100, speed=10)
    assert media.read_frames(path, [0, 2])[:, 16, 8::16, 0].tolist() == [[0, 255, 255, 255], [0, 0, 0, 255]]


def test_a_gif_may_lack_its_end_marker(tmp_path):
    data = write(tmp_path / "a.gif", map(marked.picture, range(4)), duration=40).read_bytes()
    assert media.probe(data[:-1]).num_frames == 4
    np.testing.assert_array_equal(media.read_frames(data[:-1], range(4)), media.read_frames(data, range(4)))
