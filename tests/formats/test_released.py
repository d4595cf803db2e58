"""Every recipe gives the batches of release 0.1.0, and resumes from its states.

`tools/compare-release e186059 --samples FILE` wrote the recording. Never write it again from a later commit. That tool
also makes the comparison bit for bit, for every split at full size, and with exports and caches.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tools.released import recordings, signatures
from tools.released.cases import SAMPLES, cases

RECORDED = json.loads((SAMPLES / "0.1.0.json").read_text())
CASES = {case.name: case for case in cases(small=True)}
# A stream takes over a second to build, so one stands for all that have the same steps: test for validation, a variant
# for its plain stream, and refcoco for refcocog. The recording has the others too.
NAMES = [
    *("av_sync-train", "av_sync-validation", "av_sync-test-compact"),
    *("av_syncability-train", "av_syncability-test", "av_pretrain-train", "av_pretrain-test"),
    *("ssv2-train-tar", "ssv2-validation", "ssv2-test", "ssv2_frames-validation", "ssv2_frames-test"),
    *("kinetics-train-mixture", "kinetics-validation-compact", "kinetics-test"),
    *("kinetics_dense-train", "kinetics_dense-validation", "kinetics_dense-test"),
    *("videomae-train-compact", "videomae-test", "cwm-train-user_step", "cwm-test"),
    *("molmo-train", "molmo-train-packed", "molmo-test", "image_boxes-train", "image_boxes-test"),
    *("refcoco-train", "refcoco-validation-compact", "refcoco-test", "refcocog-train"),
]
# The released fingerprint of refcoco holds its tokenizer's absolute path. This one is the same on every machine.
INPUTS = Path("/proc/self/cwd/inputs")

pytestmark = pytest.mark.skipif(not INPUTS.parent.exists(), reason="needs Linux's /proc")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A copy of the inputs, since reading a tar writes an index beside it."""
    return shutil.copytree(SAMPLES / "inputs", tmp_path_factory.mktemp("released") / "inputs").parent


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("name", NAMES)
def test_a_released_state_resumes_with_the_released_batches(name):
    """The state is from after the first batch. The two that follow it end one epoch and start the next."""
    recorded = RECORDED[name]
    with CASES[name].open(INPUTS, state=recorded["state"]) as stream:
        assert list(recordings.compare_states(stream.state(), recorded["state"])) == []
        assert list(stream.class_names) == recorded["class_names"]
        found = [signatures.sign(next(stream), exact=False) for _ in range(2)]
    assert list(recordings.compare_batches(found, recorded["batches"][1:])) == []


def test_signatures_allow_rounding_but_no_shift_and_no_wrong_frame():
    name = "kinetics-validation-compact"
    with CASES[name].open(INPUTS) as stream:
        batch = next(stream)

    def differs(video):
        signed = signatures.sign({**batch, "video": video.astype(np.uint8)}, exact=False)
        return any(signatures.differences(signed, RECORDED[name]["batches"][0]))

    video = batch["video"]
    assert not differs(np.clip(video + np.random.RandomState(0).randint(-1, 2, video.shape), 0, 255))
    shifted, repeated = video.copy(), video.copy()
    shifted[0, :, :, 1:] = video[0, :, :, :-1]
    repeated[1, 2] = video[1, 1]
    assert differs(shifted) and differs(repeated)
