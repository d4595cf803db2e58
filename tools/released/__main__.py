"""Checks that the working tree gives a release's batches bit for bit, and opens its states, exports and caches.

Both run on this machine, with the installed libraries and the recipes' default settings. The release's side is recorded
once and kept. Delete the recording after upgrading a library or changing a media file.
"""

import argparse
import contextlib
import fcntl
import fnmatch
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import mmpre
from tools.released import real_media, recordings
from tools.released.cases import BATCHES, SAMPLES, Case, cases

_TOP = Path(__file__).resolve().parents[2]
_RELEASE = "e186059"
_MAX_REAL_BATCHES = 24


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/compare-release", description=__doc__)
    parser.add_argument("commit", nargs="?", default=_RELEASE, help="the release (default: %(default)s)")
    parser.add_argument(
        "--only",
        action="extend",
        type=lambda text: text.split(","),
        metavar="RECIPE",
        help="recipes, or cases such as ssv2-train or '*-cache_*', with commas between them",
    )
    parser.add_argument("--media", type=Path, metavar="FOLDER", help="use the videos and images under this folder")
    parser.add_argument(
        "--recordings",
        type=Path,
        default=os.environ.get("MMPRE_RECORDINGS", _TOP / ".recordings"),
        metavar="FOLDER",
        help="where recordings are kept; checkouts can share it (default: $MMPRE_RECORDINGS, or .recordings)",
    )
    parser.add_argument("--samples", type=Path, metavar="FILE", help="only write the small recording that tests read")
    parser.add_argument("--as_release", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def _git(*words: str) -> bytes:
    result = subprocess.run(["git", "-C", _TOP, *words], stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit(f"`git {' '.join(words)}` failed. Name a commit that this clone has.")
    return result.stdout


def _rerun_as_release(commit: str) -> None:
    """Runs this command again, in a process that imports the release's mmpre."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-xC", folder], input=_git("archive", commit, "mmpre", "tasks", "gin"), check=True)
        os.rename(f"{folder}/tasks", f"{folder}/mmpre/tasks")
        os.rename(f"{folder}/gin/recipes", f"{folder}/mmpre/recipes")
        command = [sys.executable, "-P", "-m", "tools.released", *sys.argv[1:], "--as_release"]
        if subprocess.run(command, env=os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{_TOP}"}).returncode:
            sys.exit("The release could not be recorded.")


def _write_samples(file: Path) -> None:
    """The release's fingerprint holds a CLIP tokenizer's absolute path, so the inputs get one that any Linux has."""
    lines = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(SAMPLES / "inputs", "inputs")
        for case in cases(small=True):
            with case.open(Path("/proc/self/cwd/inputs")) as stream:
                recording = recordings.record(stream, batches=BATCHES, exact=False)
            lines.append(f'"{case.name}":{json.dumps(recording, separators=(",", ":"))}')
    with file.open("x") as out:
        out.write("{\n" + ",\n".join(lines) + "\n}\n")


class _Comparison:
    """The chosen cases, and the folder of their recording."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self.commit = _git("rev-parse", "--short=12", f"{flags.commit}^{{commit}}").decode().strip()
        self.cases = list(cases(small=False))
        for word in flags.only or ():
            if not any(_matches(case, word) for case in self.cases):
                sys.exit(f"--only {word} matches none of: {', '.join(case.name for case in self.cases)}")
        self.cases = [case for case in self.cases if any(_matches(case, word) for word in flags.only or ["*"])]
        self._is_real = flags.media is not None
        with tempfile.TemporaryDirectory() as scratch:
            inputs = Path(shutil.copytree(SAMPLES / "inputs", f"{scratch}/inputs"))
            if flags.media:
                manifests = real_media.write_manifests(flags.media, inputs)
                self.cases = [case for case in self.cases if str(case.manifest) in manifests and not case.is_stored]
                if not self.cases:
                    sys.exit(f"{flags.media} holds no videos or images for these recipes.")
            content = b"".join(path.read_bytes() for path in sorted(inputs.rglob("*")) if path.is_file())
            self.folder = flags.recordings.resolve() / f"{self.commit}-{_hash(content)}"
            if not self.folder.exists():
                shutil.copytree(inputs, self.folder / "inputs")

    def file(self, case: Case) -> Path:
        return self.folder / f"{case.name}-{_hash(repr(case).encode())}.json"

    def missing(self) -> list[Case]:
        return [case for case in self.cases if not self.file(case).exists()]

    def _open(self, case: Case) -> Any:
        options = {"on_error": "skip"} if self._is_real else {}
        return case.open(self.folder / "inputs", self.folder / case.name, **options)

    def record(self, case: Case) -> None:
        if case.is_stored:
            case.write(self.folder / "inputs", self.folder / case.name)
        with self._open(case) as stream:
            recording = recordings.record(stream, batches=_MAX_REAL_BATCHES if self._is_real else BATCHES, exact=True)
        partial = self.file(case).with_suffix(".partial")
        partial.write_text(json.dumps(recording))
        partial.rename(self.file(case))

    def check(self, case: Case) -> list[str]:
        recording, lines = json.loads(self.file(case).read_text()), list[str]()
        try:
            with self._open(case) as stream:
                lines.extend(recordings.check(stream, recording))
        except Exception as error:  # One broken case must not hide the others.
            lines.append(f"{type(error).__name__}: {error}")
        return lines


def _matches(case: Case, word: str) -> bool:
    return word == case.recipe or fnmatch.fnmatch(case.name, word)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def main() -> int:
    flags = _parse()
    if flags.as_release == (Path(mmpre.__file__).resolve().parent == _TOP / "mmpre"):
        sys.exit(f"The wrong mmpre was imported: {mmpre.__file__}. Run tools/compare-release.")
    if flags.samples:
        _write_samples(flags.samples) if flags.as_release else _rerun_as_release(flags.commit)
        return 0
    comparison = _Comparison(flags)
    if flags.as_release:
        for case in comparison.missing():
            with open(comparison.file(case).with_suffix(".lock"), "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not comparison.file(case).exists():  # Another checkout may have recorded it meanwhile.
                    print(f"recording {case.name}", flush=True)
                    comparison.record(case)
        return 0
    if comparison.missing():
        _rerun_as_release(comparison.commit)
    failures = 0
    for case in comparison.cases:
        lines = comparison.check(case)
        failures += bool(lines)
        print(f"{'DIFFERS' if lines else 'same':<8}{case.name}", *lines, sep="\n          ", flush=True)
    print(f"{len(comparison.cases) - failures} of {len(comparison.cases)} streams equal those of {comparison.commit}.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
