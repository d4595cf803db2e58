"""A release's reference is a promise. These tests read a frozen copy, and fail when something in it goes or changes.

docs/reference.md follows the code, so it cannot show a break.
"""

import ast
import dataclasses
import dis
import fnmatch
import functools
import importlib
import inspect
import itertools
import re

import gin
import pytest
import seqio
from absl import flags

import mmpre
import mmpre.tasks
from mmpre import catalog, families, limits
from mmpre.cli.main import COMMANDS
from mmpre.pipeline.building.config import DATA_MACROS, Config
from mmpre.pipeline.building.recipe import Recipe
from mmpre.sources.rows import SPLITS
from tests.conftest import REPOSITORY

Parameter = inspect.Parameter


def read_tables(text):
    """Returns the cells of the table rows under each heading."""
    parts = re.split(r"^#+ `?(.*?)`?$", text, flags=re.MULTILINE)[1:]
    return {
        heading: [[cell.strip() for cell in row.split("|")] for row in re.findall(r"^\|(.*)\|$", body, re.M)[2:]]
        for heading, body in zip(parts[::2], parts[1::2], strict=True)
    }


def names(cell):
    return re.findall(r"`(.*?)`", cell)


def python_names(module):
    """Yields each name of a module's table with its second cell. `.b` after `A.a` stands for `A.b`."""
    for cell, description in TABLES[module]:
        listed = names(cell)
        for name in listed:
            yield listed[0].partition(".")[0] + name if name.startswith(".") else name, description


def recipes_in(cell):
    found = [fnmatch.filter(RECIPES, pattern) for pattern in names(cell)]
    assert found and all(found), f"{cell} names no recipe"
    return list(itertools.chain(*found))


def features(heading):
    """Returns {(recipe, split): {key: (dtype, shape)}}."""
    table = {}
    for recipes, splits, keys, dtype, shape in TABLES[heading]:
        for case in itertools.product(recipes_in(recipes), SPLITS if splits == "all" else splits.split(", ")):
            table.setdefault(case, {}).update(dict.fromkeys(names(keys), (dtype, ast.literal_eval(shape))))
    return table


TABLES = read_tables((REPOSITORY / "tests/formats/released/0.1.0-reference.md").read_text(encoding="utf-8"))
MODULES = [heading for heading in TABLES if heading.startswith("mmpre")]
RECIPES = {name: (names(source)[0], int(slots)) for cell, source, slots in TABLES["Recipes"] for name in names(cell)}
WITH_TEXT = ("read_conversations", "read_referring")
MANIFESTS = {
    "read_av_clips": "clips.csv",
    "read_clips": "clips.csv",
    "read_conversations": "captions.jsonl",
    "read_instances": "instances.json",
    "read_referring": "referring.jsonl",
}


def import_public(module):
    if module == "mmpre.torch":
        pytest.importorskip("torch")
    return importlib.import_module(module)


def instance_attributes(owner):
    """Returns a class's fields, or what its methods set."""
    if dataclasses.is_dataclass(owner):
        return {field.name for field in dataclasses.fields(owner)}
    methods = [method for _, method in inspect.getmembers(owner, inspect.isfunction)]
    return {each.argval for method in methods for each in dis.get_instructions(method) if each.opname == "STORE_ATTR"}


def broken_promises(promised, function, *, is_method=False):
    """Lists how calls that the signature `promised`, such as "(a, *, b=1)", allows would go wrong on `function`."""
    wanted = inspect.signature(eval(f"lambda {promised[1:-1]}: None")).parameters.values()
    actual = list(inspect.signature(function).parameters.values())[is_method:]
    problems = []
    for place, want in enumerate(wanted):
        if want.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            found = [each for each in actual if each.kind == want.kind]
        elif want.kind == Parameter.KEYWORD_ONLY:
            found = [each for each in actual if each.name == want.name]
        else:
            found = [each for each in actual[place : place + 1] if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
            found = [each for each in found if want.kind == Parameter.POSITIONAL_ONLY or each.name == want.name]
        if not found:
            problems.append(f"{want.name} is gone or has moved")
        elif want.default is not Parameter.empty:
            default = found[0].default
            if default is Parameter.empty or want.default not in (..., default):
                problems.append(f"the default of {want.name} has changed")
    required = [each for each in wanted if each.default is Parameter.empty]
    positional = [None for each in required if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    keywords = {each.name: None for each in required if each.kind == Parameter.KEYWORD_ONLY}
    try:
        inspect.Signature(actual).bind(*positional, **keywords)
    except TypeError as error:
        problems.append(str(error))
    return problems


@pytest.mark.parametrize(
    ("function", "is_kept"),
    [
        (lambda a, b=1, *, c=2: None, True),
        (lambda a, b=1, c=2, new=3: None, True),
        (lambda a, b=1: None, False),
        (lambda a, b=1, **options: None, False),
        (lambda a, c=2, b=1: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda renamed, b=1, *, c=2: None, False),
        (lambda a, b=5, *, c=2: None, False),
        (lambda a, b=1, *, c=2, new: None, False),
    ],
)
def test_only_compatible_signatures_keep_a_promise(function, is_kept):
    assert (not broken_promises("(a, b=1, *, c=2)", function)) == is_kept


@pytest.mark.parametrize("module", MODULES)
def test_python_names_and_arguments(module):
    imported, problems = import_public(module), {}
    for name, description in python_names(module):
        *owners, last = name.split(".")
        owner = functools.reduce(getattr, owners, imported)
        if description.startswith("`("):
            is_method = bool(owners) and inspect.isfunction(getattr(owner, last))
            problems[name] = broken_promises(names(description)[0], getattr(owner, last), is_method=is_method)
        elif not (hasattr(owner, last) or (owners and last in instance_attributes(owner))):
            problems[name] = ["is gone"]
    assert not {name: found for name, found in problems.items() if found}
    assert set(imported.__all__) >= {name for name, _ in python_names(module) if not re.search(r"\.|^_", name)}


def test_commands_have_the_listed_flags():
    listed, usages = {}, {}
    for commands, own in TABLES["Commands"]:
        for command, *arguments in map(str.split, names(commands)):
            listed.setdefault(command, set()).update(names(own))
            usages.setdefault(command, set()).update(arguments)
    assert listed.keys() <= COMMANDS.keys()
    for command, wanted in listed.items():
        module, values = importlib.import_module(f"mmpre.cli.{command}"), flags.FlagValues()
        module.define(values)
        assert {f"--{flag}" for flag in values} >= wanted, command
        assert usages[command] <= set(re.findall(r"\w+", module.USAGE)), command


def test_environment_variables_are_read(monkeypatch):
    source = "".join(path.read_text(encoding="utf-8") for path in REPOSITORY.glob("mmpre/**/*.py"))
    for variable in names("".join(cell for cell, _ in TABLES["Environment variables"])):
        if variable.startswith("MMPRE_MAX_"):
            monkeypatch.setenv(variable, "12345")
            assert getattr(limits.current(), variable.removeprefix("MMPRE_MAX_").lower()) == 12345
        else:
            assert re.search(rf'environ\.\w+\("{variable}"', source), variable


def test_gin_names_keep_their_stages_and_settings():
    for stage, name, settings in TABLES["Gin names"]:
        (name,) = names(name)
        assert getattr(gin.get_configurable(f"mmpre.{name}"), "mmpre_stage", "") == stage, name
        Config((), [f"{name}.{setting} = None" for setting in names(settings)])  # It refuses an unknown one.


def test_recipes_are_tasks_with_their_sources_and_macros():
    assert RECIPES.keys() <= catalog.built_in().keys() and RECIPES.keys() <= set(seqio.TaskRegistry.names())
    assert {"MANIFEST", "ROOT", "LABELS"} <= set(DATA_MACROS)
    texts = {name: Config([f"{name}.gin"]).text for name in RECIPES}
    for name, (source, _) in RECIPES.items():
        assert re.search(rf"recipe\.source = @(mmpre\.)?{source}\b", texts[name]), name
    for macros, recipes, _ in TABLES["Macros"]:
        for macro, name in itertools.product(names(macros), recipes_in(recipes)):
            assert re.search(rf"%{macro}\b", texts[name]), f"{name} does not use {macro}"


def test_mean_and_std_reach_every_split(tmp_path):
    tokenizer = f"TOKENIZER = {mmpre.ops.write_byte_tokenizer(str(tmp_path / 'bytes.json'))!r}"
    for name, split in itertools.product(RECIPES, SPLITS):
        bindings = ["MEAN = 0.25", "STD = 0.75", *[tokenizer] * (RECIPES[name][0] in WITH_TEXT)]
        inputs = Recipe.resolve(Config([f"{name}.gin"], bindings), split).fingerprint().inputs
        settings = {(key.rpartition(".")[2], value) for key, value in inputs.items()}
        assert {("mean", "0.25"), ("std", "0.75")} <= settings, (name, split)


@pytest.fixture(scope="module")
def specs(tmp_path_factory):
    """Returns a function that builds a stream and gives its features. Nothing is read, so there are no media."""
    folder = tmp_path_factory.mktemp("public_surface")
    for demo in families.collect("demo", "DEMOS"):
        (folder / demo.manifest).write_text(demo.files[demo.manifest]())
    tokenizer = mmpre.ops.write_byte_tokenizer(str(folder / "bytes.json"))

    def build(recipe, split, *bindings, member=None, compact=False):
        source, slots = RECIPES[recipe]
        if source in WITH_TEXT:
            bindings = [*bindings, f"TOKENIZER = {tokenizer!r}"]
        manifest = folder / MANIFESTS[source]
        options = {"manifest": {member: manifest} if member else manifest, "bindings": bindings, "compact": compact}
        found = mmpre.load(recipe, split, batch_size=2, **options).element_spec
        assert {spec.shape[0] for spec in found.values()} == {2 * slots if split == "train" else 2}
        return {key: (spec.dtype.name, spec.shape.as_list()[1:]) for key, spec in found.items()}

    return build


@pytest.mark.parametrize(("recipe", "split"), list(itertools.product(RECIPES, SPLITS)))
def test_features(specs, recipe, split):
    assert specs(recipe, split) == features("Features")[recipe, split]


@pytest.mark.parametrize("recipe", sorted({recipe for recipe, _ in features("Compact batches")}))
def test_compact_features(specs, recipe):
    cases = {case: changed for case, changed in features("Compact batches").items() if case[0] == recipe}
    # Splits that promise the same are built once.
    for case in {str(changed): case for case, changed in cases.items()}.values():
        assert specs(*case, compact=True) == features("Features")[case] | cases[case]


def test_packed_features_in_a_mixture(specs):
    expected = features("Features")["molmo", "train"] | features("Packed batches")["molmo", "train"]
    expected |= {"member": ("string", []), "packed_member": expected["packed_id"]}
    assert specs("molmo", "train", "recipe.pack = @pack_sequences", member="web") == expected
