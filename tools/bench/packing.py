"""The cost of the count index, how full packed sequences are, and memory against a video's length. It needs no peer.

Usage: tools/benchmark packing [--rows 4000] [--checkpoint hf:NAME] [--only index fill memory]

index: the CPU time of all threads to count a row, to stamp its files and to store it. The first start of a few rows is
    subtracted, since tracing is paid once. Images are JPEG of varied sizes; videos are H.264 at 30 fps, of 8 to 64 s.
    Each row has a file of its own.
fill: the share of tokens that are not padding, for several spreads of lengths, and the CPU time to pack an epoch.
memory: the peak of a fresh process that counts, packs and reads a few rows of a short and of a long video.

By default the checkpoint is a tiny Qwen3-VL with a byte tokenizer, which is built here.
"""

import argparse
import concurrent.futures
import functools
import json
import multiprocessing
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import mmpre
from mmpre.ops.text.vocabularies import write_byte_tokenizer
from mmpre.pipeline.building.recipe import pack_bindings
from mmpre.pipeline.members import select
from mmpre.pipeline.packed.assignment import Assignment
from mmpre.pipeline.packed.count_index import counts_of
from tools.bench.harness.rounds import cpu_seconds
from tools.bench.long_files import write_long_file
from tools.parity_checks import tiny_chat

_FEW_ROWS = 32
_TEXT = "a the small red dog cat walks sits on under beside street table near two people window"


def _media(folder: Path, kind: str, random: np.random.Generator) -> list[Path]:
    if kind == "video":
        paths = [folder / f"{seconds}.mp4" for seconds in (8, 16, 32, 64)]
        for path in paths:
            write_long_file(path, int(path.stem))
        return paths
    paths = [folder / f"{number}.jpg" for number in range(64)]
    for path in paths:
        coarse = Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8))
        coarse.resize(tuple(random.integers(240, 1000, 2).tolist())).save(path)
    return paths


def _manifest(folder: Path, name: str, kind: str, files: list[Path], count: int) -> Path:
    random, rows = np.random.default_rng(count), []
    (folder / name).mkdir()
    for number in range(count):
        source = files[number % len(files)]
        os.link(source, path := folder / name / f"{number}{source.suffix}")  # What is known of files goes by path.
        question, answer = (" ".join(random.choice(_TEXT.split(), random.integers(5, most))) for most in (20, 120))
        turns = [{"from": "human", "value": f"<{kind}>\n{question}?"}, {"from": "gpt", "value": answer}]
        rows.append(json.dumps({kind: path.name, "conversations": turns}) + "\n")
    (folder / name / "rows.jsonl").write_text("".join(rows))
    return folder / name / "rows.jsonl"


def index(folder: Path, checkpoint: str, rows: int) -> None:
    write_byte_tokenizer(str(folder / "bytes.json"))
    media = {kind: _media(folder, kind, np.random.default_rng(0)) for kind in ("image", "video")}
    molmo, chat = ("molmo", f"TOKENIZER = '{folder / 'bytes.json'}'"), (checkpoint, "SEQUENCE_LENGTH = 16384")
    print("| Recipe | Row | Counting, ms | A later start, ms | Good rows |\n|---|---|---|---|---|")
    for number, ((recipe, binding), kind) in enumerate([(molmo, "image"), (chat, "image"), (chat, "video")]):
        selection, seconds = select(recipe, "train", bindings=[binding, *pack_bindings(True)]), []
        more = rows if kind == "image" else rows // 4
        for turn, count in enumerate([1, _FEW_ROWS, _FEW_ROWS + more]):  # The first only warms up.
            [member] = selection.read(_manifest(folder, f"{number}-{turn}", kind, media[kind], count))
            seconds.append([cpu_seconds(counts_of, member) for _ in range(2)])
        first, later = np.subtract(seconds[2], seconds[1]) * 1000 / more
        good = counts_of(member).good.mean()
        print(f"| {'chat' if number else 'molmo'} | {kind} | {first:.2f} | {later:.2f} | {good:.0%} |", flush=True)


def spreads(rows: int) -> dict[str, tuple[np.ndarray, int]]:
    """Returns lengths of rows, with the length of a sequence, by what they stand for."""
    random = np.random.default_rng(0)
    text = np.ceil(random.lognormal(5, 0.9, rows))
    image, video = random.lognormal(6, 0.6, rows), random.integers(4, 64, rows) * 81
    mixed = text + np.choose(random.choice(3, rows, p=[0.2, 0.6, 0.2]), [0 * text, image, video])
    tiles = text + random.choice([5, 9, 13, 17], rows, p=[0.05, 0.2, 0.6, 0.15]) * 67
    return {
        "text": (text, 2048),
        "text and images of any size": (text + image, 4096),
        "text and tiled images": (tiles, 4096),
        "text, images and videos": (mixed, 8192),
    }


def fill(rows: int) -> None:
    print("| Rows | Number | Sequence | Full | Unpacked | First epoch, s | Next, s |\n|---|---|---|---|---|---|---|")
    for count in (rows // 8, rows * 5, rows * 250):
        for name, (lengths, length) in spreads(count).items():
            sizes, made = lengths[lengths <= length].astype(np.int32)[:, None], list[Assignment]()
            first = cpu_seconds(lambda *arguments, into=made: into.append(Assignment(*arguments)), sizes, [length], 256)
            later = cpu_seconds(made[0].epoch, 0, 0)
            full, unpacked = sizes.sum() / length / made[0].count, sizes.mean() / length
            cells = f"{count:,} | {length} | {full:.1%} | {unpacked:.0%} | {first + later:.1f} | {later:.1f}"
            print(f"| {name} | {cells} |", flush=True)


def _peak_megabytes(checkpoint: str, manifest: Path) -> float:
    settings: dict[str, Any] = {"batch_size": 1, "threads": 1, "on_error": "raise", "bindings": ["MAX_FRAMES = 32"]}
    for _ in mmpre.load(checkpoint, manifest=manifest, pack=True, **settings):
        pass
    # Unlike ru_maxrss, this does not start from the size of the parent process.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def memory(folder: Path, checkpoint: str) -> None:
    print("| Video | Peak memory, MB |\n|---|---|")
    fresh = functools.partial(concurrent.futures.ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    for minutes in (1, 60):
        write_long_file(video := folder / f"long-{minutes}.mp4", 60 * minutes)
        with fresh() as process:
            peak = process.submit(_peak_megabytes, checkpoint, _manifest(folder, video.stem, "video", [video], 4))
        print(f"| {minutes} min | {peak.result():.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=4000, help="default: %(default)s")
    parser.add_argument("--checkpoint", help="a chat model that takes images and videos")
    parser.add_argument("--only", nargs="+", choices=["index", "fill", "memory"], default=["index", "fill", "memory"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="mmpre-bench-") as name:
        folder = Path(name)
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        checkpoint = options.checkpoint or tiny_chat.write(folder / "checkpoint", "qwen3_vl")
        parts = {
            "index": lambda: index(folder, checkpoint, options.rows),
            "fill": lambda: fill(options.rows),
            "memory": lambda: memory(folder, checkpoint),
        }
        for part in options.only:
            parts[part]()
            print()


if __name__ == "__main__":
    main()
