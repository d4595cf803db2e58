"""Runs the code of docs/extending.md, from outside the package, in processes of its own."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile
import seqio
from PIL import Image

import mmpre
from mmpre.cli.main import main
from mmpre.media.synthetic import write_video
from mmpre.ops.text.vocabularies import write_byte_tokenizer
from tests.clips import assert_same_batches
from tests.pages import Page

PAGE = (Path(__file__).parent.parent / "docs" / "extending.md").read_text()
FILES = {name: text for text, name in re.findall(r"```\w+\n(# (\w+\.\w+).*?)```", PAGE, re.DOTALL)}
# The page describes these two in words.
FILES["my_noise.py"] = """
import gin
import mmpre
import seqio
import tensorflow as tf


@gin.configurable(denylist=["example"])
@seqio.map_over_dataset
def noisy_label(example, *, classes=10):
    seed = mmpre.step_seed(example, "noisy_label")
    return {**example, "label": tf.random.stateless_uniform([], seed, 0, classes, tf.int64)}
"""
FILES["my_noise.gin"] = "include 'my_task.gin'\nrecipe.tensor = [@noisy_label]\nnoisy_label.classes = 1000\n"

SESSION = """
import contextlib, io, json
from mmpre.cli.main import main

# Nothing has imported my_task yet, so only its entry point can make it known.
data = ["--manifest", "good.csv"]
with contextlib.redirect_stdout(io.StringIO()):
    statuses = [
        main(["profile", "my_task", *data, "--seconds", "0", "--batch_size", "2"]),
        main(["export", "my_task", *data, "--out", "export"]),
        main(["cache", "my_task", *data, "--out", "cache", "--media", "frames"]),
        main(["preview", "my_task", *data, "--out", "page.html"]),
        main(["check", "molmo", "--manifest", "talk.jsonl", "--gin", "TOKENIZER='bytes.json'"]),
    ]
import mmpre, my_noise

def read(recipe, key, split="train", **options):
    batches = mmpre.load(recipe, split, manifest="good.csv", batch_size=1, **options)
    return {str(batch["row"][0]): batch[key] for batch in batches}

means = {row: video.mean().item() for row, video in read("my_task", "video").items()}
whole, part = ({row: x.item() for row, x in read("my_noise.gin", "label", shard=s).items()} for s in [(0, 1), (1, 2)])
shape = read("my_kinetics.gin", "video", bindings="NUM_CLASSES = 2")["0"].shape
print(json.dumps({"statuses": statuses, "means": means, "whole": whole, "part": part, "shape": shape}))
"""


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    for name, level in {"bright": 220, "grey": 128, "dark": 0}.items():
        write_video(tmp_path / f"{name}.mp4", np.full((40, 32, 48, 3), level, np.uint8))
    (tmp_path / "good.csv").write_text("path,label\nbright.mp4,0\ngrey.mp4,1\n")
    (tmp_path / "clips.csv").write_text("path,label\nbright.mp4,0\ndark.mp4,1\n")
    return tmp_path


def python(folder, *words):
    """Returns the finished process, and the lines on its standard error that are no progress bar."""
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    done = subprocess.run([sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True)
    return done, [line for line in done.stderr.splitlines() if line.strip() and not re.match(r"\w+: +\d+%\|", line)]


def test_a_family_of_your_own_works_in_every_command(tmp_path, monkeypatch, capsys):
    own = ("birds.py", "birds.gin", "listen.py")
    assert sum(len(FILES[name].splitlines()) for name in own) < 60
    for name in own:
        (tmp_path / name).write_text(FILES[name])
    for name, amplitude in {"owl/a": 8000, "owl/b": 0, "wren/c": 16000}.items():
        path = tmp_path / "calls" / f"{name}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        scipy.io.wavfile.write(path, 8000, (amplitude * np.sin(np.arange(12_000))).astype(np.int16))
        path.with_suffix(".json").write_text(json.dumps({"site": f"<site {name[-1]}>"}))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        lines = re.findall(r"^mmpre (.* birds .*)", PAGE, re.MULTILINE)
        assert [main(shlex.split(line)) for line in lines] == [1, 0, 0]
        assert "b.wav\n    the recorder at <site b> heard nothing. Remove the file." in capsys.readouterr().out
        page = (tmp_path / "birds.html").read_text()
        assert "&lt;site c&gt;" in page and "<img" in page
        runpy.run_path("listen.py")
        assert capsys.readouterr().out.startswith("(3, 64, 161) 2 ['<site ")

        (live,) = mmpre.load("birds", manifest="calls", batch_size=3, shuffle=False)
        np.testing.assert_allclose(live["level"][[0, 2]], [8000 / 32768, 16000 / 32768], rtol=0.05)
        assert live["label"][[0, 2]].tolist() == [0, 1] and live["audio_mask"][0].sum() == 1 + 120  # Centred windows.
        assert main(["export", "birds", "--manifest", "calls", "--out", "export"]) == 0
        shutil.rmtree("calls")
        assert_same_batches(mmpre.load("birds", cache_dir="cache", batch_size=3, shuffle=False), [live])
        assert_same_batches(mmpre.read("export", batch_size=3, shuffle=False), [live])
    finally:
        seqio.TaskRegistry.remove("birds")


def test_a_row_may_have_two_images(tmp_path):
    for name, level in {"a.png": 10, "b.png": 200}.items():
        Image.new("RGB", (30, 20), (level,) * 3).save(tmp_path / name)
    (tmp_path / "pairs.gin").write_text(FILES["pairs.gin"])
    (tmp_path / "pairs.csv").write_text("path,target_path\na.png,b.png\n")
    (batch,) = mmpre.load(tmp_path / "pairs.gin", manifest=tmp_path / "pairs.csv", batch_size=1)
    assert (batch["image"].mean(), batch["target"].mean()) == (10, 200)


def test_the_command_imports_the_module_and_prints_no_noise(folder):
    whole = (folder / "grey.mp4").read_bytes()
    (folder / "damaged.mp4").write_bytes(whole[:48] + b"\xff" * 800 + whole[848:])  # FFmpeg would log about it.
    with open(folder / "clips.csv", "a") as file:
        file.write("damaged.mp4,0\n")
    # As the installed script does, -P keeps the working folder off the path.
    done, noise = python(folder, "-P", "-m", *shlex.split(re.search(r"```sh\n(.* my_task .*)", PAGE)[1]))
    assert (done.returncode, noise) == (1, [])
    assert "clips.csv:3: error [rejected] dark.mp4\n    its mean level is only 0.00. Remove the row." in done.stdout
    assert "clips.csv:4: error [corrupt] damaged.mp4" in done.stdout


def test_an_installed_task_works_everywhere_and_quietly(folder):
    (folder / "mine-1.dist-info").mkdir()
    (folder / "mine-1.dist-info" / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (folder / "mine-1.dist-info" / "entry_points.txt").write_text("[mmpre.tasks]\nmy_task = my_task\n")
    (folder / "talk.jsonl").write_text('{"messages": ["Two and two?", "Four."]}\n')
    write_byte_tokenizer(folder / "bytes.json")

    done, messages = python(folder, "-c", SESSION)
    assert done.returncode == 0, done.stderr
    assert [line for line in messages if not re.search(r"^Writing 2 ", line)] == []
    result = json.loads(done.stdout)
    assert result["statuses"] == [0] * 5
    assert result["means"] == pytest.approx({"0": 220 / 127.5 - 1, "1": 0}, abs=0.03)  # H.264 moves a few levels.
    # Only the step's feature info tells that 0 is grey.
    levels = {round(image.mean() / 10) for image in Page(folder / "page.html").pictures()}
    assert levels == {22, 13}
    assert len(set(result["whole"].values())) == 2
    assert len(result["part"]) == 1
    assert result["part"].items() < result["whole"].items()
    assert result["shape"] == [2, 3, 8, 224, 224]
