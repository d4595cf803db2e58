"""Manifests in a bucket."""

import json

from mmpre import storage
from mmpre.sources.cleaning import write_cleaned
from mmpre.sources.clips import read_clips
from mmpre.sources.coco import read_instances
from tests.manifest_samples import COCO
from tests.s3 import bucket, s3_server  # noqa: F401


def upload(path, text="x"):
    with storage.write_atomic(path) as file:
        file.write(text.encode())
    return path


def test_lists_and_their_cleaned_copies(bucket, tmp_path):  # noqa: F811
    rows = read_clips(upload(f"{bucket}/data/a.txt", "a ant\nb bee\n"), split="train")
    for copy in (f"{bucket}/clean.txt", tmp_path / "clean.txt"):
        write_cleaned(rows, [1], copy)
        row = read_clips(copy, split="train").take([0])
        assert (row["path"][0], row["label"][0]) == (f"{bucket}/data/b", 1)


def test_a_folder_per_class(bucket):  # noqa: F811
    clips = [upload(f"{bucket}/data/{name}/1.mp4") for name in ("ant", "bee")]
    rows = read_clips(f"{bucket}/data", split="train")
    assert (rows.take([0, 1])["path"].tolist(), rows.class_names) == (clips, ("ant", "bee"))


def test_the_coco_layout(bucket):  # noqa: F811
    upload(f"{bucket}/val2017/set/b.jpg")
    manifest = upload(f"{bucket}/annotations/instances_val2017.json", json.dumps(COCO))
    assert read_instances(manifest, split="val").root == f"{bucket}/val2017"
