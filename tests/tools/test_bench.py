import json
import os
import random

import numpy as np
import psutil
import pytest
from PIL import Image

import mmpre
from mmpre.media.synthetic import write_video
from tools.bench.__main__ import benchmarks, main
from tools.bench.harness import floor, tables
from tools.bench.harness.host import BenchmarkError
from tools.bench.harness.processes import Hosts
from tools.bench.recipes import draws, inputs, limits, races, verifying
from tools.bench.recipes.__main__ import parse_arguments
from tools.bench.recipes.cases import SIDES, Entrant, Job, group_entrants
from tools.bench.recipes.races import Turn


def write_clip(path, count, *, sound=False, **options):
    frames = (np.full((32, 48, 3), number * 5 % 256, np.uint8) for number in range(count))
    write_video(path, frames, audio=np.zeros(count * 640, np.float32) if sound else None, **options)
    return path


def write_job(folder, count):
    rows = [{"path": str(write_clip(folder / f"{n}.mp4", 20 + 16 * n)), "label": n} for n in range(2)]
    linked = inputs.link_many(rows, folder / "links", count)
    return Job("ssv2", "validation", inputs.write_rows(folder / "rows.jsonl", linked))


@pytest.mark.parametrize("name", ["clip.mp4", "clip.webm"])
def test_the_floor_decodes_the_frames_asked_for(tmp_path, name):
    path = str(write_clip(tmp_path / name, 50, video_options={"g": "12"}))
    index = floor.read_index(path)
    assert len(index.keys) > 3
    assert index.fps == pytest.approx(25)
    frames = [frame.to_ndarray(format="rgb24") for frame in floor.decode(path, index, [41, 3, 4, 3, 30, 49])]
    # Neighbouring frames are 5 levels apart, and colour conversions round differently.
    np.testing.assert_allclose(frames, mmpre.media.read_frames(path, [3, 4, 30, 41, 49]), atol=2)


@pytest.mark.parametrize("seconds", [draws.SHORTEST_AV_SECONDS, 10, 60])
def test_windows_stay_inside_the_clip_and_keep_their_offset(seconds):
    random.seed(0)
    windows = [draws.av_window({}, seconds, "train") for _ in range(500)]
    assert {window.offset_class for window in windows} == set(range(21))
    for window in windows:
        assert 0 <= window.frames(30)[0] < window.frames(30)[-1] < min(seconds, 10) * 30
        assert 0 <= window.first_sample <= (min(seconds, 10) - 4.8) * 16000
        assert window.first_sample / 16000 - window.first_frame / 25 == pytest.approx(window.offset_seconds, abs=0.051)


def test_ssv2_frames():
    assert draws.ssv2_frames(48, "validation") == list(range(1, 48, 3))
    assert draws.ssv2_frames(48, "test") == [*range(0, 48, 3), *range(1, 48, 3)]
    assert [number // 3 for number in draws.ssv2_frames(50, "train")] == list(range(16))


def test_unfit_clips_are_left_out_with_a_note(tmp_path):
    good = write_clip(tmp_path / "good.mp4", 180, sound=True)
    write_clip(tmp_path / "short.mp4", 10, sound=True)
    silent = write_clip(tmp_path / "silent.mp4", 180)
    (tmp_path / "empty.mp4").touch()
    notes = []
    assert [clip.path for clip in inputs.find_clips([tmp_path], "av_sync", 8, notes.append)] == [good]
    for note, cause in zip(
        notes, ["empty.mp4", "short.mp4: it is shorter", "silent.mp4: it has no audio"], strict=True
    ):
        assert cause in note
    assert [clip.path for clip in inputs.find_clips([tmp_path], "ssv2", 8, notes.append)] == [good, silent]
    with pytest.raises(inputs.NoInputError, match="no clip that suits av_sync"):
        inputs.find_clips([silent], "av_sync", 8, notes.append)


def test_each_coco_image_gives_its_largest_object(tmp_path):
    (tmp_path / "a.jpg").touch()
    (tmp_path / "captions.json").write_text('{"annotations": []}')
    with pytest.raises(inputs.NoInputError, match="COCO"):
        inputs.find_objects([tmp_path], 8)
    objects = [(1, 9, [[9]]), (1, 2, [[2]]), (1, 50, {"counts": []}), (2, 5, [[5]])]
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "absent.jpg"}],
        "categories": [{"id": 3, "name": "cat"}],
        "annotations": [
            {"image_id": i, "area": a, "segmentation": s, "category_id": 3, "bbox": a} for i, a, s in objects
        ],
    }
    (tmp_path / "instances.json").write_text(json.dumps(coco))
    expected = {"path": str(tmp_path / "a.jpg"), "segmentation": [[9]], "name": "cat", "bbox": 9}
    assert inputs.find_objects([tmp_path], 8) == [expected]


def test_every_row_is_a_file_name_of_its_own(tmp_path):
    job = write_job(tmp_path, 5)
    inputs.write_huge_manifest(job, tmp_path / "huge.csv", 12)
    paths = {line.split(",")[0] for line in (tmp_path / "huge.csv").read_text().splitlines()[1:]}
    assert len(paths) == 12
    assert len({(tmp_path / path).stat().st_ino for path in paths}) == 2


def test_a_repeated_cache_reads_like_its_clips(tmp_path):
    from tools.bench.recipes.caching import write_cache

    job = write_job(tmp_path, 2)
    write_cache(job, "original", str(tmp_path / "cache"), rows=7, shard_rows=3)
    options = {"bindings": ["SHORT_SIDE = 16", "CROP_SIZE = 16"], "threads": 1}
    [cached] = mmpre.load("ssv2", "validation", cache_dir=tmp_path / "cache", batch_size=8, **options)
    [plain] = mmpre.load("ssv2", "validation", manifest=job.manifest, batch_size=2, **options)
    assert len(set(cached["id"])) == 8
    np.testing.assert_array_equal(cached["video"], np.concatenate([plain["video"]] * 4))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="The benchmark needs Linux.")
def test_a_side_runs_pinned_and_reports_its_errors(tmp_path):
    with Hosts() as hosts, hosts.fork(SIDES["floor"]) as process:
        assert os.sched_getaffinity(process.pid) == {hosts.cores[-1]}
        process.call("open", Job("ssv2", "train", str(tmp_path / "absent.jsonl")))
        with pytest.raises(BenchmarkError, match=r"absent\.jsonl"):
            process.call("take")
        process.call("open", write_job(tmp_path, 2))
        assert process.call("take", 0, 5) == 5
        assert process.call("take", 0, 5, 4) == 8
        assert "MALLOC_MMAP_MAX_" in psutil.Process(process.pid).environ()


def test_ratios_are_taken_within_a_round():
    floor_, peer, ours = (Entrant("ssv2", "train", side) for side in ("floor", "peer", "mmpre"))
    both = Entrant("ssv2", "train", "mmpre", all_cores=True)
    turns = {
        floor_: [Turn(1, cpu, 1) for cpu in (1, 10, 4)],
        peer: [Turn(1, cpu, 0.5) for cpu in (4, 40, 40)],
        ours: [Turn(1, cpu, 1) for cpu in (2, 20, 20)],
        both: [Turn(1, cpu, 1.8) for cpu in (2, 20, 20)],
    }
    summary = races.summarize(turns)
    assert summary[ours]["ratios"] == {
        "cpu_over_floor": {"median": 2, "low": 2, "high": 5},  # The ratio of the medians is 5.
        "speed_over_peer": {"median": 2, "low": 2, "high": 2},
    }
    assert summary[both]["ratios"] == {"speed_over_one_core": pytest.approx({"median": 1.8, "low": 1.8, "high": 1.8})}
    lines = tables.table("ssv2", {entrant.name: figures for entrant, figures in summary.items()}).splitlines()
    assert lines[3].split() == ["mmpre", "20000.0", "0.1", "2.00", "(2.00-5.00)", "2.00", "(2.00-2.00)"]


def test_cases_of_one_workload_share_their_entrants():
    groups = group_entrants(["scaling", "bridge", "memory", "ssv2_test"], against=False)
    names = ["peer", "mmpre", "peer, all cores", "mmpre, all cores", "bridge, all cores"]
    assert [entrant.name for entrant in groups["av_sync train"]] == names
    assert [entrant.side for entrant in groups["ssv2 test, ssv2 clips"]] == ["floor", "peer", "mmpre"]
    groups = group_entrants(["cwm", "refcocog"], ["720p"], against=True)
    assert list(groups) == ["cwm train, 720p clips", "refcocog train"]
    assert [entrant.side for entrant in groups["refcocog train"]] == ["mmpre", "checkout"]


def test_the_peer_is_compared_only_on_the_same_input_and_output():
    peer = Entrant("ssv2", "train", "peer")
    for options, is_compared in [
        ({"cache": "original"}, True),
        ({"cache": "frames"}, False),
        ({"compact": True}, False),
    ]:
        assert (peer in Entrant("ssv2", "train", "mmpre", **options).baselines().values()) == is_compared


def test_every_other_image_has_a_size_of_its_own(tmp_path):
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg")
    rows = inputs.vary_sizes([{"path": str(tmp_path / "a.jpg")}], tmp_path / "files", 4)
    sizes = [mmpre.media.read_image(row["path"]).shape[:2] for row in rows]
    assert sizes == [(row["height"], row["width"]) for row in rows]
    assert sizes[::2] == [(100, 200)] * 4
    assert len(set(sizes)) == 5


def test_benchmarks_are_found_by_name(capsys):
    assert {"memory", "recipes"} <= benchmarks().keys()
    assert all(benchmarks().values())
    assert main(["harness"]) == 2
    assert "no benchmark named 'harness'" in capsys.readouterr().err


def test_verifying_notices_each_kind_of_difference():
    ours = dict.fromkeys(("same", "shifted", "dtype", "shape"), np.zeros((2, 3), np.float32)) | {"ids": np.arange(99)}
    peers = {"same": ours["same"] + 1e-3, "shifted": ours["same"] + 0.1, "dtype": np.zeros((2, 3))}
    peers |= {"shape": ours["same"].T, "ids": np.arange(99).clip(1), "absent": np.zeros(1)}
    for values, expected in {True: ["same"], False: ["same", "shifted", "ids"]}.items():
        assert [key for key, x in verifying.compare(ours, peers, values=values).items() if x["matches"]] == expected


def test_growth_ignores_the_filling_of_buffers():
    assert limits.growth([1, 5, *[100] * 8])["flat"]
    assert not limits.growth(list(range(100, 120, 2)))["flat"]


def test_gil_share():
    assert limits.gil_share("py-spy> Wrote raw flamegraph data to 'x'. Samples: 40 Errors: 10", 1000) == 0.05
    with pytest.raises(BenchmarkError, match="Permission denied"):
        limits.gil_share("Permission denied", 1000)


def test_an_unknown_case_names_the_known_ones(tmp_path, capsys):
    with pytest.raises(SystemExit):
        parse_arguments([str(tmp_path), "--cases", "av_sync,ssv3"])
    assert "unknown 'ssv3'; choose among av_sync," in capsys.readouterr().err
