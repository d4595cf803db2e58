import http.server
import threading

import pytest
from huggingface_hub import constants

from mmpre import ConfigError
from mmpre.checkpoints import hub


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(403 if "gated" in self.path else 404)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf:own/gated", "hf:own/gated is gated. Accept its terms"),
        ("hf:own/absent", "no such checkpoint for you .HTTP 404.. Check the spelling"),
        ("hf:./absent", "there is no folder"),
        ("hf:a/b/c", "neither a folder nor a name"),
        ("hf:", "needs a checkpoint's name or folder"),
    ],
)
def test_each_failure_has_its_message(server, name, message):
    with pytest.raises(ConfigError, match=message):
        hub.locate(name)


def test_without_a_network_the_cache_is_read(server, tmp_path, monkeypatch):
    server.shutdown()
    server.server_close()
    with pytest.raises(
        ConfigError, match=r"not in the Hugging Face cache, and cannot be downloaded .*Check the network"
    ):
        hub.locate("hf:own/cached")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ConfigError, match="HF_HUB_OFFLINE is set"):
        hub.locate("hf:own/cached")
    folder = tmp_path / "models--own--cached" / "snapshots" / ("a" * 40)
    folder.mkdir(parents=True)
    (folder / "preprocessor_config.json").write_text("{}")
    (folder.parents[1] / "refs").mkdir()
    (folder.parents[1] / "refs" / "main").write_text("a" * 40)
    assert hub.locate("hf:own/cached") == str(folder)
