"""av_sync conforms a clip while decoding it. That must equal converting the file with the ffmpeg command."""

import numpy as np
import pytest

import mmpre
from tests.conftest import REPOSITORY
from tools.ffmpeg_reference import CLIPS, FIRST_FRAME, FRAMES, SHORT_SIDE, write_clip


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ffmpeg")
    for name, clip in CLIPS.items():
        write_clip(clip, folder / f"{name}.mkv")
    rows = "".join(f"{name}.mkv,0,{FIRST_FRAME / 25}\n" for name in CLIPS)
    (folder / "clips.csv").write_text(f"path,offset_sec,vstart_sec\n{rows}")
    bindings = [f"SHORT_SIDE = {SHORT_SIDE}", f"CROP_SIZE = {SHORT_SIDE}", f"crop_with_offset.seconds = {FRAMES / 25}"]
    bindings += ["NUM_SEGMENTS = 1", f"SEGMENT_FRAMES = {FRAMES}", "recipe.tensor = [@segment_audio, @finish_video]"]
    (batch,) = mmpre.load(
        "av_sync", "test", manifest=folder / "clips.csv", batch_size=3, bindings=bindings, compact=True
    )
    return batch


def recorded(key):
    with np.load(REPOSITORY / "tests/reference/ffmpeg.npz") as arrays:
        return arrays[key]


@pytest.mark.parametrize(("slot", "name"), list(enumerate(CLIPS)))
def test_frames_are_picked_and_scaled_as_by_ffmpeg(batch, slot, name):
    frames = recorded(f"{name}/video")
    top, left = (round((side - SHORT_SIDE) / 2) for side in frames.shape[1:3])
    error = np.abs(batch["video"][slot].astype(int) - frames[:, top : top + SHORT_SIDE, left : left + SHORT_SIDE])
    # On x86 they are equal. FFmpeg's portable code rounds otherwise, by up to 5 levels and 0.8 on average. Its bicubic
    # scaler would be off by 4.7 or more on average.
    assert error.max() <= 6 and error.mean() < 1.5


@pytest.mark.parametrize(("slot", "name"), list(enumerate(CLIPS)))
def test_audio_is_resampled_as_by_ffmpeg(batch, slot, name):
    # The filter is the same. Only the order of its sums in float32 differs, and whether channels are averaged first.
    np.testing.assert_allclose(batch["audio"][slot, 0], recorded(f"{name}/audio"), atol=1e-6, rtol=0)
