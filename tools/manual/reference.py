"""The text of docs/reference.md."""

import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

import mmpre
import mmpre.recipes
import mmpre.tasks
from mmpre import catalog, limits
from mmpre.cli.main import COMMANDS
from mmpre.core.steps import BUILT_IN, STAGES, SUPPLIED
from mmpre.pipeline.building.config import Config
from mmpre.tasks.vision_language.molmo.conversation_tokens import ConversationEncoder
from mmpre.tasks.vision_language.molmo.crop_layout import CropLayout
from tools.manual import docstrings
from tools.manual.docstrings import Parameter, section, summary

PATH = Path(__file__).parents[2] / "docs/reference.md"

MODULES = ("mmpre", *(f"mmpre.{name}" for name in ("torch", "media", "metrics", "ops", "preprocessors")))
MODULES += ("mmpre.tasks.vision_language",)
# The public members of classes. Without "__init__", users do not construct the class.
MEMBERS = {
    "Checkpoints": "__init__ save resume",
    "FeatureInfo": "modality layout mean std rate vocabulary mask",
    "Loader": "state_dict load_state_dict set_epoch close device shard batch_size batches_per_epoch class_names "
    "skipped",
    "LogitIoU": "from_model_output",
    "MaskIoU": "from_model_output",
    "MediaError": "path cause kind",
    "MediaInfo": " ".join(field.name for field in dataclasses.fields(mmpre.media.MediaInfo)),
    "Meter": "__init__ update mean_over_ranks last median window_mean max mean",
    "Meters": "__init__ update track line",
    "MixedPrecision": "__init__ autocast step state_dict load_state_dict",
    "MolmoFeatureConverter": "__init__",
    "MultiViewAccuracy": "from_model_output scores",
    "OverallIoU": "from_model_output",
    "SampleIoU": "from_model_output",
    "ScaleJitter": "__init__",
    "Stream": "state seek close as_dataset_iterator dataset element_spec batches_per_epoch class_names skipped",
}
# What only mmpre's own recipes and tests use.
PRIVATE = {"as_finish_video", "recipe_packs", "fit_sequence.packs", "resize_and_pad.draws"}
_SUPPLIED = {*SUPPLIED, "dataset", "manifest", "root", "labels", "sequence_length"}
_JOBS = ("export", "cache")
# These pass their settings on.
_DESCRIBED_BY = {
    "crop_layout": CropLayout,
    "molmo_tokenizer": mmpre.ops.build_vocabulary,
    "tokenize_conversation": ConversationEncoder,
}

_INTRODUCTION = """\
<!-- Written by tools/write-reference. Edit the docstrings, not this page. -->
# Reference

This page lists the public surface. Later releases keep it, with the recipes' features and the
[stored formats](formats.md). Everything else is private, including the wording of messages. `help(NAME)` and
`mmpre COMMAND --help` give shapes and edge cases.

[Python](#python) · [Commands](#commands) · [Recipes](#recipes) · [Macros](#macros) · [Steps](#steps) ·
[Limits](#limits)"""


def page() -> str:
    """Returns the whole page."""
    parts = [_INTRODUCTION, *_python(), *_commands(), *_recipes(), *_macros(), *_steps(), *_limits()]
    return "\n\n".join(filter(None, parts)) + "\n"


def unexplained() -> list[str]:
    """Returns the public names and settings that the page would list without a meaning."""
    missing = [f"{module}.{name}" for module in MODULES for name, thing in _public(module) if not summary(thing)]
    for name, function in _gin_names().items():
        explained = set(re.findall(r"`(\w+)", summary(function)))
        settings = [each for each in _settings(name) if not (each.meaning or _is_common(each))]
        missing += [f"{name}.{each.name}" for each in settings if each.name not in explained]
    return missing


def _public(module: str) -> list[tuple[str, Any]]:
    imported = importlib.import_module(module)
    return [(name, getattr(imported, name)) for name in sorted(imported.__all__, key=str.lower)]


def _python() -> Iterator[str]:
    yield "## Python"
    seen: dict[int, str] = {id(mmpre.recipe): "", id(mmpre.mixture): ""}  # Those two are under "Steps".
    for module in MODULES:
        yield f"### `{module}`"
        public = _public(module)
        for name, thing in public:
            if id(thing) in seen:
                yield seen[id(thing)] and f"**`{name}`** is `{seen[id(thing)]}`."
            elif inspect.isclass(thing):
                yield _class(name, thing)
            elif callable(thing):
                yield _function(name, thing, has_arguments=module == "mmpre" or name == "loader")
            else:
                yield f"**`{name}`** is `{thing}`."
            seen.setdefault(id(thing), f"{module}.{name}")


def _signature(name: str, function: Any, listed: set[str]) -> str:
    """Returns the arguments in brackets. Keywords that are `listed` below them are shown as `...`."""
    words, kinds = list[str](), inspect.signature(function).parameters
    for each in docstrings.parameters(function):
        kind = kinds[each.name].kind
        if each.name in ("self", "cls") or each.name.startswith("_") or f"{name}.{each.name}" in PRIVATE:
            continue
        if kind == inspect.Parameter.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        if kind != inspect.Parameter.KEYWORD_ONLY or each.name not in listed:
            stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(kind.name, "")
            words.append(stars + (each.name if each.name in listed else each.binding))
    is_shortened = any(kinds[each].kind == inspect.Parameter.KEYWORD_ONLY for each in listed)
    words = [word for word in words if not (is_shortened and word.startswith("**"))]
    return f"({', '.join(words + ['...'] * is_shortened)})"


def _function(name: str, function: Any, *, has_arguments: bool) -> str:
    listed = [each for each in docstrings.parameters(function) if each.meaning and has_arguments]
    signature = _signature(name, function, {each.name for each in listed})
    return "\n".join([f"**`{name}`**`{signature}` {summary(function)}", *map(_item, listed)])


def _item(parameter: Parameter) -> str:
    return f"- `{parameter.binding}` ({parameter.type}): {parameter.meaning}"


def _class(name: str, owner: type) -> str:
    members, attributes = MEMBERS.get(name, "").split(), section(owner, "Attributes")
    signature = f"`{_signature(name, owner, set())}`" if "__init__" in members else ""
    lines, bare = [f"**`{name}`**{signature} {summary(owner)}"], []
    for member in members[bool(signature) :]:
        thing = getattr(owner, member, None)
        is_own = inspect.isroutine(thing) or isinstance(thing, property) or hasattr(thing, "attrname")
        call = _signature(name, thing, set()) if inspect.isfunction(thing) or inspect.ismethod(thing) else ""
        if meaning := attributes.get(member) or (summary(thing) if is_own else ""):
            lines.append(f"- `{member}{call}`: {meaning}")
        else:
            bare.append(f"`{member}{call}`")
    return "\n".join(lines + [f"- {', '.join(bare)}"] * bool(bare))


def _commands() -> Iterator[str]:
    yield "## Commands"
    yield (
        "Run `mmpre COMMAND` or `python -m mmpre COMMAND`. The exit status is 0 for done, 1 for bad data or storage, "
        "and 2 for bad usage. A flag without a meaning here is the argument of `mmpre.load`, `export` or `cache`."
    )
    users: dict[tuple[str, str], list[str]] = {}
    for command in COMMANDS:
        module, values = importlib.import_module(f"mmpre.cli.{command}"), flags.FlagValues()
        module.define(values)
        jobs = [getattr(mmpre, job) for job in _JOBS if command in _JOBS]
        arguments = {name for function in (mmpre.load, *jobs) for name in section(function, "Args")}
        for name in values:
            is_argument = name in arguments - {"module_import"}
            users.setdefault((name, "" if is_argument else _flag(values[name])), []).append(command)
    groups: dict[tuple[str, ...], dict[str, str]] = {(command,): {} for command in COMMANDS}
    for (name, item), having in users.items():
        groups.setdefault(tuple(having), {})[name] = item
    for commands, items in groups.items():
        if len(commands) == 1:
            usage = importlib.import_module(f"mmpre.cli.{commands[0]}").USAGE
            words = [*commands, *usage.partition("--")[0].partition("[")[0].split()]
            head = f"**`{' '.join(words)}`** {COMMANDS[commands[0]]}."
        else:
            head = f"Flags of {', '.join(f'`{command}`' for command in commands)}:"
        bare = ", ".join(f"`--{name}`" for name, item in items.items() if not item)
        yield "\n".join([head, *[f"- {bare}"] * bool(bare), *filter(None, items.values())])


def _flag(flag: flags.Flag) -> str:
    default = "" if flag.default in (None, [], False) else f"={flag.default}"
    kind = flag.flag_type().removeprefix("multi ").replace("string enum", "str").replace("string", "str")
    meaning = flag.help.partition(";\n")[0]  # absl appends its own note on repeating a flag.
    return f"- `--{flag.name}{default}` ({kind}): {meaning}"


def _recipes() -> Iterator[str]:
    yield "## Recipes"
    yield "Each lists its source and its macros' defaults. `mmpre show RECIPE` prints all its bindings."
    for name, path in catalog.built_in().items():
        config = Config([path.name])
        source = re.findall(r"recipe\.source = @(?:mmpre\.)?(\w+)", config.text)
        macros = [macro for macro in _macro_meanings() if re.search(rf"^{macro} = ", config.text, re.MULTILINE)]
        defaults = [f"{macro}={docstrings.value_text(_macro(config, macro))}" for macro in macros]
        yield f"**`{name}`** {catalog.summary(path)} {', '.join(f'`{each}`' for each in source + defaults)}"


def _macro(config: Config, name: str) -> Any:
    """Returns a macro's value as it is written, so a step stays a reference."""
    return config._bound[name, "gin.macro"]["value"]


def _typed_entries(thing: Any, title: str) -> dict[str, tuple[str, str]]:
    """Returns the type and meaning of each entry that reads "NAME, NAME (type): meaning"."""
    entries = ((*head.removesuffix(")").split(" ("), text) for head, text in section(thing, title).items())
    return {name: (kind, text) for names, kind, text in entries for name in names.split(", ")}


def _typed_list(thing: Any, title: str) -> str:
    entries = ((*head.split(" ("), text) for head, text in section(thing, title).items())
    return "\n".join(f"- `{names.replace(', ', '`, `')}` ({kind}: {text}" for names, kind, text in entries)


def _macro_meanings() -> dict[str, tuple[str, str]]:
    return _typed_entries(mmpre.recipes, "Macros")


def _macros() -> Iterator[str]:
    yield "## Macros"
    yield "A macro sets every step that depends on it. Bind one as `FRAMES = 8`."
    yield _typed_list(mmpre.recipes, "Macros")


def _gin_names() -> dict[str, Any]:
    return {name: BUILT_IN[name] for name in sorted(BUILT_IN) if name not in PRIVATE and name not in _JOBS}


def _settings(name: str) -> list[Parameter]:
    found = docstrings.parameters(BUILT_IN[name])
    if described := _DESCRIBED_BY.get(name):
        meanings = section(described, "Args") | section(described, "Attributes")
        found = [dataclasses.replace(each, meaning=meanings.get(each.name, "")) for each in found]
    return [each for each in found if each.name not in _SUPPLIED and f"{name}.{each.name}" not in PRIVATE]


def _is_common(setting: Parameter) -> bool:
    """Whether the list of common settings says all about it. A meaning of a few words adds nothing to that list."""
    kind, _ = _typed_entries(mmpre.preprocessors, "Common settings").get(setting.name, ("", ""))
    return set(setting.types) <= set(kind.split("|")) and len(setting.meaning.split()) <= 5


def _steps() -> Iterator[str]:
    yield "## Steps"
    yield (
        "Bind a setting as `name.setting = value`. A recipe may override its default, as `mmpre show` tells. "
        "Where no type is shown, it is that of the default. "
        "These settings mean the same wherever they stand in brackets:"
    )
    yield _typed_list(mmpre.preprocessors, "Common settings")
    headings = {"": "Recipes and shared objects", "source": "Sources"} | {x: f"{x.title()} steps" for x in STAGES}
    for stage, heading in headings.items():
        yield f"### {heading}"
        for name, function in _gin_names().items():
            if getattr(function, "mmpre_stage", "") == stage:
                yield _step(name, function)


def _step(name: str, function: Any) -> str:
    settings = _settings(name)
    listed = [each for each in settings if each.meaning and not _is_common(each)]
    others = ", ".join(each.binding if _is_common(each) else each.typed for each in settings if each not in listed)
    return "\n".join([f"**`{name}`**{f'`({others})`' if others else ''} {summary(function)}", *map(_item, listed)])


def _limits() -> Iterator[str]:
    yield "## Limits"
    yield "Each is an environment variable; see [limits](limits.md)."
    meanings = section(limits.Limits, "Attributes")
    fields = dataclasses.fields(limits.Limits)
    yield "\n".join(f"- `{limits.variable(x.name)}={x.default:.0f}`: {meanings[x.name]}" for x in fields)
