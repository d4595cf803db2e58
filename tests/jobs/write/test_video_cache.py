import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import mmpre
from mmpre.core.plans import VideoPlan
from mmpre.media.opener import open_clip
from mmpre.media.synthetic import write_video
from mmpre.pipeline.members import select
from mmpre.pipeline.stored.planned_frames import FramePlanner
from tests.clips import TINY_AV, assert_same_batches, command, write_clips

SMALL = ["SHORT_SIDE = 25", "CROP_SIZE = 21", "FRAMES = 4"]  # Odd sides, which H.264 cannot hold as they are.


def numbered_frames(count, height=40, width=64):
    """Frame i has 4 * i as its red. Green grows to the right, and blue downwards."""
    rows, columns = np.mgrid[:height, :width]
    return [np.dstack([np.full_like(rows, 4 * i), 3 * columns, 3 * rows]).astype(np.uint8) for i in range(count)]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    write_video(folder / "plain.mp4", numbered_frames(60))
    write_video(folder / "turned.mp4", numbered_frames(30), rotation_degrees=90)
    (folder / "frames").mkdir()
    for number, frame in enumerate(numbered_frames(9), 1):
        Image.fromarray(frame).save(folder / f"frames/img_{number:05}.jpg")
    rows = ["plain.mp4,0,,", "plain.mp4,1,1.01,2", "turned.mp4,0,,", "frames,1,,", "absent.mp4,0,,"]
    (folder / "clips.csv").write_text("path,label,start_seconds,end_seconds\n" + "\n".join(rows))
    return folder / "clips.csv"


def write(manifest, out, split, **options):
    return mmpre.cache("ssv2", split, manifest=manifest, out=out, bindings=SMALL, on_error="skip", **options)


def cached_clips(out, recipe, split, bindings):
    (member,) = select(recipe, split, bindings=bindings).read(cache_dir=out)
    return member.rows.take(np.arange(len(member.rows)))["path"]


def test_evaluation_keeps_only_the_pixels_that_it_reads(manifest, tmp_path):
    write(manifest, tmp_path, "validation", media="video")
    options = {"bindings": SMALL, "batch_size": 5, "compact": True, "on_error": "skip"}
    (got,), (expected,) = (
        mmpre.load("ssv2", "val", **options, **x) for x in ({"cache_dir": tmp_path}, {"manifest": manifest})
    )
    assert got["valid"].tolist() == [True] * 4 + [False]
    # The next frame is 4 levels off, and so is the next pixel. Single pixels differ by the halved resolution of colour.
    error = (got.pop("video").astype(int) - expected.pop("video"))[:4]
    assert np.abs(error.mean(axis=(2, 3))).max() < 2 and np.abs(error).mean() < 3
    assert_same_batches([got], [expected])

    path = cached_clips(tmp_path, "ssv2", "val", SMALL)[0]
    info, stored = mmpre.media.probe(path), open_clip(path).packets.info
    assert (info.num_frames, info.height, info.width) == (60, 40, 64)
    assert (stored.num_frames, stored.height, stored.width) == (4, 22, 22)
    for number, missing in {0: "frames", 7: "part of each frame"}.items():
        with pytest.raises(mmpre.DataError, match=f"plain.mp4: the cache holds only the {missing} .* --all_frames"):
            mmpre.media.read_frames(path, [number])
    with pytest.raises(mmpre.DataError, match=r"stale: .*sample_segments\.length was 4 and is now 5.*--all_frames"):
        cached_clips(tmp_path, "ssv2", "val", [*SMALL, "FRAMES = 5"])


@pytest.mark.parametrize(
    ("split", "options", "shown", "stored"),
    [
        ("train", {}, (24, 38), (24, 38)),
        ("validation", {"all_frames": True}, (40, 64), (25, 40)),
        ("validation", {"all_frames": True, "short_side": 30}, (30, 48), (30, 48)),
    ],
)
def test_otherwise_every_frame_of_the_range_is_kept(manifest, tmp_path, split, options, shown, stored):
    write(manifest, tmp_path, split, media="video", **options)
    whole, part = map(open_clip, cached_clips(tmp_path, "ssv2", split, [*SMALL, "FRAMES = 5"])[:2])
    assert (whole.info.height, whole.info.width) == shown and whole.stored_size == stored
    for clip, numbers in ((whole, np.arange(60)), (part, np.arange(25, 51, 5))):
        reds = [frame[..., 0].mean() for frame in clip.frames(numbers)]
        np.testing.assert_allclose(reds, 4 * numbers, atol=3.5)  # Less than one frame's step.
    assert np.diff(whole.packets.index.video.keys).max() <= 4
    with pytest.raises(mmpre.MediaError, match="only the row's time range"):
        part.frames([24])


def test_audio_keeps_its_bits_and_its_place(tmp_path):
    write_clips(tmp_path, 1, seconds=12)
    random = np.random.default_rng(0)
    write_video(
        tmp_path / "pcm.avi", numbered_frames(1) * 200, audio=random.uniform(-1, 1, (2, 384000)), sample_rate=48000
    )
    write_video(tmp_path / "silent.mp4", numbered_frames(1) * 200)
    manifest = tmp_path / "ranges.csv"
    manifest.write_text("path,start_seconds,end_seconds\nclip0.mp4,,\nclip0.mp4,3.03,11\npcm.avi,0.5,8\nsilent.mp4,,\n")
    assert command("cache", "av_sync", "--manifest", manifest, "--out", tmp_path, "--media=video") == 0
    options = {"bindings": TINY_AV, "batch_size": 4, "epochs": 2}
    for got, expected in zip(
        *(mmpre.load("av_sync", **options, **x) for x in ({"cache_dir": tmp_path}, {"manifest": manifest})), strict=True
    ):
        # Pixels span -1..1, so this is three levels of 255. The pattern moves, so one frame off would be ten.
        assert 0 < np.abs(got.pop("video") - expected.pop("video")).mean(dtype=float) < 6 / 255
        assert got["valid"].sum() == 3
        assert_same_batches([got], [expected])
    clips = map(open_clip, cached_clips(tmp_path, "av_sync", "train", TINY_AV)[1:3])
    assert [clip.info.audio_codec for clip in (each.packets for each in clips)] == ["aac", "pcm_f32le"]


@mmpre.step("plan")
def video_cache_test_shift(example, *, by="epoch"):
    shift = tf.random.uniform([], 0, 1, tf.int32) if by == "global seed" else tf.cast(example[by], tf.int32)
    return VideoPlan(example).with_frames(VideoPlan(example).frames[:2] + shift)


@pytest.mark.parametrize(("by", "numbers"), [("label", [1, 2]), ("epoch", None), ("global seed", None)])
def test_a_users_sampler_is_fixed_only_if_nothing_can_change_it(tmp_path, manifest, by, numbers):
    bindings = [
        "validation/recipe.plan = [@probe_clip, @video_cache_test_shift]",
        f"video_cache_test_shift.by = {by!r}",
    ]
    (member,) = select("ssv2", "validation", bindings=bindings).read(manifest)
    assert [planned.numbers for planned in FramePlanner(member).of_row(3).values()] == [numbers]


def test_all_frames_is_refused_where_it_would_change_nothing(manifest, tmp_path):
    with pytest.raises(mmpre.ConfigError, match="--all_frames is for --media video"):
        write(manifest, tmp_path, "train", all_frames=True)
