"""A seqio `DataSource` as a manifest. Rows are shuffled by number, so it is read to its end first."""

import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mmpre import storage
from mmpre.errors import ConfigError, ManifestError
from mmpre.media.containers.signatures import media_kind
from mmpre.sources.columnar import in_memory
from mmpre.sources.tfrecords.record_folders import prepared_folder


def is_source(manifest: Any) -> bool:
    """Imports nothing: whoever made a source has imported seqio."""
    return isinstance(manifest, getattr(sys.modules.get("seqio"), "DataSource", ()))


def name_of(source: Any, title: str) -> str:
    """Returns the folder of a `TfdsDataSource`, or else saves all the source's splits and returns where."""
    if isinstance(source, sys.modules["seqio"].TfdsDataSource):
        return _tfds_folder(source.tfds_dataset)
    return in_memory.save(in_memory.Iterated(type(source).__name__, _rows(source)), title)


def _tfds_folder(loader: Any) -> str:
    """seqio would have TFDS look for the data set in a Google bucket, and download it."""
    # Only this attribute tells of a mapping of splits without building the data set.
    splits = loader._split_map or {}
    if any(name != meant for name, meant in splits.items()):
        raise ConfigError(
            f"A TfdsDataSource that renames or slices its splits, as {splits!r:.200} does, cannot be a manifest. Pass "
            "its prepared folder, or a pattern of that folder's files for each split."
        )
    data_dir = loader.data_dir or os.environ.get("TFDS_DATA_DIR") or os.path.expanduser("~/tensorflow_datasets")
    name, _, version = (loader.name or "").partition(":")
    folder = storage.join(data_dir, name) if name else os.fspath(data_dir)
    if "*" in version:
        versions = [each for each in storage.glob(folder, version) if each.replace(".", "").isdigit()]
        version = max(versions, key=lambda each: list(map(int, each.split("."))), default=version)
    folder = storage.join(folder, version) if version else folder
    if not (found := prepared_folder(folder)):
        raise ManifestError(
            f"{folder}: holds no prepared data set. Prepare it with TFDS first, and name its config if it has several."
        )
    return found


def _rows(source: Any) -> Iterator[Any]:
    tf = sys.modules["tensorflow"]
    for split in source.splits:
        dataset = source.get_dataset(split, shuffle=False)
        if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ConfigError(f"The source's {split} split has no end, so it cannot be a manifest. Leave out repeat().")
        for example in dataset.as_numpy_iterator():
            row = _plain(example)
            yield {**(row if isinstance(row, dict) else {"path": row}), "split": split}


def _plain(value: Any) -> Any:
    """TensorFlow has one type for text and for bytes."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, np.float32):
        return float(str(value))  # A float32 of 0.1 is meant as 0.1.
    if isinstance(value, bytes) and not media_kind(value):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    return value
