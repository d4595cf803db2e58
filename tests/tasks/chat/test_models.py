"""Tiny random models of each architecture, on what `model_inputs` makes of batches."""

import numpy as np
import pytest
import torch
import transformers

import mmpre
from mmpre.errors import ConfigError
from mmpre.torch import model_inputs
from mmpre.torch.trainers import inputs as trainer_inputs
from tests.tasks.chat.chats import chat, video
from tools.parity_checks import tiny_chat


@pytest.fixture(autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def model_of(name):
    torch.manual_seed(0)
    return transformers.AutoModelForImageTextToText.from_config(
        transformers.AutoConfig.from_pretrained(name[3:])
    ).eval()


def rows_for(model_type):
    rows = [chat("<image>Hi", "one", "<image>", "two", images=["wide.png", "tall.png"]), chat("Text", "three")]
    rows.append(chat("<image>", "four", images=["other.png"]))
    return rows if model_type == "idefics3" else [*rows, chat(video("clip.mp4", video_end=3.3), "five")]


def batch_of(examples):
    keys = [key for key, value in examples[0].items() if np.asarray(value).dtype.kind in "bif"]
    return {key: np.stack([each[key] for each in examples]) for key in keys}


def summed_loss(model, inputs):
    return model(**inputs).loss * (inputs["labels"][:, 1:] != -100).sum()


@pytest.mark.parametrize("model_type", tiny_chat.CLASSES)
@torch.no_grad()
def test_packed_rows_get_the_loss_that_they_get_alone(checkpoint, manifest, examples, model_type):
    name, rows = checkpoint(model_type), rows_for(model_type)
    model, alone = model_of(name), examples(model_type, rows)
    expected = sum(summed_loss(model, model_inputs(batch_of([each]))) for each in alone)
    torch.testing.assert_close(summed_loss(model, model_inputs(batch_of(alone))), expected, rtol=1e-5, atol=0)

    length = max(each["attention_mask"].sum() for each in alone) + 130
    rows.append(chat("<image>", "unreadable", images=["cut.png"]))
    options = {"manifest": manifest(rows), "batch_size": 6, "bindings": [f"SEQUENCE_LENGTH = {length}"]}
    (batch,) = mmpre.load(name, "validation", pack=True, on_error="skip", **options)
    assert 1 < batch["valid"].sum() < len(rows)
    packed = model_inputs(batch)
    torch.testing.assert_close(summed_loss(model, packed), expected, rtol=1e-5, atol=0)

    assert model(**model_inputs({key: np.zeros_like(values) for key, values in batch.items()})).loss == 0

    edges = packed["cu_seq_lens_q"].tolist()
    assert packed["cu_seq_lens_q"].dtype == torch.int32 and packed["max_length_k"] == np.diff(edges).max()
    logits, is_image = model(**packed).logits[0], packed["input_ids"][0] == model.config.image_token_id
    row = np.searchsorted(edges, int(is_image.nonzero()[0, 0]), "right")
    is_own = (torch.arange(edges[-1]) >= edges[row - 1]) & (torch.arange(edges[-1]) < edges[row])
    for key, place in (("pixel_values", (0, 0)), ("input_ids", (0, edges[row - 1] + 1))):
        changed = packed[key].clone()
        changed[place] += 1
        differs = (model(**packed | {key: changed}).logits[0] != logits).any(-1)
        assert differs[is_own].any() and not differs[~is_own].any()


@pytest.mark.parametrize("model_type", ["qwen2_vl", "qwen2_5_vl", "qwen3_vl"])
def test_positions_are_the_models_own(checkpoint, examples, model_type):
    rows = [chat("<video>a<image>b<video>", "c", videos=["clip.mp4", "varying.mp4"], images=["tall.png"])]
    (example,) = examples(model_type, rows, "MAX_FRAMES = 6")
    expected, _ = model_of(checkpoint(model_type)).model.get_rope_index(**model_inputs(batch_of([example])))
    np.testing.assert_array_equal(example["position_ids"][1:, : expected.shape[-1]], expected[:, 0])


@pytest.mark.parametrize("model_type", ["qwen2_5_vl", "smolvlm"])
@torch.no_grad()
def test_a_padded_batch_generates_what_its_rows_do_alone(checkpoint, examples, model_type):
    model, alone = model_of(checkpoint(model_type)), examples(model_type, rows_for(model_type), "INFERENCE = True")
    batches = [alone, *([each] for each in alone)]
    together, *each = (model.generate(**model_inputs(batch_of(x)), max_new_tokens=3)[:, -3:] for x in batches)
    assert together.tolist() == torch.cat(each).tolist()


@pytest.mark.parametrize(("model_type", "pack", "calls"), [("qwen2_5_vl", False, 2), ("smolvlm", True, 1)])
def test_a_dummy_image_runs_the_vision_tower_and_changes_no_loss(checkpoint, manifest, model_type, pack, calls):
    name, seen = checkpoint(model_type), []
    model = model_of(name)
    tower = model.model.visual if "qwen" in model_type else model.model.vision_model
    tower.register_forward_hook(lambda *_: seen.append(1))
    options = {"batch_size": 2, "pack": pack, "bindings": ["SEQUENCE_LENGTH = 80", "DUMMY_IMAGE = True"]}
    (batch,) = mmpre.torch.loader(
        name, "test", manifest=manifest([chat("a", "b"), chat("the", "cd")]), compact=True, workers=0, **options
    )
    plain = model(**model_inputs({key: value for key, value in batch.items() if "dummy" not in key})).loss
    arguments, _ = trainer_inputs.for_model(batch, trainer_inputs.Signature.of(model, ["labels"], remove_unused=False))
    assert arguments.keys() == model_inputs(batch).keys() and not seen
    loss = model(**arguments).loss
    loss.backward()
    torch.testing.assert_close(loss, plain)
    assert len(seen) == calls and not next(tower.parameters()).grad.any()
    assert model(**model_inputs(batch | {"valid": batch["valid"] & False})).loss == 0
    assert len(seen) == 2 * calls


def test_packing_is_refused_for_inference(checkpoint, manifest):
    with pytest.raises(ConfigError, match="leave out `pack`"):
        options = {"manifest": manifest([chat("a")]), "bindings": ["INFERENCE = True"]}
        next(mmpre.load(checkpoint("smolvlm"), "test", pack=True, **options))
