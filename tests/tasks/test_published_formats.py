"""Each published annotation format, laid out as its data set is, from files to batches."""

import json
import shutil

import numpy as np
import pytest

import mmpre
from mmpre.media.synthetic import write_video
from tests.clips import TINY_AV, command
from tests.manifest_samples import write

SMALL = ["FRAMES = 2", "SHORT_SIDE = 16", "CROP_SIZE = 12", "MEAN = 0.0", f"STD = {1 / 255}"]
LEVELS = [50, 200]
OFFSETS = "path,offset_sec,vstart_sec\n{1},1.4,0.2\n{0},-0.6,1.0\n"
AUDIOSET = 'eval/aaaaaaaaaaa,30.0,40.0,"/m/02,/m/01",test\neval/bbbbbbbbbbb,0.0,10.0,"/m/01",test\n'


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """Copies a dark and a bright clip to two paths."""
    made = tmp_path_factory.mktemp("levels")

    def place(folder, paths):
        for level, path in zip(LEVELS, paths, strict=True):
            source = made / f"{level}.{path.rpartition('.')[2]}"
            if not source.exists():
                count = 200 if source.suffix == ".mp4" else 8
                sound = np.random.default_rng(level).uniform(-0.3, 0.3, 640 * count)
                write_video(source, np.full((count, 32, 32, 3), level, np.uint8), audio=sound)
            shutil.copy(source, write(folder, path))

    return place


@pytest.mark.parametrize(
    ("recipe", "manifest", "root", "files", "clips", "ids"),
    [
        (
            "ssv2",
            "labels/validation.json",
            "videos",
            {
                "labels/labels.json": {"Holding something": "0", "Dropping something": "1"},
                "labels/validation.json": [
                    {"id": "74", "label": "dropping a cup", "template": "Dropping [something]"},
                    {"id": "9", "label": "holding a pen", "template": "Holding [something]"},
                ],
            },
            ["videos/74.webm", "videos/9.webm"],
            ["74", "9"],
        ),
        (
            "kinetics",
            "val.csv",
            "",
            {
                "val.csv": "label,youtube_id,time_start,time_end,split,is_cc\n"
                "yoga,-3B32lodo2M,59,69,val,0\nair drumming,R6llTwEh07w,0,10,val,0\n"
            },
            ["val/-3B32lodo2M_000059_000069.mp4", "val/R6llTwEh07w_000000_000010.mp4"],
            ["-3B32lodo2M_000059_000069", "R6llTwEh07w_000000_000010"],
        ),
        *(
            (
                "kinetics",
                f"lists/{name}",
                "UCF-101",
                {
                    "lists/classInd.txt": "1 Archery\r\n2 Biking\r\n",
                    f"lists/{name}": "Biking/v_Biking_g01_c01.avi{}\r\nArchery/v_Archery_g01_c01.avi{}\r\n".format(
                        *ends
                    ),
                },
                ["UCF-101/Biking/v_Biking_g01_c01.avi", "UCF-101/Archery/v_Archery_g01_c01.avi"],
                ["Biking/v_Biking_g01_c01.avi", "Archery/v_Archery_g01_c01.avi"],
            )
            for name, ends in {"trainlist01.txt": (" 2", " 1"), "testlist01.txt": ("", "")}.items()
        ),
        ("kinetics", "", "", {}, ["val/run/1.mp4", "val/hop/2.mp4"], ["val/run/1.mp4", "val/hop/2.mp4"]),
    ],
    ids=["something_something", "kinetics", "ucf101_train", "ucf101_test", "folder_per_class"],
)
def test_labelled_clips(tmp_path, place, recipe, manifest, root, files, clips, ids):
    place(tmp_path, clips)
    for name, content in files.items():
        write(tmp_path, name, content)
    data = {"manifest": tmp_path / manifest, "root": tmp_path / root if root else None}
    (batch,) = mmpre.load(recipe, split="validation", batch_size=2, bindings=SMALL, **data)
    order = [batch["id"].tolist().index(name) for name in ids]
    assert batch["label"][order].tolist() == [1, 0]
    # Limited-range YUV and the codec each move a flat grey by a level or two.
    np.testing.assert_allclose(batch["video"][order].mean(axis=(1, 2, 3, 4)), LEVELS, atol=4)


@pytest.mark.parametrize(
    ("manifest", "text", "clips", "in_offsets"),
    [
        ("vggsound.csv", "a,1,zebra,test\nc,5,ant,train\nb,30,ant,test\n", ["a_1000_11000", "b_30000_40000"], None),
        ("vggsound_test.txt", "a_1000_11000\nb_30000_40000\n", ["a_1000_11000", "b_30000_40000"], None),
        ("lrs3_test.txt", "pretrain/p/00001\npretrain/q/00001\n", ["pretrain/p/00001", "pretrain/q/00001"], None),
        (
            "audioset.csv",
            AUDIOSET,
            ["eval_segments/aaaaaaaaaaa_30000_40000", "eval_segments/bbbbbbbbbbb_0_10000"],
            ["eval/aaaaaaaaaaa_30000_40000", "eval/bbbbbbbbbbb_0_10000"],
        ),
    ],
    ids=["vggsound", "vggsound_ids", "lrs3", "audioset"],
)
def test_lists_with_fixed_offsets(tmp_path, place, manifest, text, clips, in_offsets):
    place(tmp_path / "videos", [f"{clip}.mp4" for clip in clips])
    offsets = write(tmp_path, "fixed_offsets/test.csv", OFFSETS.format(*in_offsets or clips))
    labels = write(tmp_path, "labels.csv", "0,/m/01,Speech\n1,/m/02,Dog\n") if text == AUDIOSET else None
    data = {"manifest": write(tmp_path, manifest, text), "root": tmp_path / "videos", "labels": labels}
    bindings = [*TINY_AV, f"read_av_clips.offsets = {offsets!r}"]
    (batch,) = mmpre.load("av_sync", split="test", batch_size=2, bindings=bindings, **data)
    assert (batch["id"].tolist(), batch["offset_class"].tolist()) == (clips, [7, 17])
    assert np.sign(batch["video"][:, 0, 0, 0, 0, 0]).tolist() == [-1, 1]


@pytest.mark.parametrize(("choice", "ids"), [("drop", ["a"]), ("draw", ["a", "b"])])
def test_a_clip_that_the_offsets_lack(tmp_path, place, choice, ids):
    place(tmp_path, ["a.mp4", "b.mp4"])
    offsets = write(tmp_path, "offsets.csv", OFFSETS.format("a", "other"))
    bindings = [*TINY_AV, f"read_av_clips.offsets = {offsets!r}", f"read_av_clips.on_missing_offset = {choice!r}"]
    manifest = write(tmp_path, "ids.txt", "a\nb\n")
    (batch,) = mmpre.load("av_sync", split="test", manifest=manifest, batch_size=2, bindings=bindings)
    assert (batch["id"][batch["valid"]].tolist(), batch["offset_class"][0]) == (ids, 7)


def test_a_blank_label_makes_only_its_own_row_bad(tmp_path, place, capsys):
    place(tmp_path, ["a.mp4", "b.mp4"])
    manifest = write(tmp_path, "clips.csv", "path,label\na.mp4,run\nb.mp4,\n")
    assert command("check", "kinetics", "--manifest", manifest, "--split", "train", "--json", bindings=SMALL) == 1
    (problem,) = json.loads(capsys.readouterr().out)["problems"]
    assert (problem["line"], problem["kind"]) == (3, "bad_label")
    (batch,) = mmpre.load("kinetics", split="validation", manifest=manifest, batch_size=2, bindings=SMALL)
    assert batch["label"].tolist() == [0, -1]
