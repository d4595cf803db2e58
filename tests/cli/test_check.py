import csv
import json
import os

import av
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import mmpre
from mmpre.cli.main import main
from mmpre.media import files, opener
from mmpre.media.synthetic import write_video
from mmpre.ops.text.vocabularies import write_byte_tokenizer
from tests import toy

SMALL = """
recipe.source = @read_clips
recipe.plan = [@check_label, @probe_clip, @sample_dense, @crop_frames]
recipe.decode = @decode_clip
recipe.outputs = ["video"]
check_label.num_classes = 3
sample_dense.length = 2
sample_dense.views = 1
crop_frames.size = 16
"""


@mmpre.step("plan")
def picky_plan(example):
    print("Traced.")
    tf.debugging.Assert(example["id"] != "raises.mp4", ["not this one"])
    return mmpre.reject(example, example["id"] == "rejects.mp4", "it displeases me. Ask again.", kind="dull")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("check"), np.random.default_rng(0)
    frames = random.integers(0, 256, (250, 32, 48, 3), np.uint8)
    sound = random.uniform(-0.1, 0.1, 160_000)
    write_video(folder / "long.mp4", frames, audio=sound, container_options={"movflags": "faststart"})
    write_video(folder / "short.mp4", frames[:50], audio=sound[:32_000])
    write_video(folder / "silent.mp4", frames[:100], video_options={"g": "10", "bf": "0"})
    write_video(folder / "tiny.mp4", frames[:5, :8, :8])
    whole = (folder / "long.mp4").read_bytes()
    (folder / "cut.mp4").write_bytes(whole[: len(whole) // 2])
    (folder / "empty.mp4").touch()
    (folder / "page.mp4").write_text("<html>Not found</html>")
    with av.open(str(folder / "silent.mp4")) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux(video=0)][95]
    damaged = bytearray((folder / "silent.mp4").read_bytes())
    damaged[start : start + size] = b"\xff" * size
    (folder / "damaged.mp4").write_bytes(damaged)
    for name in ("image.jpg", "image.png"):
        Image.fromarray(frames[0]).save(folder / name)
        (folder / f"cut_{name}").write_bytes((folder / name).read_bytes()[:-200])
    Image.fromarray(frames[0, :9, :9, 0]).save(folder / "small.png")
    write_byte_tokenizer(folder / "bytes.json")
    (folder / "small.gin").write_text(SMALL)
    return folder


@pytest.fixture
def run(folder, tmp_path, capsys):
    """Checks a manifest's text, and returns the exit status and what was printed."""

    def check(text, *flags, recipe=folder / "small.gin", name="list.csv"):
        (tmp_path / name).write_text(text)
        words = ["check", recipe, "--manifest", tmp_path / name, "--root", folder, *flags]
        return main(list(map(str, words))), capsys.readouterr()

    return check


def kinds(printed, severity="error"):
    return {each["line"]: each["kind"] for each in json.loads(printed.out)["problems"] if each["severity"] == severity}


def test_each_fault_gets_its_kind_and_the_pipeline_agrees(run, folder, tmp_path):
    rows = {
        "long.mp4,,,,": None,
        "absent.mp4,,,,": "missing",
        "empty.mp4,,,,": "empty",
        "cut.mp4,,,,": "truncated",
        "page.mp4,,,,": "not_media",
        "silent.mp4,,,,": "no_audio",
        "short.mp4,,,,": "too_short",
        "long.mp4,2,30,,": "bad_range",
        "long.mp4,,,2,4.5": "bad_offset",
        "long.mp4,,,0.4,1": None,
    }
    text = "\n".join(["path,start_seconds,end_seconds,offset_sec,vstart_sec", *rows])
    status, printed = run(text, "--json", "--split", "val", recipe="av_sync")
    expected = {line: kind for line, kind in enumerate(rows.values(), 2) if kind}
    assert (status, kinds(printed)) == (1, expected)
    report = json.loads(printed.out)
    assert (report["rows"], report["good"], report["bad"], report["warnings"]) == (10, 2, 8, {})
    assert report["problems"][1] == {
        "severity": "error",
        "kind": "empty",
        "line": 4,
        "id": "empty.mp4",
        "file": str(folder / "empty.mp4"),
        "cause": "is empty (0 bytes).",
        "remedy": "Download or copy it again.",
    }
    options = {"manifest": tmp_path / "list.csv", "root": folder, "batch_size": 10, "on_error": "skip", "compact": True}
    (batch,) = mmpre.load("av_sync", "val", **options)
    assert batch["valid"].tolist() == [kind is None for kind in rows.values()]


def test_a_good_split_is_summed_up_and_each_file_is_probed_once(run, monkeypatch):
    probed, build_index = [], opener.build_index
    monkeypatch.setattr(opener, "build_index", lambda blob, **how: probed.append(blob) or build_index(blob, **how))
    monkeypatch.setattr(files.FileClip, "frames", None)
    opener.forget_clips()
    status, printed = run("path,label,end_seconds\nlong,cat,7\nshort.mp4,dog,\nsilent.mp4,dog,\n", "--json")
    summary = json.loads(printed.out)["summary"]
    assert (status, len(probed)) == (0, 3)
    assert summary["duration_seconds"] == {"min": 2, "median": 4, "max": 7, "total": 13}
    assert (summary["fps"], summary["size"], summary["video_codec"]) == ({"25": 3}, {"48x32": 3}, {"h264": 3})
    assert (summary["audio_codec"], summary["sample_rate"]) == ({"aac": 2, "none": 1}, {"16000": 2})
    assert summary["classes"] == {"dog": 2, "cat": 1}


def test_deep_finds_damage_that_no_draw_has_picked_but_only_in_the_range(run):
    text = "path,label,end_seconds\ndamaged.mp4,0,\ndamaged.mp4,0,2\nlong.mp4,0,\n"
    assert run(text, "--split", "val")[0] == 0
    status, printed = run(text, "--split", "val", "--deep", "--json")
    assert (status, kinds(printed)) == (1, {2: "corrupt"})


@pytest.mark.parametrize(("name", "needed"), [("FRAMES", 2), ("BYTES", 2 * 16 * 16 * 3)])
def test_a_limit_on_examples_counts_what_a_run_decodes(run, monkeypatch, name, needed):
    text, variable = "path,label,end_seconds\nshort.mp4,0,0.2\n", f"MMPRE_MAX_EXAMPLE_{name}"
    monkeypatch.setenv(variable, str(needed))
    assert json.loads(run(text, "--json", "--deep")[1].out)["problems"] == []
    monkeypatch.setenv(variable, str(needed - 1))
    assert kinds(run(text, "--json")[1]) == {2: "limit"}


def test_the_cleaned_manifest_passes_and_keeps_other_splits(run, tmp_path, folder, capsys):
    good = ["path,label,split,end_seconds", "long.mp4,1,train,", "absent.mp4,1,test,"]
    bad = ["short.mp4,7,train,", "silent.mp4,0,train,soon", "tiny.mp4,0,train,", "long.mp4,1,train,"]
    cleaned = tmp_path / "other" / "clean.csv"
    status, printed = run("\n".join(good + bad), "--cleaned", cleaned, "--json")
    assert (status, kinds(printed)) == (1, {4: "bad_label", 5: "bad_number", 6: "too_small", 7: "duplicate_id"})
    assert cleaned.read_text().splitlines() == good
    assert main(["check", str(folder / "small.gin"), "--manifest", str(cleaned)]) == 0
    assert "small, split train: 1 row, all good." in capsys.readouterr().out


@pytest.mark.parametrize("flag", ["--cleaned", "--report"])
def test_the_manifest_is_never_overwritten(run, tmp_path, flag):
    status, printed = run("path\nabsent.mp4\n", flag, tmp_path / "list.csv")
    assert (status, (tmp_path / "list.csv").read_text()) == (2, "path\nabsent.mp4\n")
    assert "would replace" in printed.err


def test_a_manifest_without_a_readable_row_is_still_reported(run, tmp_path):
    status, printed = run("path,end_seconds\nlong.mp4,soon\n", "--json", "--cleaned", tmp_path / "clean.csv")
    assert (status, kinds(printed)) == (1, {2: "bad_number"})
    assert "No row is good" in printed.err
    assert not (tmp_path / "clean.csv").exists()


def test_other_splits_are_compared_in_the_manifest_and_beside_it(run, tmp_path):
    (tmp_path / "more.csv").write_text("path\nshort\n")
    text = "path,label,split\nlong.mp4,0,train\n./long,0,test\nshort.mp4,0,train\nsilent.mp4,0,train\n"
    status, printed = run(text, "--against", tmp_path / "more.csv")
    assert status == 1
    assert (
        "list.csv:2: error [split_leak] long.mp4\n    the same file is in the split test too, on line 3." in printed.out
    )
    assert f"list.csv:4: error [split_leak] short.mp4\n    the same file is in {tmp_path}/more.csv too" in printed.out
    assert "3 rows, 1 good, 2 bad." in printed.out


def test_names_stay_text_in_the_terminal_and_in_a_spreadsheet(run, tmp_path):
    ids = ["=1+1", "+a", "-b", "@c", "d\x1b[2Je"]
    rows = [{"id": name, "path": f"{number}\x9b\u202e.mp4", "label": 0} for number, name in enumerate(ids)]
    _, printed = run(json.dumps([*rows, rows[-1]]), "--report", tmp_path / "out.csv", name="list.json")
    assert r"0\x9b\u202e.mp4" in printed.out
    assert printed.out.replace("\n", "").isprintable()
    assert "name another folder with --root" in printed.out
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        written = [row["id"] for row in csv.DictReader(file)]
    assert written[:5] == ["'=1+1", "'+a", "'-b", "'@c", r"d\x1b[2Je"]


def test_the_terminal_shows_some_of_a_kind_and_counts_the_rest(run):
    _, printed = run("path,label\n" + "".join(f"{number}.mp4,0\n" for number in range(60)))
    assert printed.out.count("error [missing]") == 51
    assert "and 10 more" in printed.out


def test_a_recipe_that_plans_without_its_files_still_has_them_checked(run, folder):
    rows = {
        "image.jpg,image.png,left": None,
        "image.jpg,image.png,right": None,
        "absent.jpg,image.png,left": "missing",
        "image.jpg,absent.png,left": "missing",
        "cut_image.jpg,image.png,left": "truncated",
        "image.jpg,cut_image.png,left": "truncated",
        "page.mp4,image.png,left": "not_media",
        "short.mp4,image.png,left": "not_media",
        "image.jpg,small.png,left": "bad_annotation",
    }
    flags = ["--json", "--gin", f"TOKENIZER='{folder}/bytes.json'"]
    _, printed = run("\n".join(["path,mask,sentence", *rows]), *flags, recipe="refcoco")
    assert kinds(printed) == {line: kind for line, kind in enumerate(rows.values(), 2) if kind}
    assert kinds(printed, "warning") == {}
    assert json.loads(printed.out)["problems"][1]["file"] == str(folder / "absent.png")


def test_conversations_may_have_any_number_of_images(run, folder):
    rows = [
        {"messages": ["Two and two?", "Four."]},
        {"path": ["image.jpg", "small.png"], "messages": ["<|image|> <|image|>?", "No."]},
        {"path": ["image.jpg", "small.png"], "messages": ["<|image|> <|image|>!", "Yes."]},
        {"path": ["image.jpg", "cut_image.png"], "messages": ["<|image|> <|image|>?", "No."]},
        {"messages": ["Long? " * 900, "Yes."]},
        {"messages": ["<|image|>?", "None."]},
    ]
    flags = ["--json", "--gin", f"TOKENIZER='{folder}/bytes.json'", "--gin", "MAX_IMAGES=2"]
    _, printed = run("\n".join(map(json.dumps, rows)), *flags, recipe="molmo", name="list.jsonl")
    assert (kinds(printed), kinds(printed, "warning")) == ({4: "truncated", 5: "too_large", 6: "bad_text"}, {})


def test_coco_objects_are_counted_by_class(run):
    images = [{"id": 1, "file_name": "image.jpg"}, {"id": 2, "file_name": "image.png", "height": 5, "width": 5}]
    images.append({"id": 3, "file_name": "small.png"})
    annotations = [{"id": n, "image_id": 1 + n // 2, "category_id": 4, "bbox": [0, 0, 2, 2]} for n in range(5)]
    annotations[4]["segmentation"] = {"size": [3, 3], "counts": [9]}
    categories = [{"id": 3, "name": "cat"}, {"id": 4, "name": "dog"}]
    text = json.dumps({"images": images, "annotations": annotations, "categories": categories})
    _, printed = run(text, "--json", "--split", "val", "--gin", "IMAGE_SIZE=32", recipe="image_boxes", name="list.json")
    assert kinds(printed) == {2: "bad_annotation", 3: "bad_annotation"}
    assert json.loads(printed.out)["summary"]["classes"] == {"dog": 2, "cat": 0}


def test_a_users_steps_decide_even_about_files_that_are_not_there(run, tmp_path):
    recipe = toy.write_recipe(tmp_path, "recipe.plan = [@picky_plan, @toy_draw]")
    _, printed = run("path\ngood.mp4\nraises.mp4\nrejects.mp4\nbad.mp4\nfine.mp4\n", "--json", recipe=recipe)
    assert kinds(printed) == {3: "step_failed", 4: "dull", 5: "rejected"}
    raised, rejected, _ = json.loads(printed.out)["problems"]
    assert raised["cause"] == "a step raised: assertion failed: [not this one]"
    assert (rejected["cause"], rejected["remedy"]) == ("it displeases me.", "Ask again.")


@pytest.mark.parametrize("command", ["check", "profile"])
@pytest.mark.parametrize(
    ("words", "meant"),
    [
        (["av_snyc"], "av_sync"),
        (["ssv2", "--split", "tarin"], "train"),
        (["ssv2", "--gin", "crop_frame.size=1"], "crop_frames"),
        (["ssv2", "--gin", "crop_frames.sise=1"], "size"),
        (["ssv2", "--gin", "FRAME=1"], "FRAMES"),
        (["ssv2", "--gin", "recipe.decode=@decode_clp"], "decode_clip"),
    ],
)
def test_a_slip_gets_a_suggestion_before_the_manifest_is_opened(command, words, meant, capsys):
    assert main([command, *words, "--manifest", os.devnull + "/absent.csv"]) == 2
    assert f"Did you mean {meant!r}?" in capsys.readouterr().err


def test_a_mistyped_column_gets_a_suggestion_in_json_too(run):
    status, printed = run("path,lable\nlong.mp4,0\n", "--json")
    assert (status, json.loads(printed.out)["ok"]) == (1, False)
    assert "Did you mean 'label'?" in printed.err


def test_a_folder_has_files_and_class_folders_rather_than_lines(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("cat", "dog"):
        os.makedirs(f"photos/{name}")
        Image.new("RGB", (8, 8)).save(f"photos/{name}/a.png")
    (tmp_path / "photos/dog/b.png").touch()
    assert main(["check", "image_classification", "--manifest", "photos", "--split", "test"]) == 1
    printed = capsys.readouterr()
    assert "photos, file 3: error [empty] dog/b.png" in printed.out
    assert "its 2 class folders are numbered alphabetically" in printed.err
