"""`mmpre.load`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mmpre.pipeline.building.recipe import as_names, pack_bindings
from mmpre.pipeline.members import select
from mmpre.pipeline.stream import Options, Stream
from mmpre.pipeline.workers.pool import check_workers
from mmpre.pipeline.workers.stream_request import reusable
from mmpre.pipeline.workers.worker_stream import WorkerStream, pool_for
from mmpre.sources.derived.weights import Weighting
from mmpre.sources.formats.naming import named

Path = str | os.PathLike[str]


def load(
    recipe: Path,
    split: str = "train",
    *,
    manifest: Any = None,
    root: Path | Mapping[str, Path] | None = None,
    labels: Path | Sequence[str] | Mapping[str, Any] | None = None,
    keep: str | Sequence[str] | None = (),
    balance: str | None = None,
    weights: str | None = None,
    pack: bool = False,
    batch_size: int = 8,
    seed: int = 0,
    shard: tuple[int, int] = (0, 1),
    epochs: int | None = 1,
    shuffle: bool | None = None,
    drop_remainder: bool | None = None,
    bindings: str | Sequence[str] | None = (),
    on_error: str | None = None,
    cache_dir: Path | Mapping[str, Path] | None = None,
    compact: bool = False,
    state: Mapping[str, Any] | None = None,
    threads: int | None = None,
    prefetch: int = 2,
    service: str | None = None,
    workers: int = 0,
) -> Stream:
    """Returns the stream of batches that a recipe makes of a manifest.

    Args:
        recipe: A registered recipe, such as "av_sync", or the path of a `.gin` file.
        split: "train", "validation" (or "val", "valid") or "test".
        manifest: The annotation file or folder; a pattern or a list of them; `hf://datasets/OWNER/NAME`; or rows in
            memory, such as a `datasets.Dataset` or a list of dicts. For a mixture, a dict with one per member.
        root: What the manifest's paths are relative to; by default its folder.
        labels: A class list, as a file, as names or as {name: id}, so that ids agree across separate split files and
            across a mixture's members; or one per member.
        keep: Further columns of the manifest, for steps and batches: text, numbers or lists. Lists are padded, and
            have a `NAME_mask`.
        balance: A column, such as "label", whose values training samples equally often.
        weights: A column of numbers from 0, in proportion to which training samples the rows.
        pack: Puts several rows into each sequence of a token recipe, and every row into each epoch. The rows' tokens
            are counted first, once, from headers and text.
        batch_size: Examples per batch on each rank.
        seed: Fixes the order and every random choice.
        shard: (rank, number of ranks).
        epochs: How many, or None for no end. A stream with a pack step has no end either way.
        shuffle: By default only training is shuffled.
        drop_remainder: Whether to drop an epoch's incomplete last batch rather than pad it; by default in training,
            unless it is packed.
        bindings: Gin statements that override the recipe.
        on_error: "skip" logs a bad row and marks its slot not `valid`; "raise" stops. By default training skips.
        cache_dir: A folder that `mmpre cache` wrote, to read in place of the manifest and media; or one per member.
            If a manifest is given too, the cache must match it.
        compact: Leaves pixels as uint8, for `mmpre.torch.loader` to finish on the device. Where a recipe resizes in
            floats, that rounds them to whole levels. Without pixels it changes nothing.
        state: What `Stream.state` returned, to go on from there.
        threads: In each process. By default they share this rank's part of the usable cores.
        prefetch: Finished batches to keep ready.
        service: "grpc://HOST:PORT" of a dispatcher from `mmpre serve`, whose workers then make the examples.
        workers: Processes that take turns at making the batches, or 0 for this process. The batches are the same.

    Raises:
        ConfigError: For a wrong recipe, binding or argument, or a state from another stream.
        ManifestError: If the manifest cannot be read.
    """
    options = Options(batch_size, seed, shard, epochs, shuffle, drop_remainder, on_error, compact, threads, prefetch)
    data: dict[str, Any] = {"manifest": named(manifest), "root": root, "labels": labels, "cache_dir": cache_dir}
    sampling = [f"recipe.{key} = {name!r}" for key, name in vars(Weighting(balance, weights)).items() if name]
    if statements := [*sampling, *pack_bindings(pack)]:
        bindings = [
            *as_names("bindings", list(bindings) if isinstance(bindings, Iterator) else bindings or ()),
            *statements,
        ]
    settings: dict[str, Any] = {"bindings": bindings, "keep": keep}
    if workers := check_workers(workers):
        data, settings = reusable(data), reusable(settings)
    selection = select(recipe, split, manifest=data["manifest"], cache_dir=cache_dir, **settings)
    members = selection.read(**data)
    rates = selection.rates_of(members)
    if workers:
        pool = pool_for("load", recipe, options, workers, split=split, service=service, **data, **settings)
        return WorkerStream(members, options, pool, state, rates=rates, service=service)
    stream = Stream(members, options, rates=rates, service=service)
    if state is not None:
        stream.seek(state)
    return stream
