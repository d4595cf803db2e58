"""The tf.data service, with each worker behind a link of its own that can be cut."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from mmpre.pipeline.serving import service
from tools.cluster_checks.common import MMPRE, Daemons, Local, compare_batches, require, run

HUB, PORT = "10.77.0.1", 5050
ADDRESS = f"grpc://{HUB}:{PORT}"


def check(local: Local, folder: Path, daemons: Daemons) -> Iterator[str]:
    run("ip", "link", "add", "hub", "type", "bridge")
    run("ip", "address", "add", f"{HUB}/24", "dev", "hub")
    run("ip", "link", "set", "hub", "up")
    daemons.start("dispatcher", *MMPRE, "serve", "dispatcher", "--trusted_network", f"--port={PORT}")
    daemons.wait_for("the dispatcher", lambda: "grpc://" in daemons.log("dispatcher"))
    for number in (2, 3):
        _start_worker(number, daemons)
    expected = list(local.load(epochs=8))
    daemons.wait_for("the workers", lambda: all("serves" in daemons.log(f"worker{number}") for number in (2, 3)))

    # These examples are so small that all would be sent out at once, and be back before the cut.
    with mock.patch.object(service, "_MAX_WINDOW", 4), contextlib.closing(local.load(epochs=8, service=ADDRESS)) as old:
        batches = list(itertools.islice(old, 6))
        require(_sent_bytes(2) > 100_000 and _sent_bytes(3) > 100_000, "A worker has made no examples.")
        _cut(2)
        began = time.monotonic()
        new = compare_batches(local.load(service=ADDRESS), local.load())
        yield f"a stream that starts as a worker is cut off ends {time.monotonic() - began:.0f} s later: {new}"
        yield f"the stream that was mid-epoch goes on: {compare_batches([*batches, *old], expected)}"
        require("10.77.0.2" in daemons.log("dispatcher"), "The dispatcher has not named the lost worker.")

        run("ip", "link", "set", "link2", "master", "hub")
        _cut(3)
        last = compare_batches(local.load(service=ADDRESS), local.load())
        yield f"that worker comes back and the other is cut off: {last}"


def _start_worker(number: int, daemons: Daemons) -> None:
    holder = daemons.start(f"machine{number}", "unshare", "--net", "sleep", "infinity")
    daemons.wait_for("a namespace", lambda: os.readlink(f"/proc/{holder}/ns/net") != os.readlink("/proc/self/ns/net"))
    there = ["nsenter", "--net", "--target", holder]
    run("ip", "link", "add", f"link{number}", "type", "veth", "peer", "name", "eth0", "netns", holder)
    run("ip", "link", "set", f"link{number}", "master", "hub", "up")
    run(*there, "ip", "address", "add", f"10.77.0.{number}/24", "dev", "eth0")
    run(*there, "ip", "link", "set", "eth0", "up")
    daemons.start(f"worker{number}", *there, *MMPRE, "serve", "worker", "--trusted_network", f"--dispatcher={ADDRESS}")


def _cut(number: int) -> None:
    """Both ends of the link stay up, so packets vanish and neither side is told."""
    run("ip", "link", "set", f"link{number}", "nomaster")


def _sent_bytes(number: int) -> int:
    counters = Path("/proc/self/net/dev").read_text()
    return int(counters.partition(f"link{number}:")[2].split()[0])
