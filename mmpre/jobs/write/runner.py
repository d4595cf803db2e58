"""Runs an export or a cache from its settings, wherever they were given, for each member of its recipe."""

import dataclasses
import importlib
import inspect
import json
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin

from mmpre import storage
from mmpre.errors import ConfigError
from mmpre.jobs.requests import Request
from mmpre.jobs.write import entry_points, writer
from mmpre.jobs.write.cache import Cache
from mmpre.jobs.write.export import Export
from mmpre.pipeline.building.recipe import as_names, pack_bindings
from mmpre.pipeline.members import Selection, foreign_mixture, select, task_name, whole_config
from mmpre.pipeline.stored import exports
from mmpre.records.shards import ShardSet, write_text
from mmpre.sources.formats import naming
from mmpre.sources.rows import canonical_split

Settings = dict[str, Any]

_JOBS: dict[str, Any] = {"export": Export, "cache": Cache}


@dataclasses.dataclass(frozen=True)
class Result:
    """The folder that a job was given, and what came of each member."""

    out: str
    outcomes: list[writer.Outcome]


def run(kind: str, given: Mapping[str, Any], report: Callable[[writer.Outcome], None] = lambda _: None) -> Result:
    """Runs the job "export" or "cache". `given` are arguments of that function, which beat those in its gin file."""
    if given.get("recipe") in (None, gin.get_bindings(f"mmpre.{kind}").get("recipe")):
        with tempfile.TemporaryDirectory() as folder:
            write_text(path := os.path.join(folder, "recipe.gin"), gin.config_str())
            return run(kind, {**given, "recipe": path}, report)
    settings = _settings(kind, given)
    if settings["out"] is None:
        raise ConfigError(f"There is no folder to write. Pass --out, or set {kind}.out in the gin file.")
    out, running = storage.absolute(settings["out"]), _running_options(settings)
    recipe, split, data = (
        settings["recipe"],
        settings["split"],
        [settings[key] for key in ("manifest", "root", "labels")],
    )
    selection = select(recipe, split, manifest=settings["manifest"], bindings=settings["bindings"])
    shared = {"modules": settings["module_import"], "seed": settings["seed"], "on_error": settings["on_error"]}
    task = settings.get("name") or task_name(recipe)
    requests = {
        name: Request.of(selection, name, f"{task}.{name}" if name else task, *data, **shared)
        for name in selection.recipes
    }
    options = {field.name: settings[field.name] for field in dataclasses.fields(_JOBS[kind])[1:]}
    folders, is_mixed_export = dict.fromkeys(requests, out), kind == "export" and "" not in requests
    if is_mixed_export:
        _check_folder(out, settings["overwrite"])
        requests = {member.name: requests[member.name].mixed(member) for member in selection.read(*data)}
        folders = {name: exports.member_folder(out, name) for name in requests}
    jobs = {name: _JOBS[kind](request, **options) for name, request in requests.items()}
    if is_mixed_export:
        exports.check_alike({name: job.plan(folders[name]) for name, job in jobs.items()})
    outcomes = []
    for name, job in jobs.items():
        outcomes.append(writer.run(job, folders[name], **running))
        report(outcomes[-1])
    if is_mixed_export:
        _describe_mixture(out, selection, requests, settings, options)
    return Result(out, outcomes)


def _settings(kind: str, given: Mapping[str, Any]) -> Settings:
    """Returns every argument of the job: as given, else as its gin file binds it, else its default."""
    parameters = inspect.signature(getattr(entry_points, kind)).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    modules = as_names("module_import", given.get("module_import") or ())
    for module in modules:
        importlib.import_module(module)
    recipe, bindings = os.fspath(given["recipe"]), as_names("bindings", given.get("bindings") or ())
    config = whole_config(recipe, bindings)
    split = canonical_split(given.get("split") or config.bindings(kind).get("split", defaults["split"]))
    config.specialize(split)
    bound = config.bindings(kind)
    bindings = [*as_names("bindings", bound.get("bindings", ())), *bindings]
    if bound.get("recipe") not in (None, recipe):  # The file only lays its own bindings over that recipe.
        recipe, bindings = bound["recipe"], [f"include {recipe!r}", *bindings]
    settings = defaults | bound | dict(given)
    settings["manifest"] = naming.named(settings["manifest"])
    if keep := as_names("keep", settings["keep"] or ()):
        bindings.append(f"KEEP = {keep!r}")
    bindings += pack_bindings(settings.get("pack"))
    modules += as_names("module_import", bound.get("module_import", ()))
    return settings | {
        "recipe": recipe,
        "split": split,
        "bindings": bindings,
        "module_import": [*dict.fromkeys(modules)],
    }


def _running_options(settings: Settings) -> dict[str, Any]:
    """Returns the keyword arguments of `writer.run`."""
    part, flags = settings["part"], settings["pipeline_options"]
    found = re.fullmatch(r"(\d+)/(\d+)", "/".join(map(str, part)) if isinstance(part, list | tuple) else str(part))
    if not found or int(found[1]) >= int(found[2]):
        raise ConfigError(f"--part is {part!r}. Write I/N with I from 0 to N - 1, such as 0/4.")
    if isinstance(flags, str):
        try:
            flags = shlex.split(re.sub(r",\s*(?=--)", " ", flags))
        except ValueError as error:
            raise ConfigError(f"--pipeline_options cannot be split into flags: {error}.") from error
    return {
        "shard_records": settings["rows_per_shard"],
        "overwrite": settings["overwrite"],
        "part": (int(found[1]), int(found[2])),
        "pipeline_options": flags,
    }


def _check_folder(out: str, overwrite: bool) -> None:
    if storage.exists(ShardSet.description_path(out, "export", "")):
        raise ConfigError(f"{out} holds the export of a single recipe. Choose another folder for the mixture.")
    config = storage.join(out, "config.gin")
    if storage.exists(config) and not (overwrite or storage.exists(storage.join(out, exports.MIXTURE_FILE))):
        raise ConfigError(f"{config} is in the way. Choose another folder, or pass --overwrite to replace it.")


def _describe_mixture(
    out: str, selection: Selection, requests: Mapping[str, Request], settings: Settings, options: Settings
) -> None:
    rates = selection.rates_of([request.member for request in requests.values()])
    description = {"version": exports.MIXTURE_VERSION, "rates": dict(zip(requests, map(float, rates), strict=True))}
    write_text(storage.join(out, exports.MIXTURE_FILE), json.dumps(description, indent=1) + "\n")
    job = {key: settings[key] for key in ("split", "seed", "on_error")} | options | {"out": out}
    data = {name: request.lasting_data() for name, request in requests.items()}
    for key in ("manifest", "root", "labels"):
        job[key] = {name: own[key] for name, own in data.items() if own[key] is not None} or None
    job |= {"recipe": settings["recipe"]} if foreign_mixture(settings["recipe"]) else {}
    modules: Sequence[str] = settings["module_import"]
    config = whole_config(settings["recipe"], settings["bindings"])
    write_text(storage.join(out, "config.gin"), config.job_text("export", job, modules, operative=False))
