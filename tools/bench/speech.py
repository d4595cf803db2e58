"""Whisper's batches against transformers with torchcodec, and reading MP3 at 16 kHz against torchcodec.

Both sides get one core and a tuned allocator, and are timed by CPU time. The files are cut from real recordings and
vary in length. mmpre remembers a file's index, so every read goes through a link with a new name, as in a first epoch.
The peer's batches come from a DataLoader, with the checkpoint's own feature extractor and tokenizer.

This module is also mmpre's side: `mmpre.load` with its default threads and prefetch, and `read_audio`.
"""

import argparse
import contextlib
import functools
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

import mmpre
from mmpre.media import read_audio
from tools.bench.harness.host import BenchmarkError
from tools.bench.harness.processes import Hosts, Process
from tools.bench.harness.rounds import ratio, take_turns
from tools.bench.harness.tables import table

_SIDES = {"mmpre": "tools.bench.speech", "peer": "tools.bench.peer.speech"}
_FILES, _ROWS, _READS, _BATCH_SIZE = 16, 8192, 64, 8
_WORDS = "the quick brown fox jumps over a lazy dog, and then it rests by the river until morning".split()  # noqa: SIM905
# The suffix, FFmpeg's options, and the shortest and longest file in seconds.
_INPUTS = {
    "16 kHz FLAC, 2-16 s": ("flac", "-ar 16000 -ac 1 -sample_fmt s16", 2, 16),
    "16 kHz WAV, 25-30 s": ("wav", "-ar 16000 -ac 1", 25, 29.9),
    "44.1 kHz stereo MP3, 2-16 s": ("mp3", "-ar 44100 -ac 2 -b:a 128k", 2, 16),
    "44.1 kHz mono MP3, 2-8 s": ("mp3", "-ar 44100 -ac 1 -b:a 64k", 2, 8),
    "44.1 kHz stereo MP3, 45-75 s": ("mp3", "-ar 44100 -ac 2 -b:a 128k", 45, 75),
}
_WORKLOADS = {"whisper": list(_INPUTS)[:3], "mp3": list(_INPUTS)[2:]}


def _load(checkpoint: str, manifest: str) -> "mmpre.Stream":
    return mmpre.load(
        f"hf:{checkpoint}", "train", manifest=manifest, batch_size=_BATCH_SIZE, shuffle=False, epochs=None
    )


def batches(job: tuple[str, str]) -> Iterator[int]:
    for _ in _load(*job):
        yield _BATCH_SIZE


def first_batch(job: tuple[str, str]) -> dict[str, np.ndarray]:
    with _load(*job) as stream:
        return next(stream)


def read(path: str) -> dict[str, np.ndarray]:
    return {"samples": read_audio(path)}


def read_all(paths: Sequence[str]) -> None:
    for path in paths:
        read_audio(path)


def make_rows(folder: Path, recordings: Sequence[Path], name: str) -> list[dict[str, str]]:
    """Writes the files of one input, and returns rows that name each through many links."""
    suffix, options, shortest, longest = _INPUTS[name]
    lengths = np.random.default_rng(0).permutation(np.linspace(shortest, longest, _FILES))
    files = [folder / f"source{number}.{suffix}" for number in range(_FILES)]
    command = ["ffmpeg", "-v", "error", *(word for path in recordings for word in ("-stream_loop", "-1", "-i", path))]
    for number, (path, seconds) in enumerate(zip(files, lengths, strict=True)):
        command += ["-map", f"{number % len(recordings)}:a:0", "-t", f"{seconds:.3f}", *options.split(), path]
    subprocess.run(command, check=True)
    rows = []
    for number in range(_ROWS):
        (link := folder / f"{number}.{suffix}").hardlink_to(files[number % _FILES])
        words = itertools.islice(itertools.cycle(_WORDS), round(2.5 * lengths[number % _FILES]))
        rows.append({"path": str(link), "text": f"{number} {' '.join(words)}", "language": "en"})
    return rows


def race_whisper(sides: Mapping[str, Process], checkpoint: str, manifest: Path, rounds: int) -> dict[str, list[float]]:
    """A turn ends with a side's buffers as full as they began, so it made just what was taken."""

    def turn(process: Process) -> float:
        start = process.cpu_seconds()
        examples = process.call("take", 1.0, 4 * _FILES, _FILES)
        process.settle()
        return (process.cpu_seconds() - start) / examples

    for process in sides.values():
        process.call("open", (checkpoint, str(manifest)))
        turn(process)
    return take_turns({side: functools.partial(turn, process) for side, process in sides.items()}, rounds)


def race_reads(sides: Mapping[str, Process], paths: Sequence[str], rounds: int) -> dict[str, list[float]]:
    unread = {side: itertools.cycle(paths) for side in sides}

    def turn(side: str) -> float:
        return sides[side].call("cpu_seconds", "read_all", list(itertools.islice(unread[side], _READS))) / _READS

    for process in sides.values():
        process.call("read_all", paths[-_FILES:])
    return take_turns({side: functools.partial(turn, side) for side in sides}, rounds)


def check_same(sides: Mapping[str, Process], name: str, argument: object) -> float:
    """Returns how far the sides' results are apart, as a share of their size. Their resamplers differ a little."""
    ours, theirs = (process.call(name, argument) for process in sides.values())
    errors = []
    for key, expected in theirs.items():
        common = tuple(slice(min(sizes)) for sizes in zip(ours[key].shape, expected.shape, strict=True))
        errors.append(float(np.abs(ours[key][common] - expected[common]).mean() / np.abs(expected).mean()))
        if errors[-1] > (0.02 if expected.dtype.kind == "f" else 0) or ours[key].size < 0.999 * expected.size:
            raise BenchmarkError(f"The sides' {key} differ, by {errors[-1]:.3g} of their size.")
    return max(errors)


def main() -> int:
    parser = argparse.ArgumentParser("tools/benchmark speech", description=__doc__)
    parser.add_argument("media", type=Path, help="a folder of real files, with videos that have audio in av_sync/")
    parser.add_argument("--only", choices=list(_WORKLOADS), help="one workload")
    parser.add_argument("--checkpoint", default="openai/whisper-tiny", help="Whisper's name or folder")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if not (recordings := sorted(options.media.glob("av_sync/*.mp4"))):
        parser.error(f"{options.media} has no av_sync/*.mp4.")
    with tempfile.TemporaryDirectory() as scratch, Hosts() as hosts:
        for side in _SIDES.values():
            hosts.start(side)
        inputs = functools.cache(lambda name: make_rows(Path(tempfile.mkdtemp(dir=scratch)), recordings, name))
        for workload in [options.only] if options.only else _WORKLOADS:
            for name in _WORKLOADS[workload]:
                rows, manifest = inputs(name), Path(scratch, f"{len(name)}-{_INPUTS[name][0]}.jsonl")
                manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
                with contextlib.ExitStack() as stack:
                    sides = {side: stack.enter_context(hosts.fork(module)) for side, module in _SIDES.items()}
                    if workload == "whisper":
                        error = check_same(sides, "first_batch", (options.checkpoint, str(manifest)))
                        seconds = race_whisper(sides, options.checkpoint, manifest, options.rounds)
                    else:
                        error = check_same(sides, "read", rows[-1]["path"])
                        seconds = race_reads(sides, [row["path"] for row in rows], options.rounds)
                figures: dict[str, dict] = {side: {"cpu_seconds": statistics.median(seconds[side])} for side in sides}
                lead = ratio(seconds["peer"], seconds["mmpre"])
                figures["mmpre"] |= {"speed_over_peer": lead._asdict(), "mean_error": error}
                print(table(f"{workload}: {name}", figures), end="\n\n", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
