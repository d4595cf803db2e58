import socket

import numpy as np
import pytest
import seqio
import tensorflow as tf
import tensorflow_datasets as tfds

from mmpre import media
from mmpre.errors import ConfigError, ManifestError
from mmpre.sources.cleaning import write_cleaned
from mmpre.sources.clips import read_audio_files, read_clips, read_images
from tests.tfrecord_samples import frames, prepare_tfds, write_records

RANDOM = np.random.default_rng(0)
VIDEOS = RANDOM.integers(0, 256, (4, 3, 8, 12, 3), np.uint8)
AUDIO = RANDOM.integers(-(2**15), 2**15, (4, 50))


def prepare(data_dir):
    features = {
        "image": tfds.features.Image(),
        "video": tfds.features.Video((None, 8, 12, 3)),
        "speech": tfds.features.Audio(sample_rate=8000),
        "species": tfds.features.ClassLabel(names=["dog", "cat"]),
    }
    examples = [
        {"image": VIDEOS[n, 0], "video": list(VIDEOS[n]), "speech": AUDIO[n], "species": n % 2} for n in range(4)
    ]
    return prepare_tfds(data_dir, features, {"test": examples[3:], "train": examples[:3]})


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A host was contacted."))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("tfds"))


def files(rows):
    return [rows.files(row)[0][1] for row in range(len(rows))]


def test_images_video_and_audio(folder):
    rows = read_images(folder.parent, split="train")
    assert (rows.class_names, rows.columns["label"].tolist()) == (("dog", "cat"), [0, 1, 0])
    np.testing.assert_array_equal(list(map(media.read_image, files(rows))), VIDEOS[:3, 0])
    assert "pets-train.tfrecord-00001" in rows.where(2)
    (clip,) = files(read_clips(folder, split="test"))
    np.testing.assert_array_equal(media.read_frames(clip, range(3)), VIDEOS[3])
    (speech,) = files(read_audio_files(folder, split="test"))
    np.testing.assert_array_equal(media.read_audio(speech, 8000), AUDIO[3] / 2**15)
    with pytest.raises(ManifestError, match=r"no rows in the split 'validation', only in \['test', 'train'\]"):
        read_images(folder, split="validation")


def test_a_pattern_and_a_cleaned_copy_keep_the_schema(folder, tmp_path):
    assert read_images(folder / "*-test.*", split="validation").class_names == ("dog", "cat")
    rows = read_audio_files(folder, split="train")
    write_cleaned(rows, rows.lines[:2], tmp_path / "clean.jsonl")
    cleaned = read_audio_files(tmp_path / "clean.jsonl", split="train")
    np.testing.assert_array_equal([media.read_audio(file, 8000) for file in files(cleaned)], AUDIO[2:3] / 2**15)
    assert cleaned.class_names == ("dog", "cat")


def test_a_shard_that_is_cut_or_missing_spoils_only_its_split(tmp_path):
    (shard,) = prepare(tmp_path).glob("*train*-00001*")
    shard.write_bytes(b"")
    with pytest.raises(ManifestError, match=r"00001.*:1: the file has 0 records, but dataset_info.json lists 1"):
        read_images(shard.parent, split="train")
    shard.unlink()
    with pytest.raises(ManifestError, match=r"00001.*: there is no such file"):
        read_images(shard.parent, split="train")
    assert len(read_images(shard.parent, split="test")) == 1


@pytest.mark.parametrize("name", ["pets:1.0.0", "pets:1.*.*"])
def test_seqios_tfds_source_is_its_folder(folder, monkeypatch, name):
    monkeypatch.setattr(tfds, "builder", None)
    options = {"tfds_data_dir": str(folder.parents[1])}
    rows = read_images(seqio.TfdsDataSource(name, **options), split="train")
    assert rows.fingerprint == read_images(folder, split="train").fingerprint
    with pytest.raises(ConfigError, match="renames or slices"):
        read_images(seqio.TfdsDataSource(name, splits={"train": "train[:1]"}, **options), split="train")
    with pytest.raises(ManifestError, match="holds no prepared data set"):
        read_images(seqio.TfdsDataSource("cats:1.0.0", **options), split="train")


def test_other_seqio_sources_are_read_to_their_end(tmp_path):
    images = frames(2)
    path = write_records(tmp_path / "a.tfrecord", [{"jpg": x, "label": y} for x, y in zip(images, "ba", strict=True)])
    source = seqio.TFExampleDataSource(
        {"train": str(path)}, dict.fromkeys(["jpg", "label"], tf.io.FixedLenFeature([], tf.string))
    )
    rows = read_images(source, split="train")
    assert rows.columns["label"].tolist() == [1, 0]
    np.testing.assert_array_equal(list(map(media.read_image, files(rows))), list(map(media.read_image, images)))

    def videos(split, shuffle_files, seed=None):
        return tf.data.Dataset.from_tensor_slices({"video": VIDEOS[:3] if split == "train" else VIDEOS[3:]})

    (clip,) = files(read_clips(seqio.FunctionDataSource(videos, ["train", "test"]), split="test"))
    np.testing.assert_array_equal(media.read_frames(clip, range(3)), VIDEOS[3])
    endless = seqio.FunctionDataSource(lambda split, shuffle_files, seed=None: videos(split, False).repeat(), ["train"])
    with pytest.raises(ConfigError, match="has no end"):
        read_clips(endless, split="train")
