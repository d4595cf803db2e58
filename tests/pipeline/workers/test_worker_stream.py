import json
import subprocess
import sys
from pathlib import Path

import pytest

import mmpre
from mmpre.pipeline.workers import worker_stream
from mmpre.pipeline.workers.stream_reader import Reader
from mmpre.pipeline.workers.stream_request import Registrations
from tests import toy


def test_workers_give_the_same_batches_and_states_with_a_scripts_own_steps(tmp_path):
    script = Path(__file__).with_name("own_steps_script.py")
    run = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True, timeout=1200)
    assert run.returncode == 0, run.stderr
    results = json.loads(run.stdout)
    assert results["2"] == results["0"] and not results["imported torch"]
    batches = [batch for batch, _, _ in results["2"]["whole"]]
    values = [value for batch in batches for value, valid in zip(batch["value"], batch["valid"], strict=True) if valid]
    assert sorted(values) == sorted([0, -1, -2, -4, -5] * 2)
    assert results["2"]["whole"][-1][2] == 2
    assert (results["2"]["resumed"], results["2"]["again"]) == (batches[4:], batches[0])
    assert results["2"]["for jax"] == [batch["noise"] for batch in batches[1:]]
    assert results["loader"] == batches[:3]


def test_the_workers_of_an_export_read_it_with_the_same_arguments(tmp_path, monkeypatch):
    from mmpre.cli import main as cli

    data = [str(toy.write_recipe(tmp_path)), "--manifest", str(toy.write_manifest(tmp_path, 6)), "--split", "train"]
    assert cli.main(["export", *data, "--seed", "4", "--out", str(tmp_path / "out")]) == 0
    monkeypatch.setattr(Registrations, "find", Registrations)
    monkeypatch.setattr(worker_stream, "Pool", lambda request, count: Reader(request.open()))  # It costs no process.
    options = {"batch_size": 1, "shard": (1, 2), "epochs": 2}
    here, there = (mmpre.read(tmp_path / "out", workers=count, **options) for count in (0, 1))
    assert isinstance(there, worker_stream.WorkerStream)
    assert (toy.valid_examples(there), there.state()) == (toy.valid_examples(here), here.state())


def test_steps_in_a_script_are_found_only_behind_a_guard(tmp_path):
    script, ran = tmp_path / "train.py", tmp_path / "ran"
    registrations = Registrations(["__main__"], str(script))
    script.write_text(f"open({str(ran)!r}, 'w').close()\n")
    [failure] = registrations.repeat()
    assert 'if __name__ == "__main__"' in failure and not ran.exists()
    script.write_text(script.read_text() + "if __name__ == '__main__':\n    raise ValueError\n")
    assert registrations.repeat() == [] and ran.exists()


def test_a_wrong_number_of_workers_is_refused(tmp_path):
    with pytest.raises(mmpre.ConfigError, match="workers must be a whole number"):
        toy.load(tmp_path, 4, workers=1.5)
