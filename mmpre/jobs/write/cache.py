"""`mmpre cache`: rows with their media, in seqio's cache layout, cut before the first random step."""

import collections
import concurrent.futures
import dataclasses
import itertools
import json
from collections.abc import Generator, Mapping, Sequence

import numpy as np
import seqio

from mmpre import startup, storage
from mmpre.errors import ConfigError, check_choice
from mmpre.jobs.requests import Request
from mmpre.media.containers.tf_examples import TAIL_BYTES
from mmpre.pipeline import cache_records, caches
from mmpre.records.encodings import frame_example
from mmpre.records.media_encoder import ClipFormat
from mmpre.records.shards import Record, ShardSet

# Enough shards to share among workers, yet few enough for a stream to read all their indexes at its start.
_WANTED_SHARDS, _MIN_SHARD_RECORDS, _MAX_SHARD_RECORDS = 64, 16, 1000


@dataclasses.dataclass(frozen=True)
class Cache:
    """The job that writes a cache.

    Attributes:
        media: "original" keeps the encoded bytes; "frames" keeps JPEG frames and decoded audio. Images are always kept
            as they are.
        quality: Of the JPEG frames, 1..100.
        short_side: Frames larger than this are shrunk to it.
    """

    request: Request
    media: str = "original"
    quality: int = 90
    short_side: int = 256

    def __post_init__(self) -> None:
        check_choice("value of --media", self.media, ("original", "frames"))
        if not 1 <= self.quality <= 100 or self.short_side < 1:
            raise ConfigError(
                f"--quality must lie in 1..100 and --short_side be positive, not {self.quality} and {self.short_side}."
            )

    def plan(self, out: str) -> ShardSet:
        rows, recipe = self.request.member.rows, self.request.member.recipe
        facts, details = cache_records.describe(self.request.member, self.media)
        if self.media == "frames":
            facts |= {"--quality": str(self.quality), "--short_side": str(self.short_side)}
            caches.warn_if_enlarged(self.request.member, self.short_side)
        shard_records = int(np.clip(len(rows) // _WANTED_SHARDS, _MIN_SHARD_RECORDS, _MAX_SHARD_RECORDS))
        folder = storage.join(out, self.request.task)
        return ShardSet(folder, "cache", recipe.split, "tfrecord", len(rows), shard_records, facts, details)

    def earlier_facts(self) -> None:
        return None

    def record_bytes(self) -> None:
        return None

    def records(self, numbers: Sequence[range]) -> Generator[Record, None, None]:
        formats = cache_records.clip_formats(self.request.member.recipe, self.media, self.quality, self.short_side)
        threads = startup.default_threads()
        pool = concurrent.futures.ThreadPoolExecutor(threads)
        try:
            # Submitting only a few rows ahead keeps memory flat.
            submitted = (pool.submit(self._record, row, formats) for each in numbers for row in each)
            running = collections.deque(itertools.islice(submitted, 2 * threads))
            while running:
                record = running.popleft().result()
                running.extend(itertools.islice(submitted, 1))
                yield record
        finally:
            pool.shutdown(cancel_futures=True)

    def _record(self, row: int, formats: Mapping[str, ClipFormat]) -> Record:
        rows = self.request.member.rows
        columns, (media, entry) = rows.cells(row), cache_records.store_row(rows, row, formats)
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
