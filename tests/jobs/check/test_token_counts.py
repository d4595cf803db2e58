import json

import numpy as np
import pytest

from mmpre.jobs.check import check_reports, checker
from mmpre.jobs.requests import Request
from tests.packed_rows import BAD, Data

# With the byte tokenizer, a row has 21 tokens beside its answer's letters.
LETTERS = [79] * 6 + [279] * 2


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rows = [{"messages": [f"{n}", "x" * length]} for n, length in enumerate(LETTERS)]
    rows += [BAD[0], BAD[2], {"messages": ["a", "x" * 179], "weight": 0}]
    return Data(tmp_path_factory.mktemp("counts"), [*rows, {"path": ["0.png"] * 3, "caption": "Three."}])


def check(data, *bindings):
    bindings = [*data.bindings, *bindings]
    return checker.check(Request.resolve("molmo", "train", manifest=data.manifest, bindings=bindings), threads=1)


def test_lengths_misfits_and_fill_come_from_headers(data):
    report = check(data, "recipe.pack = True")
    summary = json.loads("".join(check_reports.as_json(report)))["summary"]
    assert (summary["tokens"]["min"], summary["tokens"]["max"]) == (100, 521)
    assert summary["tokens"]["with_loss"] == np.sum(np.add(LETTERS, 2))
    assert summary["too_large"] == {
        "SEQUENCE_LENGTH": {"rows": 1, "value": 400, "needed": 521},
        "fit_sequence.total_crops": {"rows": 1, "value": 10, "needed": 15},
    }
    assert (summary["packing"]["sequences"], summary["packing"]["fill"]) == (4, 1400 / 1600)
    found = {each.line: each for each in report.findings if each.kind in ("too_large", "no_loss")}
    assert {line: each.kind for line, each in found.items()} == {10: "too_large", 11: "no_loss", 12: "too_large"}
    assert found[10].remedy.endswith("It fits with SEQUENCE_LENGTH = 521.")
    assert "packed        9 rows in 4 x 400 tokens: 87.5% full, against 38.9% unpacked" in check_reports.as_text(report)


def test_a_row_that_is_cut_is_a_warning(data):
    [cut] = [each for each in check(data).findings if each.kind == "shortened"]
    assert (cut.line, cut.severity, cut.remedy) == (10, "warning", "It stays whole with SEQUENCE_LENGTH = 521.")
