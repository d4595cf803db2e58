"""A server on this machine stands in for the Hub, with the requests that huggingface_hub makes of it."""

import functools
import hashlib
import http.server
import json
import socket
import threading
import urllib.parse

import pytest
from huggingface_hub import constants

from mmpre.errors import ManifestError, StorageError
from mmpre.sources.clips import read_images
from mmpre.sources.problems import EmptySplitError
from tests import source_kinds as kinds
from tests.source_kinds import blobs, content

COMMIT = "a" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        path, folder = urllib.parse.unquote(self.path.partition("?")[0]), self.server.folder
        files = {str(each.relative_to(folder)): each.read_bytes() for each in folder.rglob("*") if each.is_file()}
        status, headers = 200, {"X-Repo-Commit": COMMIT}
        if "/me/pets" not in path:
            status, headers, body = 404, {"X-Error-Code": "RepoNotFound"}, b"{}"
        elif "/resolve/" in path:
            body = files[name := path.split("/", 6)[6]]
            headers["ETag"] = f'"{hashlib.sha1(body).hexdigest()}"'
            self.server.fetched.add(name)
        elif "/tree/" in path:
            listed = [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in files.items()
            ]
            body = json.dumps(listed).encode()
        else:
            body = json.dumps({"id": "me/pets", "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}).encode()
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def only_this_machine(resolve, host, *more, **options):
    if host != "127.0.0.1":
        pytest.fail(f"A request would have gone to {host}.")
    return resolve(host, *more, **options)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.fetched, server.images = tmp_path / "hub", set(), kinds.write_images(tmp_path)
        server.folder.mkdir()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "downloads"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(socket, "getaddrinfo", functools.partial(only_this_machine, socket.getaddrinfo))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_only_the_splits_shards_are_fetched_and_they_serve_offline(hub, monkeypatch):
    kinds.hub_folder(hub.folder, hub.images)
    rows = read_images("hf://datasets/me/pets", split="train")
    assert [blob.read() for blob in blobs(rows)] == list(map(content, hub.images))
    assert hub.fetched == {f"data/train-0000{number}-of-00002.parquet" for number in range(2)}
    assert rows.fingerprint == read_images(hub.folder, split="train").fingerprint
    assert len(read_images("hf://datasets/me/pets@main/data/*-00001-*.parquet", split="test")) == 2
    with pytest.raises(EmptySplitError, match=r"only of \['test', 'train'\]"):
        read_images("hf://datasets/me/pets", split="validation")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert read_images("hf://datasets/me/pets", split="train").fingerprint == rows.fingerprint
    with pytest.raises(StorageError, match="cannot be downloaded"):
        read_images("hf://datasets/me/other", split="train")


def test_media_files_with_metadata(hub):
    kinds.metadata_folder(hub.folder, hub.images)
    rows = read_images("hf://datasets/me/pets", split="train")
    assert [blob.read() for blob in blobs(rows)] == list(map(content, hub.images))


@pytest.mark.parametrize(
    ("name", "message"),
    [("datasets/me/other", "no such data set"), ("me/pets", "Write hf://datasets/"), ("datasets/me/pets/x", "no file")],
)
def test_mistakes(hub, name, message):
    with pytest.raises(ManifestError, match=message):
        read_images(f"hf://{name}", split="train")
