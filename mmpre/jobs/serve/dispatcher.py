"""`mmpre serve dispatcher`: TensorFlow's dispatcher, replaced whenever it loses a worker or has grown large.

TensorFlow's server calls every worker that it has ever known for each new job, with no deadline, and forgets neither
workers nor jobs. So this process owns the port, relays gRPC to that server, and watches the workers. To replace the
server it ends all leases: the workers that are alive join the next one, and trainers send their windows again.
"""

import asyncio
import contextlib
import functools
import json
import logging
import socket
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmpre.errors import WorkerError
from mmpre.jobs.serve import processes
from mmpre.pipeline.serving import leases

# A stream's jobs last seconds, so workers must be rid of them far sooner than they are by default.
_JOB_CHECK_MS, _JOB_TIMEOUT_MS = 1_000, 5_000
_GRAPH_SECONDS = 600
_MAX_GROWTH_BYTES = 1 << 29  # The server keeps a record of each window, and one for each worker that it went to.
_MEMORY_CHECK_SECONDS = 60.0  # Seldom, so that streams still advance if the graphs in flight alone are that large.
_PROBE_SECONDS = 1.0
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_CHUNK_BYTES = 1 << 20


def run(port: int, prepare: Callable[[], Any]) -> None:
    """Runs a dispatcher until the process is told to stop. `prepare` imports the user's modules."""
    with processes.listen(port) as listener, contextlib.suppress(asyncio.CancelledError):
        asyncio.run(_run(listener, prepare))


async def _run(listener: socket.socket, prepare: Callable[[], Any]) -> None:
    loop, this_task = asyncio.get_running_loop(), asyncio.current_task()
    for number in processes.STOP_SIGNALS:
        loop.add_signal_handler(number, this_task.cancel)  # type: ignore[union-attr]
    arrivals: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Queue()
    front = await asyncio.start_server(lambda *ends: arrivals.put_nowait(ends), sock=listener, backlog=socket.SOMAXCONN)
    greeting = f"The dispatcher is at grpc://{socket.gethostname()}:{listener.getsockname()[1]}\n"
    with contextlib.closing(front):
        while True:
            with tempfile.TemporaryDirectory(prefix="mmpre-dispatcher-") as folder:
                server = processes.ServerProcess(prepare, functools.partial(_serve, folder))
                try:
                    generation = _Generation(await asyncio.to_thread(server.next_report))
                    print(greeting, end="", flush=True)
                    greeting = ""
                    reason = await generation.run(arrivals, server)
                finally:
                    server.kill()
            logging.getLogger("mmpre").info("%s Starting afresh; streams go on.", reason)


class _Generation:
    """The connections to one of TensorFlow's servers, which listens at `port`."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._tasks: set[asyncio.Task[None]] = set()
        self._reasons: asyncio.Queue[str] = asyncio.Queue()

    async def run(self, arrivals: asyncio.Queue[Any], server: processes.ServerProcess) -> str:
        """Serves arriving connections until the server must be replaced. Then closes them all, and says why."""
        chores = self._accept(arrivals), self._watch_server(server), self._watch_memory(server)
        self._tasks.update(map(asyncio.create_task, chores))
        try:
            return await self._reasons.get()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    async def _watch_server(self, server: processes.ServerProcess) -> None:
        try:
            await asyncio.to_thread(server.next_report)
        except WorkerError:
            self._reasons.put_nowait("TensorFlow's server has died.")

    async def _watch_memory(self, server: processes.ServerProcess) -> None:
        most = server.resident_bytes() + _MAX_GROWTH_BYTES
        while server.resident_bytes() <= most:
            await asyncio.sleep(_MEMORY_CHECK_SECONDS)
        self._reasons.put_nowait("The records of past windows have filled their memory.")

    async def _accept(self, arrivals: asyncio.Queue[Any]) -> None:
        while True:
            self._start(*await arrivals.get())

    def _start(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(task := asyncio.create_task(self._answer(reader, writer)))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: writer.close())  # Also if it is cancelled before it starts.

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError, ValueError):
            head = await reader.readexactly(len(leases.GREETING))
            if head != leases.GREETING:
                await self._relay(head, reader, writer)
            elif worker := json.loads(await reader.readline()):
                host, port = worker
                await self._watch_worker(host, port, reader, writer)
            else:
                writer.write(leases.GRANTED)
                await reader.read(1)

    async def _relay(self, head: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Workers call for each row. asyncio sets this only on sockets that it has made, or a reply may wait for 40 ms.
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._port)
        server_writer.write(head)
        await asyncio.gather(_copy(reader, server_writer), _copy(server_reader, writer))

    async def _watch_worker(
        self, host: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            async with asyncio.timeout(leases.SILENCE_SECONDS):
                (await asyncio.open_connection(host, port))[1].close()
        except OSError as error:
            cause = f"the dispatcher cannot reach this worker at {host}, port {port} ({str(error) or 'no answer'})."
            writer.write(leases.REFUSED + f"{cause} Check --host, --port and the firewall.".encode())
            return
        writer.write(leases.GRANTED)
        with contextlib.suppress(OSError):
            while not reader.at_eof() and not writer.is_closing():
                await _probe(host, port)
                writer.write(b".")
                await asyncio.sleep(_PROBE_SECONDS)
        self._reasons.put_nowait(f"The worker at {host}, port {port}, has left or does not answer.")


async def _probe(host: str, port: int) -> None:
    """Raises OSError if a call to a worker would hang. A stopped process still accepts connections, so it must speak.

    A refusal is an answer too: the worker's server may be about to start.
    """
    with contextlib.suppress(ConnectionError):
        async with asyncio.timeout(leases.SILENCE_SECONDS):
            reader, writer = await asyncio.open_connection(host, port)
            with contextlib.closing(writer):
                writer.write(_HTTP2_PREFACE)
                await reader.read(1)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(_CHUNK_BYTES):
            writer.write(data)
            await writer.drain()


def _serve(folder: str, report: processes.Report) -> None:
    """Runs TensorFlow's server for good, and reports its port."""
    import tensorflow as tf

    service = tf.data.experimental.service
    # With a folder, the graph of each window goes to disk, where it can be deleted; else all stay in memory.
    config = service.DispatcherConfig(
        work_dir=folder, job_gc_check_interval_ms=_JOB_CHECK_MS, job_gc_timeout_ms=_JOB_TIMEOUT_MS
    )
    server = service.DispatchServer(config)
    report(int(server.target.rpartition(":")[2]))
    while True:
        time.sleep(_GRAPH_SECONDS / 10)
        for path in Path(folder).glob("datasets/*"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _GRAPH_SECONDS:
                    path.unlink()
