import hashlib
import http.server
import json
import threading

import pytest
from huggingface_hub import constants

from mmpre import ConfigError
from mmpre.checkpoints import hub
from mmpre.ops.text.vocabularies import build_vocabulary, write_byte_tokenizer

COMMIT = "a" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    """As the real one does, it lists a gated checkpoint's files, and then refuses them."""

    def do_GET(self):
        path, files = self.path.partition("?")[0], self.server.files
        self.server.asked.append(path)
        if self.server.is_silent:
            self.server.ended.wait()
        elif "absent" in path:
            self.reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        elif "/tree/" in path:
            listed = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()]
            self.reply(200, json.dumps(listed).encode())
        elif path.startswith("/api/"):
            listed = [{"rfilename": name} for name in files]
            self.reply(200, json.dumps({"id": "own/any", "sha": COMMIT, "siblings": listed}).encode())
        elif "gated" in path:
            self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        else:
            data = files[path.rpartition("/")[2]]
            self.reply(200, data, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(data).hexdigest()})

    do_HEAD = do_GET

    def reply(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {"preprocessor_config.json": b"{}", "model.safetensors": b"weights"}
        server.asked, server.is_silent, server.ended = [], False, threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server
        server.ended.set()
        server.shutdown()
    hub._download.cache_clear()


@pytest.mark.parametrize("function", [hub.locate, build_vocabulary])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf:own/gated", "^hf:own/gated is gated. Accept its terms"),
        ("hf:own/absent", "no such checkpoint for you .HTTP 401.. Check the spelling"),
        ("hf:./absent", "there is no (such file or )?folder"),
        ("hf:a/b/c", "neither a folder nor a name"),
        ("hf:", "needs a checkpoint's name or folder"),
    ],
)
def test_each_failure_has_its_message(server, function, name, message):
    with pytest.raises(ConfigError, match=message):
        function(name)


@pytest.mark.parametrize("failure", ["refused", "silent", "offline"])
def test_without_a_network_only_what_was_downloaded_is_read(server, monkeypatch, failure):
    folder = hub.locate("hf:own/cached")
    assert not any("safetensors" in path for path in server.asked)
    hub._download.cache_clear()
    if failure == "refused":
        server.shutdown()
        server.server_close()
    server.is_silent = failure == "silent"
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", failure == "offline")
    assert hub.locate("hf:own/cached") == folder
    message = "HF_HUB_OFFLINE is set" if failure == "offline" else r"cannot be downloaded \(.*Check the network"
    for function, name in ((hub.locate, "hf:own/other"), (build_vocabulary, "hf:own/cached")):
        with pytest.raises(ConfigError, match=f"{name} is not in the Hugging Face cache, and {message}"):
            function(name)


def test_a_tokenizer_from_the_hub_is_that_of_its_folder(server, tmp_path):
    write_byte_tokenizer(str(tmp_path / "bytes.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
    server.files["tokenizer.json"] = (tmp_path / "bytes.json").read_bytes()
    server.files["tokenizer_config.json"] = json.dumps(settings).encode()
    vocabulary = build_vocabulary("hf:own/bytes")
    assert vocabulary.decode(vocabulary.encode("café")) == "café"
    assert vocabulary.fingerprint == build_vocabulary(f"hf-{hub.locate('hf:own/bytes')}").fingerprint
