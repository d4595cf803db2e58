import numpy as np
import pytest
from PIL import Image

import mmpre
from mmpre.errors import ConfigError
from mmpre.media.durations import duration_seconds
from mmpre.media.synthetic import write_video
from mmpre.pipeline import members
from tests.clips import assert_same_batches, command
from tests.manifest_samples import values, write, write_tar

SMALL = ["FRAMES = 2", "SHORT_SIDE = 16", "CROP_SIZE = 16", "MEAN = 0.0", f"STD = {1 / 255}"]
WINDOWS = ["recipe.window_seconds = 2", "recipe.window_stride_seconds = 1.5"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A frame's brightness is 40 times its second. The audio is longer than the video."""
    folder = tmp_path_factory.mktemp("long")
    frames = np.broadcast_to((4 * np.arange(50, dtype=np.uint8))[:, None, None, None], (50, 16, 16, 3)).copy()
    write_video(folder / "long.mp4", frames, fps=10, audio=np.zeros(7 * 16000))
    write_video(folder / "long.mkv", frames, fps=10)
    write_video(folder / "short.mp4", frames[:10], fps=10)
    write(folder, "broken.mp4", "no video")
    (folder / "frames").mkdir()
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"frames/{number}.png")
    return folder


def rows_of(manifest, bindings=WINDOWS, recipe="kinetics"):
    return members.select(recipe, "validation", bindings=bindings).read(manifest)[0].rows


def test_each_window_is_a_row_with_its_own_id_and_times(folder):
    text = (
        "path,start_seconds,end_seconds\nlong.mp4,,\nbroken.mp4,,\nshort.mp4,,\nlong.mkv,1,\nlong.mkv,,3\nnone.mp4,,\n"
    )
    rows = rows_of(write(folder, "a.csv", text))
    assert values(rows)["id"] == [
        *("long.mp4@0-2", "long.mp4@1.5-3.5", "long.mp4@3-5", "broken.mp4", "short.mp4"),
        *("long.mkv@1-3", "long.mkv@2.5-4.5", "long.mkv@0-2", "none.mp4"),
    ]
    np.testing.assert_array_equal(rows.columns["end_seconds"], [2, 3.5, 5, np.nan, np.nan, 3, 4.5, 2, np.nan])
    assert rows.lines.tolist() == [2, 2, 2, 3, 4, 5, 5, 6, 7]


def test_durations(folder):
    assert duration_seconds(str(folder / "long.mp4"), "") == pytest.approx(7, abs=0.1)  # AAC comes in whole packets.
    assert duration_seconds(str(folder / "frames"), "{}.png") == pytest.approx(50 / 30)
    assert duration_seconds(str(folder / "frames"), "{}.png", 30) == pytest.approx(1)


def test_windows_show_their_own_frames_from_a_tar_and_from_a_balanced_cache(folder, tmp_path):
    members = {"a.mp4": b"", "a.cls": "0", "b.mp4": (folder / "long.mp4").read_bytes(), "b.cls": "1"}
    tar, bindings = write_tar(tmp_path, "a.tar", members), [*SMALL, *WINDOWS]
    (batch,) = mmpre.load("kinetics", "validation", manifest=tar, bindings=bindings, on_error="skip", batch_size=4)
    assert batch["valid"].tolist() == [False, True, True, True]
    seconds = batch["video"][1:].mean(axis=(1, 2, 3, 4)) / 40
    np.testing.assert_allclose(seconds, [1, 2.5, 4], atol=0.15)  # A frame's time, and the codec's loss.

    bindings += ["recipe.batch = []", "recipe.tensor = [@finish_crops]"]
    flags = ["--manifest", tar, "--out", tmp_path / "cache", "--balance=label", "--on_error=skip"]
    assert command("cache", "kinetics", *flags, bindings=bindings) == 0
    options = {"bindings": bindings, "balance": "label", "batch_size": 4}
    cached = list(mmpre.load("kinetics", cache_dir=tmp_path / "cache", **options))
    assert_same_batches(cached, mmpre.load("kinetics", manifest=tar, **options))
    assert cached[0]["valid"].sum() == 2


@pytest.mark.parametrize(
    ("binding", "message"),
    [("recipe.window_seconds = 0", "at least 0.001"), ("recipe.window_stride_seconds = 1", "Set that too")],
)
def test_wrong_settings(folder, binding, message):
    with pytest.raises(ConfigError, match=message):
        rows_of(write(folder, "b.csv", "path\nlong.mp4\n"), [binding])
