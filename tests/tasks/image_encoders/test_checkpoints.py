import json

import gin
import numpy as np
import pytest
import seqio
import torch
import transformers

import mmpre
import mmpre.tasks
import mmpre.torch
from mmpre.cli.main import main
from tests.clips import assert_same_batches
from tests.pages import Page
from tools.parity_checks import images, write_checkpoint

TINY = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
VIT = {"image_processor_type": "ViTImageProcessor", "size": 16}


@pytest.fixture(scope="module")
def vit(data):
    config = {"model_type": "vit", "id2label": {"0": "dog", "1": "cat"}}
    return f"hf:{write_checkpoint(data / 'vit', preprocessor_config=VIT, config=config)}"


@pytest.fixture(scope="module")
def pairs(data):
    return {"clip": images.write_clip(data / "clip"), "naflex": images.write_naflex(data / "naflex")}


def test_a_classifier_gets_a_loss_from_its_valid_slots(data, vit, caplog):
    (batch,) = mmpre.load(vit, "validation", manifest=data / "photos", labels=vit, batch_size=4)
    inputs = mmpre.torch.model_inputs(batch)
    assert inputs["labels"].tolist() == [1, 1, 0] and not caplog.text
    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, patch_size=8, **TINY))
    assert model(**inputs).loss.isfinite()
    mmpre.load(vit, "validation", manifest=data / "photos", batch_size=4).close()
    assert f"gives the class 'cat' another id than {vit} does" in caplog.text


def test_one_binding_makes_training_the_processor(data, vit):
    path = data / "photos" / "cat" / "a.png"
    evaluated = mmpre.transform(vit)(path)["pixel_values"]
    row = {"path": str(path), "label": 0}
    np.testing.assert_array_equal(
        mmpre.transform(vit, "train", bindings="AUGMENT = False")(row)["pixel_values"], evaluated
    )
    augment = mmpre.transform(vit, "train")
    assert len({each.tobytes() for each in (evaluated, *(augment(row, epoch=n)["pixel_values"] for n in (0, 1)))}) == 3


def test_the_shown_recipe_and_a_task_give_the_checkpoints_batches(data, vit, tmp_path, capsys, global_gin):
    options = {"manifest": data / "photos", "batch_size": 3, "shuffle": False}
    (expected,) = mmpre.load(vit, "validation", **options)
    assert main(["show", vit]) == 0
    (tmp_path / "shown.gin").write_text(capsys.readouterr().out)
    assert_same_batches(mmpre.load(tmp_path / "shown.gin", "validation", **options), [expected])
    mmpre.register_task("own_vit", vit)
    task = seqio.get_mixture_or_task("own_vit")
    try:
        gin.parse_config(f"MANIFEST = {str(data / 'photos')!r}")
        examples = task.get_dataset(None, "validation", shuffle=False).as_numpy_iterator()
        np.testing.assert_array_equal([each["pixel_values"] for each in examples], expected["pixel_values"])
    finally:
        seqio.TaskRegistry.remove("own_vit")


def test_a_trainers_own_gin_includes_a_checkpoint(vit, global_gin):
    gin.parse_config(f"include {vit!r}")
    assert gin.query_parameter("%SIZE") == (16, 16)


def test_a_caption_spells_the_tokenizers_markup_but_no_special_token(data, pairs, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(pairs["naflex"], model_input_names=["input_ids"])
    tokenizer.add_tokens(["<b>"])
    tokenizer.save_pretrained(tmp_path)
    name = f"hf:{write_checkpoint(tmp_path, preprocessor_config=VIT, config={'model_type': 'siglip'})}"
    prepare, path = mmpre.transform(name, root=data), "photos/cat/a.png"
    expected = tokenizer("a <b>", padding="max_length", max_length=64)["input_ids"]
    assert prepare({"path": path, "caption": "a <b>"})["input_ids"].tolist() == expected
    assert prepare({"path": path, "caption": "a <eos> b"})["input_ids"].tolist().count(tokenizer.eos_token_id) == 1
    words = ["preview", name, "--manifest", str(data / "captions.jsonl"), "--split", "validation", "--examples", "1"]
    assert main([*words, "--out", str(tmp_path / "page.html")]) == 0
    assert f"{len(tokenizer.encode('a dog <b>'))} of 64 tokens" in Page(tmp_path / "page.html").text


@pytest.mark.parametrize(
    ("name", "bindings", "differing"),
    [("clip", [], set()), ("naflex", [], set()), ("clip", ["--gin", "MEAN = 0.4"], {"pixel_values"})],
)
def test_parity_reports_each_feature(data, pairs, capsys, name, bindings, differing):
    words = ["check", f"hf:{pairs[name]}", "--manifest", str(data / "captions.jsonl"), "--split", "train"]
    assert main([*words, "--parity", "--json", *bindings]) == bool(differing)
    report = json.loads(capsys.readouterr().out)["parity"]
    assert report["rows"] == 3 and {"pixel_values", "input_ids", "attention_mask"} <= report["features"].keys()
    assert {key for key, each in report["features"].items() if not each["ok"]} == differing


def test_each_epoch_samples_a_caption_and_the_preview_shows_it_as_text(data, pairs, tmp_path):
    name, row = f"hf:{pairs['naflex']}", {"path": "photos/cat/a.png", "caption": ["a", "bb", "ccc"]}
    prepare = mmpre.transform(name, "train", root=data)
    assert len({prepare(row, epoch=epoch)["attention_mask"].sum() for epoch in range(20)}) == 3
    words = ["preview", name, "--manifest", str(data / "captions.jsonl"), "--split", "validation", "--examples", "1"]
    assert main([*words, "--out", str(tmp_path / "page.html")]) == 0
    page = Page(tmp_path / "page.html")
    assert "a dog <b>" in page.text and page.pictures()[0].shape[1] / page.pictures()[0].shape[0] == pytest.approx(
        1.6, 0.1
    )


def test_the_trainer_asks_a_pair_of_encoders_for_its_loss(data, pairs, tmp_path):
    config = transformers.CLIPConfig(text_config=TINY, vision_config=TINY)
    loader = mmpre.torch.loader(
        f"hf:{pairs['clip']}", "train", manifest=data / "captions.jsonl", batch_size=3, workers=0
    )
    torch.manual_seed(0)
    arguments = transformers.TrainingArguments(str(tmp_path), use_cpu=True, num_train_epochs=1, save_strategy="no")
    assert (
        mmpre.torch.Trainer(transformers.CLIPModel(config), arguments, train_dataset=loader).train().training_loss > 0
    )


@pytest.mark.parametrize(
    ("settings", "config", "message"),
    [
        ({"resample": 0}, {}, "resample = 0, which mmpre does not implement"),
        ({"size": {"shortest_edge": 8}}, {}, "Without a crop, each image would have a shape of its own"),
        ({"size": {"shortest_edge": 8, "longest_edge": 9}}, {}, "It implements a height and a width"),
        ({"do_center_crop": True, "crop_size": 20}, {}, "The crop is larger than the resized image"),
        ({"do_flip_channel_order": True}, {}, "sets do_flip_channel_order = true"),
        ({}, {"model_type": "git", "text_config": {}}, "is a git model, which takes text as well as images"),
    ],
)
def test_what_would_change_the_result_is_refused(tmp_path, settings, config, message):
    with pytest.raises(mmpre.ConfigError, match=message):
        mmpre.transform(f"hf:{write_checkpoint(tmp_path, preprocessor_config=VIT | settings, config=config)}")
