"""Writes the same rows as every kind of manifest. To add a kind, add a function to KINDS."""

import csv
import gzip
import json
import shutil

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import feather, parquet

from mmpre.media.locators import find_blob
from tests.tfrecord_samples import prepare_tfds, write_records

CLASSES = ["cat", "dog", "eel"]


def write_images(folder, count=6):
    """Returns rows of `id`, `path` (absolute), `label` (an id) and `score`."""
    random, rows = np.random.default_rng(0), []
    for number in range(count):
        path = folder / f"{number}.{'png' if number % 2 else 'jpg'}"
        Image.fromarray(random.integers(0, 256, (20 + number, 24, 3), np.uint8)).save(path)
        rows.append({"id": f"n{number}", "path": str(path), "label": number % 3, "score": number / 4 + 0.1})
    return rows


def content(row):
    with open(row["path"], "rb") as file:
        return file.read()


def blobs(rows):
    """Returns the first file of each of a reader's rows."""
    return [find_blob(rows.files(row)[0][1]) for row in range(len(rows))]


def with_media(rows, convert, column="media"):
    """Returns the rows with named labels, and `convert` of each in place of its path."""
    return [{"id": r["id"], column: convert(r), "label": CLASSES[r["label"]], "score": r["score"]} for r in rows]


def dataset(rows):
    """Its images are only paths until `datasets` writes it. It does not look at their content, so any media will do."""
    import datasets

    features = {"id": datasets.Value("string"), "image": datasets.Image(), "label": datasets.ClassLabel(names=CLASSES)}
    columns = {name: [row["path" if name == "image" else name] for row in rows] for name in (*features, "score")}
    return datasets.Dataset.from_dict(columns, datasets.Features(**features, score=datasets.Value("float64")))


def embedded(rows):
    return dataset([{**row, "path": {"bytes": content(row), "path": row["path"].rpartition("/")[2]}} for row in rows])


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def loose_files(folder, rows):
    return write_csv(folder / "rows.csv", with_media(rows, lambda row: row["path"], "path"))


def compressed_lines(folder, rows):
    lines = "\n".join(map(json.dumps, with_media(rows, lambda row: row["path"], "path")))
    (folder / "rows.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    return folder / "rows.jsonl.gz"


def list_in_two_folders(folder, rows):
    """Each has its own `0.bin` and so on, so every path must start from the right one."""
    for name, own in (("a", rows[:2]), ("b", rows[2:])):
        (folder / name).mkdir()
        for number, row in enumerate(own):
            shutil.copy(row["path"], folder / name / f"{number}.bin")
    first = with_media(rows[:2], lambda row: f"{rows.index(row)}.bin", "path")
    second = with_media(rows[2:], lambda row: f"{rows.index(row) - 2}.bin", "path")
    (folder / "b/rows.json").write_text(json.dumps(second))
    return [write_csv(folder / "a/rows.csv", first), folder / "b/rows.json"]


def parquet_of_paths(folder, rows):
    parquet.write_table(pa.Table.from_pylist(with_media(rows, lambda row: row["path"])), folder / "rows.parquet")
    return folder / "rows.parquet"


def compressed_parquet(folder, rows):
    table = pa.Table.from_pylist(with_media(rows, content))
    parquet.write_table(table, folder / "rows.parquet", compression="zstd", row_group_size=4)
    return folder / "rows.parquet"


def compressed_feather(folder, rows):
    feather.write_feather(pa.Table.from_pylist(with_media(rows, content)), folder / "rows.feather", chunksize=4)
    return folder / "rows.feather"


def hub_folder(folder, rows):
    (folder / "data").mkdir()
    embedded(rows[:4]).to_parquet(folder / "data/train-00000-of-00002.parquet", batch_size=3)
    embedded(rows[4:]).to_parquet(folder / "data/train-00001-of-00002.parquet")
    embedded(rows[:1]).to_parquet(folder / "data/test-00000-of-00001.parquet")
    return folder


def parquet_pattern(folder, rows):
    return hub_folder(folder, rows) / "data/train-*.parquet"


def saved_to_disk(folder, rows):
    import datasets

    datasets.DatasetDict(test=dataset(rows[:1]), train=dataset(rows)).save_to_disk(
        folder, num_shards={"test": 1, "train": 2}
    )
    return folder


def loaded_from_disk(folder, rows):
    import datasets

    return datasets.load_from_disk(saved_to_disk(folder, rows[::-1]))["train"].select(range(len(rows))[::-1])


def dataset_dict(folder, rows):
    import datasets

    return datasets.DatasetDict(test=embedded(rows[:1]), train=embedded(rows))


def metadata_folder(folder, rows):
    for split, own in (("train", rows), ("test", rows[:1])):
        listed = with_media(own, lambda row: row["path"].rpartition("/")[2], "file_name")
        write_csv(folder / split / "metadata.csv", listed)
        for row in own:
            shutil.copy(row["path"], folder / split)
    return folder


def data_frame(folder, rows):
    import pandas

    return pandas.DataFrame(with_media(rows, content))


def dataset_of_paths(folder, rows):
    return dataset(rows)


def arrow_table(folder, rows):
    return pa.Table.from_pylist(with_media(rows, content))


def list_of_dicts(folder, rows):
    return with_media(rows, lambda row: Image.open(row["path"]))


class Lazy:
    def __init__(self, folder, rows):
        self._rows = rows

    def __len__(self):
        return len(self._rows)

    def __getitem__(self, number):
        return with_media([self._rows[number]], lambda row: {"bytes": content(row)})[0]


def tfrecord(folder, rows, name="rows.tfrecord", compression=""):
    return write_records(folder / name, with_media(rows, content), compression)


def gzipped_tfrecords(folder, rows):
    tfrecord(folder, rows[:4], "rows-00000-of-00002.gz", "GZIP")
    tfrecord(folder, rows[4:], "rows-00001-of-00002.gz", "GZIP")
    return folder / "rows-*"


def tfds_folder(folder, rows):
    import tensorflow_datasets as tfds

    features = {"id": tfds.features.Text(), "image": tfds.features.Image(), "score": np.float32}
    examples = with_media(rows, lambda row: row["path"], "image")
    features["label"] = tfds.features.ClassLabel(names=CLASSES)
    return prepare_tfds(folder, features, {"test": examples[:1], "train": examples})


def seqio_source(folder, rows):
    import seqio
    import tensorflow as tf

    features = dict.fromkeys(("id", "media", "label"), tf.io.FixedLenFeature([], tf.string))
    features["score"] = tf.io.FixedLenFeature([], tf.float32)
    return seqio.TFExampleDataSource({"train": str(tfrecord(folder, rows))}, features)


# Each takes an empty folder and the rows of `write_images`, and returns a manifest whose split "train" has those rows.
KINDS = [
    compressed_lines,
    list_in_two_folders,
    parquet_of_paths,
    compressed_parquet,
    compressed_feather,
    hub_folder,
    parquet_pattern,
    saved_to_disk,
    loaded_from_disk,
    dataset_dict,
    metadata_folder,
    data_frame,
    Lazy,
    dataset_of_paths,
    arrow_table,
    list_of_dicts,
    tfrecord,
    gzipped_tfrecords,
    tfds_folder,
    seqio_source,
]
