import os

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
