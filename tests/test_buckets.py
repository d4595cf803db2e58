"""What buckets are asked, and how their answers are taken: on moto's S3 server, and on a stand-in for Google's."""

import concurrent.futures
import http.server
import json
import threading
import urllib.parse

import fsspec
import pytest

import mmpre
from mmpre import MediaError, StorageError, storage
from mmpre.media.locators import find_path
from mmpre.media.suffixes import CLIP_SUFFIXES
from tests.clips import TINY_AV, assert_same_batches, write_clips
from tests.s3 import bucket, s3_server  # noqa: F401
from tests.test_storage import write


@pytest.fixture
def s3(bucket, monkeypatch):  # noqa: F811
    """A bucket's URL, and a list that gets the kind of each request that reaches the server."""
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication as Application

    requests, answer = [], Application.__call__

    def counted(self, environ, start_response):
        requests.append("LIST" if "list-type" in environ["QUERY_STRING"] else environ["REQUEST_METHOD"])
        return answer(self, environ, start_response)

    monkeypatch.setattr(Application, "__call__", counted)
    return bucket, requests


def test_every_thread_has_a_request_in_flight(bucket, monkeypatch):  # noqa: F811
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication as Application

    path, all_there, answer = write(f"{bucket}/a"), threading.Barrier(24, timeout=30), Application.__call__
    monkeypatch.setattr(Application, "__call__", lambda *arguments: (all_there.wait(), answer(*arguments))[1])
    with concurrent.futures.ThreadPoolExecutor(24) as pool:
        assert set(pool.map(storage.read_bytes, [path] * 24)) == {b"0123456789"}


def test_the_users_settings_for_botocore_are_kept(bucket, monkeypatch):  # noqa: F811
    monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": {"s3": {"addressing_style": "path"}}})
    settings = storage._file_system(bucket).config_kwargs
    assert settings["s3"] == {"addressing_style": "path"} and settings["max_pool_connections"] > 1000


def test_a_whole_file_takes_one_request(s3):
    folder, requests = s3
    path, empty = write(f"{folder}/a"), write(f"{folder}/empty", b"")
    requests.clear()
    assert storage.read_bytes(path) == b"0123456789" and requests == ["GET"]
    assert storage.read_bytes(empty) == b""


def test_dots_mean_what_they_do_on_a_disk(bucket, tmp_path):  # noqa: F811
    for top in (bucket, str(tmp_path)):
        write(f"{top}/d/a.mp4"), write(f"{top}/e/b.mp4")
        for name in ("./a.mp4", "../d/a.mp4", "../e/./../d/a.mp4", ".\\a.mp4", "./a", "../d/a"):
            assert storage.read_bytes(find_path(f"{top}/d/{name}", CLIP_SUFFIXES)[0]) == b"0123456789"
        assert storage.list_folder(f"{top}/d/.") == ["a.mp4"] and storage.list_folder(f"{top}/d/..") == ["d", "e"]
        assert storage.glob(f"{top}/d/.", "../e/*.mp4") == ["../e/b.mp4"]
        assert storage.absolute(f"{top}/d/../e") == f"{top}/e"
    assert not storage.exists(f"{bucket}/../{bucket[5:]}/d/a.mp4")


def test_a_bare_id_takes_one_request_and_finds_what_it_would_on_a_disk(s3, tmp_path, monkeypatch):
    folder, requests = s3
    monkeypatch.setattr(storage, "_LISTED_NAMES", 4)
    names = ["1.webm", "2.wav", "2.mp4", "3.MOV", "3.json", "4/img.jpg", "4.mp4", "5", "5.mp4", "6.mkv", "e\u0301.mp4"]
    for name in names + [f"{stem}{x}.webm" for stem in ("1", "6-") for x in range(6)]:
        write(f"{folder}/{name}"), write(tmp_path / name)

    def find(name):
        requests.clear()
        path, status = find_path(f"{folder}/{name}", CLIP_SUFFIXES)
        made = list(requests)
        on_disk, _ = find_path(f"{tmp_path}/{name}", CLIP_SUFFIXES)
        assert path.removeprefix(folder) == on_disk.removeprefix(str(tmp_path))
        assert status == storage.status(path)
        return made

    assert [find(name) for name in "12345"] == [["LIST"]] * 5
    assert [find(name) for name in "12345"] == [["HEAD"]] * 3 + [["LIST"], ["HEAD"]]
    assert len(find("6")) > 1 and len(find("\u00e9")) > 1  # These are found by guessing.
    storage.remove(f"{folder}/2.mp4"), storage.remove(tmp_path / "2.mp4")
    find("2")
    requests.clear()
    with pytest.raises(MediaError, match="is missing"):
        find_path(f"{folder}/7", CLIP_SUFFIXES)
    assert requests == ["LIST"]


def test_a_manifest_with_dots_and_bare_ids_gives_the_local_batches(bucket, tmp_path):  # noqa: F811
    manifest = write_clips(tmp_path / "d", 2)
    manifest.write_text(manifest.read_text().replace("clip0.mp4", "./clip0.mp4").replace("clip1.mp4", "../d/clip1"))
    for path in manifest.parent.iterdir():
        write(f"{bucket}/d/{path.name}", path.read_bytes())
    options = {"bindings": TINY_AV, "batch_size": 2, "on_error": "raise"}
    expected = mmpre.load("av_sync", manifest=manifest, **options)
    assert_same_batches(mmpre.load("av_sync", manifest=f"{bucket}/d/{manifest.name}", **options), expected)


@pytest.fixture
def gcs(monkeypatch):
    """Points an anonymous gcsfs at a server on loopback. Gives the replies to send in turn, and the requests."""
    # Even when anonymous, it would ask a metadata server where it is.
    for name in ("GCSFS_NO_TELEMETRY", "NO_GCE_CHECK"):
        monkeypatch.setenv(name, "true")
    gcsfs = pytest.importorskip("gcsfs")
    replies, requests = [], []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(urllib.parse.urlsplit(self.path))
            code, body = replies.pop(0)
            self.send_response(code)
            self.end_headers()
            self.wfile.write(json.dumps(body if code == 200 else {"error": {"code": code, "message": body}}).encode())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for name, value in {"STORAGE_EMULATOR_HOST": url, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}.items():
            monkeypatch.setenv(name, value)
        system = gcsfs.GCSFileSystem(project="none", token="anon", endpoint_url=url, skip_instance_cache=True)
        monkeypatch.setattr(storage, "_file_system", lambda _: system)
        monkeypatch.setattr(storage, "_PAUSES_SECONDS", (0, 0, 0))
        yield replies, requests
        server.shutdown()


@pytest.mark.parametrize(("code", "message"), [(401, "Anonymous caller has no access."), (403, "Permission denied.")])
def test_googles_refusals_are_not_tried_again(gcs, code, message):
    replies, requests = gcs
    replies += [(code, message)] * 20
    with pytest.raises(StorageError, match=f"(?s)access failed.*{message}.*Check your credentials"):
        storage.read_bytes("gs://bucket/a")
    assert len(requests) == 1
    with pytest.raises(StorageError, match="Check your credentials"):
        find_path("gs://bucket/id", CLIP_SUFFIXES)


def test_a_range_past_the_end_is_empty_on_google_too(gcs):
    replies, requests = gcs
    replies += [(416, "Request range not satisfiable")] * 4
    assert storage.read_bytes("gs://bucket/a", 20, 5) == b"" and len(requests) == 1


def test_a_bare_id_takes_one_request_on_google_too(gcs):
    replies, requests = gcs
    items = [{"name": f"d/{name}", "size": "3", "generation": "77"} for name in ("1.webm", "10.mp4")]
    replies.append((200, {"items": items, "nextPageToken": "more"}))
    assert find_path("gs://bucket/d/1", CLIP_SUFFIXES) == ("gs://bucket/d/1.webm", (3, "77", False))
    (request,) = requests
    assert request.path == "/storage/v1/b/bucket/o" and urllib.parse.parse_qs(request.query)["prefix"] == ["d/1"]
