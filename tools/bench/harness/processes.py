"""Starts the sides' processes, and measures them from outside."""

import contextlib
import functools
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from tools.bench.harness.host import BenchmarkError

TOP = Path(__file__).resolve().parents[3]
PEER_BIN = TOP / ".venv-peer" / "bin"
# glibc then keeps freed memory, as mmpre's pool does. Fresh pages can cost more than the work that fills them.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}

_POLL_SECONDS = 0.04
_SETTLE_SECONDS = 300


class Process:
    """A fork of a host, with any workers that it starts."""

    def __init__(self, connection: Connection, host_pid: int) -> None:
        self._connection = connection
        self.pid: int = self.reply()
        self._process = psutil.Process(self.pid)
        # A fork does not count the libraries' pages until it touches them again, but a user's process would.
        self._imports_bytes = max(0, psutil.Process(host_pid).memory_info().rss - self._process.memory_info().rss)

    def send(self, name: str, *arguments: Any) -> None:
        """Starts a call of `host._Consumer`'s method, or the side's function, of that name."""
        self._connection.send((name, arguments))

    def reply(self) -> Any:
        """Waits for the oldest unanswered call."""
        try:
            value, error = self._connection.recv()
        except (EOFError, ConnectionError):
            error = "A side's process died. If no cause is shown above, it may have run out of memory."
        if error:
            raise BenchmarkError(error)
        return value

    def call(self, name: str, *arguments: Any) -> Any:
        self.send(name, *arguments)
        return self.reply()

    def _family(self) -> list[psutil.Process]:
        return [self._process, *self._process.children(recursive=True)]

    def cpu_seconds(self) -> float:
        """Returns the user and system time of all its threads and children, living or ended."""
        return sum(sum(process.cpu_times()[:4]) for process in self._family())

    def resident_bytes(self) -> int:
        return self._process.memory_info().rss + self._imports_bytes

    def peak_bytes(self) -> int:
        """Returns the sum of its processes' peaks. What a worker shares with another process counts once."""
        total = self._imports_bytes
        for process in self._family():
            status = Path(f"/proc/{process.pid}/status").read_text()
            total += 1024 * sum(map(int, re.findall(r"VmHWM:\s*(\d+)", status)))
            if process.pid != self.pid:
                memory = process.memory_full_info()
                total -= memory.rss - memory.uss
        return total

    def settle(self) -> None:
        """Waits until it has prefetched all that it will: no thread wants a core, twice running."""
        family, quiet, end = self._family(), 0, time.monotonic() + _SETTLE_SECONDS
        while quiet < 2:
            if time.monotonic() > end:
                raise BenchmarkError("A side keeps working while nobody reads from it, so it cannot be timed.")
            before = [process.cpu_times() for process in family]
            time.sleep(_POLL_SECONDS)
            # Reading every thread's state is expensive, so it is done only once the clocks stand still.
            ran = [process.cpu_times() for process in family] != before
            quiet = 0 if ran or any(_is_busy(process.pid) for process in family) else quiet + 1


def _is_busy(pid: int) -> bool:
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError):  # It has just ended.
            if (thread / "stat").read_text().rpartition(") ")[2][:1] in ("R", "D"):
                return True
    return False


class Hosts(contextlib.ExitStack):
    """One host for each side and number of cores, started when first needed, and ended on leaving the block.

    A side is named by its module. Those under `tools.bench.peer` run in the peer's environment. With `checkout`, a side
    runs in the environment of that other checkout, and so with its mmpre.
    """

    def __init__(self) -> None:
        super().__init__()
        self.cores = sorted(os.sched_getaffinity(0))
        self._started: dict[tuple[str, bool, Path], tuple[int, socket.socket]] = {}

    @functools.cached_property
    def _tools_alone(self) -> str:
        """A folder from which `tools` can be imported, without this checkout's mmpre beside it."""
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="mmpre-tools-"))
        Path(folder, "tools").symlink_to(TOP / "tools")
        return folder

    def start(self, side: str, all_cores: bool = False, checkout: Path = TOP) -> tuple[int, socket.socket]:
        """Lets a host begin its imports. Returns its process id, and the socket on which it is asked to fork."""
        if (side, all_cores, checkout) not in self._started:
            ours, theirs = socket.socketpair()
            python = sys.executable if checkout == TOP else checkout / ".venv" / "bin" / "python"
            python = PEER_BIN / "python" if side.startswith("tools.bench.peer.") else python
            command = [str(python), "-P", "-m", "tools.bench.harness.host", side, str(theirs.fileno())]
            environment = os.environ | TUNED_ALLOCATOR | {"PYTHONPATH": self._tools_alone}
            # Pinned from its first instruction, since libraries size their thread pools when they are imported.
            os.sched_setaffinity(0, self.cores if all_cores else self.cores[-1:])
            try:
                host = subprocess.Popen(command, env=environment, pass_fds=[theirs.fileno()], process_group=0)
            finally:
                os.sched_setaffinity(0, self.cores)
                theirs.close()
            self.callback(host.wait)
            self.callback(host.kill)
            self._started[side, all_cores, checkout] = host.pid, self.enter_context(ours)
        return self._started[side, all_cores, checkout]

    def wait(self) -> None:
        """Returns once every host has finished its imports, which would disturb a timing."""
        for host in self._started:
            with self.fork(*host):
                pass

    @contextlib.contextmanager
    def fork(self, side: str, all_cores: bool = False, checkout: Path = TOP) -> Iterator[Process]:
        """Gives a fresh process that has only imported that side, and ends it and its workers afterwards."""
        host_pid, channel = self.start(side, all_cores, checkout)
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(ConnectionError):  # A dead host shows in the first reply.
            socket.send_fds(channel, [b"f"], [theirs.fileno()])
        with Connection(ours.detach()) as connection:
            process = Process(connection, host_pid)
            try:
                yield process
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
