import numpy as np
import pytest
import torch

from mmpre import ConfigError
from mmpre.torch.arguments import model_inputs


def lists(inputs):
    return {key: value.tolist() for key, value in inputs.items()}


def test_bookkeeping_invalid_slots_and_shared_padding_are_left_out():
    mask = np.array([[0, 1, 1, 0], [1, 1, 1, 1], [0, 0, 1, 0]], np.int32)
    batch = {"input_ids": 5 * mask, "attention_mask": mask, "valid": np.array([True, False, True])}
    batch |= {"id": np.array(["a", "b", "c"], object), "row": np.arange(3), "score": np.ones(3)}
    inputs = model_inputs(batch)
    assert lists(inputs) == {"input_ids": [[5, 5], [0, 5]], "attention_mask": [[1, 1], [0, 1]]}
    assert inputs["input_ids"].dtype == torch.int64
    assert model_inputs(batch | {"fixed_length": np.ones(3, bool)})["input_ids"].shape == (2, 4)


def test_audio_and_its_labels_are_trimmed_apart():
    batch = {"input_values": torch.tensor([[1.0, 2, 0]]), "labels": torch.tensor([[7, -100, -100]])}
    batch["input_values_mask"] = torch.tensor([[True, True, False]])
    assert lists(model_inputs(batch)) == {"input_values": [[1, 2]], "labels": [[7]]}


def test_a_batch_without_valid_slots_has_no_label():
    batch = {"pixel_values": torch.zeros(2, 1), "labels": torch.tensor([3, 4]), "valid": torch.tensor([False, False])}
    assert lists(model_inputs(batch)) == {"pixel_values": [[0]], "labels": [-100]}


def test_another_recipes_batch_is_refused():
    with pytest.raises(ConfigError, match="has video, but none of input_ids"):
        model_inputs({"video": torch.zeros(1)})
