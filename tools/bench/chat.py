"""SmolVLM2 and Qwen3-VL on a clip, a minute of 720p and a still, against transformers' processors on one core.

Usage: tools/benchmark chat CLIP FOLDER [--only smolvlm2:still ...]

CLIP is about ten seconds of video. The minute is made from it: H.264 by x264's "veryfast" preset, 30 frames a second.
FOLDER holds JPEG images. Each side makes float32 batches of one row, and each row's file has a name of its own, so
mmpre indexes every video. Qwen3-VL has its published budgets of pixels, and a byte tokenizer.

This module is also mmpre's side.
"""

import argparse
import contextlib
import functools
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import mmpre
from tools.bench.harness import rounds, tables
from tools.bench.harness.host import BenchmarkError
from tools.bench.harness.processes import Hosts
from tools.bench.recipes import inputs
from tools.bench.recipes.cases import Job
from tools.bench.recipes.races import take_turn
from tools.parity_checks import tiny_chat

_SIDES = {"mmpre": "tools.bench.chat", "transformers": "tools.bench.peer.chat"}
_LEVEL = 2 / 255  # Both checkpoints normalise to -1..1.
_MINUTES = (2, 20)


def _load(job: Job) -> Any:
    # A minute of 720p takes Qwen3-VL more than the usual 8,192 tokens.
    bindings = [] if job.recipe.endswith(tiny_chat.SMOLVLM2) else ["SEQUENCE_LENGTH = 16384"]
    options = job.load_options() | {"batch_size": 1, "bindings": bindings}
    return mmpre.load(job.recipe, job.split, epochs=None, **options)


def batches(job: Job) -> Iterator[int]:
    for _ in _load(job):
        yield 1


def first_row(job: Job) -> tuple[np.ndarray, np.ndarray]:
    """Returns its ids, and a sample of its pixels, with any padding at the end."""
    with _load(job) as stream:
        batch = next(stream)
    key = "pixel_values_videos" if np.any(batch.get("video_grid_thw", 0)) else "pixel_values"
    return batch["input_ids"][batch["attention_mask"] > 0], batch[key].reshape(-1)[::101]


def _ffmpeg(*words: Any) -> Path:
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *map(str, words)], check=True)
    return words[-1]


def _manifest(folder: Path, kind: str, files: Sequence[Path]) -> str:
    def row(path: str) -> dict[str, Any]:
        prompt = [{"type": kind, "path": path}, {"type": "text", "text": "Describe what you see, in detail."}]
        answer = [{"type": "text", "text": "Several people are busy with something, in plain view. " * 4}]
        return {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]}

    linked = inputs.link_many([{"path": str(file.resolve())} for file in files], folder, 600)
    return inputs.write_rows(folder.with_suffix(".jsonl"), (row(each["path"]) for each in linked))


def race(hosts: Hosts, job: Job, count: int, seconds: float) -> dict[str, dict[str, Any]]:
    """Returns each side's CPU time. The peer's line also has mmpre's speed over it, and their difference in levels."""
    with contextlib.ExitStack() as stack:
        turns, firsts = {}, []
        for name, module in _SIDES.items():
            side = stack.enter_context(hosts.fork(module))
            firsts.append(side.call("first_row", job))
            side.call("open", job)
            side.call("take")
            side.settle()
            turns[name] = functools.partial(take_turn, side, seconds, job.period)
        costs = {name: [turn.cpu_seconds for turn in own] for name, own in rounds.take_turns(turns, count).items()}
    figures: dict[str, dict[str, Any]] = {name: {"cpu_seconds": statistics.median(own)} for name, own in costs.items()}
    (our_ids, ours), (their_ids, theirs) = firsts
    levels = np.abs(ours[: len(theirs)] - theirs).mean() / _LEVEL
    figures["transformers"] |= {
        "speed_over_peer": rounds.ratio(costs["transformers"], costs["mmpre"])._asdict(),
        "mean_error": levels,
        "matches": levels <= 1 and np.array_equal(our_ids, their_ids),
    }
    return figures


def memory(hosts: Hosts, clip: Path, work: Path) -> dict[str, dict[str, Any]]:
    """Returns SmolVLM2's peak for videos of several lengths. Each gives its 64 frames."""
    figures = {}
    for minutes in _MINUTES:
        video = _ffmpeg(
            "-stream_loop", -1, "-i", clip, "-an", "-c", "copy", "-t", 60 * minutes, work / f"{minutes}.mp4"
        )
        with hosts.fork(_SIDES["mmpre"]) as side:
            side.call("open", Job(f"hf:{tiny_chat.SMOLVLM2}", "test", _manifest(work / str(minutes), "video", [video])))
            side.call("take")
            side.settle()
            figures[f"{minutes} minutes"] = {"peak_bytes": side.peak_bytes()}
    return figures


def main() -> int:
    parser = argparse.ArgumentParser("tools/benchmark chat", description=__doc__.partition("\n")[0])
    parser.add_argument("clip", type=Path, help="about ten seconds of video")
    parser.add_argument("images", type=Path, metavar="folder", help="JPEG images")
    parser.add_argument("--only", nargs="+", default=[""], help="words such as qwen3, still, clip, minute or memory")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=0.5, help="of one turn; default: %(default)s")
    options, matches = parser.parse_args(), True
    with tempfile.TemporaryDirectory(prefix="mmpre-benchmark-") as scratch, Hosts() as hosts:
        work, stills = Path(scratch), sorted(options.images.glob("*.jpg"))[:16]
        for module in _SIDES.values():
            hosts.start(module)
        qwen = tiny_chat.write(work / "qwen3", "qwen3_vl", *tiny_chat.PUBLISHED["qwen3_vl"])
        encoding = ("-an", "-t", 60, "-vf", "scale=1280:720,fps=30", "-c:v", "libx264", "-preset", "veryfast")
        minute = functools.cache(lambda: _ffmpeg("-stream_loop", -1, "-i", options.clip, *encoding, work / "60.mp4"))
        files = {"still": lambda: stills, "clip": lambda: [options.clip], "minute": lambda: [minute()]}
        print(f"One core, per row. The clip is {inputs.describe([inputs.read_clip(options.clip)])}.")
        try:
            for model, recipe in {"smolvlm2": f"hf:{tiny_chat.SMOLVLM2}", "qwen3": qwen}.items():
                for case in (case for case in files if any(word in f"{model}:{case}" for word in options.only)):
                    own = files[case]()
                    manifest = _manifest(work / f"{model}_{case}", "image" if case == "still" else "video", own)
                    figures = race(
                        hosts, Job(recipe, "test", manifest, period=len(own)), options.rounds, options.seconds
                    )
                    matches &= figures["transformers"]["matches"]
                    print(f"\n{tables.table(f'{model}:{case}', figures)}", flush=True)
            if any(word in "memory" for word in options.only):
                print(f"\n{tables.table('memory', memory(hosts, options.clip, work))}")
        except BenchmarkError as error:
            print(error, file=sys.stderr)
            return 1
    return int(not matches)


if __name__ == "__main__":
    sys.exit(main())
