import pytest

import mmpre.tasks  # noqa: F401
from mmpre import catalog
from mmpre.cli.main import main
from mmpre.pipeline.building.config import Config
from mmpre.pipeline.building.recipe import Recipe
from mmpre.sources.rows import SPLITS


@pytest.mark.parametrize("name", catalog.built_in())
def test_what_it_prints_is_the_same_recipe(name, capsys):
    assert main(["show", name]) == 0
    text = capsys.readouterr().out
    assert "\ninclude " not in text and "recipe.pack_window = 256" in text
    for split in SPLITS:
        shown, original = Recipe.resolve(Config((), [text]), split), Recipe.resolve(Config([f"{name}.gin"]), split)
        assert shown.outputs == original.outputs
        for stage, steps in original.steps.items():
            assert [(x.name, x.all_settings) for x in shown.steps[stage]] == [(x.name, x.all_settings) for x in steps]


def test_it_has_defaults_and_bindings(capsys):
    assert main(["show", "kinetics", "--gin=FRAMES = 8"]) == 0
    assert {"FRAMES = 8", "mix_clips.smoothing = 0.1", "finish_video.dtype = 'float32'"} <= {
        line.removeprefix("mmpre.") for line in capsys.readouterr().out.splitlines()
    }
    assert main(["show", "kinetic"]) == 2


def test_a_mixture_overrides_nothing_of_its_members(tmp_path, capsys):
    (tmp_path / "mix.gin").write_text("mixture.tasks = {'a': 'ssv2'}")
    assert main(["show", str(tmp_path / "mix.gin")]) == 0
    text = capsys.readouterr().out
    assert "`mmpre show ssv2`" in text and "mixture.tasks = {'a': 'ssv2'}" in text and "recipe." not in text
