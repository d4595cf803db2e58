import json
import os

import numpy as np
import pytest
from scipy.io import wavfile

import mmpre
from mmpre import media
from mmpre.errors import ManifestError, MediaError
from mmpre.media.locators import find_blob
from mmpre.pipeline import members
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.cleaning import write_cleaned
from mmpre.sources.clips import read_audio_files, read_clips, read_images
from mmpre.sources.keep import keeping
from mmpre.sources.problems import collect_problems
from mmpre.sources.tfrecords import record_index
from tests.clips import assert_same_batches, command
from tests.manifest_samples import write, write_tar
from tests.tfrecord_samples import example, frames, write_records

IMAGES = frames(4)
RECORDS = [{"image/encoded": image, "label": number % 2} for number, image in enumerate(IMAGES)]


def stored(rows):
    return [find_blob(file).read() for row in range(len(rows)) for _, file in rows.files(row)]


@pytest.mark.parametrize(
    ("name", "compression"),
    [("a.tfrecord", ""), ("a-00000-of-00001", ""), ("a.tfrecord.gz", "GZIP"), ("a.bin", "GZIP"), ("a.tfrec", "GZIP")],
)
def test_a_lone_media_feature_is_found_and_indexed_once(tmp_path, monkeypatch, name, compression):
    path = write_records(tmp_path / name, RECORDS, compression)
    rows = read_images(path, split="train")
    assert (stored(rows), rows.columns["label"].tolist()) == (IMAGES, [0, 1, 0, 1])
    assert (find_blob(rows.files(0)[0][1]).source == str(path)) == (not compression)
    monkeypatch.setattr(record_index, "records_of", None)
    assert read_images(path, split="train").fingerprint == rows.fingerprint


def test_a_changed_file_is_noticed(tmp_path):
    before = read_images(path := write_records(tmp_path / "a.tfrecord", RECORDS), split="train")
    write_records(path, [{**record, "image/encoded": IMAGES[0]} for record in RECORDS])
    os.utime(path, (1, 1))
    with pytest.raises(MediaError, match="has changed"):
        stored(before)
    after = read_images(path, split="train")
    assert stored(after) == IMAGES[:1] * 4
    assert after.fingerprint != before.fingerprint


def test_columns_maps_the_keys_and_others_can_be_kept(tmp_path):
    cells = {"rgb": IMAGES[0], "depth": IMAGES[1], "image/class/label": 300, "score": 0.1, "at": [-1, 2**40]}
    path = write_records(tmp_path / "a.tfrecord", [cells | {"note": "café"}])
    with pytest.raises(ManifestError, match=r"has no column 'path'.*`columns`"):
        read_images(path, split="train")
    with pytest.raises(ManifestError, match=r"has no column 'dept'. Did you mean 'depth'"):
        read_images(path, split="train", columns={"path": "dept"})
    with keeping(dict.fromkeys(["score", "at", "note"], "")):
        rows = read_images(path, split="train", columns={"path": "depth", "label": "image/class/label"})
    assert stored(rows) == [IMAGES[1]]
    assert [rows.cells(0)[key] for key in ("label", "score", "at", "note")] == [300, 0.1, [-1, 2**40], "café"]


@pytest.mark.parametrize("manifest", ["*-of-*", "."])
def test_several_files_are_split_by_their_names(tmp_path, manifest):
    write_records(tmp_path / "train-00000-of-00003", RECORDS[:1])
    write_records(tmp_path / "train-00001-of-00003", RECORDS[1:3], "GZIP")
    write_records(tmp_path / "validation-00000-of-00001", RECORDS[3:])
    rows = read_images(tmp_path / manifest, split="train")
    assert stored(rows) == IMAGES[:3]
    assert rows.where(2).endswith("train-00001-of-00003:2")
    assert stored(read_images(tmp_path / manifest, split="val")) == IMAGES[3:]


def test_conversations_have_several_images_or_none(tmp_path):
    turns = '[{"role": "user", "content": "Which?"}, {"role": "assistant", "content": "This."}]'
    path = write_records(tmp_path / "a.tfrecord", [{"image": each, "messages": turns} for each in (IMAGES[:2], None)])
    rows = read_conversations(path, split="train")
    assert (len(rows), stored(rows)) == (2, IMAGES[:2])
    write_cleaned(rows, [2], tmp_path / "clean.jsonl")
    assert stored(read_conversations(tmp_path / "clean.jsonl", split="train")) == IMAGES[:2]


def test_a_mask_is_embedded_or_json(tmp_path):
    records = [
        {"jpg": IMAGES[0], "sentence": "it", **own}
        for own in ({"mask": IMAGES[1]}, {"segmentation": "[[0,0,5,0,5,5]]"})
    ]
    (member,) = members.select("refcoco", "train").read(write_records(tmp_path / "a.tfrecord", records))
    assert stored(member.rows) == [*IMAGES[:2], IMAGES[0]]
    assert json.loads(member.rows.cells(1)["segmentation"]) == [[0, 0, 5, 0, 5, 5]]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("compression", "damage", "message"),
    [
        ("", lambda data, second: data[:-5], ":4: the file is cut short.* copy the file again"),
        ("", lambda data, second: data[: second + 5], ":2: the file is cut short"),
        ("", lambda data, second: flipped(data, second), ":2: the record's length is damaged"),
        ("", lambda data, second: flipped(data, second + 99), ":2: the record is damaged.* Download"),
        ("", lambda data, second: b"<html>" * 9, ":1: is no TFRecord file"),
        ("", lambda data, second: b"", ": has no rows"),
        ("GZIP", lambda data, second: data[:-200], ":4: .*cut short"),
        ("GZIP", lambda data, second: flipped(data, len(data) - 6), ":.* is damaged"),
    ],
)
def test_a_damaged_file(tmp_path, compression, damage, message):
    path = write_records(tmp_path / "a.tfrecord", RECORDS, compression)
    path.write_bytes(damage(path.read_bytes(), 16 + len(example(RECORDS[0]))))
    with pytest.raises(ManifestError, match=f"a.tfrecord{message}"):
        read_images(path, split="train")


def test_bad_records_are_bad_rows(tmp_path):
    empty = [{"label": 1}, {"image/encoded": [], "label": 1}, b"\xff\xff", {"image/encoded": b"", "label": 1}]
    path = write_records(tmp_path / "a.tfrecord", [*empty, RECORDS[0]])
    with collect_problems() as problems:
        rows = read_images(path, split="train")
    assert [str(problem).removeprefix(f"{path}:")[:50] for problem in problems] == [
        "1: the record has nothing under 'image/encoded'. W",
        "2: the record has nothing under 'image/encoded'. W",
        "3: the record is no tf.train.Example or SequenceEx",
    ]
    assert rows.lines.tolist() == [4, 5]
    write_cleaned(rows, [1, 2, 3, 4], tmp_path / "elsewhere/clean.csv")
    assert stored(read_images(tmp_path / "elsewhere/clean.csv", split="train")) == IMAGES[:1]
    with pytest.raises(MediaError, match=r"a.tfrecord/4/.* is empty"):
        media.read_image(rows.files(0)[0][1])


@pytest.mark.parametrize(
    ("context", "steps", "fps", "rate", "warns"),
    [
        ({"clip/start/timestamp": 3_000_000, "clip/end/timestamp": 3_500_000}, 1, 8, 48000, False),
        ({"image/frame_rate": 4.0}, 3, 4, 24000, False),
        ({"WAVEFORM/feature/sample_rate": 12000.0}, 1, 2, 12000, False),
        ({}, 1, 8, 48000, True),
    ],
)
def test_dmvr(tmp_path, caplog, context, steps, fps, rate, warns):
    samples = np.random.default_rng(0).uniform(-1, 1, 24000).astype(np.float32)
    wavfile.write(tmp_path / "a.wav", rate, samples)
    context = {"clip/label/index": 7, "clip/label/text": "x", "video/filename": "v.mp4", **context}
    sequences = {"image/encoded": IMAGES, "WAVEFORM/feature/floats": samples.reshape(steps, -1).tolist()}
    path = write_records(tmp_path / "a.tfrecord", [example(context, sequences)])
    rows = read_clips(path, split="train")
    assert (rows.cells(0)["label"], rows.cells(0)["id"]) == (7, "v.mp4")
    assert ["48000 Hz" in message for message in caplog.messages] == [True] * warns
    ((_, clip),) = rows.files(0)
    assert (media.probe(clip).fps, media.probe(clip).sample_rate) == (fps, rate)
    np.testing.assert_array_equal(media.read_frames(clip, [3, 1]), [media.read_image(IMAGES[at]) for at in (3, 1)])
    for file in (clip, read_audio_files(path, split="train").files(0)[0][1]):
        np.testing.assert_array_equal(media.read_audio(file), media.read_audio(tmp_path / "a.wav"))


def test_dmvr_clips_give_the_batches_of_frame_folders_also_from_tars_caches_and_exports(tmp_path):
    clips, packed = [frames(5, seed) for seed in range(2)], {}
    for number, images in enumerate(clips):
        packed |= {f"{number}/c/img_{at:05}.jpg": image for at, image in enumerate(images, 1)}
        packed[f"{number}/c.json"] = f'{{"id": "{number}/c"}}'
    for name in filter(lambda name: name.endswith(".jpg"), packed):
        write(tmp_path, f"loose/{name}", packed[name])
    records = (example({"id": f"{n}/c", "clip/label/index": n}, {"image/encoded": x}) for n, x in enumerate(clips))
    path = write_records(tmp_path / "a.tfrecord", records)
    small = ["FRAMES = 2", "SHORT_SIDE = 16", "CROP_SIZE = 12"]

    def batches(**options):
        return list(mmpre.load("kinetics", "validation", bindings=small, batch_size=2, **options))

    expected = batches(manifest=tmp_path / "loose")
    assert expected[0]["valid"].all()
    assert_same_batches(batches(manifest=path), expected)
    assert_same_batches(batches(manifest=write_tar(tmp_path, "a.tar", packed)), expected)
    for job in ("cache", "export"):
        assert command(job, "kinetics", "--manifest", path, "--split=val", "--out", tmp_path / job, bindings=small) == 0
    assert_same_batches(batches(cache_dir=tmp_path / "cache"), expected)
    assert_same_batches(mmpre.read(tmp_path / "export", 2), expected)
