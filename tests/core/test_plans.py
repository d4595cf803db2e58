"""Several plans in one example, through a recipe."""

import numpy as np
from PIL import Image

import mmpre
from mmpre.core.plans import AudioPlan, ImagePlan, VideoPlan, plans_in
from mmpre.media import read_audio, read_frames
from mmpre.media.synthetic import write_video
from mmpre.preprocessors.image.stills import probe_image
from mmpre.preprocessors.video.clips import probe_clip

RECIPE = """
recipe.source = @read_clips
recipe.plan = [
    @probe_clip, @sample_dense, @crop_frames,
    @other/probe_clip, @other/sample_dense, @other/crop_frames, @other/crop_audio,
    @probe_image, @still/resize_frames,
]
recipe.decode = [@decode_clip, @other/decode_clip, @decode_image]
recipe.tensor = [@finish_video, @other/finish_video, @finish_image]
recipe.outputs = ["video", "second", "second_audio", "second_audio_mask", "image"]

sample_dense.length = 2
sample_dense.stride = 1
crop_frames.size = 16
finish_video.mean = 0
finish_video.std = 1
finish_video.layout = "thwc"

other/probe_clip.column = "reply"
other/probe_clip.key = "second"
other/probe_clip.sample_rate = 16000
other/sample_dense.key = "second"
other/crop_frames.key = "second"
other/crop_frames.size = (16, 32)
other/crop_audio.key = "second_audio"
other/crop_audio.seconds = 1
other/decode_clip.key = "second"
other/finish_video.key = "second"

probe_image.column = "cover"
still/resize_frames.key = "image"
still/resize_frames.size = 4
finish_image.mean = 0
finish_image.std = 1
"""


def test_two_videos_with_audio_and_an_image_in_one_example(tmp_path):
    random = np.random.default_rng(0)
    write_video(tmp_path / "a.mp4", random.integers(0, 255, (2, 16, 16, 3), np.uint8))
    write_video(tmp_path / "b.mp4", random.integers(0, 255, (2, 16, 32, 3), np.uint8), audio=random.random(1280) / 2)
    Image.new("RGB", (9, 7), (255, 0, 51)).save(tmp_path / "c.png")
    (tmp_path / "rows.csv").write_text("path,reply,cover\na.mp4,b.mp4,c.png\n")
    (tmp_path / "two.gin").write_text(RECIPE)

    (batch,) = mmpre.load(tmp_path / "two.gin", "validation", manifest=tmp_path / "rows.csv", batch_size=1)
    for key, name in (("video", "a.mp4"), ("second", "b.mp4")):
        np.testing.assert_array_equal(np.rint(batch[key][0] * 255), read_frames(tmp_path / name, [0, 1]))
    audio = batch["second_audio"][0][batch["second_audio_mask"][0]]
    np.testing.assert_array_equal(audio, read_audio(tmp_path / "b.mp4"))
    np.testing.assert_array_equal(np.rint(batch["image"][0, :, 1, 2] * 255), [255, 0, 51])


def test_every_plan_of_an_example_is_found():
    example = probe_image(probe_clip(probe_clip({"path": "a", "b_sound": 1}), key="second", sample_rate=8000))
    found = [(type(plan), plan.key) for plan in plans_in(example)]
    assert found == [(VideoPlan, "video"), (VideoPlan, "second"), (AudioPlan, "second_audio"), (ImagePlan, "image")]
