"""Leases, by which trainers and workers learn that the service's dispatcher has started afresh.

A lease is a connection to the dispatcher's port, which `mmpre serve dispatcher` closes when it replaces TensorFlow's
server. Whoever wants one sends `GREETING` and a line of JSON: null for a trainer, and its host and port for a worker.
The answer is `GRANTED`, or `REFUSED` and the reason. A worker then gets a byte whenever it has answered a probe.
"""

import contextlib
import json
import socket
import urllib.parse

from mmpre.errors import ConfigError, StorageError

GREETING, GRANTED, REFUSED = b"mmpre1", b"+", b"-"
SILENCE_SECONDS = 5.0  # A worker that does not answer for this long is dropped.
_CONNECT_SECONDS = 10.0


def connect(address: str) -> socket.socket:
    """Connects to grpc://HOST:PORT, or raises. TensorFlow itself would keep trying for an hour."""
    url = urllib.parse.urlsplit(address)
    port = None
    with contextlib.suppress(ValueError):
        port = url.port
    if url.scheme != "grpc" or not url.hostname or not port:
        raise ConfigError(f"A service's address reads grpc://HOST:PORT, not {address!r}.")
    try:
        return socket.create_connection((url.hostname, port), _CONNECT_SECONDS)
    except OSError as error:
        raise StorageError(f"{address}: no dispatcher answers ({error}). Start `mmpre serve dispatcher`.") from error


class Lease:
    """Lasts until the dispatcher at `address` starts afresh. A plain TensorFlow dispatcher never does.

    Raises:
        OSError: The dispatcher does not answer, or cannot reach the `worker`, which is a host and a port.
    """

    def __init__(self, address: str, worker: tuple[str, int] | None = None) -> None:
        with contextlib.ExitStack() as unless_granted:
            connection = unless_granted.enter_context(connect(address))
            connection.sendall(GREETING + json.dumps(worker).encode() + b"\n")
            answer = connection.recv(1)
            if answer in (REFUSED, b""):
                raise StorageError(f"{address}: {connection.recv(1024).decode() or 'the dispatcher hung up.'}")
            self._connection = connection if answer == GRANTED else None  # Any other byte is from gRPC.
            if self._connection:
                connection.setblocking(False)
                unless_granted.pop_all()

    def has_ended(self, wait_seconds: float = 0.0) -> bool:
        """Says whether the lease is over. For a worker, who gives `wait_seconds`, silence for so long ends it too."""
        if not self._connection:
            return False
        try:
            self._connection.settimeout(wait_seconds)
            return not self._connection.recv(1024)
        except BlockingIOError:
            return False
        except OSError:
            return True

    def close(self) -> None:
        if self._connection:
            self._connection.close()
