import os
import subprocess
import sys

import pytest
import tensorflow as tf

from mmpre import startup


@pytest.mark.parametrize("has_gpu", [False, True])
def test_an_imported_tensorflow_finds_no_gpu_in_silence_and_a_gpu_is_left_alone(has_gpu, tmp_path, monkeypatch, capfd):
    looks = []
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda: looks.append(os.write(2, b"failed call to cuInit")))
    monkeypatch.setattr(startup, "_GPU_DEVICES", [tmp_path if has_gpu else tmp_path / "absent"])
    startup._look_for_gpus_quietly.cache_clear()
    startup.import_tensorflow()
    assert len(looks) == (not has_gpu) and not capfd.readouterr().err


@pytest.mark.parametrize(("own", "launcher", "threads"), [(128, 128, 16), (16, 128, 16), (64, 128, 16), (8, 8, 1)])
def test_cores_are_divided_once_among_ranks_however_they_are_bound(own, launcher, threads, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    monkeypatch.setattr(startup, "_usable_cores", {os.getpid(): own, os.getppid(): launcher}.get)
    assert startup.default_threads() == threads


def test_a_deferred_module_is_imported_when_it_is_used(tmp_path, monkeypatch):
    (tmp_path / "startup_test_slow.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    with startup._deferring("startup_test_slow"):
        import startup_test_slow
    assert "startup_test_slow" not in sys.modules
    assert startup_test_slow.VALUE == sys.modules.pop("startup_test_slow").VALUE == 7


def test_keras_waits_until_it_is_used_and_the_collector_runs_again():
    program = """
import gc, sys, mmpre.tasks
assert gc.isenabled() and not {"keras", "pyglove"} & set(sys.modules)
import seqio, tensorflow as tf, tensorflow_text
assert issubclass(tensorflow_text.keras.layers.ToDense, tf.keras.layers.Layer) and tf.keras.optimizers.Adam()
assert seqio.dataset_providers.pg.hyper is sys.modules["pyglove"].hyper
"""
    subprocess.run([sys.executable, "-c", program], check=True)
