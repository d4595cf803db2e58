import numpy as np
import pytest
from scipy.io import wavfile

from mmpre import media
from mmpre.errors import ManifestError
from mmpre.sources.cleaning import write_cleaned
from mmpre.sources.clips import read_clips, read_images
from tests.manifest_samples import write, write_tar
from tests.tfrecord_samples import frames

IMAGES = frames(3)
NUMBERS = (10, 1, 2)  # Neither in the tar's order nor in that of text.


def assert_frames(rows, row):
    clip = rows.files(row)[0][1]
    assert media.probe(clip).num_frames == 3
    np.testing.assert_array_equal(media.read_frames(clip, [2, 0, 1]), list(map(media.read_image, IMAGES)))
    return clip


def test_numbered_members_of_a_key_are_one_clip_with_its_audio_and_rate(tmp_path):
    wavfile.write(tmp_path / "a.wav", 8000, np.arange(800, dtype=np.int16))
    members = {f"{key}.frame_{n}.jpg": image for key in "ab" for n, image in zip(NUMBERS, IMAGES, strict=True)}
    members |= {"a.cls": "4", "b.json": '{"label": 2, "fps": 5}', "b.wav": (tmp_path / "a.wav").read_bytes()}
    rows = read_clips(write_tar(tmp_path, "s.tar", members), split="train")
    assert (rows.columns["id"].tolist(), rows.columns["label"].tolist()) == (["s.tar/a", "s.tar/b"], [4, 2])
    clips = [assert_frames(rows, row) for row in range(2)]
    assert [(info.fps, info.has_audio) for info in map(media.probe, clips)] == [(30, False), (5, True)]
    np.testing.assert_array_equal(media.read_audio(clips[1]), media.read_audio(tmp_path / "a.wav"))


def test_folders_of_frames_with_splits_and_classes_or_named_by_a_list(tmp_path):
    folders = ["train/dog/x", "train/cat/y", "val/dog/z"]
    members = {f"{name}/img_{n}.jpg": image for name in folders for n, image in zip(NUMBERS, IMAGES, strict=True)}
    tar = write_tar(tmp_path, "s.tar", members)
    rows = read_clips(tar, split="val")
    assert (rows.columns["id"].tolist(), rows.columns["label"].tolist()) == (["s.tar/val/dog/z"], [1])
    assert_frames(rows, 0)
    assert_frames(read_clips(write(tmp_path, "a.txt", "s.tar/train/cat/y 3 0\n"), split="train"), 0)
    write_cleaned(rows, [1], tmp_path / "clean.csv")
    assert_frames(read_clips(tmp_path / "clean.csv", split="train"), 0)
    assert len(read_images(tar, split="train")) == 9
    with pytest.raises(ManifestError, match="has no media file 'train/cat/w'"):
        read_clips(write(tmp_path, "b.txt", "s.tar/train/cat/w 3 0\n"), split="train")
