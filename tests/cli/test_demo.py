import contextlib
import io
import shlex

import numpy as np
import pytest

import mmpre
from mmpre import families
from mmpre.cli.main import main
from mmpre.jobs.demo import runner
from tests.pages import Page


def run_demo(folder):
    with contextlib.redirect_stdout(io.StringIO()) as printed, pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "_EXAMPLES", 1)
        patch.setattr(runner, "_READ_EPOCHS", 1)
        assert main(["demo", "--out", str(folder)]) == 0
    return printed.getvalue()


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "it's here"
    return folder, run_demo(folder)


def test_it_exports_and_previews_every_family(first_run):
    folder, printed = first_run
    assert "video float16 [1, 14, 16, 3, 224, 224], audio float32 [1, 14, 1, 128, 66]" in printed
    assert (folder / "preview.html").as_uri() in printed
    (batch,) = mmpre.read(folder / "export", batch_size=2, compact=True)
    assert batch["offset_seconds"].tolist() == [1.2, -0.6]
    page = Page(folder / "preview.html")
    sections = [section["id"] for section in page.find("section")]
    assert sections == [demo.recipe.rpartition("/")[2] for demo in families.collect("demo", "DEMOS")]
    assert {"av_sync", "videomae", "refcoco", "kinetics", "molmo", "image_text", "speech_recognition"} < {*sections}
    assert len(page.find("article")) == len(sections) and "Bad rows" not in page.text
    links = [value for _, each in page.elements for key, value in each.items() if key in ("src", "href", "poster")]
    assert {link[:1] if link.startswith("#") else link[:5] for link in links} == {"#", "data:"}


def test_each_knock_comes_with_a_flash(first_run):
    path = first_run[0] / "videos" / "ball_00.mp4"
    white = (mmpre.media.read_frames(path, range(100))[:, 140:] > 245).all(axis=-1).sum(axis=(1, 2))
    loudness = np.abs(mmpre.media.read_audio(path)[:64000]).reshape(100, -1).mean(axis=1)
    flashes = np.flatnonzero(np.diff(white) > 1000)
    assert len(flashes) >= 3 and flashes.tolist() == np.flatnonzero(np.diff(loudness) > 0.05).tolist()


def test_a_command_that_it_suggests_runs(first_run):
    folder, printed = first_run
    assert main([*shlex.split(printed.splitlines()[-1])[1:], "--examples", "1"]) == 0
    assert "Example 1: images/scene_" in Page(folder / "packed.html").text


def test_a_second_run_keeps_the_users_files_and_restores_its_own(first_run):
    folder, _ = first_run
    edited = (folder / "clips.csv").read_text().replace("test,1.2,", "test,0.8,")
    kept = {folder / "clips.csv": edited, folder / "export" / "notes.txt": "mine"}
    for path, text in kept.items():
        path.write_text(text)
    mask = folder / "masks" / "scene_00.png"
    before = mask.read_bytes()
    mask.unlink()
    run_demo(folder)
    assert {path: path.read_text() for path in kept} == kept and mask.read_bytes() == before
    assert next(mmpre.read(folder / "export", batch_size=1, compact=True))["offset_seconds"] == 0.8


@pytest.mark.parametrize("name", ["", "clips.csv"])
def test_it_refuses_a_folder_or_file_of_the_users(tmp_path, capsys, name):
    (tmp_path / "clips.csv").write_text("mine")
    assert main(["demo", "--out", str(tmp_path / name)]) == 2
    assert "the demo did not make it" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
