import einops
import pytest
import torch

import mmpre
from mmpre.torch import interpolate_pos_encoding, sample_embedding, unnormalize, unpatchify


def test_unpatchify_restores_a_video_with_tubelets_and_oblong_patches():
    video = torch.arange(2 * 4 * 4 * 6 * 6).reshape(2, 4, 4, 6, 6)
    tokens = einops.rearrange(video, "b c (t u) (h p) (w q) -> b (t h w) (u p q c)", u=2, p=3, q=2)
    assert torch.equal(unpatchify(tokens, grid=(2, 2, 3), patch=(3, 2), tubelet=2), video)


def test_unpatchify_places_hidden_tokens_drops_padding_and_passes_gradients():
    tokens = torch.tensor([[[1.0], [2.0]], [[3.0], [4.0]]], requires_grad=True)
    mask = torch.tensor([[False, True, True], [False, False, True]])
    images = unpatchify(tokens, grid=(1, 3), patch=1, mask=mask)
    assert images.tolist() == [[[[0, 1, 2]]], [[[0, 0, 3]]]]
    (images * torch.tensor([1, 10, 100])).sum().backward()
    assert tokens.grad.flatten().tolist() == [10, 100, 100, 0]


def test_unnormalize_follows_the_layout_when_several_axes_have_three_entries():
    pixels = unnormalize(torch.ones(3, 3, 3), layout="HWC", mean=(0, 1, 2), std=2)
    assert torch.equal(pixels, torch.tensor([2.0, 3.0, 4.0]).expand(3, 3, 3))


def test_sample_embedding_takes_row_then_column_and_fades_at_a_corner():
    embedding = torch.tensor([[1.0, 2.0], [3.0, 4.0]], dtype=torch.float16).reshape(1, 2, 2, 1)
    found = sample_embedding(embedding, torch.tensor([[[-0.5, 0.5], [1.0, 1.0]]]))
    assert (found.dtype, found.flatten().tolist()) == (torch.float16, [2, 1])


def test_interpolation_keeps_frames_apart_and_sees_a_new_shape_of_the_same_area():
    table = torch.cat([torch.arange(16.0), torch.full((16,), 50.0)]).reshape(1, 32, 1)
    first, second = interpolate_pos_encoding(table, old_grid=(4, 4), grid=(2, 8)).reshape(2, 16)
    assert not torch.allclose(first, torch.arange(16.0), atol=0.5)
    torch.testing.assert_close(second, torch.full((16,), 50.0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: unpatchify(torch.zeros(1, 5, 12), grid=(2, 3), patch=2), "do not fill a grid"),
        (lambda: unpatchify(torch.zeros(1, 6, 24), grid=(2, 3), patch=2, tubelet=2), "grid must be"),
        (lambda: unpatchify(torch.zeros(1, 2, 3), grid=(1, 3), patch=1, mask=torch.ones(1, 3)), "at most 2"),
        (lambda: unnormalize(torch.zeros(3, 2, 2, dtype=torch.uint8), layout="CHW"), "not torch.uint8"),
        (lambda: unnormalize(torch.zeros(3, 2, 2), layout="BCHW"), "a letter for each axis"),
        (lambda: sample_embedding(torch.zeros(1, 2, 2, 1), torch.full((1, 1, 2), 1.1)), "must lie in"),
        (lambda: interpolate_pos_encoding(torch.zeros(1, 17, 2), old_grid=(4, 4), grid=(2, 2)), "whole frames"),
    ],
)
def test_wrong_arguments_are_refused(call, message):
    with pytest.raises(mmpre.ConfigError, match=message):
        call()
