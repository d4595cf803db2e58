"""`mmpre cache`: rows with their media, in seqio's cache layout, cut before the first random step."""

import collections
import concurrent.futures
import dataclasses
import itertools
import json
import math
from collections.abc import Generator, Mapping, Sequence

import numpy as np
import seqio

from mmpre import startup, storage
from mmpre.core.features import openings
from mmpre.core.rejection import Rejection
from mmpre.errors import ConfigError, MediaError, check_choice
from mmpre.jobs.requests import Request
from mmpre.pipeline import caches
from mmpre.records import media_encoder, stored_media
from mmpre.records.encodings import FRAME_TAIL_BYTES, checksum, frame_example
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
        own_facts = caches.recipe_facts(recipe, self.media)
        facts = {"--media": self.media, **own_facts, **caches.row_facts(rows), **caches.class_facts(rows.class_names)}
        if self.media == "frames":
            facts |= {"--quality": str(self.quality), "--short_side": str(self.short_side)}
            caches.warn_if_enlarged(self.request.member, self.short_side)
        details = {"media": self.media, "recipe_facts": list(own_facts), **caches.describe_rows(rows)}
        shard_records = int(np.clip(len(rows) // _WANTED_SHARDS, _MIN_SHARD_RECORDS, _MAX_SHARD_RECORDS))
        folder = storage.join(out, self.request.task)
        return ShardSet(folder, "cache", recipe.split, "tfrecord", len(rows), shard_records, facts, details)

    def earlier_facts(self) -> None:
        return None

    def record_bytes(self) -> None:
        return None

    def records(self, numbers: Sequence[range]) -> Generator[Record, None, None]:
        formats = {
            column: ClipFormat(self.media, self.quality, self.short_side, opening.sample_rate or 0, opening.template)
            for column, opening in openings(self.request.member.recipe.features).items()
        }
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
        columns, files, causes = rows.cells(row), [], []
        for name, path in rows.files(row):
            try:
                if name in formats:
                    times = (columns.get(key, math.nan) for key in ("start_seconds", "end_seconds"))
                    files.append(media_encoder.store_clip(path, next(times), next(times), formats[name]))
                else:
                    files.append(media_encoder.store_bytes(path))
            except MediaError as error:
                files.append(media_encoder.store_error(error))
                causes.append(Rejection.from_error(error).encode())
        media = stored_media.pack(files)
        text = {"id": columns["id"].encode(errors="surrogateescape"), "row": json.dumps(columns).encode()}
        pieces = frame_example({**{key: [[value]] for key, value in text.items()}, "media": [media]})
        entry = {caches.ROW_PREFIX + name: value for name, value in columns.items()} | {
            "line": int(rows.lines[row]),
            "error": causes[0] if causes else "",
            "directory_start": sum(map(len, pieces)) - FRAME_TAIL_BYTES - sum(map(len, media)),
            "directory_length": len(media[0]),
            "directory_checksum": checksum(media[:1]),
        }
        return Record(pieces, entry)

    def side_files(self, shards: ShardSet) -> dict[str, str]:
        features = {key: {"dtype": "string", "shape": []} for key in ("id", "row", "media")}
        info = {"features": features, "num_shards": len(shards), "seqio_version": seqio.__version__}
        # COMPLETED stands for all the splits, so it is the split's info, written last, that marks this one complete.
        return {
            f"stats.{shards.split}.json": json.dumps({"examples": shards.records}),
            "COMPLETED": "",
            f"info.{shards.split}.json": json.dumps(info),
        }
