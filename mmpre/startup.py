"""Imports TensorFlow and seqio quickly and quietly, and finds how many cores a process may use."""

import contextlib
import functools
import gc
import importlib
import math
import os
import sys
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA, WSL and AMD.
# TensorFlow and seqio import these at once, but need them only for Keras models and for PyGlove's searches.
_DEFERRED = ("keras.src.optimizers", "tensorflow_text.python.keras", "pyglove")


def import_tensorflow() -> None:
    """Imports TensorFlow and seqio. Their logs are held back unless `TF_CPP_MIN_LOG_LEVEL` asks for them."""
    with contextlib.ExitStack() as stack:
        if "seqio" not in sys.modules:
            stack.enter_context(paused_collector())
            for name in [name for name in _DEFERRED if name not in sys.modules]:
                stack.enter_context(_deferring(name))
        _import_tensorflow_quietly()
        importlib.import_module("seqio")


@contextlib.contextmanager
def paused_collector() -> Iterator[None]:
    """Imports make millions of objects that last, which the garbage collector would search again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _deferring(name: str) -> Iterator[None]:
    """Whoever imports this module in the block gets a stand-in, which imports it when one of its names is used."""
    stand_in = types.ModuleType(name)

    def withdraw() -> None:
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]

    def forward(attribute: str) -> Any:
        if attribute == "__file__":  # `inspect` asks every module for it.
            raise AttributeError(attribute)
        withdraw()
        return getattr(importlib.import_module(name), attribute)

    vars(stand_in)["__getattr__"] = forward
    sys.modules[name] = stand_in
    try:
        yield
    finally:
        withdraw()


def _import_tensorflow_quietly() -> None:
    if "tensorflow" in sys.modules:
        _look_for_gpus_quietly()
        return
    if "jax" in sys.modules and os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "1":  # JAX's default, not the user's wish.
        del os.environ["TF_CPP_MIN_LOG_LEVEL"]
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        importlib.import_module("tensorflow")
        return
    # Some lines are written before TensorFlow reads that variable.
    with _held_stderr():
        importlib.import_module("tensorflow")


@functools.cache
def _look_for_gpus_quietly() -> None:
    """A TensorFlow that someone else imported still logs, and would report the lack of a GPU as an error.

    It looks only once, so that is done here, out of sight. Where there is a GPU it is left for later, because looking
    starts CUDA, after which a program can neither fork nor choose its devices.
    """
    config = getattr(sys.modules["tensorflow"], "config", None)
    if config and os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0" and not any(map(os.path.exists, _GPU_DEVICES)):
        with _held_stderr():
            config.list_physical_devices()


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
    return _usable_cores(os.getpid())


def _usable_cores(pid: int) -> int:
    cores = len(os.sched_getaffinity(pid)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # No cgroup, or "max".
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def default_threads() -> int:
    """Returns this rank's share of the usable cores.

    The ranks of a machine share their launcher's cores. A rank that is bound to some of those, as by torchrun's
    `--numa-binding`, has had its share or part of it taken already.
    """
    own = usable_cores()
    launcher = max(own, _usable_cores(os.getppid()))
    return max(1, min(own, launcher // max(1, int(os.environ.get("LOCAL_WORLD_SIZE") or 1))))
