import numpy as np
import pytest
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.tasks.masked_video import embeddings

GRID = np.arange(1, 9, dtype=np.float32).reshape(1, 2, 4, 1)


def test_look_ups_hit_centres_and_fade_at_the_edge_in_a_graph():
    positions = np.float32([[[-0.5, -0.75], [0.5, 0.25], [0, 0], [1, 1]]])
    dataset = tf.data.Dataset.from_tensor_slices((GRID, positions)).batch(2).map(embeddings.sample_embedding)
    np.testing.assert_array_equal(dataset.get_single_element()[0, :, 0], [1, 7, 4.5, 8 / 4])


@pytest.mark.parametrize("position", [1.01, float("nan")])
def test_a_position_outside_the_grid_is_an_error(position):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"must lie in \[-1, 1\]"):
        embeddings.sample_embedding(GRID, [[[0, position]]])


@pytest.mark.parametrize(("old_grid", "grid"), [((4, 4), (2, 8)), ((2, 8), (5, 3))])
def test_position_tables_of_any_shape_are_resampled_as_torch_does(old_grid, grid):
    torch = pytest.importorskip("torch")
    maps = np.random.default_rng(0).normal(size=(3, *old_grid, 2))
    expected = torch.nn.functional.interpolate(torch.from_numpy(maps).permute(0, 3, 1, 2), grid, mode="bicubic")
    got = embeddings.interpolate_pos_encoding(maps.reshape(1, -1, 2), old_grid=old_grid, grid=grid)
    np.testing.assert_allclose(got, expected.permute(0, 2, 3, 1).reshape(1, -1, 2).numpy(), atol=1e-12)


def test_a_class_token_in_the_table_is_noticed():
    with pytest.raises(ConfigError, match="class token"):
        embeddings.interpolate_pos_encoding(np.zeros((1, 17, 2)), old_grid=(4, 4), grid=(2, 2))
