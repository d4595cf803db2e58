import sys

import pytest


@pytest.fixture(scope="session")
def flashes(tmp_path_factory):
    """The manifest of 16 training and 11 validation clips."""
    from tools import flash_clips  # Here, so that the CUDA tests run on a machine without the media libraries.

    return flash_clips.write_clips(tmp_path_factory.mktemp("flashes"), train=16, validation=11)


@pytest.fixture
def loopback(monkeypatch):
    """Keeps gloo and NCCL on 127.0.0.1."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
