"""Only options are made here. A pipeline for Dataflow would call Google as soon as it is built."""

import sys

import pytest

import mmpre
from mmpre.jobs.write import beam


@pytest.mark.parametrize(
    ("runner", "module", "extra"),
    [
        ("DataflowRunner", "google.cloud.dataflow", "gcp"),
        ("dataflow", "google.cloud.dataflow", "gcp"),
        ("apache_beam.runners.dask.dask_runner.DaskRunner", "dask.distributed", "dask"),
    ],
)
def test_a_runner_that_is_not_installed_is_named(monkeypatch, runner, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(mmpre.ConfigError, match=rf"pip install 'apache-beam\[{extra}\]'"):
        beam.check_options([f"--runner={runner}"])


def test_dataflow_runs_one_process_on_each_machine_unless_told_otherwise():
    def experiments(*flags):
        return beam._options(flags).get_all_options()["experiments"]

    assert experiments("--runner=DataflowRunner", "--experiments=own") == ["own", "no_use_multiple_sdk_containers"]
    for choice in ("use_multiple_sdk_containers", "no_use_multiple_sdk_containers"):
        assert experiments("--runner=dataflow", f"--experiments={choice}") == [choice]
    assert not experiments("--runner=FnApiRunner")
