import pytest

from mmpre import catalog
from mmpre.cli.main import main
from tests import toy


def test_list_shows_every_recipe_with_its_summary(capsys):
    assert main(["list"]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert list(lines) == list(catalog.built_in()) and all(lines.values())
    assert "Synchformer" in lines["av_sync"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("exprot", 2, "Did you mean 'export'?"),
        ("export av_sync", 2, "--out"),
        ("export --out x", 2, "usage: mmpre export RECIPE"),
        ("export av_sync --out x --manifets y", 2, "Did you mean '--manifest'?"),
        ("export av_sync --out x", 2, "Pass --manifest"),
        ("export av_sync --out x --manifest y --part 2/2", 2, "Write I/N"),
        ("export av_sync --out x --manifest y --split test --epochs 2", 2, "only for training"),
        ("export av_sync --out x --manifest y --gin_file absent.gin", 2, "absent.gin does not exist"),
        ("export av_sync --out x --manifest y --module_import absent", 2, "--module_import absent"),
        ("export av_sync --out x --manifest absent.csv", 1, "absent.csv"),
        ("export av_sync --out x --manifest y --module_import .a", 2, "module's full name"),
        ("export av_sync --out= --manifest y", 2, "--out is empty"),
        ("export av_sync --out x --manifest y --pipeline_options '--runner", 2, "No closing quotation"),
        ("export av_sync --out x --gin MANIFEST=3", 2, "MANIFEST must be a path"),
        ("serve workre", 2, "Did you mean 'worker'?"),
    ],
)
def test_an_error_is_one_line_and_an_exit_status(words, status, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("mmpre: ") and message in line
    assert not list(tmp_path.iterdir())


def test_file_names_stay_text_and_messages_keep_their_own_lines(tmp_path, capsys):
    folder = tmp_path / "a\x1b[2J\nb"
    folder.mkdir()
    words = ["cache", str(toy.write_recipe(tmp_path)), f"--manifest={toy.write_manifest(folder, 1)}"]
    words.append(f"--out={tmp_path}")
    assert main([*words, "--on_error=raise"]) == 1
    (line,) = capsys.readouterr().err.split("mmpre: ")[1].splitlines()
    assert r"a\x1b[2J\nb/good0.mp4: is missing" in line
    assert main(words) == 1
    printed = capsys.readouterr().err
    assert rf"Skipped {tmp_path}/a\x1b[2J\nb/good0.mp4" in printed and "\x1b" not in printed
    assert main([*words, "--gin=toy_drew.scale = 1"]) == 2
    assert len(capsys.readouterr().err.splitlines()) > 1
