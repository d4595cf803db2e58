import json
import logging

import gin
import numpy as np
import pytest
import seqio
import tensorflow as tf
from PIL import Image

import mmpre
from mmpre.ops.text.vocabularies import build_vocabulary, write_byte_tokenizer
from mmpre.tasks.vision_language import MolmoFeatureConverter

TINY = ["crop_layout.crop_size = 16", "crop_layout.patch_size = 2", "crop_layout.margins = (2, 2)"]
TINY += ["crop_layout.max_crops = 4", "MAX_IMAGES = 2", "SEQUENCE_LENGTH = 400"]
PACK = "recipe.pack = @pack_sequences"
SIZES = [(30, 47), (41, 22), (7, 9), (20, 20)]
ROWS = [
    {"path": "0.png", "caption": "A kite."},
    {"path": "1.png", "question": "Colour?", "answer": ["Red", "Dark red"]},
    {"messages": ["Two and two?", "Four.", "Sure?", "Yes."], "weight": 0.5},
    {"path": ["2.png", "3.png"], "messages": ["Is <|image|> like <|image|>?", "No."]},
    {"path": "3.png", "question": ["Who?", "Where?"], "answer": ["Ann", "Home"]},
    {"path": "2.png", "question": ["Who?", "Why?"], "answer": [["Bo", "Al"], ["Fun"]]},
]


@pytest.fixture
def folder(tmp_path):
    random = np.random.default_rng(0)
    for number, size in enumerate(SIZES):
        Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)).save(tmp_path / f"{number}.png")
    # Its header is whole, so it fails only when it is decoded.
    (tmp_path / "cut.png").write_bytes((tmp_path / "0.png").read_bytes()[:900])
    write_byte_tokenizer(tmp_path / "bytes.json")
    return tmp_path


def write_rows(folder, rows):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "rows.jsonl"


def load(folder, rows, *bindings, split="validation", **options):
    bindings = [f"TOKENIZER = '{folder / 'bytes.json'}'", *TINY, *bindings]
    options.setdefault("batch_size", len(rows))
    return mmpre.load("molmo", split=split, manifest=write_rows(folder, rows), bindings=bindings, threads=1, **options)


def spell(folder, tokens):
    return build_vocabulary(str(folder / "bytes.json")).decode(tokens, truncate_at_eos=False)


def test_none_one_or_several_images(folder):
    [batch] = load(folder, ROWS)
    assert batch["valid"].all()
    assert batch["images"].shape == (6, 10, 64, 12)
    assert (batch["image_input_idx"] != -1).any(axis=2).sum(axis=1).tolist() == [5, 4, 0, 7, 5, 2]
    np.testing.assert_array_equal(
        (batch["images"] == -1).all(axis=(2, 3)), (batch["image_input_idx"] == -1).all(axis=2)
    )
    answers = [
        spell(folder, row[loss > 0]) for row, loss in zip(batch["target_tokens"], batch["loss_masks"], strict=True)
    ]
    assert answers == [" A kite.", " Red Dark red", " Four. Yes.", " No.", " Ann Home", " Bo Al Fun"]
    patch = build_vocabulary(str(folder / "bytes.json")).image_token_ids.patch
    for inputs, places in zip(batch["input_tokens"], batch["image_input_idx"], strict=True):
        np.testing.assert_array_equal(np.sort(places[places >= 0]), np.flatnonzero(inputs == patch))
    # In the published layout, each image's masks move up by one row.
    assert np.flatnonzero(batch["image_masks"][3, :, 0] == -1).tolist() == [1, 6, 7, 8, 9]


def test_inference_inputs_end_in_the_prompt(folder):
    [batch] = load(folder, [ROWS[0], {"path": "1.png", "question": "Why?"}], "INFERENCE = True", split="test")
    prompts = [spell(folder, inputs).rpartition("<im_end>")[2] for inputs in batch["input_tokens"]]
    assert prompts == [" User: Describe this image. Assistant:", " User: Why? Assistant:"]
    assert not (batch["loss_masks"] > 0).any()
    np.testing.assert_array_equal(batch["sequence_ids"] == 0, batch["input_tokens"] >= 0)


def test_exif_orientation_is_followed(folder):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(folder / "0.png").transpose(Image.Transpose.ROTATE_90).save(folder / "turned.png", exif=exif)
    [batch] = load(folder, [ROWS[0], {**ROWS[0], "path": "turned.png"}])
    np.testing.assert_array_equal(*batch["images"])


@pytest.mark.parametrize(("bindings", "colour"), [([], "white"), (["decode_crops.alpha = 'drop'"], "black")])
def test_transparency(folder, bindings, colour):
    Image.new("RGBA", (20, 20)).save(folder / "clear.png")
    Image.new("RGB", (20, 20), colour).save(folder / "plain.png")
    [batch] = load(folder, [{**ROWS[0], "path": name} for name in ("clear.png", "plain.png")], *bindings)
    assert batch["valid"].all()
    np.testing.assert_array_equal(*batch["images"])


def test_bad_rows_are_named_and_long_answers_are_cut(folder, caplog):
    causes = {
        "absent.png": {"path": "absent.png", "caption": "a"},
        "cut.png": {"path": "cut.png", "caption": "a"},
        "need 15 crops, but there is room for 10": {"path": ["0.png"] * 3, "caption": "a"},
        "would cut an image": {"path": "0.png", "messages": ["x" * 380 + "<|image|>", "a"]},
        "but a sequence holds 400. Raise SEQUENCE_LENGTH": {"messages": ["x" * 500, "a"]},
        "would cut its prompt": {"messages": ["x" * 500]},
        "2, is not that of its images, 1": {"path": "0.png", "messages": ["<|image|><|image|>", "a"]},
    }
    with caplog.at_level(logging.WARNING, "mmpre"):
        [batch] = load(folder, [*causes.values(), {"messages": ["q", "x" * 500]}], on_error="skip")
    assert batch["valid"].tolist() == [False] * 7 + [True]
    assert batch["cut_tokens"][-1] == len(" User: q Assistant: ") + 500 + 1 - 400
    for line, (cause, message) in enumerate(zip(causes, caplog.messages, strict=True), 1):
        assert cause in message
        assert f"rows.jsonl:{line}" in message


def test_a_state_belongs_to_its_layout_and_tokenizer(folder):
    state = load(folder, ROWS).state()
    for binding in ("crop_layout.mask_layout = 'aligned'", "molmo_tokenizer.eos_id = 0"):
        with pytest.raises(mmpre.ConfigError, match="state"):
            load(folder, ROWS, binding, state=state)


def test_the_tokenizer_is_loaded_only_to_build_a_stream(folder, monkeypatch):
    binding = f"TOKENIZER = 'hf-{folder}/absent'"
    with pytest.raises(mmpre.ConfigError, match=r"Cannot load the tokenizer .*absent.*TOKENIZER='hf-NAME'"):
        load(folder, ROWS, binding)
    monkeypatch.setattr(gin.config, "_CONFIG", {})
    gin.parse_config(binding)
    assert "input_tokens" in seqio.get_mixture_or_task("molmo").output_features


def test_a_wrong_order_fails_when_built(folder):
    with pytest.raises(mmpre.ConfigError, match="must come after probe_images"):
        load(folder, ROWS, "recipe.plan = [@tokenize_conversation, @probe_images]")


def test_seqio_gives_the_same_features(folder, monkeypatch):
    weighting = "shift_targets.weighting = 'root_subsegments'"
    [batch] = load(folder, ROWS, weighting, "SEQUENCE_LENGTH = 200", "fit_sequence.total_crops = 8")
    monkeypatch.setattr(gin.config, "_CONFIG", {})
    gin.parse_config([f"MANIFEST = '{folder}/rows.jsonl'", f"TOKENIZER = '{folder}/bytes.json'", *TINY, weighting])
    lengths = {"target_tokens": 200, "images": 8}
    dataset = seqio.get_dataset("molmo", lengths, MolmoFeatureConverter(), dataset_split="validation", batch_size=6)
    [through_seqio] = dataset.as_numpy_iterator()
    assert through_seqio.keys() == batch.keys()
    for key in batch.keys() - {"id"}:
        np.testing.assert_array_equal(through_seqio[key], batch[key], key)
    with pytest.raises(mmpre.ConfigError, match="200 long, not 100"):
        MolmoFeatureConverter()(dataset.unbatch(), {"target_tokens": 100})


def test_the_converter_finishes_unpadded_examples_like_the_recipe(folder):
    rows = [*ROWS[1:], {"path": "0.png", "caption": ["Short.", "x" * 60, "Cut off."]}]
    [expected] = load(folder, rows, "shift_targets.weighting = 'subsegments'", "SEQUENCE_LENGTH = 160")
    keys = list(MolmoFeatureConverter.TASK_FEATURES)
    unshifted = load(folder, rows, "recipe.tensor = []", f"recipe.outputs = {keys}").dataset.unbatch()

    def unpad(example):
        tokens, crops = example["target_tokens"] >= 0, example["image_input_idx"][:, 0] != -1
        return {key: example[key][crops if "image" in key else tokens] for key in keys} | {"metadata/n": example["row"]}

    converter = MolmoFeatureConverter(build_vocabulary(str(folder / "bytes.json")), weighting="subsegments")
    [batch] = converter(unshifted.map(unpad), {"target_tokens": 160, "images": 10}).batch(6).as_numpy_iterator()
    assert expected["cut_tokens"].any()
    assert batch["metadata/n"].tolist() == list(range(6))
    for key in MolmoFeatureConverter.MODEL_FEATURES:
        np.testing.assert_array_equal(batch[key], expected[key], key)
    with pytest.raises(tf.errors.InvalidArgumentError, match="need 7 crops, but there is room for 6"):
        list(converter(unshifted.map(unpad), {"target_tokens": 400, "images": 6}))


def token_losses(batch):
    """Each token's weighted loss under a tiny, fixed transformer that reads every feature the way Molmo does."""
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    words, positions = torch.nn.Embedding(264, 16), torch.nn.Embedding(400, 16)
    vision, head = torch.nn.Linear(4 * 13, 16), torch.nn.Linear(16, 264)
    layers = [torch.nn.TransformerEncoderLayer(16, 1, 32, dropout=0, batch_first=True) for _ in range(2)]
    given = {key: torch.tensor(value) for key, value in batch.items() if value.dtype.kind in "if"}
    hidden = words(given["input_tokens"].clamp(min=0)) + positions(given["position_ids"])
    patches = torch.cat([given["images"], given["image_masks"][..., None]], -1)
    cells = patches.unflatten(2, (4, 2, 4, 2)).transpose(3, 4).reshape(*given["image_input_idx"].shape, -1)
    used = given["image_input_idx"] >= 0
    hidden = hidden.index_put(
        (used.nonzero()[:, 0], given["image_input_idx"][used]), vision(cells[used]), accumulate=True
    )
    sequence, subsegment = given["sequence_ids"], given["subsegment_ids"]
    allowed = ((sequence[:, :, None] == sequence[:, None]) & (subsegment[:, :, None] <= subsegment[:, None])).tril()
    for layer in layers:
        hidden = layer(hidden, src_mask=~allowed)
    targets = given["target_tokens"].clamp(min=0).long()
    losses = torch.nn.functional.cross_entropy(head(hidden).transpose(1, 2), targets, reduction="none")
    return (losses * given["loss_masks"].clamp(min=0)).detach().numpy()


def test_a_packed_example_has_the_loss_that_it_has_alone(folder):
    weighting = "shift_targets.weighting = 'root_subsegments'"
    alone = token_losses(next(load(folder, ROWS, weighting))).sum(axis=1)
    batch = next(load(folder, ROWS, weighting, PACK, "recipe.pack_window = 12", split="train", batch_size=4))
    assert batch["packed_valid"].sum(axis=1).min() > 1
    assert set(batch["packed_row"][batch["packed_valid"]]) == set(range(6))
    for losses, sequence_ids, rows in zip(token_losses(batch), batch["sequence_ids"], batch["packed_row"], strict=True):
        for number, row in enumerate(rows[rows >= 0]):
            # Float32 sums over another length differ in their last digits.
            assert losses[sequence_ids == number].sum() == pytest.approx(alone[row], rel=1e-5)


def test_packing_wastes_little_loses_nothing_and_resumes(folder):
    lengths = np.random.default_rng(0).integers(5, 200, 128)
    rows = [{"id": f"n{n}", "path": f"{n % 4}.png", "caption": "x" * length} for n, length in enumerate(lengths)]
    options = {"split": "train", "batch_size": 1}
    stream, seen, padding = load(folder, rows, PACK, "recipe.pack_window = 128", **options), [], []
    while len(seen) < len(rows):
        batch = next(stream)
        seen += batch["packed_id"][batch["packed_valid"]].tolist()
        padding.append((batch["target_tokens"] < 0).mean())
    assert sorted(seen) == sorted(row["id"] for row in rows)
    assert np.mean(padding) < 0.1
    resumed = load(folder, rows, PACK, "recipe.pack_window = 128", state=stream.state(), **options)
    np.testing.assert_equal(next(resumed), next(stream))


def test_a_bad_example_costs_a_packed_sequence_only_itself(folder, caplog):
    rows = [ROWS[0], {"path": "cut.png", "caption": "Lost."}, {"messages": ["q", "x" * 500]}, ROWS[2]]
    with caplog.at_level(logging.WARNING, "mmpre"):
        batch = next(load(folder, rows, PACK, "recipe.pack_window = 4", split="train", batch_size=1))
    assert batch["valid"].all()
    assert dict(zip(batch["packed_row"][0, :3], batch["packed_valid"][0, :3], strict=True)) == {0: 1, 1: 0, 3: 1}
    assert sorted(spell(folder, batch["target_tokens"][batch["loss_masks"] > 0]).split()) == sorted(
        ["A", "kite.", "Four.", "Yes."]
    )
    assert any("cut.png" in message and "row 1 " in message for message in caplog.messages)
    assert any("a sequence holds 400" in message and "rows.jsonl:3" in message for message in caplog.messages)


def test_a_sequence_with_no_example_left_is_not_valid(folder):
    rows = [{"path": "cut.png", "caption": "Lost."}] * 2
    stream = load(folder, rows, PACK, "recipe.pack_window = 2", split="train", batch_size=1)
    assert not next(stream)["valid"].any()
    assert stream.skipped == 2


def test_coco_captions_at_full_size(shared, folder):
    manifest = shared / "media/coco/annotations/captions_val2017.json"
    bindings = [f"TOKENIZER = '{folder / 'bytes.json'}'"]
    batch = next(mmpre.load("molmo", split="validation", manifest=manifest, bindings=bindings, batch_size=2))
    assert batch["valid"].all()
    assert (batch["images"].shape, batch["input_tokens"].shape) == ((2, 13, 576, 588), (2, 2304))
    assert len(np.unique(batch["subsegment_ids"][0][batch["loss_masks"][0] > 0])) >= 5
