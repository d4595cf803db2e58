import pytest

from mmpre.errors import ConfigError
from mmpre.tasks.av_sync.segments import Segments

RATES = {"fps": 25.0, "sample_rate": 16000}


def test_each_segments_sound_starts_with_its_picture():
    run = Segments(16, 14, 0.5, **RATES)
    assert (run.span_frames, run.span_samples, run.span_seconds) == (120, 76800, 4.8)
    assert run.frame_index()[:, 0].tolist() == list(range(0, 112, 8))
    assert (run.sample_index()[:, 0] == 640 * run.frame_index()[:, 0]).all()


def test_filling_follows_the_shorter_stream():
    assert Segments.filling(128, 999999, frames=16, stride=0.5, **RATES).count == 15
    assert Segments.filling(128, 20480, frames=16, stride=0.5, **RATES).count == 3
    with pytest.raises(ConfigError, match="No segment of 16 frames fits"):
        Segments.filling(15, 999999, frames=16, stride=0.5, **RATES)


def test_fits_is_exact():
    run = Segments(16, 14, 0.5, **RATES)
    assert run.fits(5, 3200, 125, 80000)
    assert not any(run.fits(*start, 125, 80000) for start in [(6, 0), (0, 3201), (-1, 0), (0, -1)])


@pytest.mark.parametrize(("frames", "stride"), [(15, 0.5), (16, 0.0), (16, -1.0)])
def test_a_stride_must_be_whole_frames(frames, stride):
    with pytest.raises(ConfigError, match="whole number of at least 1"):
        Segments(frames, 2, stride, **RATES)


def test_a_stride_that_is_whole_but_for_rounding_is_taken():
    assert Segments(100, 2, 0.29, **RATES).stride_frames == 29
