import io
import json
import wave

import gin
import numpy as np
import pytest
import seqio

import mmpre
from mmpre.cli.main import main
from tests.pages import Page, embedded
from tests.speech_samples import RATE, signal


def write_rows(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def evaluate(name, **model):
    evaluator = seqio.Evaluator(name, mmpre.preprocessors.RecipeFeatureConverter(), "validation")
    functions = {
        key: lambda dataset, each=each: [(number, each(x)) for number, x in dataset.as_numpy_iterator()]
        for key, each in model.items()
    }
    return evaluator.evaluate(compute_metrics=True, **functions)[0].result()[name]


@pytest.mark.parametrize("name", ["speech_recognition", "speech_ctc"])
def test_seqio_scores_transcripts(recordings, global_gin, name):
    rows = [{"path": "1.wav", "text": "all is well"}, {"path": "1.wav"}]
    manifest = write_rows(recordings / "scored.jsonl", *rows, {"path": "0.5.wav", "text": "well"})
    gin.parse_config(["SECONDS = 1", f"MANIFEST = '{manifest}'"])
    vocabulary = seqio.get_mixture_or_task(name).output_features["labels"].vocabulary
    scores = evaluate(name, predict_fn=lambda _: vocabulary.encode("all well"))
    assert scores == pytest.approx({"wer": 100 * 2 / 4, "cer": 100 * 7 / 15})


def test_seqio_scores_several_labels(recordings, global_gin):
    rows = [{"path": "1.wav", "label": [0, 2]}, {"path": "0.5.wav", "label": [1, 2]}]
    manifest = write_rows(recordings / "tagged.jsonl", *rows)
    gin.parse_config(["SECONDS = 1", "LABEL_TYPE = 'multi'", "NUM_CLASSES = 3", f"MANIFEST = '{manifest}'"])
    scores = evaluate("audio_classification", score_fn=lambda x: np.array([3.0, 2.0, 1.0]) - x["row"])
    assert scores == pytest.approx({"top1": 50, "mAP": 100 * (1 + 0.5 + 1) / 3})


def test_ctc_rejects_what_it_cannot_learn(recordings):
    prepare = mmpre.transform("speech_ctc", "train", root=recordings, bindings=["SECONDS = 1"])
    assert (prepare({"path": "0.5.wav", "text": "ab" * 12})["labels"] >= 0).sum() == 24  # As many as it has frames.
    for text, message in [("ab" * 11 + "cc", "24 frames, but its transcript needs 25"), ("3%", "has '3', '%', which")]:
        with pytest.raises(mmpre.DataError, match=message):
            prepare({"path": "0.5.wav", "text": text})


def test_training_samples_a_window_unless_augmentation_is_off(recordings):
    def windows(*bindings):
        bindings = ["SECONDS = 0.5", "recipe.tensor = []", *bindings]
        prepare = mmpre.transform("audio_classification", "train", root=recordings, bindings=bindings)
        return [prepare({"path": "3.wav", "label": 0}, epoch=epoch)["input_values"] for epoch in (0, 0, 1)]

    first, again, later = windows()
    assert (first == again).all() and (first != later).any() and later.tobytes() in signal(3).tobytes()
    np.testing.assert_array_equal(windows("AUGMENT = False"), [signal(3)[: RATE // 2]] * 3)


def test_a_transcript_is_not_split_over_windows(recordings):
    rows = [{"path": "3.wav", "text": "all of it", "start_seconds": 0, "end_seconds": 3}]
    options = {"root": recordings, "bindings": ["SECONDS = 1", "recipe.window_seconds = 1"], "on_error": "raise"}
    with pytest.raises(mmpre.DataError, match="cut into windows"):
        next(mmpre.load("speech_recognition", "test", manifest=rows, batch_size=1, **options))


@pytest.mark.parametrize(
    ("name", "text", "size"), [("speech_recognition", "<b>Grüß</b> Gott", (80, 100)), ("speech_ctc", "it's", (64, 63))]
)
def test_the_preview_plays_the_audio_beside_its_spectrogram_and_transcript(recordings, tmp_path, name, text, size):
    manifest = write_rows(recordings / "shown.jsonl", {"path": "1.wav", "text": text})
    flags = ["--manifest", str(manifest), "--gin", "SECONDS = 2", "--out", str(tmp_path / "page.html")]
    assert main(["preview", name, *flags]) == 0
    page = Page(tmp_path / "page.html")
    with wave.open(io.BytesIO(embedded(page.find("audio")[0]["src"]))) as played:
        samples = np.frombuffer(played.readframes(9 * RATE), "<i2") / 32768
    assert np.corrcoef(samples, signal(1))[0, 1] > 0.99999  # For CTC they are normalised.
    assert page.pictures()[0].shape == (*size, 3) and text in page.text
