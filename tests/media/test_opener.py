import os
import shutil
import socket
import unicodedata

import numpy as np
import pytest
from PIL import Image

from mmpre import MediaError, StorageError, media, storage
from mmpre.media import locators, opener
from mmpre.media.blobs import Blob
from mmpre.media.images import image_size, read_mask
from mmpre.media.opener import open_clip, register_scheme
from mmpre.media.synthetic import write_video
from tests.media import marked
from tests.s3 import bucket, s3_server  # noqa: F401


def test_other_spellings_of_a_path_are_found(sample, tmp_path):
    (tmp_path / "d").mkdir()
    shutil.copy(sample("vp9.webm"), tmp_path / "d" / unicodedata.normalize("NFD", "é.1.webm"))
    for name in ("d/é.1.webm", "d\\é.1.webm", "d/é.1"):
        assert media.probe(f"{tmp_path}/{name}").num_frames == 60


@pytest.mark.parametrize("name", ["gone.mp4", "a\0b", "file/inside.mp4"])
def test_missing(tmp_path, name):
    (tmp_path / "file").write_text("x")
    with pytest.raises(MediaError, match="is missing") as caught:
        media.probe(f"{tmp_path}/{name}")
    assert (caught.value.kind, caught.value.path) == ("missing", f"{tmp_path}/{name}")


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.mp4")
    with pytest.raises(MediaError, match="empty"):
        media.probe(tmp_path / "a.mp4")


def test_a_file_is_probed_once_per_version_and_left_closed(sample, tmp_path):
    path = shutil.copy(sample("open.ts"), tmp_path / "a")
    descriptors = len(os.listdir("/dev/fd"))
    clip = open_clip(path)
    frames = clip.frames([3, 4])
    next(frames)
    assert open_clip(path) is clip and len(os.listdir("/dev/fd")) <= descriptors
    shutil.copy(sample("vp9.webm"), path)
    assert open_clip(path).info.video_codec == "vp9"


def test_old_indexes_are_dropped(sample, monkeypatch):
    opener.forget_clips()
    first = open_clip(sample("closed.mp4"))
    monkeypatch.setattr(opener._clips, "most_bytes", first.index.nbytes * 2.5)
    second = open_clip(sample("open.mp4"))
    open_clip(sample("closed.mp4"))
    open_clip(sample("front.mp4"))
    assert open_clip(sample("closed.mp4")) is first and open_clip(sample("open.mp4")) is not second


def test_a_scheme_serves_clips_and_images(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(locators, "_openers", {})
    Image.fromarray(marked.picture(3)).save(tmp_path / "a.png")
    image, clip = (tmp_path / "a.png").read_bytes(), open_clip(sample("closed.mp4"))
    (tmp_path / "shard").write_bytes(b"12345" + image)
    supply = {"t:image": image, "t:range": Blob("r", str(tmp_path / "shard"), len(image), 5), "t:clip": clip}
    register_scheme("t:", {**supply, "t:video": sample("vp9.webm").read_bytes(), "t:bad": b"text"}.get)
    assert open_clip("t:clip") is clip and media.probe("t:video").video_codec == "vp9"
    for locator in ("t:image", "t:range"):
        assert marked.bar_code(media.read_image(locator)) == 3
        assert image_size(locator) == read_mask(locator).shape == (48, 80)
    with pytest.raises(MediaError, match="t:bad: is not an image"):
        media.read_image("t:bad")


def test_playlists_and_urls_reach_nothing(sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(sample("open.ts"), "real.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        url = f"http://127.0.0.1:{port}/real.ts"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:3,\n{}\n#EXT-X-ENDLIST\n"
        for name, text in {
            "a.m3u8": hls.format("real.ts"),
            "b.m3u8": hls.format(url),
            "c.mp4": "ffconcat version 1.0\nfile real.ts\n",
            "d.mpd": f'<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011"><BaseURL>{url}</BaseURL></MPD>',
            "e.sdp": f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\n",
        }.items():
            (tmp_path / name).write_text(text)
            with pytest.raises(MediaError, match="is a playlist"):
                media.probe(name)
        Image.fromarray(marked.picture(0)).save("1.png")
        for name in (url, "concat:real.ts|real.ts", "file:real.ts", "%d.png"):
            with pytest.raises(MediaError) as caught:
                media.probe(name)
            assert caught.value.kind == "missing"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_name_that_looks_like_a_protocol_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert media.probe(marked.write("concat:a|%d.mp4", 4)).num_frames == 4


def test_clips_folders_and_images_in_a_bucket(sample, tmp_path, bucket):  # noqa: F811
    Image.fromarray(marked.picture(3)).save(tmp_path / "a.jpg")
    files = {"a.mp4": sample("open.mp4"), "a.ts": sample("open.ts"), "frames/img_00001.jpg": tmp_path / "a.jpg"}
    for name, path in files.items():
        with storage.write_atomic(f"{bucket}/{name}") as file:
            file.write(path.read_bytes())
    for name in ("a.mp4", "a.ts"):
        assert marked.bar_code(media.read_frames(f"{bucket}/{name}", [33])[0]) == 33
        assert (media.read_audio(f"{bucket}/{name}") == media.read_audio(files[name])).all()
    assert marked.bar_code(media.read_frames(f"{bucket}/frames", [0])[0]) == 3
    assert image_size(f"{bucket}/frames/img_00001.jpg") == (48, 80)
    with pytest.raises(MediaError, match="is missing"):
        media.probe(f"{bucket}/b.mp4")


@pytest.mark.parametrize("kind", ["closed.mp4", "open.mkv", "open.ts", "h264.avi"])
def test_an_outage_at_any_read_is_a_storage_error(sample, monkeypatch, kind, capfd):
    path, read_bytes = sample(kind), storage.read_bytes
    capfd.readouterr()
    reads, failing = 0, None

    def failing_once(*arguments):
        nonlocal reads
        reads += 1
        if reads == failing:
            raise StorageError("the bucket is down")
        return read_bytes(*arguments)

    def read_all():
        opener.forget_clips()
        media.read_frames(path, [5, 55])
        media.read_audio(path)

    monkeypatch.setattr(Blob, "block_bytes", 8192)
    monkeypatch.setattr(storage, "read_bytes", failing_once)
    read_all()
    for failing in range(1, reads + 1):  # noqa: B007
        reads = 0
        with pytest.raises(StorageError, match="the bucket is down"):
            read_all()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_opening_without_sound_does_not_hide_it_from_later_readers(tmp_path, name):
    path = tmp_path / name
    write_video(path, np.stack([marked.picture(number) for number in range(5)]), audio=np.zeros(3200, np.float32))
    silent = open_clip(path, with_audio=False)
    whole = open_clip(path)
    assert (silent.info.has_audio, whole.info.has_audio) == (False, True)
    np.testing.assert_array_equal(list(silent.frames([1, 4])), list(whole.frames([1, 4])))
    assert open_clip(path, with_audio=False) is whole


@pytest.mark.parametrize(("name", "listed"), [("a.MP4", "a"), ("a.Mov", "a"), ("a.m2ts", "a"), ("a.MP4", "a.mp4")])
def test_a_suffix_is_found_in_any_case(sample, tmp_path, name, listed):
    shutil.copy(sample("closed.mp4"), tmp_path / name)
    assert media.probe(tmp_path / listed).num_frames == 60
    Image.fromarray(marked.picture(3)).save(tmp_path / "b.TIF")
    assert image_size(tmp_path / "b") == (48, 80)


@pytest.mark.parametrize("kind", ["open.mp4", "open.mkv", "open.ts", "h264.avi"])
def test_a_long_files_index_is_kept_packed_until_the_file_changes(sample, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(opener, "_LONG_FILE_BYTES", 0)
    monkeypatch.setattr(opener._clips, "most_bytes", 0)
    path = shutil.copy(sample(kind), tmp_path / "a")
    first = open_clip(path)
    open_clip(shutil.copy(path, tmp_path / "b"))
    with monkeypatch.context() as patch:
        patch.delattr(opener, "build_index")
        again = open_clip(path)
    assert again is not first and again.index.to_bytes() == first.index.to_bytes()
    np.testing.assert_array_equal(again.audio(16000), first.audio(16000))
    assert marked.bar_code(next(again.frames([41]))) == 41
    shutil.copy(sample("vp9.webm"), path)
    assert open_clip(path).info.video_codec == "vp9"
