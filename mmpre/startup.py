"""Imports TensorFlow without its start-up noise, and finds how many cores a process may use."""

import contextlib
import importlib
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


def import_tensorflow() -> None:
    """Imports TensorFlow quietly, unless it is imported already or `TF_CPP_MIN_LOG_LEVEL` asks for its logs."""
    if "tensorflow" in sys.modules:
        return
    if "jax" in sys.modules and os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "1":  # JAX's default, not the user's wish.
        del os.environ["TF_CPP_MIN_LOG_LEVEL"]
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        importlib.import_module("tensorflow")
        return
    # Some lines are written before TensorFlow reads that variable.
    with _held_stderr():
        importlib.import_module("tensorflow")


@contextlib.contextmanager
def _held_stderr() -> Iterator[None]:
    """Holds back what C code writes to standard error, and lets it out only if the block fails."""
    with tempfile.TemporaryFile() as held:
        original = os.dup(2)
        os.dup2(held.fileno(), 2)
        try:
            yield
        except BaseException:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)


def usable_cores() -> int:
    """Returns the cores that this process may use: its affinity, capped by a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # No cgroup, or "max".
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def default_threads() -> int:
    """Returns this rank's share of the usable cores."""
    return max(1, usable_cores() // max(1, int(os.environ.get("LOCAL_WORLD_SIZE") or 1)))
