"""`mmpre cache`: rows with their media, in seqio's cache layout, cut before the first random step."""

import collections
import concurrent.futures
import dataclasses
import functools
import itertools
import json
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np
import seqio

from mmpre import startup, storage
from mmpre.errors import ConfigError, check_choice
from mmpre.jobs.requests import Request
from mmpre.media.containers.tf_examples import TAIL_BYTES
from mmpre.pipeline.stored import cache_records, caches
from mmpre.pipeline.stored.planned_frames import FramePlanner
from mmpre.records.encodings import frame_example
from mmpre.records.media_encoder import ClipFormat
from mmpre.records.shards import Record, ShardSet

# Enough shards to share among workers, yet few enough for a stream to read all their indexes at its start.
_WANTED_SHARDS, _MIN_SHARD_RECORDS, _MAX_SHARD_RECORDS = 64, 16, 1000
_FRAMES_SHORT_SIDE = 256


@dataclasses.dataclass(frozen=True)
class Cache:
    """The job that writes a cache.

    Attributes:
        media: "original" keeps the encoded bytes; "video" re-encodes the frames as small H.264; "frames" keeps JPEG
            frames and decoded audio. Images are always kept as they are.
        quality: Of re-encoded frames, 1..100.
        short_side: Frames larger than this are shrunk to it. By default that is 256 for "frames", and "video" follows
            the recipe.
        all_frames: Keeps every frame whole in "video", even if the recipe always reads the same pixels.
    """

    request: Request
    media: str = "original"
    quality: int = 90
    short_side: int | None = None
    all_frames: bool = False

    def __post_init__(self) -> None:
        check_choice("value of --media", self.media, ("original", "video", "frames"))
        if self.media == "frames" and self.short_side is None:
            object.__setattr__(self, "short_side", _FRAMES_SHORT_SIDE)
        if not 1 <= self.quality <= 100 or (self.short_side is not None and self.short_side < 1):
            raise ConfigError(
                f"--quality must lie in 1..100 and --short_side be positive, not {self.quality} and {self.short_side}."
            )
        if self.all_frames and self.media != "video":
            raise ConfigError(f"--all_frames is for --media video. A cache of {self.media!r} always has every frame.")

    @functools.cached_property
    def _planner(self) -> FramePlanner | None:
        return FramePlanner(self.request.member, all_frames=self.all_frames) if self.media == "video" else None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def plan(self, out: str) -> ShardSet:
        rows, recipe = self.request.member.rows, self.request.member.recipe
        facts, details = cache_records.describe(self.request.member, self.media)
        if self.media != "original":
            facts |= {"--quality": str(self.quality), "--short_side": str(self.short_side)}
            if self.short_side:
                caches.warn_if_enlarged(self.request.member, self.short_side)
        if self._planner:
            plan_facts = caches.plan_facts(recipe)
            facts |= {"--all_frames": str(self.all_frames), **plan_facts}
            details |= {"plan_facts": list(plan_facts), "sampled": self._planner.samples_fixed_frames}
            details |= {"short_side": self._planner.short_side}
        shard_records = int(np.clip(len(rows) // _WANTED_SHARDS, _MIN_SHARD_RECORDS, _MAX_SHARD_RECORDS))
        folder = storage.join(out, self.request.task)
        return ShardSet(folder, "cache", recipe.split, "tfrecord", len(rows), shard_records, facts, details)

    def earlier_facts(self) -> None:
        return None

    def record_bytes(self) -> None:
        return None

    def records(self, numbers: Sequence[range]) -> Generator[Record, None, None]:
        formats = cache_records.clip_formats(self.request.member.recipe, self.media, self.quality, self.short_side)
        threads, planner = startup.default_threads(), self._planner
        pool = concurrent.futures.ThreadPoolExecutor(threads)
        try:
            # Submitting only a few rows ahead keeps memory flat.
            submitted = (pool.submit(self._record, row, formats, planner) for each in numbers for row in each)
            running = collections.deque(itertools.islice(submitted, 2 * threads))
            while running:
                record = running.popleft().result()
                running.extend(itertools.islice(submitted, 1))
                yield record
        finally:
            pool.shutdown(cancel_futures=True)

    def _record(self, row: int, formats: Mapping[str, ClipFormat], planner: FramePlanner | None) -> Record:
        rows, plans = self.request.member.rows, planner.of_row(row) if planner else None
        columns, (media, entry) = rows.cells(row), cache_records.store_row(rows, row, formats, plans)
        text = {"id": columns["id"].encode(errors="surrogateescape"), "row": json.dumps(columns).encode()}
        pieces = frame_example({**{key: [[value]] for key, value in text.items()}, "media": [media]})
        start = sum(map(len, pieces)) - TAIL_BYTES - sum(map(len, media))
        return Record(pieces, entry | {"directory_start": start})

    def side_files(self, shards: ShardSet) -> dict[str, str]:
        features = {key: {"dtype": "string", "shape": []} for key in ("id", "row", "media")}
        info = {"features": features, "num_shards": len(shards), "seqio_version": seqio.__version__}
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}
        config = self.request.job_text("cache", out=storage.parent(shards.folder), name=self.request.task, **options)
        # COMPLETED stands for all the splits, so it is the split's info, written last, that marks this one complete.
        return {
            f"config.{shards.split}.gin": config,
            f"stats.{shards.split}.json": json.dumps({"examples": shards.records}),
            "COMPLETED": "",
            f"info.{shards.split}.json": json.dumps(info),
        }
