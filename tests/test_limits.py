import dataclasses
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmpre import ConfigError, MediaError, limits, media
from mmpre.media.synthetic import write_video


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for suffix in ("mp4", "webm", "ts"):
        write_video(folder / f"a.{suffix}", np.zeros((20, 48, 64, 3), np.uint8), audio=np.zeros(16000))
    Image.new("RGB", (64, 48)).save(folder / "a.jpg")
    return folder


def test_the_environment_sets_limits(monkeypatch):
    monkeypatch.setenv("MMPRE_MAX_JSON_DEPTH", "1e3")
    assert limits.current() == limits.Limits(json_depth=1000)
    assert limits.current().excess("json_depth", 1000, "the nesting") == ""
    assert "is 1,001, over the limit of 1,000" in limits.current().excess("json_depth", 1001, "the nesting")


def test_a_mistyped_variable_is_refused(monkeypatch):
    monkeypatch.setenv("MMPRE_MAX_FRAME_PIXEL", "10")
    monkeypatch.setenv("MMPRE_MAX_JSON_DEPTH", "77")  # Limits are remembered until one of them changes.
    with pytest.raises(ConfigError, match="Did you mean 'MMPRE_MAX_FRAME_PIXELS'"):
        limits.current()


@pytest.mark.parametrize("text", ["lots", "0", "-1", "nan", "inf"])
def test_a_bad_value_is_named(monkeypatch, text):
    monkeypatch.setenv("MMPRE_MAX_FRAME_PIXELS", text)
    with pytest.raises(ConfigError, match=f"MMPRE_MAX_FRAME_PIXELS is '{text}'"):
        limits.current()


@pytest.mark.parametrize("suffix", ["mp4", "webm", "ts"])
@pytest.mark.parametrize(
    ("variable", "value", "read"),
    [
        ("MMPRE_MAX_FRAME_PIXELS", 3000, media.probe),
        ("MMPRE_MAX_FILE_PACKETS", 19, media.probe),
        ("MMPRE_MAX_EXAMPLE_FRAMES", 2, lambda path: media.read_frames(path, [0, 0, 0])),
        ("MMPRE_MAX_EXAMPLE_BYTES", 10000, lambda path: media.read_frames(path, [0, 1])),
        ("MMPRE_MAX_EXAMPLE_BYTES", 10000, media.read_audio),
        ("MMPRE_MAX_DECODE_SECONDS", 1e-5, lambda path: media.read_frames(path, range(20))),
    ],
)
def test_media_over_a_limit_is_refused(folder, monkeypatch, suffix, variable, value, read):
    read(folder / f"a.{suffix}")
    monkeypatch.setenv(variable, str(value))
    with pytest.raises(MediaError, match=f"raise {variable}") as caught:
        read(folder / f"a.{suffix}")
    assert caught.value.kind == "limit"


def test_a_huge_image_is_refused_by_its_header(folder, tmp_path):
    data = (folder / "a.jpg").read_bytes()
    size = data.index(b"\xff\xc0") + 5
    (tmp_path / "a.jpg").write_bytes(data[:size] + b"\xf0\0\xf0\0" + data[size + 4 :])
    for read, path in ((media.read_image, tmp_path / "a.jpg"), (media.probe, tmp_path)):
        with pytest.raises(MediaError, match="raise MMPRE_MAX_FRAME_PIXELS"):
            read(path)


def test_the_docs_state_every_limit():
    page = (Path(__file__).parent.parent / "docs/reference.md").read_text()
    for field in dataclasses.fields(limits.Limits):
        assert f"`{limits.variable(field.name)}={field.default:.0f}`: " in page
