import dataclasses
from pathlib import Path

import numpy as np
import pytest

from mmpre import DataError, MediaError
from mmpre.media.blobs import Blob
from mmpre.media.files import FileClip
from mmpre.media.index import Index
from mmpre.media.opener import open_clip
from tests.media import marked


def frames_of(clip, numbers):
    return [frame.copy() for frame in clip.frames(numbers)]


def assert_same_inside(part, whole, start_seconds, end_seconds):
    np.testing.assert_equal(dataclasses.asdict(part.info), dataclasses.asdict(whole.info))
    seconds = whole.info.frame_seconds
    numbers = np.flatnonzero((seconds >= start_seconds) & (seconds <= end_seconds))
    for chosen in (numbers, numbers[:1], numbers[-1:]):
        np.testing.assert_array_equal(frames_of(part, chosen), frames_of(whole, chosen))
    for rate in (16000, whole.info.sample_rate) if whole.info.has_audio else ():
        window = (rate, int(start_seconds * rate), int((end_seconds - start_seconds) * rate))
        assert part.audio_length(rate) == whole.audio_length(rate)
        np.testing.assert_array_equal(part.audio(*window), whole.audio(*window))


@pytest.mark.parametrize("kind", marked.KINDS)
def test_a_cut_gives_the_same_frames_and_sound(sample, kind):
    whole = open_clip(sample(kind))
    for seconds in [(0, 0.5), (1.31, 1.7), (1.9, 5)]:
        data, index = whole.cut(*seconds)
        assert_same_inside(FileClip(Blob.from_bytes(data), Index.from_bytes(index.to_bytes())), whole, *seconds)


@pytest.mark.parametrize("suffix", ["mp4", "webm"])
def test_a_cut_of_a_long_file_is_small_and_refuses_the_rest(tmp_path, suffix):
    whole = open_clip(marked.write(tmp_path / f"a.{suffix}", 200, fps=5, video_options={"g": "10"}))
    data, index = whole.cut(21, 24)
    assert len(data) < whole.blob.size / 2 and len(index.to_bytes()) < 4000
    part = FileClip(Blob.from_bytes(data), index)
    assert_same_inside(part, whole, 21, 24)
    for outside in (lambda: frames_of(part, [10]), lambda: frames_of(part, [199]), lambda: part.audio(16000, 0, 9)):
        with pytest.raises(MediaError, match="keeps only a time range"):
            outside()


@pytest.mark.parametrize("kind", ["closed.mp4", "open.ts"])
def test_a_range_of_a_larger_file_opens_by_its_stored_index(sample, tmp_path, kind):
    whole, data = open_clip(sample(kind)), sample(kind).read_bytes()
    clip = FileClip(Blob("inside", str(tmp_path / "shard"), len(data), 77), Index.from_bytes(whole.index.to_bytes()))
    (tmp_path / "shard").write_bytes(bytes(77) + data + b"next record")  # Only now: opening read nothing.
    assert_same_inside(clip, whole, 0, 3)


def test_an_open_range_keeps_everything(sample):
    whole = open_clip(sample("open.ts"))
    data, index = whole.cut(np.nan, np.nan)
    assert_same_inside(FileClip(Blob.from_bytes(data), index), whole, 0, 3)


def test_version_1_of_the_index_stays_readable():
    folder = Path(__file__).parent / "index_v1"
    index = Index.from_bytes((folder / "index.bin").read_bytes())
    clip = FileClip(Blob.from_bytes((folder / "packets.bin").read_bytes()), index)
    assert [marked.bar_code(frame) for frame in clip.frames([1, 11])] == [1, 11]
    assert marked.click_times(clip.audio(16000), 16000) == pytest.approx([0.4], abs=0.001)


def test_a_damaged_or_newer_index_is_refused(sample):
    stored = open_clip(sample("closed.mp4")).index.to_bytes()
    for data in (stored[:-5], stored[:4] + b"\2" + stored[5:], stored[:50] + b"x" + stored[51:]):
        with pytest.raises(DataError, match="Write the cache again"):
            Index.from_bytes(data)
