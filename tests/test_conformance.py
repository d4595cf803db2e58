import json
import shutil

import numpy as np
import pytest

from tests.conftest import REPOSITORY
from tools import conformance

FOLDER = REPOSITORY / "tests/reference"
VGGSOUND = ("3qesirWAGt4_20000_30000", "ZYc410CE4Rg_0_10000")
# The only cases of each family that may be skipped, since they need files that the repository does not hold.
MAY_SKIP = {
    # Real clips. `test_the_real_clips_pass` runs these and video classification's.
    "av_sync": {
        *(f"real_vggsound_{clip}.{n}.{audio}" for clip in VGGSOUND for n in (0, 1) for audio in ("aligned", "legacy")),
        *(f"real_lrs3_C8zY0oAdQrs_00018.{n}.aligned" for n in (0, 1)),
    },
    "video_classification": {"real_validation", "real_test", "real_decode"},
    "masked_video": set(),
    # CLIP's published merges.
    "referring_segmentation": {"tokens_clip_17", "tokens_clip_22"},
    # Tokenizers from the Hugging Face hub.
    "vision_language": {
        "tokenizer_gpt2",
        "tokenizer_gpt2_padded",
        "tokenizer_gpt2_pad_equal",
        "tokenizer_smollm2",
        "tokenizer_without_bos",
        "tokenizer_pad_too_small",
        "decode_truncate_true",
        "decode_truncate_false",
        "decode_padding",
        "example_text_gpt2",
    },
}


def failures(outcomes):
    return [f"{name}: {reason}" for name, outcome, reason in outcomes if outcome == "failed"]


@pytest.mark.parametrize("family", MAY_SKIP)
def test_the_synthetic_cases_pass(family):
    outcomes = list(conformance.run(FOLDER / family))
    assert not failures(outcomes)
    assert {name for name, outcome, _ in outcomes if outcome == "skipped"} <= MAY_SKIP[family]
    assert {name for name, _, _ in outcomes} > MAY_SKIP[family]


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
