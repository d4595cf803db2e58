"""Runs the code of docs/seqio.md."""

import re
import shutil

import gin
import pytest

from tests.conftest import REPOSITORY

DYNAMIC_REGISTRATION = """
from __gin__ import dynamic_registration
from mmpre import preprocessors
import mmpre.tasks

include "kinetics.gin"
preprocessors.flip_repeats.probability = 0.0
"""


def test_the_page_runs(clips, captions, tmp_path, monkeypatch, capsys, global_gin):
    pytest.importorskip("keras")
    shutil.copytree(clips.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "captions.jsonl").write_text('{"text": "A row of the manifest."}\n')
    (tmp_path / "sentences.txt").write_text("A line of an ordinary Task.\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    page, names = (REPOSITORY / "docs/seqio.md").read_text(encoding="utf-8"), {}
    for code in re.findall(r"```(?:python|gin)\n(.*?)```", page, re.DOTALL):
        if file := re.match(r"# (\w+\.(?:py|gin))\n", code):
            (tmp_path / file[1]).write_text(code)
            continue
        if "molmo" in code:
            gin.parse_config(captions)  # A tokenizer that needs no download.
        exec(code, names)
    assert names["batch"]["video"].shape == (2, 2, 4, 56, 56, 3) and names["batch"]["video"].dtype.name == "bfloat16"
    assert "50.0\n" in capsys.readouterr().out
    assert names["example"]["input_tokens"].shape == (1024,)
    assert len(names["model"].history.history["loss"]) == 2
    gin.parse_config(DYNAMIC_REGISTRATION)
    assert gin.query_parameter("mmpre.flip_repeats.probability") == 0
