import json
import shutil

import gin
import pytest

import mmpre
from mmpre.cli.main import main
from mmpre.pipeline.building.config import Config
from mmpre.pipeline.building.recipe import Recipe
from mmpre.pipeline.members import import_tasks
from tests import toy


@pytest.fixture
def tokenizers(tmp_path):
    """Three files of one name: B has other ids than A, and C is a copy of A."""
    paths = [tmp_path / folder / "tokenizer.json" for folder in "ABC"]
    for path in paths:
        path.parent.mkdir()
        mmpre.ops.write_byte_tokenizer(path)
    document = json.loads(paths[1].read_text())
    ids = document["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    paths[1].write_text(json.dumps(document))
    return [f"TOKENIZER = {str(path)!r}" for path in paths]


@pytest.mark.parametrize("recipe", ["molmo", "refcoco"])
def test_a_tokenizer_counts_by_its_content(recipe, tokenizers):
    import_tasks()
    a, b, c = (Recipe.resolve(Config([f"{recipe}.gin"], [each]), "train").fingerprint().inputs for each in tokenizers)
    assert a == c != b


def test_an_export_refuses_another_tokenizer_of_the_same_name(tmp_path, tokenizers, capsys):
    (tmp_path / "talk.jsonl").write_text('{"messages": ["a?", "b."]}\n')
    words = ["export", "molmo", "--manifest", tmp_path / "talk.jsonl", "--out", tmp_path / "out"]
    words += ["--gin", "crop_layout.max_crops = 1", "--gin"]
    assert [main([*map(str, words), each]) for each in tokenizers] == [0, 2, 0]
    assert "tokenizer was" in capsys.readouterr().err


def define(default):
    with gin.config.interactive_mode():

        @mmpre.step("tensor")
        def edited_step(example, *, amount=default, table=None):
            return {**example, "draw": example["draw"] + amount}

        @gin.configurable
        def edited_preprocessor(dataset, amount=default):
            return dataset


@pytest.mark.parametrize("name", ["edited_step", "edited_preprocessor"])
def test_a_default_of_the_users_counts(tmp_path, name):
    define(1.0)
    state = toy.load(tmp_path, 8, bindings=[f"recipe.tensor = [@{name}]"]).state()
    define(2.0)
    with pytest.raises(mmpre.ConfigError, match=rf"{name}.amount differs \(now 2\)"):
        toy.load(tmp_path, 8, bindings=[f"recipe.tensor = [@{name}]"], state=state)
    toy.load(tmp_path, 8, bindings=[f"recipe.tensor = [@{name}]", f"{name}.amount = 1"], state=state)


def test_a_file_that_a_users_step_names_counts_by_its_content(tmp_path):
    def inputs(name):
        bindings = [toy.RECIPE, "recipe.tensor = [@edited_step]", f"edited_step.table = {str(tmp_path / name)!r}"]
        return Recipe.resolve(Config((), bindings), "train").fingerprint().inputs

    import_tasks()
    define(1.0)
    (tmp_path / "one.txt").write_text("1")
    shutil.copy(tmp_path / "one.txt", tmp_path / "moved.txt")
    before = inputs("one.txt")
    (tmp_path / "one.txt").write_text("22")
    assert inputs("moved.txt") == before != inputs("one.txt")
