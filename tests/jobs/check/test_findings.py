import ast
import math
import re

import numpy as np
import pytest
from PIL import Image

import mmpre
from mmpre.core.rejection import Rejection
from mmpre.jobs.check import findings
from mmpre.media.synthetic import write_video
from mmpre.ops import decoding
from mmpre.sources.clips import read_clips
from mmpre.tasks.referring_segmentation import referring
from tests.conftest import REPOSITORY


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings")
    write_video(folder / "silent.mp4", np.zeros((3, 16, 16, 3), np.uint8))
    Image.new("RGB", (8, 8)).save(folder / "image.png")
    (folder / "cut.png").write_bytes((folder / "image.png").read_bytes()[:-25])
    return folder


def finding(folder, name, error):
    (folder / "list.csv").write_text(f"path\n{name}\n")
    return findings.of_rejection(read_clips(str(folder / "list.csv"), split="test"), 0, Rejection.decode(error))


def test_every_built_in_rejection_names_a_documented_kind():
    documented = re.findall(r"`(\w+)`", (REPOSITORY / "docs/check.md").read_text().partition("### Kinds")[2])
    calls = [
        (f"{path.name}:{node.lineno}", node)
        for path in [*REPOSITORY.glob("mmpre/preprocessors/**/*.py"), *REPOSITORY.glob("tasks/**/*.py")]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "reject"
    ]
    assert len(calls) > 15
    for place, call in calls:
        if ast.unparse(call.args[2]) != "'{}'":  # That passes on a MediaError's text.
            kinds = [ast.literal_eval(keyword.value) for keyword in call.keywords if keyword.arg == "kind"]
            assert kinds, place
            assert kinds[0] in documented, place


def test_a_kind_goes_with_its_message_whatever_the_words_and_values(folder):
    def kind(message, *values, **options):
        error = mmpre.reject({}, True, message, *values, **options)["error"].numpy().decode()
        return finding(folder, "silent.mp4", error).kind

    assert kind("its gloom (of {}) is over {}.", "a\n[b", 0.5, kind="too_dark") == "too_dark"
    assert kind("its gloom (of {}) is over {}. Truly.", 1, 2, kind="far_too_dark") == "far_too_dark"
    assert kind("is corrupt in my opinion. Remove it.") == "rejected"
    assert kind("{}", "anything", kind="mine") == "mine"


def test_a_message_must_fit_its_values():
    with pytest.raises(mmpre.ConfigError, match="for each of its 1"):
        mmpre.reject({}, True, "{} and {}", 1, kind="mine")


@pytest.mark.parametrize(
    ("start", "end", "sample_rate", "kind"),
    [(0, math.nan, 16000, "no_audio"), (5, 6, 0, "bad_range"), (0.01, 0.02, 0, "bad_range")],
)
def test_what_planning_a_clip_raises_gets_its_kind(folder, start, end, sample_rate, kind):
    with pytest.raises(mmpre.MediaError) as raised:
        decoding.find_timeline(str(folder / "silent.mp4"), "{}.jpg", start, end, 0, sample_rate, False)
    assert finding(folder, "silent.mp4", Rejection.from_error(raised.value).encode()).kind == kind


@pytest.mark.parametrize(
    ("name", "segmentation", "side", "kind"),
    [
        ("image.png", "", 9, "bad_annotation"),
        ("image.png", '{"size": [1, 1], "counts": [1]}', 8, "bad_annotation"),
        ("silent.mp4", "", 8, "not_media"),
        ("absent.png", "", 8, "missing"),
        ("cut.png", "", 8, "truncated"),
    ],
)
def test_what_decoding_an_image_raises_gets_its_kind(folder, name, segmentation, side, kind):
    options = {"mask_path": "", "segmentation": segmentation, "annotated_size": (side, side)}
    _, error = referring.read_letterboxed(
        str(folder / name), "", **options, size=8, warp_mask=True, orient=None, alpha="white"
    )
    assert finding(folder, name, error.numpy().decode()).kind == kind
