"""What a kind of manifest costs. It needs no peer.

Usage: tools/benchmark sources [shuffled] [llava] [csv] [--images 400] [--rounds 3] [--scale 1]

shuffled: CPU time for an image that is read in shuffled order, cropped and decoded, against that of loose JPEG files.
llava, csv: from the end of the imports to the first batch and its state, for 600,000 conversations and for 10 million
clips. Each start is a new process. Memory is private (anonymous), beyond what a manifest of 1,000 rows takes.
"""

import argparse
import concurrent.futures
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
from PIL import Image
from pyarrow import feather, parquet

import mmpre
from mmpre.media.synthetic import write_video
from mmpre.pipeline.members import import_tasks

_TOKENIZER = Path(__file__).resolve().parents[2] / "tests/formats/released/inputs/tokenizer.json"
_FEW_ROWS = 1000
_RECIPE = """
recipe.source = @read_images
recipe.plan = [@probe_image, @random_resized_crop]
recipe.decode = @decode_image
recipe.outputs = ["image", "label"]
random_resized_crop.key = "image"
random_resized_crop.size = 224
"""


def _write_tfrecord(table: pa.Table, path: Path) -> None:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in table.to_pylist():
            record = tf.train.Example()
            record.features.feature["image"].bytes_list.value.append(row["image"]["bytes"])
            record.features.feature["label"].int64_list.value.append(row["label"])
            writer.write(record.SerializeToString())


# Each writes a table of `image` and `label` to a file of this name.
_KINDS: dict[str, Callable[[pa.Table, Path], None]] = {
    "plain.parquet": lambda table, path: parquet.write_table(table, path, row_group_size=100, compression="none"),
    "snappy.parquet": lambda table, path: parquet.write_table(table, path, row_group_size=100),
    "plain.arrow": lambda table, path: feather.write_feather(table, path, compression="uncompressed"),
    "plain.tfrecord": _write_tfrecord,
}


def write_image(path: Path, random: np.random.Generator) -> None:
    """Writes a smooth JPEG of about ImageNet's size."""
    size = int(random.integers(400, 600)), int(random.integers(300, 450))
    Image.fromarray(random.integers(0, 256, (60, 80, 3), np.uint8)).resize(size).save(path, quality=90)


def shuffled(folder: Path, count: int, rounds: int) -> None:
    """Prints the cost of an image from each kind of manifest."""
    random, paths = np.random.default_rng(0), [folder / f"{number}.jpg" for number in range(count)]
    for path in paths:
        write_image(path, random)
    (folder / "loose.csv").write_text("path,label\n" + "".join(f"{path.name},0\n" for path in paths))
    (folder / "images.gin").write_text(_RECIPE)
    table = pa.Table.from_pylist([{"image": {"bytes": p.read_bytes(), "path": p.name}, "label": 0} for p in paths])
    for name, write in _KINDS.items():
        write(table, folder / name)
    streams, costs = {}, {name: list[float]() for name in ("loose.csv", *_KINDS)}
    for name in costs:
        streams[name] = iter(mmpre.load(folder / "images.gin", manifest=folder / name, epochs=None, threads=1))
    for _ in range(rounds + 1):
        for name, stream in streams.items():
            started = time.process_time()
            images = sum(int(next(stream)["valid"].sum()) for _ in range(count // 8))
            costs[name].append((time.process_time() - started) * 1000 / images)
    print("| Manifest | CPU time for an image | Ratio |\n|---|---|---|")
    for name, own in costs.items():
        ratio = statistics.median(np.divide(own, costs["loose.csv"])[1:].tolist())
        print(f"| {name} | {statistics.median(own[1:]):.2f} ms | {ratio:.2f} |", flush=True)


def write_llava(path: Path, count: int) -> dict[str, Any]:
    """Writes conversations of about 1,100 bytes each, and returns how to load them."""
    random = np.random.default_rng(0)
    write_image(path.with_name("image.jpg"), random)
    words = ["the", "blot", "is", "left", "of", "a", "grey", "wall", "and", "tall"]
    texts = [" ".join(random.choice(words, 28)) for _ in range(997)]
    with open(path, "w") as file:
        for row in range(count):
            said = [f"{texts[(row * 7 + turn) % len(texts)]} {row}" for turn in range(7)]
            said = [f"<image>\n{said[0]}", *said[1:5], said[5] + said[6]]
            turns = [{"from": ("human", "gpt")[turn % 2], "value": text} for turn, text in enumerate(said)]
            file.write(",\n" if row else "[")
            file.write(json.dumps({"id": f"{row:012}", "image": "image.jpg", "conversations": turns}))
        file.write("]")
    return {"recipe": "molmo", "bindings": [f"TOKENIZER = {str(_TOKENIZER)!r}"], "batch_size": 1}


def write_csv(path: Path, count: int) -> dict[str, Any]:
    """Writes clips with their own ids and 400 classes, and returns how to load them."""
    frames = np.random.default_rng(0).integers(0, 256, (32, 8, 8, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    write_video(path.with_name("a_clip_with_a_long_name.mp4"), frames, fps=8)
    with open(path, "w") as file:
        file.write("id,path,label\n")
        file.writelines(f"{row:011},a_clip_with_a_long_name.mp4,{row % 400}\n" for row in range(count))
    return {"recipe": "kinetics", "batch_size": 1}


def _private_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith("RssAnon")).split()[1])


def _start(manifest: Path, options: dict[str, Any]) -> tuple[float, float, int]:
    cpu, wall, memory = time.process_time(), time.perf_counter(), _private_bytes()
    stream = mmpre.load(manifest=manifest, threads=1, prefetch=1, on_error="raise", **options)
    next(iter(stream))
    stream.state()
    return time.process_time() - cpu, time.perf_counter() - wall, _private_bytes() - memory


def starts(path: Path, write: Callable[[Path, int], dict[str, Any]], count: int) -> None:
    """Prints the cost of the first and the second start."""

    def start(manifest: Path, options: dict[str, Any]) -> tuple[float, float, int]:
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(_start, manifest, options).result()

    few = path.with_stem("few")
    cpu, wall, base = start(few, write(few, _FEW_ROWS))
    options = write(path, count)
    print(f"\n{path.name}: {count:,} rows, {path.stat().st_size / 1e6:.0f} MB\n")
    print("| Start | CPU time | Wall time | Memory for the rows |\n|---|---|---|---|")
    print(f"| {_FEW_ROWS:,} rows | {cpu:.1f} s | {wall:.1f} s | |", flush=True)
    for name in ("First", "Second"):
        cpu, wall, memory = start(path, options)
        print(f"| {name} | {cpu:.1f} s | {wall:.1f} s | {(memory - base) / 1e9:.2f} GB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="shuffled, llava or csv; by default all")
    parser.add_argument("--images", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows of llava and csv")
    options = parser.parse_args()
    parts = options.parts or ["shuffled", "llava", "csv"]
    for unknown in set(parts) - {"shuffled", "llava", "csv"}:
        parser.error(f"there is no part {unknown!r}")
    import_tasks()
    with tempfile.TemporaryDirectory(prefix="mmpre-bench-") as folder:
        os.environ["XDG_CACHE_HOME"] = os.path.join(folder, "cache")
        if "llava" in parts:
            starts(Path(folder, "llava.json"), write_llava, int(600_000 * options.scale))
        if "csv" in parts:
            starts(Path(folder, "clips.csv"), write_csv, int(10_000_000 * options.scale))
        if "shuffled" in parts:  # Last, since a process that has run TensorFlow cannot be forked.
            print()
            shuffled(Path(folder), options.images, options.rounds)


if __name__ == "__main__":
    main()
