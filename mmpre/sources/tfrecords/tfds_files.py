"""What the files beside the shards of a prepared TFDS data set say about them. TFDS itself is never called."""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from mmpre import storage
from mmpre.errors import ManifestError
from mmpre.sources.cells import column_name
from mmpre.sources.formats.text import parse_json, read_text, split_lines
from mmpre.sources.problems import show

INFO, FEATURES, _LABELS = "dataset_info.json", "features.json", ".labels.txt"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class Schema(NamedTuple):
    """The sample rate and channels of each key that holds samples, and the class names of each column of labels."""

    audio: dict[str, tuple[int, int]]
    class_names: dict[str, list[str]]


def read_schema(folder: str) -> Schema:
    """Returns the schema of the shards in a folder, which is empty if TFDS has not prepared them."""
    if not storage.exists(storage.join(folder, INFO)):
        return Schema({}, {})
    names = storage.list_folder(folder)
    audio = dict(_audio_keys(_document(folder, FEATURES), "")) if FEATURES in names else {}
    listed = [name for name in names if name.endswith(_LABELS) and not name.startswith(".")]
    return Schema(audio, {column_name(name.removesuffix(_LABELS)): _lines(folder, name) for name in listed})


def _document(folder: str, name: str) -> Any:
    path = storage.join(folder, name)
    return parse_json(read_text(path), path)


def _lines(folder: str, name: str) -> list[str]:
    path = storage.join(folder, name)
    return [line.strip() for line in split_lines(read_text(path), path) if line.strip()]


def listed_shards(folder: str) -> Iterator[tuple[str, str, int]]:
    """Yields each shard's name, its split and its number of records."""
    info = _document(folder, INFO)
    try:
        if (stored_as := info.get("fileFormat", "tfrecord")) != "tfrecord":
            raise ManifestError(
                f"{folder}: TFDS has stored it as {show(stored_as)}. Prepare it with file_format='tfrecord'."
            )
        for split in info["splits"]:
            lengths = list(map(int, split.get("shardLengths", ())))
            for number, length in enumerate(lengths):
                fields = {"DATASET": info["name"], "SPLIT": split["name"], "FILEFORMAT": stored_as}
                fields |= {"SHARD_INDEX": f"{number:05}", "NUM_SHARDS": f"{len(lengths):05}"}
                fields["SHARD_X_OF_Y"] = f"{number:05}-of-{len(lengths):05}"
                name = re.sub(r"\{(\w+)\}", lambda at: fields[at[1]], split.get("filepathTemplate", _TEMPLATE))  # noqa: B023
                yield name, split["name"], length
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ManifestError(
            f"{os.path.join(folder, INFO)}: does not list the shards as TFDS does ({error!r}). Prepare the data set "
            "again, or name its files by a pattern."
        ) from None


def _audio_keys(feature: Any, key: str) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yields the key, the sample rate or 0, and the channels of each `tfds.features.Audio` in features.json."""
    if not isinstance(feature, dict):
        return
    if audio := feature.get("audio"):
        dimensions = audio.get("shape", {}).get("dimensions", ())
        yield key, (int(audio.get("sampleRate", 0)), max(1, int(dimensions[1])) if len(dimensions) > 1 else 1)
    for name, inner in feature.get("featuresDict", {}).get("features", {}).items():
        yield from _audio_keys(inner, f"{key}/{name}" if key else name)
