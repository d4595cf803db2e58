import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import mmpre
import mmpre.torch
from mmpre.checkpoints.processors import recipe_text
from mmpre.cli.main import main
from tests import speech_samples
from tests.speech_samples import RATE, signal, write_settings

TOLERANCE = 1e-3  # What the docs promise for 16 kHz input.


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return speech_samples.write_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def wav2vec2(tmp_path_factory):
    return speech_samples.write_wav2vec2(tmp_path_factory.mktemp("wav2vec2"))


@pytest.mark.parametrize("name", speech_samples.RECORDED)
def test_features_are_those_recorded_from_transformers(tmp_path, name):
    *checkpoint, seconds = speech_samples.RECORDED[name]
    prepare = mmpre.transform(write_settings(tmp_path, *checkpoint), bindings=["SECONDS = 0.63"] * (name == "wavlm"))
    example = prepare(speech_samples.write_wav(tmp_path / "a.wav", seconds))
    with np.load(Path(speech_samples.__file__).with_name("reference") / "speech.npz") as recorded:
        expected = {key.split("/")[1]: values for key, values in recorded.items() if key.startswith(f"{name}/")}
    assert {*example} == {*expected, "labels", "id", "row", "valid"}
    for key, values in expected.items():
        np.testing.assert_allclose(example[key][:: speech_samples.RECORDED_STRIDE], values, atol=TOLERANCE, strict=True)


def test_whisper_gets_the_processors_loss(whisper, recordings):
    rows = [
        {"path": "1.wav", "text": "Grüß Gott!", "language": "German"},
        {"path": "3.wav", "text": "too long", "language": "en"},
        {"path": "0.5.wav", "text": "Oi", "language": "pt-BR"},
    ]
    batch = next(mmpre.load(whisper, "validation", manifest=rows, root=recordings, batch_size=4, on_error="skip"))
    assert batch["valid"].tolist() == [True, False, True, False]
    processor = transformers.AutoProcessor.from_pretrained(whisper[3:])
    theirs = processor.feature_extractor([signal(1), signal(0.5)], sampling_rate=RATE, return_tensors="pt")
    labels = []
    for text, language in [("Grüß Gott!", "de"), ("Oi", "pt")]:
        processor.tokenizer.set_prefix_tokens(language, "transcribe")
        labels.append(torch.tensor(processor.tokenizer(text).input_ids[1:]))
    theirs["labels"] = torch.nn.utils.rnn.pad_sequence(labels, batch_first=True, padding_value=-100)
    ours = mmpre.torch.model_inputs(batch)
    torch.testing.assert_close(ours, dict(theirs), atol=TOLERANCE, rtol=0)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(whisper[3:])
    torch.testing.assert_close(model(**ours).loss, model(**theirs).loss)


def test_whispers_bad_rows_and_text_that_spells_a_token(whisper, recordings):
    prepare = mmpre.transform(whisper, "train", root=recordings, bindings=["LANGUAGE = 'fr'", "TASK = 'translate'"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(whisper[3:])
    good = {"path": "1.wav", "text": "<|endoftext|>", "language": ""}
    tokens = tokenizer.convert_ids_to_tokens([int(each) for each in prepare(good)["labels"] if each >= 0])
    assert tokens == ["<|fr|>", "<|translate|>", "<|notimestamps|>", *"<|endoftext|>", "<|endoftext|>"]
    for change, message in [
        ({"path": "3.wav"}, "lasts 3.* more than the window of 2"),
        ({"text": "a" * 61}, "takes 65 tokens, more than the 64 allowed"),
        ({"text": ""}, "has no transcript.*ALLOW_EMPTY"),
        ({"language": "Klingon"}, "language is 'Klingon'"),
    ]:
        with pytest.raises(mmpre.DataError, match=message):
            prepare(good | change)


def test_wav2vec2_gets_trimmed_samples_and_no_mask(wav2vec2, recordings):
    rows = [{"path": "1.wav", "text": "It\u2019s all, well."}, {"path": "0.5.wav", "text": "a"}]
    ours = mmpre.torch.model_inputs(next(mmpre.load(wav2vec2, "test", manifest=rows, root=recordings, batch_size=2)))
    processor = transformers.AutoProcessor.from_pretrained(wav2vec2[3:])
    each = [processor(audio=signal(seconds), sampling_rate=RATE) for seconds in (1, 0.5)]
    theirs = processor.feature_extractor.pad(
        [{"input_values": one.input_values[0]} for one in each], return_tensors="pt"
    )
    text = processor.tokenizer(["IT'S ALL WELL", "A"], padding=True, return_tensors="pt")
    theirs["labels"] = text.input_ids.masked_fill(text.attention_mask == 0, -100)
    torch.testing.assert_close(ours, dict(theirs), atol=TOLERANCE, rtol=0)
    assert transformers.Wav2Vec2ForCTC.from_pretrained(wav2vec2[3:])(**ours).loss.isfinite()


def test_parity_passes_and_notices_a_change(whisper, recordings, capsys):
    row = {"audio_filepath": "3.wav", "offset": 0.75, "duration": 1.5, "text": "Hi", "lang": "en"}
    (recordings / "nemo.jsonl").write_text(json.dumps(row))
    command = ["check", whisper, "--manifest", str(recordings / "nemo.jsonl"), "--parity"]
    assert main(command) == 0
    assert main([*command, "--gin", "mel_spectrogram.max_hz = 7900"]) == 1
    assert capsys.readouterr().out.count("DIFFERS") == 1


@pytest.mark.parametrize(
    ("model", "head", "settings", "message"),
    [
        ("whisper", "WhisperModel", {"dither": 0.1}, "sets dither = 0.1"),
        ("wav2vec2", "Wav2Vec2Model", {"padding_side": "left"}, 'sets padding_side = "left"'),
        ("wav2vec2", "Wav2Vec2ForAudioFrameClassification", {}, "a label for each frame"),
        ("moonshine", "MoonshineModel", {"feature_extractor_type": "Wav2Vec2FeatureExtractor"}, "a moonshine model"),
        ("clap", "ClapModel", {"feature_extractor_type": "ClapFeatureExtractor"}, "Supported: .*ASTFeatureExtractor"),
    ],
)
def test_what_is_not_implemented_is_refused(tmp_path, model, head, settings, message):
    with pytest.raises(mmpre.ConfigError, match=message):
        recipe_text(write_settings(tmp_path, model, head, settings))


def test_a_multi_label_head_gets_multi_hot_labels(tmp_path, recordings):
    config = {"problem_type": "multi_label_classification", "id2label": {0: "rain", 1: "dog", 2: "wind"}}
    name = write_settings(tmp_path, *speech_samples.RECORDED["ast"][:3], **config)
    example = mmpre.transform(name, root=recordings, labels=name)({"path": "1.wav", "label": ["wind", "rain"]})
    np.testing.assert_array_equal(example["labels"], np.float32([1, 0, 1]), strict=True)
