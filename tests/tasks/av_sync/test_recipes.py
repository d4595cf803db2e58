"""The three recipes, from files to batches. Offsets are measured from flashes and clicks, not read from the plan."""

import numpy as np
import pytest
from scipy import signal

import mmpre
from mmpre.media.synthetic import write_video

SMALL = ["probe_clip.short_side = 16", "crop_or_zoom.size = 14"]
EVENT_SECONDS = np.array([0.6, 1.6, 3.0, 3.6, 5.2, 6.0, 7.2, 9.0])  # No two gaps are alike.
GAPS = np.random.default_rng(0).uniform(0.02, 0.06, 260)
# Each clip's frame times and sample rate.
CLIPS = {
    "25.mp4": (np.arange(250) / 25, 16000),
    "30.mp4": (np.arange(300) / 30, 44100),
    "29.97.mp4": (np.arange(300) * 1001 / 30000, 48000),
    "variable.mkv": (np.round(GAPS.cumsum() - GAPS[0], 3), 48000),
    "short.mp4": (np.arange(150) / 25, 16000),
}
GOOD = list(CLIPS)[:-1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Clips whose left half flashes for three frames, each time with a click."""
    folder = tmp_path_factory.mktemp("av_sync")
    for name, (times, rate) in CLIPS.items():
        frames = np.zeros((len(times), 32, 32, 3), np.uint8)
        audio = np.zeros(round((2 * times[-1] - times[-2]) * rate), np.float32)
        for frame in np.searchsorted(times, EVENT_SECONDS[times[-1] > EVENT_SECONDS] - 1e-6):
            frames[frame : frame + 3, :, :16] = 255
            audio[round(times[frame] * rate) :][: rate // 1000] = 0.9
        timing = {"frame_seconds": times} if name.startswith("variable") else {"fps": 1 / times[1]}
        write_video(folder / name, frames, audio=audio, sample_rate=rate, **timing)
    write_video(folder / "silent.mp4", frames)
    return folder


def load(folder, recipe, lines, *, header="path", split="test", bindings=SMALL, **options):
    """Returns the one batch that holds all the rows."""
    manifest = folder / "clips.csv"
    manifest.write_text("\n".join([header, *lines]))
    options = {"batch_size": len(lines), "shuffle": False, "bindings": bindings, **options}
    (batch,) = mmpre.load(recipe, split=split, manifest=manifest, **options)
    return batch


def flashes_and_clicks(video, audio):
    """Returns when they begin, in seconds, for segments [S, 16, ...] and [S, bands, 66] that follow without overlap."""
    lit = video.reshape(16 * len(video), -1).astype(np.float32).mean(axis=1) > -0.6
    energy = np.exp(audio[..., :64] * 2 * 4.5689974 - 4.2677393).sum(axis=1).ravel()
    clicks, _ = signal.find_peaks(energy, height=energy.max() / 10, distance=20)
    return (np.flatnonzero(lit[1:] & ~lit[:-1]) + 1) / 25, clicks / 100


def check_offset(video, audio, offset_seconds, name):
    flashes, clicks = flashes_and_clicks(video, audio)
    expected = flashes - offset_seconds
    expected = expected[(expected > 0.1) & (expected < 0.64 * len(video) - 0.1)]
    assert len(expected)
    late = expected - clicks[np.abs(expected[:, None] - clicks).argmin(axis=1)]
    # Spectra are 10 ms apart. A flash that falls between two ticks of 25 fps shows at the later one.
    assert -0.011 < late.min() <= late.max() < (0.011 if name in ("25.mp4", "30.mp4") else 0.051), name


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_label_is_the_true_offset_at_any_rate(folder, split):
    batch = load(folder, "av_sync", GOOD * 6, split=split)
    assert (batch["video"].shape, batch["video"].dtype) == ((24, 14, 16, 3, 14, 14), np.float16)
    assert (batch["audio"].shape, batch["audio"].dtype) == ((24, 14, 1, 128, 66), np.float32)
    assert len(set(batch["offset_class"])) > 8
    np.testing.assert_allclose(batch["offset_seconds"], -2 + 0.2 * batch["offset_class"], atol=1e-12)
    np.testing.assert_array_equal(batch["video"][:, 1:, :8], batch["video"][:, :-1, 8:])
    for slot, name in enumerate(GOOD * 6):
        # Where the sound would start before the clip it starts at 0, up to a frame off its label.
        at_zero = batch["first_sample"][slot] == batch["jitter_samples"][slot]
        offset = -batch["video_start_seconds"][slot] if at_zero else batch["offset_seconds"][slot]
        offset += batch["jitter_samples"][slot] / 16000
        check_offset(batch["video"][slot, ::2], batch["audio"][slot, ::2, 0], offset, name)
    flipped = batch["video"][..., -1].max(axis=(1, 2, 3, 4)) > 0
    assert set(flipped) == ({True, False} if split == "train" else {False})
    assert batch["jitter_samples"].any() == (split == "train")


def test_fixed_offsets_hold_and_rows_that_cannot_work_are_named(folder, caplog):
    rows = ["30.mp4,-0.6,2.28", "25.mp4,2.0,3.2", "short.mp4,,", "silent.mp4,,", "short.mp4,0.4,0.2"]
    options = {"header": "path,offset_sec,vstart_sec", "split": "validation"}
    batch = load(folder, "av_sync", rows, on_error="skip", **options)
    assert batch["valid"].tolist() == [True, False, False, False, True]
    assert [batch[key][0] for key in ("offset_class", "first_frame", "first_sample")] == [7, 56, 26879]
    check_offset(batch["video"][4, ::2], batch["audio"][4, ::2, 0], 0.4, "25.mp4")
    for cause in (r"with an offset of 2.00 s, does not fit", "needs 7 s", "has no audio"):
        assert cause in caplog.text
    with pytest.raises(mmpre.DataError, match=r"25\.mp4.*Correct offset_sec and vstart_sec.*clips\.csv:3"):
        load(folder, "av_sync", rows, **options)


def test_syncability_draws_even_for_rows_with_fixed_offsets(folder):
    batch = load(folder, "av_syncability", [f"{name},0,1" for name in GOOD * 4], header="path,offset_sec,vstart_sec")
    assert (batch["video"].shape, batch["audio"].shape) == ((16, 13, 16, 3, 14, 14), (16, 13, 1, 128, 66))
    assert set(batch["syncable"]) == {0, 1}
    np.testing.assert_array_equal(batch["syncable"] == 0, np.abs(batch["offset_seconds"]) == 4.48)
    for slot, name in enumerate(GOOD * 4):
        flashes, clicks = flashes_and_clicks(batch["video"][slot, ::2], batch["audio"][slot, ::2, 0])
        start = batch["video_start_seconds"][slot]
        for seconds in (start + flashes, start + batch["offset_seconds"][slot] + clicks):
            # Events lie on the first frame after their time; see also `check_offset`.
            assert np.abs(seconds[:, None] - EVENT_SECONDS - 0.04).min(axis=1).max() < 0.07, name


def test_pretraining_segments_are_in_sync(folder):
    batch = load(folder, "av_pretrain", GOOD)
    assert (batch["video"].shape, batch["video"].dtype) == ((4, 14, 3, 16, 14, 14), np.float32)
    assert batch["audio"].shape == (4, 14, 66, 128)
    for video, audio, name in zip(batch["video"], batch["audio"], GOOD, strict=True):
        check_offset(video.swapaxes(1, 2), audio.swapaxes(1, 2), 0.0, name)


def test_pretraining_augments_each_segment_by_itself_and_repeats_with_its_seed(folder):
    rows = [*GOOD * 3, "short.mp4"]
    batch, again = (load(folder, "av_pretrain", rows, split="train") for _ in range(2))
    assert (batch["video"].shape, batch["video"].dtype) == ((13, 14, 3, 16, 14, 14), np.float16)
    assert batch["valid"].tolist() == [True] * 12 + [False]
    left, right = (batch["video"][..., column].max(axis=(2, 3, 4)) for column in (0, -1))
    assert ((left > right + 0.2).any(axis=1) & (right > left + 0.2).any(axis=1)).sum() > 6
    for key in ("video", "audio"):
        np.testing.assert_array_equal(batch[key], again[key])


def test_a_compact_batch_holds_each_frame_once(folder):
    compact, full = (load(folder, "av_sync", GOOD[:1], compact=flag) for flag in (True, False))
    assert (compact["video"].shape, compact["video"].dtype) == ((1, 120, 14, 14, 3), np.uint8)
    frames = compact["video"][0][compact["segment_frames"][0]].transpose(0, 1, 4, 2, 3)
    np.testing.assert_allclose(full["video"][0], frames / 127.5 - 1, atol=1e-3)  # float16.


def test_macros_change_the_rates_and_the_segments_together(folder):
    bindings = [*SMALL, "FPS = 30", "SAMPLE_RATE = 8000", "NUM_SEGMENTS = 4", "AUDIO_EFFECT_PROBABILITY = 1.0"]
    batch = load(folder, "av_syncability", GOOD, split="train", bindings=bindings, on_error="raise")
    assert (batch["video"].shape, batch["audio"].shape) == ((4, 4, 16, 3, 14, 14), (4, 4, 1, 128, 66))
    assert batch["valid"].all()


def test_kinetics_clips_are_conformed_from_30_fps(shared, tmp_path):
    paths = [shared / "media/video" / name for name in ("R6llTwEh07w.mp4", "WUzgd7C1pWA.mp4")]
    batch = load(
        tmp_path, "av_sync", [f"{path},1.0,2.0" for path in paths], header="path,offset_sec,vstart_sec", bindings=()
    )
    assert batch["video"].shape == (2, 14, 16, 3, 224, 224)
    for path, video in zip(paths, batch["video"], strict=True):
        info = mmpre.media.probe(path)
        shown = np.searchsorted(info.frame_seconds, np.array([52, 171]) / 25 + 1e-3, side="right") - 1
        left = round((info.width - 224) / 2)
        expected = mmpre.media.read_frames(path, shown)[:, 16:240, left : left + 224].transpose(0, 3, 1, 2)
        np.testing.assert_allclose(video[[0, -1], [0, -1]], expected / 127.5 - 1, atol=1e-3)  # float16.
