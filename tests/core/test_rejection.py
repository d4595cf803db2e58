import json

import pytest
import tensorflow as tf

import mmpre
from mmpre.core.rejection import Rejection
from tests import toy
from tests.clips import TINY_AV, command, write_clips
from tests.conftest import REPOSITORY


def rejection_of(message, *values, **options):
    return Rejection.decode(mmpre.reject({}, True, message, *values, **options)["error"].numpy().decode())


def raised_by(stream):
    with pytest.raises(mmpre.MediaError) as raised:
        list(stream)
    return raised.value


def test_every_field_survives_whatever_it_holds():
    rejection = Rejection("corrupt", "a: b. C\n{}.mp4", "is é. Really.", "Try: again.")
    assert Rejection.decode(rejection.encode()) == rejection
    assert Rejection.decode(Rejection("empty", "a\x1db", "is empty.").encode()).cause == "is empty."


def test_a_value_gives_the_remedy_only_if_the_message_has_none():
    assert rejection_of("it is bad: {}.", tf.constant("no text. Add some")).remedy == "Add some."
    found = rejection_of("its text is {}. Shorten it to {}.", tf.constant("One. Two"), 5, kind="too_large")
    assert found == Rejection("too_large", "", "its text is One. Two.", "Shorten it to 5.")


def test_plain_text_and_an_error_that_is_passed_on():
    assert Rejection.decode("too dark. Remove it.") == Rejection("rejected", "", "too dark.", "Remove it.")
    missing = Rejection("missing", "a.mp4", "is missing.")
    assert rejection_of("{}", tf.constant(missing.encode())) == missing


def test_the_kind_reaches_the_user_from_files_caches_and_exports(tmp_path):
    manifest = write_clips(tmp_path / "clips", 2, bad=(1,))
    options = {"batch_size": 2, "on_error": "raise"}
    for job in ("cache", "export"):
        assert command(job, "av_sync", "--manifest", manifest, "--out", tmp_path / job) == 0
    for stream in (
        mmpre.load("av_sync", manifest=manifest, bindings=TINY_AV, **options),
        mmpre.load("av_sync", cache_dir=tmp_path / "cache", bindings=TINY_AV, **options),
        mmpre.read(tmp_path / "export", **options),
    ):
        error = raised_by(stream)
        assert (error.kind, error.path) == ("empty", str(manifest.parent / "clip1.mp4"))
        assert error.cause == f"is empty (0 bytes). Download or copy it again. ({manifest}:3)"
    skipped = json.loads((tmp_path / "export" / "skipped.jsonl").read_text())
    assert (skipped["kind"], skipped["cause"]) == ("empty", error.cause)


def test_the_plain_text_of_a_released_export_still_names_its_file():
    error = raised_by(mmpre.read(REPOSITORY / "tests/formats/v1/export", batch_size=3, on_error="raise"))
    assert error.path.endswith("/absent.mp4") and error.cause.startswith("is missing. Check the path")


def test_messages_stay_short(tmp_path):
    (tmp_path / "long.jsonl").write_text(json.dumps({"path": "bad" + "x" * 200_000, "label": 0}))
    for recipe in (toy.write_recipe(tmp_path), "ssv2"):
        error = raised_by(mmpre.load(recipe, "test", manifest=tmp_path / "long.jsonl"))
        assert len(str(error)) < 1000 and str(error).endswith("long.jsonl:1)")
    assert len(str(rejection_of("it says {}. Stop it.", "a" * 200_000))) < 1100
