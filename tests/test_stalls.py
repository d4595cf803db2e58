import os
import signal
import subprocess
import sys
import threading
import time
import weakref

import pytest

import mmpre
from mmpre import stalls, storage
from tests.media import marked

# A command whose main thread waits in native code, as it does in TensorFlow, for a thread that reads.
COMMAND = """
import ctypes, sys, threading, time
from mmpre import stalls, storage
with stalls.exiting_on_interrupt():
    threading.Thread(target=storage.read_bytes, args=[sys.argv[1]]).start()
    while not stalls.stuck_threads():
        time.sleep(0.02)
    lock, library = ctypes.create_string_buffer(64), ctypes.CDLL(None)
    threading.Timer(0.1, print, kwargs={"flush": True}).start()
    library.pthread_mutex_init(lock, None), library.pthread_mutex_lock(lock), library.pthread_mutex_lock(lock)
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_stream_names_a_file_that_hangs_and_can_be_interrupted(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(stalls, "_WARNING_SECONDS", 0.2)
    marked.write(tmp_path / "a.mp4", 4, sound=False)
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "rows.csv").write_text("path,label\na.mp4,0\n")
    stream = mmpre.load("kinetics", "validation", manifest=tmp_path / "rows.csv", batch_size=1, threads=1)
    read_bytes = storage.read_bytes

    def press_control_c():
        try:
            wait_until(lambda: f"{pipe}: a read has not returned" in caplog.text)
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "read_bytes", lambda path, *_: read_bytes(pipe))
        threading.Thread(target=press_control_c).start()
        with pytest.raises(KeyboardInterrupt), stream:
            next(stream)
    assert f"{pipe}: a read has not returned" in caplog.text
    os.close(os.open(pipe, os.O_WRONLY))
    assert next(stream)["valid"].tolist() == [True]


def test_ctrl_c_ends_a_command_that_waits_in_native_code(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    command = [sys.executable, "-c", COMMAND, pipe]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert f"{pipe}: interrupted while waiting" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130


def test_a_relayed_iterator_gives_its_items_and_errors_and_is_dropped_with_it():
    inner = (1 / number for number in (1, 2, 0))
    relay, gone = stalls.interruptible(inner), weakref.ref(inner)
    del inner
    assert [next(relay), next(relay)] == [1, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(relay)
    assert next(relay, None) is None
    del relay
    assert gone() is None
