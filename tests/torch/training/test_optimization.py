import pytest
import torch
from torch import nn

import mmpre
from mmpre.torch import MixedPrecision, cosine_schedule, count_parameters, grad_norm, weight_decay_groups


def test_warmup_steps_count_without_warmup_epochs():
    values = cosine_schedule(1.0, 0.0, epochs=1, steps_per_epoch=5, warmup_steps=3)
    assert values == pytest.approx([0, 0.5, 1, 1, 0.5])
    with pytest.raises(mmpre.ConfigError, match="6 steps does not fit"):
        cosine_schedule(1.0, 0.0, epochs=1, steps_per_epoch=5, warmup_steps=6)


def test_only_the_weights_of_linear_maps_decay():
    model = nn.ModuleDict(
        {
            "convolution": nn.Conv3d(1, 2, 1),
            "batch_norm": nn.BatchNorm1d(2),
            "layer_norm": nn.LayerNorm((2, 2)),
            "attention": nn.MultiheadAttention(2, 1),
            "embedding": nn.Embedding(3, 2),
            "frozen": nn.Linear(2, 2).requires_grad_(False),
        }
    )
    model.register_parameter("positions", nn.Parameter(torch.zeros(1, 4, 2)))
    names = {parameter: name for name, parameter in model.named_parameters() if parameter.requires_grad}
    decayed, spared = torch.optim.AdamW(weight_decay_groups(model, 0.05, lr=0.3)).param_groups
    expected = ["convolution.weight", "attention.in_proj_weight", "attention.out_proj.weight"]
    assert [names[parameter] for parameter in decayed["params"]] == expected
    assert {names[parameter] for parameter in spared["params"]} == set(names.values()) - set(expected)
    assert (decayed["weight_decay"], spared["weight_decay"], spared["lr"]) == (0.05, 0, 0.3)


def test_parameters_are_counted_if_they_train():
    model = nn.Linear(1500, 1000, device="meta")
    assert count_parameters(model) == (1_501_000, "1.5M")
    model.weight.requires_grad_(False)
    assert count_parameters(model) == (1000, "1.0K")
    assert grad_norm(model.parameters()) == 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_step_accumulates_reports_the_true_norm_and_clips(dtype):
    weight = nn.Parameter(torch.zeros(2))
    optimizer = torch.optim.SGD([weight], lr=1.0)
    precision = MixedPrecision("cpu", dtype)
    with precision.autocast():
        assert (torch.ones(1, 2) @ weight[:, None]).dtype == dtype
    assert precision.step(3 * weight[0], optimizer, update=False) is None
    assert precision.step(4 * weight[1], optimizer, clip=1.0) == 5
    assert weight.tolist() == pytest.approx([-0.6, -0.8], abs=1e-6)
    assert weight.grad is None


def test_an_overflow_skips_the_step_and_the_lower_scale_is_saved():
    weight = nn.Parameter(torch.ones(1))
    precision, resumed = MixedPrecision("cpu"), MixedPrecision("cpu")
    norm = precision.step(weight.half().sum() * 100, torch.optim.SGD([weight], lr=1.0), clip=1.0)
    assert (norm.isfinite(), weight.item()) == (False, 1)
    resumed.load_state_dict(precision.state_dict())
    assert resumed.state_dict()["scale"] == 2**15
