import json

import pytest

from mmpre import ConfigError, families
from mmpre.checkpoints import processors
from mmpre.checkpoints.checkpoint import Checkpoint
from mmpre.pipeline.members import select, task_name


def recipe(checkpoint):
    settings = checkpoint.settings("image_processor")
    settings.require("do_resize", True)
    settings.ignore("note")
    return processors.gin_text("kinetics", {"SIDE": settings.get("size", 7)})


@pytest.fixture
def saved(tmp_path, monkeypatch):
    toy = processors.Processor(["ToyImageProcessor"], recipe, reference=None, model_types=["toy"])
    monkeypatch.setattr(families, "collect", lambda *_: [toy])

    def save(**files):
        (tmp_path / "toy").mkdir(exist_ok=True)
        for name, values in files.items():
            (tmp_path / "toy" / f"{name}.json").write_text(json.dumps(values))
        return f"hf:{tmp_path / 'toy'}"

    return save


@pytest.mark.parametrize(
    "files",
    [
        {"preprocessor_config": {"image_processor_type": "ToyImageProcessorFast", "size": 9}},
        {"preprocessor_config": {"feature_extractor_type": "ToyFeatureExtractor", "size": 9, "note": 1, "new": None}},
        {"preprocessor_config": {"size": 9}, "config": {"model_type": "toy"}},
        {
            "processor_config": {"image_processor": {"image_processor_type": "ToyImageProcessor", "size": 9}},
            "preprocessor_config": {"size": 3},
        },
    ],
)
def test_old_and_new_layouts_give_the_checkpoints_own_value(saved, files):
    assert "SIDE = 9\n" in processors.recipe_text(saved(**files))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"do_resize": False}, "sets do_resize = false, which mmpre does not implement. It implements true"),
        ({"do_warp": True}, "preprocessor_config.json sets do_warp = true"),
        ({"processor_class": "LlavaProcessor"}, "uses LlavaProcessor, which .* Supported: ToyImageProcessor"),
        ({}, "has no preprocessor_config.json"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(saved, settings, message):
    with pytest.raises(ConfigError, match=message):
        select(saved(preprocessor_config=settings, config={"model_type": "toy"}), "train")


def test_a_checkpoint_is_a_recipe_an_include_and_a_member(saved, tmp_path):
    name = saved(preprocessor_config={"size": 9}, config={"model_type": "toy"})
    (tmp_path / "own.gin").write_text("include 'hf:toy'\n")
    (tmp_path / "both.gin").write_text(f"mixture.tasks = {{'a': {name!r}, 'b': 'kinetics'}}\n")
    for given, member in [(name, ""), (tmp_path / "own.gin", ""), (tmp_path / "both.gin", "a")]:
        config = select(given, "validation").recipes[member].config
        assert (config.macro("SIDE"), config.macro("CHECKPOINT")) == (9, name)
    assert task_name(f"{name}/") == "toy"


def test_a_damaged_file_is_named(saved, tmp_path):
    name = saved()
    (tmp_path / "toy" / "config.json").write_text("{")
    with pytest.raises(ConfigError, match=r"config\.json is not valid JSON"):
        Checkpoint(name)
