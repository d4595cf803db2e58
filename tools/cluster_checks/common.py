"""The data, the local results that every check must equal, and the processes that a check starts."""

import contextlib
import functools
import io
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import mmpre
from mmpre import storage
from mmpre.cli.main import main
from mmpre.media.synthetic import write_video

RECIPE, CLIPS, SHARDS = "av_sync", 16, 8
BINDINGS = ["probe_clip.short_side = 32", "crop_or_zoom.size = 24", "NUM_SEGMENTS = 2"]
MMPRE = [sys.executable, "-m", "mmpre"]
PATIENCE_SECONDS = 900


class Local:
    """A few clips, which the manifest names in several ways, and what this process alone makes of them."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.manifest = folder, folder / "clips" / "clips.csv"
        self.manifest.parent.mkdir()
        lines = ["path"]
        for number in range(CLIPS):
            random = np.random.default_rng(number)
            image = np.kron(random.integers(60, 200, (4, 6, 1)), np.ones((8, 8, 3))).astype(np.uint8)
            frames = (np.roll(image, shift, axis=1) for shift in range(200))
            write_video(self.manifest.with_name(f"c{number}.mp4"), frames, audio=random.uniform(-0.3, 0.3, 128_000))
            lines.append(("{}.mp4", "./{}.mp4", "../clips/{}.mp4", "{}")[number % 4].format(f"c{number}"))
        self.manifest.write_text("\n".join(lines) + "\n")

    def options(self, **changes: Any) -> dict[str, Any]:
        """Returns the arguments of `mmpre.load`."""
        return {"manifest": str(self.manifest), "bindings": BINDINGS, "batch_size": 4, "on_error": "raise", **changes}

    def load(self, **changes: Any) -> Any:
        return mmpre.load(RECIPE, **self.options(**changes))

    def words(self, command: str, out: storage.Path, manifest: str | None = None) -> list[str]:
        """Returns the arguments of `mmpre cache` or `mmpre export`."""
        flags = [f"--manifest={manifest or self.manifest}", f"--out={out}", f"--rows_per_shard={CLIPS // SHARDS}"]
        return [command, RECIPE, *flags, "--on_error=raise", *(f"--gin={binding}" for binding in BINDINGS)]

    @functools.cached_property
    def cache(self) -> Path:
        write(self.words("cache", self._folder / "cache"))
        return self._folder / "cache"

    def compare_cache(self, cache: storage.Path) -> str:
        """Raises unless a cache has the local one's bytes, and gives the batches that the files give."""
        shards = compare_shards(storage.join(cache, RECIPE), self.cache / RECIPE)
        return f"{shards}; {compare_batches(self.load(manifest=None, cache_dir=cache), self.load())}"


def write(words: list[str]) -> None:
    """Runs a command of mmpre in this process, quietly."""
    with contextlib.redirect_stdout(None), contextlib.redirect_stderr(io.StringIO()) as messages:
        require(main(words) == 0, f"`mmpre {words[0]}` failed: {messages.getvalue()}")


def require(condition: object, failure: str) -> None:
    if not condition:
        raise AssertionError(failure)


def compare_batches(got: Iterable[Any], expected: Iterable[Any]) -> str:
    pairs = list(zip(got, expected, strict=True))
    require(pairs, "There were no batches.")
    for one, other in pairs:
        require(one.keys() == other.keys(), "The batches have other keys.")
        for key in one:
            np.testing.assert_array_equal(one[key], other[key], err_msg=key, strict=True)
    return f"{len(pairs)} batches equal the local ones"


def compare_shards(folder: storage.Path, expected: Path) -> str:
    names = storage.glob(expected, "*-of-*")
    require(len(names) == 2 * SHARDS and storage.glob(folder, "*-of-*") == names, f"{folder} has other shards.")
    for name in names:
        require(storage.read_bytes(storage.join(folder, name)) == (expected / name).read_bytes(), f"{name} differs.")
    return f"{SHARDS} shards and their indexes equal the local ones, byte for byte"


def run(*words: object) -> str:
    """Runs a program to its end, and returns its output."""
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    require(done.returncode == 0, f"{words[0]} failed with status {done.returncode}: {done.stderr[-2000:]}")
    return done.stdout


def listens(port: int) -> bool:
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


class Daemons(contextlib.ExitStack):
    """Programs that run until the check ends. Each writes to NAME.log in `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *words: object) -> int:
        """Returns the process's id."""
        with open(self._folder / f"{name}.log", "wb") as log:
            process = subprocess.Popen(list(map(str, words)), stdout=log, stderr=log, process_group=0)
        self._running[name] = process
        self.callback(_kill, process)
        return process.pid

    def log(self, name: str) -> str:
        return (self._folder / f"{name}.log").read_text(errors="replace")

    def wait_for(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            for name, process in self._running.items():
                require(process.poll() is None, f"{name} has ended with status {process.returncode}.")
            require(time.monotonic() < deadline, f"Gave up waiting for {what}.")
            time.sleep(0.5)


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
