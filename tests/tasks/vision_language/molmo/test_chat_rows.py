import base64
import io
import json

import numpy as np
from PIL import Image

import mmpre
from mmpre.cli.main import main
from mmpre.ops.text.vocabularies import build_vocabulary, write_byte_tokenizer
from tests.manifest_samples import json_lines, write


def prepare(folder):
    image = io.BytesIO()
    Image.new("RGB", (12, 9), "blue").save(image, "PNG")
    write(folder, "a.png", image.getvalue())
    embedded = {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"},
    }
    rows = [
        {"images": ["a.png"], "messages": ["<image>Q", "A <image> <|image|>"], "source": "web"},
        {"messages": [{"role": "user", "content": [embedded, "Q"]}, "Blue."]},
        {"messages": ["2+2?", {"role": "assistant", "content": "Five.", "loss": False}, "Again.", "Four."]},
        {"text": "Once upon a time"},
        {"videos": ["a.mp4"], "messages": ["<video>What happens?", "It brightens."]},
    ]
    tokenizer = str(write_byte_tokenizer(folder / "bytes.json"))
    bindings = [f"TOKENIZER = {tokenizer!r}", "SEQUENCE_LENGTH = 200", "crop_layout.crop_size = 16"]
    bindings += ["crop_layout.patch_size = 2", "crop_layout.margins = (2, 2)", "crop_layout.max_crops = 1"]
    return write(folder, "rows.jsonl", json_lines(*rows)), bindings, build_vocabulary(tokenizer)


def test_what_a_stream_trains_on(tmp_path):
    manifest, bindings, vocabulary = prepare(tmp_path)
    [batch] = mmpre.load(
        "molmo", split="validation", manifest=manifest, bindings=bindings, batch_size=5, on_error="skip", threads=1
    )
    assert batch["valid"].tolist() == [True, True, True, True, False]
    trained = [tokens[losses > 0] for tokens, losses in zip(batch["target_tokens"], batch["loss_masks"], strict=True)]
    assert [vocabulary.decode(tokens) for tokens in trained[:4]] == [
        " A <image> <|image|>",
        " Blue.",
        " Four.",
        " Once upon a time",
    ]
    np.testing.assert_array_equal(batch["images"][0], batch["images"][1])


def test_check_shows_the_columns_the_first_row_and_the_video(tmp_path, capsys):
    manifest, bindings, _ = prepare(tmp_path)
    words = ["check", "molmo", "--manifest", manifest, "--split", "train", *(f"--gin={each}" for each in bindings)]
    assert main([*words, "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["columns"] == {
        "used": ["images", "messages", "text", "videos"],
        "ignored": ["source"],
        "warnings": {},
    }
    assert report["first_row"]["text"]["messages"][0] == "<|image|>Q"
    [problem] = report["problems"]
    assert (problem["line"], "names the video 'a.mp4'" in problem["cause"]) == (5, True)
    main(words)
    printed = capsys.readouterr().out
    assert "columns used  images, messages, text, videos\nignored       source\nfirst row     id: " in printed
