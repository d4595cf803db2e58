import json
import shutil

import numpy as np
import pytest

from tests.conftest import REPOSITORY
from tools import conformance

FOLDER = REPOSITORY / "tests/reference"
FAMILIES = ["av_sync", "masked_video", "referring_segmentation", "video_classification", "vision_language"]


def failures(outcomes):
    return [f"{name}: {reason}" for name, outcome, reason in outcomes if outcome == "failed"]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_synthetic_cases_pass(family):
    outcomes = list(conformance.run(FOLDER / family))
    assert not failures(outcomes)
    assert sum(outcome == "passed" for _, outcome, _ in outcomes) > 0.85 * len(outcomes)


@pytest.mark.parametrize("family", ["av_sync", "video_classification"])
def test_the_real_clips_pass(family, shared):
    outcomes = list(conformance.run(shared / "reference" / family, only="real"))
    assert not failures(outcomes)
    assert {outcome for _, outcome, _ in outcomes} == {"passed"}


def test_a_wrong_value_and_an_unknown_operation_fail(tmp_path, capsys):
    folder = shutil.copytree(FOLDER / "masked_video", tmp_path / "any name")
    document = json.loads((folder / "cases.json").read_text())
    right, wrong, unknown = document["cases"] = [case for case in document["cases"] if case["operation"] == "patchify"][
        :3
    ]
    unknown["operation"] = "teleport"
    (folder / "cases.json").write_text(json.dumps(document))
    arrays = dict(np.load(folder / "values.npz"))
    for key in set(wrong["expected"].values()) - set(right["expected"].values()):
        arrays[key] = arrays[key] + 1
    np.savez(folder / "values.npz", **arrays)
    assert conformance.main([str(folder)]) == 1
    printed = capsys.readouterr().out
    assert f"FAILED {wrong['name']}" in printed and "unknown operation 'teleport'" in printed
    assert printed.endswith("1 passed, 2 failed\n")
