import numpy as np
import pytest
from scipy import stats

from mmpre.errors import ConfigError
from mmpre.tasks.av_sync import offsets
from tests.av_plans import SEED, both_ways
from tests.draws import draw_many

GRID = offsets.class_grid(2.0, 21)
WINDOW = offsets.Window(5.0, 25.0, 16000)


def draws(mode, **options):
    return draw_many(lambda seed: offsets.draw_offset(seed, mode, max_offset_seconds=2.0, **{"grid": GRID, **options}))


def test_offsets_go_to_the_nearest_class_as_float32_sees_it():
    classes, labels = both_ways(lambda x: offsets.quantize_offset(x, GRID), np.array([-9, -1.5, -1.3, 0.09, 9]))
    assert classes.tolist() == [0, 2, 4, 10, 20]
    np.testing.assert_array_equal(labels, GRID[classes])


def test_grid_draws_are_uniform_over_all_classes_with_the_extreme_one():
    grid = offsets.class_grid(2.0, 21, extreme_seconds=4.8)
    values, counts = np.unique(draws("grid", grid=grid), return_counts=True)
    np.testing.assert_array_equal(values, grid)
    assert stats.chisquare(counts).pvalue > 0.001


def test_uniform_draws():
    assert stats.kstest(draws("uniform"), stats.uniform(-2, 4).cdf).pvalue > 0.001


def test_binary_draws_are_uniform_on_either_side_of_the_limits():
    drawn = draws("uniform_binary", out_of_sync_probability=0.7)
    out = offsets.out_of_sync(drawn).numpy()
    assert stats.binomtest(out.sum(), len(out), 0.7).pvalue > 0.001
    assert stats.kstest(drawn[~out], stats.uniform(-0.125, 0.17).cdf).pvalue > 0.001
    gap_closed = np.where(drawn > 0, drawn - 0.17, drawn)[out]
    assert stats.kstest(gap_closed, stats.uniform(-2, 3.83).cdf).pvalue > 0.001


def test_sound_up_to_a_frame_early_starts_at_zero_and_earlier_does_not_fit():
    placement = both_ways(lambda offset: WINDOW.at(np.zeros(3), offset), np.array([-0.01, -0.04, -0.05]))
    assert placement.first_sample.tolist() == [0, 0, -800]
    assert WINDOW.fits(placement, 250, 160000).tolist() == [True, True, False]


@pytest.mark.parametrize("fps", [25.0, 30.0, 30000 / 1001])
def test_every_drawn_window_fits_in_the_shortest_clip_that_has_room(fps):
    window = offsets.Window(150 / fps, fps, 16000)
    lengths = np.arange(150, 300, dtype=np.int32)
    frames = int(lengths[window.has_room(2.0, lengths, (lengths * 16000 / fps).astype(np.int32))][0])
    assert frames == 150 + np.ceil(2 * fps)
    offset, fraction = np.meshgrid(GRID.astype(float).round(2), [0, 0.3, 0.999999])
    placement = window.at_fraction(fraction, offset, frames)
    assert np.all(window.fits(placement, frames, int(frames * 16000 / fps)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: offsets.class_grid(2.0, 2), "at least 3 classes"),
        (lambda: offsets.Window(0.01, 25.0, 16000), "holds no frame"),
        (lambda: offsets.draw_offset(SEED, "unifrom", grid=GRID, max_offset_seconds=2.0), "Did you mean 'uniform'"),
        (lambda: offsets.draw_offset(SEED, "uniform_binary", grid=GRID, max_offset_seconds=0.1), "above 0.125"),
    ],
)
def test_bad_settings(call, message):
    with pytest.raises(ConfigError, match=message):
        call()
