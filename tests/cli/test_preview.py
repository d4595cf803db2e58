import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import mmpre
from mmpre.cli.main import main
from mmpre.jobs.preview.samples import Sample
from mmpre.media.synthetic import write_video
from mmpre.ops.text.vocabularies import write_byte_tokenizer
from tests.pages import Page, embedded

ORANGE = (200, 120, 40)
MARKUP = "<script>alert('x')</script> & <i>"
FILE_NAME = '<u class="x">.png'
SMALL_AV = ("probe_clip.short_side=32", "crop_or_zoom.size=32")
SMALL_CLIPS = ("SHORT_SIDE=32", "CROP_SIZE=32", "FRAMES=3")
# What H.264 and JPEG, one after the other, may do to a flat colour.
LOSSY = 6


@mmpre.step("tensor")
def add_preview_test_features(example):
    negative = -tf.cast(example["video"][0], tf.float32) * tf.range(32.0)[:, None]
    return {**example, "negative": negative, "remark": tf.constant(MARKUP), "broken": tf.fill([9], np.nan)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("preview")
    frames, sound = np.full((250, 32, 48, 3), ORANGE, np.uint8), np.zeros(160000)
    frames[100], sound[64000:64200] = 255, 0.8 * np.sin(np.arange(200))  # A flash and a click at 4 s.
    write_video(folder / "flash.mp4", frames, audio=sound)
    write_video(folder / "plain.mp4", frames[:80])
    (folder / "av.csv").write_text("path,offset_sec,vstart_sec\nflash.mp4,1.0,2.0\n")
    (folder / "clips.csv").write_text("path,label\nplain.mp4,<i>cat\nplain.mp4,dog\n")
    Image.new("RGB", (64, 32), ORANGE).save(folder / FILE_NAME)
    (folder / "merges.txt").write_text("t h\nth e</w>\n")
    write_byte_tokenizer(str(folder / "bytes.json"))
    return folder


def preview(folder, recipe, manifest, split, *bindings, examples=4, status=0):
    out = folder / "page.html"
    out.unlink(missing_ok=True)
    words = ["preview", recipe, "--manifest", folder / manifest, "--split", split, "--out", out, "--examples", examples]
    assert main([*map(str, words), *(f"--gin={binding}" for binding in bindings)]) == status
    page = Page(out)
    assert not page.find("script") and not page.find("u")
    return page


def write_rows(folder, *rows):
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "rows.jsonl"


def assert_orange(pixels):
    np.testing.assert_allclose(np.median(np.reshape(pixels, (-1, 3)), axis=0), ORANGE, atol=LOSSY)


@pytest.mark.parametrize(
    ("recipe", "manifest", "bindings"), [("av_pretrain", "av.csv", SMALL_AV), ("kinetics", "clips.csv", SMALL_CLIPS)]
)
def test_the_examples_are_those_of_load(folder, recipe, manifest, bindings):
    data = {"manifest": folder / manifest, "bindings": bindings, "seed": 3}
    examples = list(Sample(recipe, "train", count=4, **data))
    (batch,) = mmpre.load(recipe, "train", batch_size=len(examples), **data)
    slots = [slot.features for slots in examples for slot in slots]
    assert slots[0].keys() == batch.keys()
    for key, values in batch.items():
        np.testing.assert_array_equal([slot[key] for slot in slots], values)


def test_the_clip_plays_with_its_offset(folder):
    page = preview(folder, "av_sync", "av.csv", "test", *SMALL_AV)
    (clip,) = page.clips()
    frames = mmpre.media.read_frames(clip, range(120))
    flash_seconds = frames.mean(axis=(1, 2, 3)).argmax() / 25
    click_seconds = np.argmax(np.abs(mmpre.media.read_audio(clip)) > 0.3) / 16000
    assert flash_seconds - click_seconds == pytest.approx(1.0, abs=0.003)
    assert_orange(frames)
    assert page.texts_of("offset") == ["offset +1.00 s: the audio comes early"]
    assert "[1, 14, 16, 3, 32, 32]\nfloat16" in page.text and "preview_" not in page.text


def test_spectrograms_stand_upright_whatever_their_layout(folder):
    spectrograms = np.array(preview(folder, "av_pretrain", "av.csv", "val", *SMALL_AV).pictures()[1::2])
    assert spectrograms.shape == (14, 128, 66, 3)
    assert spectrograms[:, :, :60].mean(axis=(1, 2, 3)).argmax() == 5  # 4 s lies in the sixth, as they start at 0.52 s.


def test_a_recipe_without_segments_or_a_spectrogram(folder):
    plan = "recipe.plan=[@probe_clip, @crop_or_zoom, @crop_without_offset]"
    page = preview(
        folder, "av_sync", "av.csv", "test", *SMALL_AV, plan, "recipe.tensor=[]", "recipe.outputs=['video', 'audio']"
    )
    assert page.texts_of("offset") == ["in sync"]
    assert mmpre.media.probe(page.clips()[-1]).has_audio


def test_repeats_show_their_soft_targets_by_name(folder):
    page = preview(folder, "ssv2", "clips.csv", "train", *SMALL_CLIPS, examples=1)
    assert len(page.find("article")) == 1 and "video, repeat 2 of 2" in page.text
    assert {"<i>cat ", "dog "} <= set(page.texts_of("share"))


@pytest.mark.parametrize("layout", ["cthw", "tchw", "thwc"])
def test_views_are_unnormalised_by_the_recipes_own_settings(folder, layout):
    own = ("MEAN=(0.1, 0.9, 0.3)", "STD=(2, 0.1, 0.5)", f"finish_video.layout='{layout}'")
    page = preview(folder, "ssv2", "clips.csv", "test", *SMALL_CLIPS, *own, examples=1)
    assert "view 2, crop 3" in page.text and len(page.pictures()) == 6 * 3
    assert_orange(page.pictures())


def test_hidden_patches_and_their_targets(folder):
    page = preview(folder, "cwm", "clips.csv", "val", "CROP_SIZE=32", "mask_patches.ratio=0.75", examples=1)
    shown = (np.array(page.pictures())[:, 4::8, 4::8, 0] > 150).reshape(3, 3, 16)
    assert shown.sum(axis=-1).tolist() == [[16, 16, 16], [16, 16, 4], [0, 0, 12]]
    assert (shown[1] ^ shown[2]).all()


@pytest.mark.parametrize("pack", [(), ("recipe.pack=@pack_sequences", "recipe.pack_window=2")])
def test_conversations_show_loss_subsegments_and_crops(folder, pack):
    rows = [{"path": FILE_NAME, "caption": [MARKUP, "é"]}, {"messages": ["Two and two?", "Four."]}]
    tokenizer = f"TOKENIZER='{folder / 'bytes.json'}'"
    page = preview(folder, "molmo", write_rows(folder, *rows), "train", tokenizer, *pack, examples=1 if pack else 2)
    assert sorted(page.texts_of("loss")) == [f" {MARKUP}", " Four.", " é"]
    assert FILE_NAME in page.text and "subsegment 10000" in page.text and "subsegment 2" in page.text
    assert ("Example 1: " in page.text) == bool(pack)
    whole, *local = page.pictures()
    assert_orange(whole[100:236])
    assert whole[:70].max() <= LOSSY and f"local, 1 x {len(local)}" in page.text


def test_boxes_and_masks_lie_on_their_objects(folder):
    box = {
        "id": 1,
        "image_id": 1,
        "category_id": 7,
        "bbox": [0, 0, 32, 32],
        "segmentation": [[0, 0, 32, 0, 32, 32, 0, 32]],
    }
    image = {"id": 1, "file_name": FILE_NAME, "height": 32, "width": 64}
    document = {"images": [image], "annotations": [box], "categories": [{"id": 7, "name": MARKUP}]}
    (folder / "instances.json").write_text(json.dumps(document))
    page = preview(folder, "image_boxes", "instances.json", "val", "IMAGE_SIZE=128")
    (rect,) = page.find("rect")
    assert [rect[key] for key in ("x", "y", "width", "height")] == ["0", "32", "64", "64"] and MARKUP in page.text
    drawn = mmpre.media.read_image(embedded(page.find("image")[0]["href"]))
    assert_orange(drawn[40:90, 70:120])
    assert drawn[64, 32, 2] > ORANGE[2] + 50


@pytest.mark.parametrize(("split", "sentences"), [("train", 1), ("val", 1), ("test", 2)])
def test_the_referred_mask_and_its_sentences(folder, split, sentences):
    row = {"path": FILE_NAME, "sentence": ["the left", "the left half"], "segmentation": [[0, 0, 32, 0, 32, 32, 0, 32]]}
    settings = (f"TOKENIZER='clip-{folder / 'merges.txt'}'", "decode_letterboxed.size=128")
    page = preview(folder, "refcoco", write_rows(folder, row), split, *settings)
    plain, marked = page.pictures()
    assert_orange(plain[40:90])
    assert (marked[[64, 64, 16], [32, 96, 32], 0] > 160).tolist() == [True, False, False]
    assert len(page.find("blockquote")) == page.text.count("the left") == sentences


def test_a_users_own_steps_and_features(folder):
    (folder / "own.gin").write_text(
        "recipe.source = @read_clips\n"
        "recipe.plan = [@probe_clip, @sample_sparse, @crop_frames]\n"
        "recipe.decode = @decode_clip\n"
        "recipe.tensor = [@add_preview_test_features, @video_to_unit, @normalize_video, @permute_streams]\n"
        "recipe.outputs = ['video', 'negative', 'remark', 'broken']\n"
        "sample_sparse.length = 3\ncrop_frames.size = (31, 32)\npermute_streams.video = 't h w c -> w c h t'\n"
    )
    page = preview(folder, str(folder / "own.gin"), "clips.csv", "val", examples=1)
    *frames, negative = page.pictures()
    assert np.shape(frames) == (3, 31, 32, 3)
    assert_orange(frames)
    assert negative[:, 0, 0].min() > 240 and negative[:, -1, 0].max() < 20
    assert MARKUP in page.text and "broken\n[1, 9]\nfloat32\nnan" in page.text


def test_a_mixture_names_each_examples_member(folder):
    manifests = {"pets": str(folder / "clips.csv"), "zoo": str(folder / "clips.csv")}
    bindings = [f"--gin={binding}" for binding in (*SMALL_CLIPS, f"MANIFEST={manifests}")]
    assert main(["preview", "ssv2", "--split=val", f"--out={folder / 'page.html'}", *bindings]) == 0
    text = Page(folder / "page.html").text
    assert text.count("member \npets") == text.count("member \nzoo") == 2


def test_bad_rows_are_listed_and_later_rows_take_their_place(folder):
    manifest = write_rows(folder, {"path": "<u>gone.mp4"}, {"path": "plain.mp4"}, {"path": "flash.mp4"})
    page = preview(folder, "ssv2", manifest, "val", *SMALL_CLIPS, examples=2)
    assert len(page.find("article")) == 2
    assert "<u>gone.mp4\nis missing" in page.text and "rows.jsonl:1)" in page.text


def test_only_bad_rows_give_a_page_of_causes_and_status_1(folder, capsys):
    manifest = write_rows(folder, *({"path": f"gone{number}.mp4"} for number in range(100)))
    page = preview(folder, "ssv2", manifest, "val", *SMALL_CLIPS, status=1)
    assert len(page.find("li")) == 21 and "20 of the last 20 rows were bad" in page.text
    assert "Every row that was read is bad" in capsys.readouterr().err


def test_it_never_writes_over_a_file_that_is_no_page(folder, capsys):
    manifest = str(folder / "clips.csv")
    assert main(["preview", "ssv2", "--manifest", manifest, "--out", manifest]) == 2
    assert "ends in .html" in capsys.readouterr().err
