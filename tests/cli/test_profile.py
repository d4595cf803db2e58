import dataclasses
import json

import gin
import numpy as np
import pytest
import seqio

from mmpre.cli.main import main
from mmpre.jobs.profile.profile_reports import advice
from mmpre.jobs.profile.profiler import Profile, apportion
from mmpre.jobs.profile.step_costs import StepCost
from mmpre.media.synthetic import write_video
from mmpre.ops.text.vocabularies import write_byte_tokenizer
from tests import toy

QUICK = ["--seconds", "0", "--batch_size", "2"]
MEASURED = Profile(
    recipe="ssv2",
    split="train",
    rows=999,
    batch_size=8,
    threads=2,
    cores=2,
    examples=100,
    slots=100,
    skipped=0,
    seconds=50,
    cpu_seconds=100,
    start_bytes=1,
    peak_bytes=2,
    batch_bytes=1,
    cache="",
    reads_clips=True,
    probes=frozenset({"probe_clip"}),
    can_compact=False,
    stages={"decode": {"decode_clip": 0.8}, "stack": {"stack_examples": 0.15}, "overhead": {"graph": 0.05}},
)


@gin.configurable
@seqio.map_over_dataset
def doubled_draw(example):
    return {**example, "draw": 2 * example["draw"]}


@pytest.fixture
def profile(capsys):
    def run(*words):
        capsys.readouterr()
        assert main(["profile", *map(str, words), *QUICK, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def clips(tmp_path):
    write_video(tmp_path / "a.mp4", np.zeros((20, 32, 32, 3), np.uint8))
    (tmp_path / "clips.csv").write_text("path,label\na.mp4,0\na.mp4,1\n")
    return ["ssv2", "--manifest", tmp_path / "clips.csv", "--gin", "SHORT_SIDE=32", "--gin", "CROP_SIZE=32"]


def test_kernels_fall_to_their_steps_and_repeats_count_once(profile, clips):
    report = profile(*clips)
    stages = report["stages"]
    assert (report["examples"], report["slots"]) == (4, 4)
    assert list(stages) == ["plan", "decode", "tensor", "stack", "batch", "overhead"]
    assert {"rand_augment_frames", "finish_crops"} < set(stages["tensor"]["steps"])
    assert set(stages["overhead"]["steps"]) <= {"graph", "read_rows", "batch_seed"}


def test_a_cache_can_be_read_compact(profile, clips, tmp_path):
    words = [*clips, "--split", "val"]
    assert main(["cache", *map(str, words), "--out", str(tmp_path / "cache"), "--media", "frames"]) == 0
    report = profile(*words, "--cache_dir", tmp_path / "cache", "--compact", "--threads", "1")
    assert (report["cache"], report["threads"]) == ("frames", 1)
    assert report["batch_bytes"] // (2 * 16 * 32 * 32 * 3) == 1


def test_a_packed_stream(profile, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"messages": ["Two and two?", "Four."]}\n')
    bindings = [f"TOKENIZER='{write_byte_tokenizer(tmp_path / 'bytes.json')}'", "recipe.pack=@pack_sequences"]
    bindings += ["recipe.pack_window=4", "crop_layout.max_crops=1"]
    report = profile("molmo", "--manifest", tmp_path / "rows.jsonl", *(f"--gin={each}" for each in bindings))
    assert list(report["stages"]["pack"]["steps"]) == ["pack_sequences"]


def test_a_users_steps_are_listed_and_bad_rows_are_not_examples(profile, tmp_path):
    recipe = toy.write_recipe(tmp_path, "recipe.tensor = [@doubled_draw]")
    report = profile(recipe, "--manifest", toy.write_manifest(tmp_path, 2, bad=[0]), "--split", "test")
    assert (report["examples"], report["skipped"]) == (2, 2)
    names = [name for stage in ("plan", "decode", "tensor") for name in report["stages"][stage]["steps"]]
    assert names == ["toy_draw", "toy_decode", "doubled_draw"]


@pytest.mark.parametrize(("bad", "status", "text"), [([], 0, "examples per second"), ([0], 1, "1 of the last 1 rows")])
def test_a_split_smaller_than_a_batch(tmp_path, capsys, bad, status, text):
    manifest = toy.write_manifest(tmp_path, 1, bad=bad)
    assert main(["profile", str(toy.write_recipe(tmp_path)), "--manifest", str(manifest), *QUICK]) == status
    assert text in "".join(capsys.readouterr())


@pytest.mark.parametrize(("total", "own", "graph"), [(20, 2, 7), (11, 2 / 3, 0)])
def test_the_parts_add_up_to_the_total(total, own, graph):
    costs = [StepCost("a", "plan", {"shared": 1}, 2), StepCost("b", "tensor", {"shared": 3, "rare": 0}, 1)]
    stages = apportion(total, {"shared": 4, "rare": 3, "stack_examples": 2, "unknown": 1}, costs)
    assert stages["plan"] == {"a": pytest.approx(1 + own)}
    assert stages["tensor"] == {"b": pytest.approx(6 + own / 2)}
    assert (stages["stack"], stages["overhead"]) == ({"stack_examples": 2}, {"unknown": 1, "graph": graph})


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"cache": "frames"}, "cached already"),
        ({"reads_clips": False}, "smaller copies"),
        ({"can_compact": True}, "--compact"),
        ({"seconds": 200}, "Only 0.5 of 2 cores"),
        ({"cores": 8}, "--threads 8"),
        ({"skipped": 3}, "mmpre check"),
        ({"rows": 10}, "more than once"),
        ({"split": "test"}, "mmpre export"),
        ({"stages": {"tensor": {"blur": 0.6}}}, "The step blur is 60%"),
        ({"stages": {"plan": {"probe_clip": 0.3}}}, "Indexing files is 30%"),
        ({"stages": {"overhead": {"graph": 0.5}}}, "overhead is 50%"),
    ],
)
def test_advice_follows_the_measurements(changes, said):
    assert advice(MEASURED)[0].startswith("Decoding is 80%: cache small copies")
    assert said not in " ".join(advice(MEASURED))
    assert said in " ".join(advice(dataclasses.replace(MEASURED, **changes)))


def test_kernels_that_began_before_the_measurement_do_not_exceed_the_whole():
    stages = apportion(2, {"stack_examples": 3, "unknown": 1}, [])
    assert stages == {"stack": {"stack_examples": 1.5}, "overhead": {"unknown": 0.5, "graph": 0}}
