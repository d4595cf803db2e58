"""Every job on recipes that no built-in family has: audio alone, images, and several decoded features."""

import io
import json
import wave

import numpy as np
import pytest
from PIL import Image

import mmpre
from mmpre.cli.main import main
from mmpre.media.synthetic import write_video
from tests.clips import TINY_AV, assert_same_batches, command
from tests.pages import Page, embedded

RATE = 8000
TONE = 0.5 * np.sin(np.arange(2 * RATE) * 2 * np.pi * 440 / RATE)
GREEN, ORANGE = (30, 160, 60), (200, 120, 40)
CAPTION = "A <b>long</b> caption, " * 5
RECIPES = {
    "audio": f"""
        recipe.source = @read_clips
        recipe.plan = [@probe_audio, @crop_audio]
        recipe.decode = @decode_audio
        recipe.tensor = [@own_peak, @mel_spectrogram, @log_audio]
        recipe.outputs = ["audio", "peak"]
        recipe.keep = ["caption"]
        probe_audio.sample_rate = {RATE}
        crop_audio.sample_rate = {RATE}
        crop_audio.seconds = 1.0
        mel_spectrogram.sample_rate = {RATE}
        mel_spectrogram.num_bands = 32
    """,
    "pairs": """
        recipe.source = @own_pairs
        recipe.plan = [@probe_clip, @sample_sparse, @crop_frames, @probe_image, @cover/crop_frames]
        recipe.decode = [@decode_clip, @decode_image]
        recipe.tensor = [@finish_video, @finish_image]
        recipe.outputs = ["video", "image"]
        probe_clip.column = "clip"
        probe_image.column = "cover"
        sample_sparse.length = 2
        crop_frames.size = 32
        cover/crop_frames.key = "image"
    """,
}


@mmpre.host_step("tensor", outputs={"peak": ((), "float32")})
def own_peak(example):
    return {"peak": np.abs(example["audio"]).max().round(1)}


@mmpre.source(video="clip", image="cover")
def own_pairs(manifest):
    return [{"id": "one", "clip": "film.mp4", "cover": "cover.png"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for name, samples in {"tone.wav": TONE, "hush.wav": 0 * TONE}.items():
        with wave.open(str(folder / name), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes((samples * 32767).astype("<i2").tobytes())
    frames = np.full((200, 32, 48, 3), ORANGE, np.uint8)
    write_video(folder / "film.mp4", frames[:50], audio=TONE, sample_rate=RATE)
    write_video(folder / "hush.mp4", frames, audio=np.zeros(8 * 16000))
    Image.new("RGB", (40, 40), GREEN).save(folder / "cover.png")
    rows = ["tone.wav,,", "tone.wav,0.5,1.7", "film.mp4,0.3,1.9", "hush.wav,,", "absent.wav,,"]
    lines = ["path,start_seconds,end_seconds,caption", *(f'{row},"{CAPTION}"' for row in rows)]
    (folder / "rows.csv").write_text("\n".join(lines))
    for name, text in RECIPES.items():
        (folder / f"{name}.gin").write_text("\n".join(line.strip() for line in text.splitlines()))
    return folder


def run(job, folder, recipe, *flags, split="test"):
    words = [job, folder / f"{recipe}.gin", "--manifest", folder / "rows.csv", "--split", split, *flags]
    return main(list(map(str, words)))


def load(folder, recipe, split="test", **options):
    return mmpre.load(folder / f"{recipe}.gin", split, batch_size=5, on_error="skip", drop_remainder=False, **options)


def problems(capsys):
    return [(each["line"], each["severity"], each["kind"]) for each in json.loads(capsys.readouterr().out)["problems"]]


def test_check_finds_bad_and_silent_audio(folder, capsys):
    assert run("check", folder, "audio", "--deep", "--json") == 1
    assert problems(capsys) == [(5, "warning", "silent_audio"), (6, "error", "missing")]


def test_silence_is_an_error_where_offsets_are_learnt(folder, capsys):
    (folder / "hush.csv").write_text("path\nhush.mp4\n")
    assert command("check", "av_sync", "--manifest", folder / "hush.csv", "--deep", "--json", bindings=TINY_AV) == 1
    assert problems(capsys) == [(2, "error", "silent_audio")]


def test_check_looks_at_every_column_of_files(folder, capsys):
    assert run("check", folder, "pairs", "--deep", "--json", split="train") == 0
    summary = json.loads(capsys.readouterr().out)["summary"]
    assert (summary["size"], summary["image_format"]) == ({"48x32": 1, "40x40": 1}, {"png": 1})


@pytest.mark.parametrize("media", ["original", "frames"])
def test_a_cache_of_audio_gives_the_same_batches(folder, tmp_path, media):
    assert run("cache", folder, "audio", "--out", tmp_path, "--media", media, "--on_error=skip") == 0
    assert_same_batches(load(folder, "audio", cache_dir=tmp_path), load(folder, "audio", manifest=folder / "rows.csv"))


def test_a_frames_cache_smaller_than_the_crop_warns_when_written_and_read(folder, tmp_path, capsys, caplog):
    (folder / "film.csv").write_text("path,label\nfilm.mp4,0\n")
    bindings = ["SHORT_SIDE=32", "CROP_SIZE=32", "FRAMES=2"]
    for side, warnings in [(32, 0), (16, 1)]:
        flags = ["--out", tmp_path / str(side), "--media=frames", f"--short_side={side}"]
        assert command("cache", "ssv2", "--manifest", folder / "film.csv", *flags, bindings=bindings) == 0
        mmpre.load("ssv2", cache_dir=tmp_path / str(side), bindings=bindings, batch_size=1)
        for text in (capsys.readouterr().err, caplog.text):
            assert text.count("Write the cache with --short_side 32 or more") == warnings


def test_a_cache_of_two_columns(folder, tmp_path):
    assert run("cache", folder, "pairs", "--out", tmp_path, split="train") == 0
    live = load(folder, "pairs", "train", manifest=folder / "rows.csv")
    assert_same_batches(load(folder, "pairs", "train", cache_dir=tmp_path), live)


def test_a_preview_of_audio_plays_it_and_shows_its_text_and_values(folder):
    assert run("preview", folder, "audio", "--out", folder / "audio.html", "--examples=1") == 0
    page = Page(folder / "audio.html")
    with wave.open(io.BytesIO(embedded(page.find("audio")[0]["src"]))) as file:
        assert file.getframerate() == RATE
        played = np.frombuffer(file.readframes(2 * RATE), "<i2") / 32767
    np.testing.assert_allclose(played, TONE[RATE // 2 : -RATE // 2], atol=1e-4)  # Twice rounded to 16 bits.
    assert page.pictures()[0].shape[0] == 32
    assert CAPTION.strip() in page.text and "peak \n0.5" in page.text


def test_a_preview_undoes_each_features_own_normalisation(folder):
    assert run("preview", folder, "pairs", "--out", folder / "pairs.html", split="train") == 0
    colors = [np.median(image, axis=(0, 1)) for image in Page(folder / "pairs.html").pictures()]
    np.testing.assert_allclose(colors, [ORANGE, ORANGE, GREEN], atol=6)  # H.264 and JPEG.


def test_a_profile_of_audio_names_its_steps(folder, capsys):
    assert run("profile", folder, "audio", "--seconds=0.1", "--batch_size=2", "--json") == 0
    stages = json.loads(capsys.readouterr().out)["stages"]
    assert stages["plan"]["steps"]["probe_audio"] > 0 and stages["tensor"]["steps"]["own_peak"] > 0
