import numpy as np
import pytest
from scipy import stats

from mmpre.core.rejection import Rejection
from mmpre.errors import ConfigError
from mmpre.tasks.av_sync.offset_steps import crop_for_syncability, crop_with_offset, crop_without_offset, trim_streams
from tests.av_plans import SEED, plan
from tests.draws import draw_many

FIXED = {"offset_sec": -0.6, "vstart_sec": 2.28}


def once(step, example, split="test", **settings):
    return step(example, split=split, seed=SEED, **settings)


def many(step, example, split="train", **settings):
    drawn = draw_many(lambda seed: step(example, split=split, seed=seed, **settings))
    assert set(drawn["error"]) == {b""}
    return drawn


def error(example):
    return str(Rejection.decode(example["error"].numpy().decode()))


def test_labels_say_where_picture_and_sound_were_taken_from():
    drawn = many(crop_with_offset, plan(**FIXED), jitter_seconds=0.05)
    assert stats.chisquare(np.bincount(drawn["offset_class"], minlength=21)).pvalue > 0.001
    np.testing.assert_allclose(drawn["offset_seconds"], -2 + 0.2 * drawn["offset_class"], atol=1e-12)
    np.testing.assert_array_equal(drawn["frames"], 1000 + drawn["first_frame"][:, None] + np.arange(125))
    np.testing.assert_array_equal(drawn["audio_start"], drawn["first_sample"])

    unjittered = drawn["first_sample"] - drawn["jitter_samples"]
    wanted = (640 * drawn["first_frame"] + 16000 * drawn["offset_seconds"]).clip(0)
    np.testing.assert_allclose(unjittered, wanted, atol=1.001)  # Truncation can cost a sample.
    free = (unjittered >= 800) & (unjittered <= 79200)
    assert stats.kstest(drawn["jitter_samples"][free], stats.uniform(-800, 1601).cdf).pvalue > 0.001

    first, count = np.maximum(-25 * drawn["offset_seconds"], 0), 125 - 25 * np.abs(drawn["offset_seconds"])
    assert stats.kstest((drawn["first_frame"] - first + 0.5) / count, "uniform").pvalue > 0.001


def test_fixed_offsets_hold_outside_training_without_jitter():
    result = once(crop_with_offset, plan(**FIXED), jitter_seconds=0.05)
    got = [result[key] for key in ("offset_class", "video_start_seconds", "first_frame", "first_sample", "out_of_sync")]
    assert got == [7, 2.28, 56, 26879, 1]
    assert once(crop_with_offset, plan(**FIXED), "train", fixed_offsets=True)["first_frame"] == 56


def test_evaluation_draws_for_rows_without_fixed_offsets():
    drawn = many(crop_with_offset, plan(offset_sec=np.nan, vstart_sec=np.nan), "test", jitter_seconds=0.05)
    assert len(set(drawn["offset_class"])) == 21
    assert not drawn["jitter_samples"].any()


def test_binary_mode_takes_a_rows_flag_or_else_works_it_out():
    rows = [plan(offset_sec=0.04, vstart_sec=1, oos_target=flag) for flag in (np.nan, 1)]
    results = [once(crop_with_offset, row, mode="uniform_binary") for row in rows]
    assert [(result["offset_label"], result["out_of_sync"]) for result in results] == [(0.04, 0), (0.04, 1)]


def test_a_short_clip_is_refused_whatever_it_draws():
    many(crop_with_offset, plan(175, 112000))
    errors = draw_many(lambda seed: crop_with_offset(plan(174, 111360), seed=seed)["error"], 50)
    assert {Rejection.decode(text.decode()).message for text in errors} == {
        "it is too short: it has 6.96 s of video with audio, and a 5 s window with offsets up to 2 s needs 7 s. "
        "Remove the row, or shorten the window or the offsets."
    }
    assert not error(once(crop_with_offset, plan(150, 96000, offset_sec=0.2, vstart_sec=0.4)))


@pytest.mark.parametrize(("offset", "start"), [(2, 3.04), (-1, 0.9), (-2, 5.08), (1, -0.5), (1e300, 1), (0, np.inf)])
@pytest.mark.parametrize("split", ["train", "test"])
def test_a_fixed_offset_that_does_not_fit_is_a_bad_row_of_the_right_shape(offset, start, split):
    row = plan(offset_sec=offset, vstart_sec=start)
    result = once(crop_with_offset, row, split, fixed_offsets=True, jitter_seconds=0.01)
    assert "does not fit in its 10.00 s of video with audio. Correct offset_sec and vstart_sec." in error(result)
    assert (len(result["frames"]), len(result["sound"])) == (125, 80000)


def test_an_offset_needs_its_start():
    assert "only one of offset_sec and vstart_sec" in error(once(crop_with_offset, plan(offset_sec=1)))


def test_half_of_the_syncability_windows_share_nothing_with_their_sound():
    drawn = many(crop_for_syncability, plan(**FIXED), "test")
    syncable, offset = drawn["syncable"] == 1, drawn["offset_seconds"]
    counts = [syncable.sum(), (offset == -4.48).sum(), (offset == 4.48).sum()]
    assert stats.chisquare(counts, [1000, 500, 500]).pvalue > 0.001
    assert len(set(offset[syncable])) == 21
    assert set(drawn["offset_class"][~syncable]) == {0, 20}
    assert "needs 8.96 s" in error(once(crop_for_syncability, plan(223, 142720)))


def test_syncability_does_not_jitter_a_fixed_offset():
    result = once(crop_for_syncability, plan(**FIXED), "train", fixed_offsets=True, jitter_seconds=0.05)
    assert (result["syncable"], result["first_sample"]) == (1, 26879)


def test_a_window_in_sync_takes_every_start_in_training():
    drawn = many(crop_without_offset, plan(130, 83200))
    assert set(drawn["first_frame"]) == set(range(6))
    np.testing.assert_array_equal(drawn["first_sample"], 640 * drawn["first_frame"])


def test_a_clip_with_next_to_no_sound_is_a_bad_row():
    result = trim_streams(plan(samples=600))
    assert "does not last for one frame" in error(result)
    assert len(result["frames"]) == 1


def test_rates_must_be_those_of_the_plan():
    assert "read with fps 25.00, but a later step expects 30. Set the macro FPS" in error(trim_streams(plan(), fps=30))


def test_bad_settings():
    with pytest.raises(ConfigError, match=r"Keep it to 0\.1 s"):
        once(crop_with_offset, plan(), jitter_seconds=0.11)
    with pytest.raises(ConfigError, match=r"set probe_clip\.sample_rate"):
        trim_streams({"frames": plan()["frames"]})
