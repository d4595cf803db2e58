"""`mmpre.export` and `mmpre.cache`. This module is light, since `mmpre.tasks` imports it for gin's sake."""

import functools
import importlib
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mmpre.core.steps import configurable

Path = str | os.PathLike[str]


def _job(declaration: Callable[..., str]) -> Any:
    """Makes a configurable that passes on only the arguments that were given, so that a gin file sets the rest."""

    @functools.wraps(declaration)
    def run(*arguments: Any, **options: Any) -> str:
        given = inspect.signature(declaration).bind(*arguments, **options).arguments
        runner = importlib.import_module("mmpre.jobs.write.runner")
        return runner.run(declaration.__name__, given).out

    return configurable(run)


@_job
def export(  # type: ignore[empty-body]
    recipe: Path | None = None,
    split: str = "train",
    *,
    out: Path | None = None,
    manifest: Any = None,
    root: Path | Mapping[str, Path] | None = None,
    labels: Any = None,
    keep: str | Sequence[str] = (),
    seed: int = 0,
    bindings: str | Sequence[str] = (),
    epochs: int = 1,
    pack: bool = False,
    compact: bool = False,
    format: str = "tfrecord",
    on_error: str | None = None,
    overwrite: bool = False,
    rows_per_shard: int | None = None,
    part: str | tuple[int, int] = (0, 1),
    pipeline_options: str | Sequence[str] | None = None,
    module_import: str | Sequence[str] = (),
) -> str:
    """Writes a recipe's finished examples as shards, as `mmpre export` does, and returns the folder for `mmpre.read`.

    An argument that is not given is taken from the recipe's gin file, as `export.NAME`, if that sets it. Arguments that
    are not listed here are those of `mmpre.load`.

    Args:
        recipe: A recipe, a mixture or a job's gin file. By default the process's own gin configuration is that file.
        out: The folder, local or in a bucket. Each member of a mixture gets a folder in it.
        epochs: Differently augmented copies of each training row.
        compact: Stores pixels as uint8, without padding, to be finished on reading.
        format: "tfrecord", or "tar" for WebDataset shards.
        overwrite: Writes afresh, in place of what is there. Otherwise the job goes on where it stopped.
        rows_per_shard: By default it suits the data.
        part: (i, n) or "i/n" writes the i-th of n parts, from 0.
        pipeline_options: Flags for Apache Beam, which then runs the work.
        module_import: The modules that define your steps or Tasks, for Beam's workers and the saved config.gin.
    """


@_job
def cache(  # type: ignore[empty-body]
    recipe: Path | None = None,
    split: str = "train",
    *,
    out: Path | None = None,
    manifest: Any = None,
    root: Path | Mapping[str, Path] | None = None,
    labels: Any = None,
    keep: str | Sequence[str] = (),
    seed: int = 0,
    bindings: str | Sequence[str] = (),
    media: str = "original",
    quality: int = 90,
    short_side: int | None = None,
    all_frames: bool = False,
    name: str | None = None,
    on_error: str | None = None,
    overwrite: bool = False,
    rows_per_shard: int | None = None,
    part: str | tuple[int, int] = (0, 1),
    pipeline_options: str | Sequence[str] | None = None,
    module_import: str | Sequence[str] = (),
) -> str:
    """Stores a recipe's rows with their media, as `mmpre cache` does, and returns the folder for `cache_dir`.

    It takes its settings as `export` does, from `cache.NAME`.

    Args:
        media: "original" keeps the files' bytes, "video" small H.264, and "frames" JPEGs with decoded audio.
        quality: Of re-encoded frames, 1..100.
        short_side: Larger re-encoded frames are shrunk to it. By default "video" has the recipe's size, and "frames"
            has 256.
        all_frames: Keeps every frame whole in "video", even if the recipe always reads the same pixels.
        name: The Task that the cache goes under in `out`. By default it is the recipe's name, or its file's.
    """
