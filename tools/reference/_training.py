"""The cases that `mmpre.torch` answers: the training-loop helpers, and the twins of operations on model outputs."""

from typing import Any

import mmpre
from tools.reference import Case, Mismatch, Skipped, compare


def _torch() -> Any:
    """Imports torch, which is optional and slow to import."""
    try:
        import torch
    except ModuleNotFoundError as error:
        raise Skipped("torch is not installed") from error
    return torch


def _tensors(case: Case) -> dict[str, Any]:
    torch = _torch()
    return {role: torch.from_numpy(array) for role, array in case.inputs.items()}


def _check(case: Case, role: str, got: Any) -> None:
    tolerance = case.fields.get("tolerance", 0)
    if not isinstance(tolerance, dict):
        tolerance = {role: tolerance}
    atol = tolerance.get(role, tolerance.get("atol", 0))
    compare(role, got, case.expected[role], atol=atol, mean_atol=tolerance.get("mean_atol"))


def _cosine_schedule(case: Case) -> None:
    _torch()
    names = {"base_value": "base", "final_value": "final", "niter_per_ep": "steps_per_epoch"}
    names["start_warmup_value"] = "start"
    options = {names.get(name, name): value for name, value in case.parameters.items()}
    _check(case, "values", mmpre.torch.cosine_schedule(**options))


def _smoothed_value(case: Case) -> None:
    inputs = _tensors(case)
    meter = mmpre.torch.Meter(**case.parameters)
    for value, weight in zip(inputs["values"], inputs["weights"], strict=True):
        meter.update(value, weight)
    _check(case, "output", [meter.median, meter.window_mean, meter.mean, meter.max, meter.last])


def _grad_norm(case: Case) -> None:
    parameters = []
    for gradient in _tensors(case).values():
        parameters.append(gradient.clone().requires_grad_())
        parameters[-1].grad = gradient
    _check(case, "output", mmpre.torch.grad_norm(parameters, float(case.parameters.get("order", 2))))


def _worker_seed(case: Case) -> None:
    seeds = [
        mmpre.torch.worker_seed(worker, workers=workers, rank=rank, seed=seed)
        for worker, workers, rank, seed in _tensors(case)["rows"].tolist()
    ]
    _check(case, "seeds", seeds)


def _meters(case: Case) -> None:
    _torch()
    given = case.parameters
    meters = []
    for fields in given["meters"]:
        meters.append(mmpre.torch.Meter(fields["name"], fields.get("format", ":f")))
        for update in fields["updates"]:
            meters[-1].update(*update)
    _check(case, "averages", [meter.mean for meter in meters])
    line = mmpre.torch.Meters(*meters).line(given["step"], given["total"], prefix=given.get("prefix", ""))
    if line != (expected := case.fields["expected_json"]["line"]):
        raise Mismatch(f"the line is {line!r}, not {expected!r}")


def _unpatchify(case: Case) -> None:
    inputs = _tensors(case)
    images = mmpre.torch.unpatchify(**inputs, **case.parameters)
    if images.dtype != inputs["tokens"].dtype:
        raise Mismatch(f"images are {images.dtype}, not {inputs['tokens'].dtype}")
    _check(case, "images", images)


def _unnormalize(case: Case) -> None:
    pixels = _tensors(case)["input"]
    _check(case, "output", mmpre.torch.unnormalize(pixels, **case.parameters))


def _sample_embedding(case: Case) -> None:
    inputs = _tensors(case)
    _check(case, "output", mmpre.torch.sample_embedding(**inputs, **case.parameters))


def _interpolate_pos_encoding(case: Case) -> None:
    table, given = _tensors(case)["table"], case.parameters
    _check(case, "output", mmpre.torch.interpolate_pos_encoding(table, old_grid=given["old_grid"], grid=given["grid"]))


OPERATIONS = {
    "cosine_schedule": _cosine_schedule,
    "smoothed_value": _smoothed_value,
    "grad_norm": _grad_norm,
    "worker_seed": _worker_seed,
    "meters": _meters,
}

TWINS = {
    "unpatchify": _unpatchify,
    "unnormalize": _unnormalize,
    "sample_embedding": _sample_embedding,
    "interpolate_pos_encoding": _interpolate_pos_encoding,
}
