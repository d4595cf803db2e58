import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
import tokenizers

from mmpre.errors import ConfigError
from mmpre.ops.text.vocabularies import IMAGE_TOKENS, build_vocabulary, vocabulary_from, write_byte_tokenizer
from mmpre.tasks.vision_language.molmo.conversation_tokens import ConversationEncoder

TEXT = "What is here? <|image|> Two cups"


@pytest.fixture
def byte_vocabulary(tmp_path):
    return build_vocabulary(write_byte_tokenizer(tmp_path / "bytes.json"))


def download(repository, file):
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(repository, file)
    except Exception as error:
        pytest.skip(f"{repository} cannot be fetched: {error}")


def hugging_face_folder(folder, tokenizer_class):
    """A byte-level tokenizer of 257 tokens with an EOS, but no BOS and no image tokens."""
    alphabet = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({token: i for i, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": tokenizer_class, "eos_token": "<|endoftext|>", "bos_token": None}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return f"hf-{folder}"


def test_byte_tokenizer_round_trips_any_text(byte_vocabulary):
    text = "naïve 猫\n <|image|>!"
    ids = byte_vocabulary.encode(text)
    assert ids.count(byte_vocabulary.image_token_ids.placeholder) == 1
    assert byte_vocabulary.decode(ids) == text
    assert (byte_vocabulary.bos_id, byte_vocabulary.eos_id, byte_vocabulary.pad_id) == (1, 2, -1)


def test_decoding_stops_at_eos_and_skips_padding(byte_vocabulary):
    ids = [*byte_vocabulary.encode("a"), -1, 2, *byte_vocabulary.encode("b")]
    assert byte_vocabulary.decode(ids) == "a"
    assert byte_vocabulary.decode(tf.constant([1, *ids]), truncate_at_eos=False) == "ab"


def test_encodes_and_decodes_inside_a_graph(byte_vocabulary):
    texts = ["猫 sat", "", "b"]
    singly = tf.data.Dataset.from_tensor_slices(texts).map(byte_vocabulary.encode_tf)
    assert [ids.numpy().tolist() for ids in singly] == [byte_vocabulary.encode(text) for text in texts]
    assert [text.numpy().decode() for text in singly.map(byte_vocabulary.decode_tf)] == texts
    padded = byte_vocabulary.encode_tf(texts).to_tensor(-1)
    assert [text.decode() for text in byte_vocabulary.decode_tf(padded).numpy()] == texts


def test_cache_is_keyed_on_all_arguments(tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        write_byte_tokenizer(tmp_path / folder / "t")
    first = build_vocabulary("olmo-t", tokenizer_dir=str(tmp_path / "a"))
    assert build_vocabulary("olmo-t", tokenizer_dir=str(tmp_path / "a")) is first
    assert pickle.loads(pickle.dumps(first)) is first
    assert build_vocabulary("olmo-t", tokenizer_dir=str(tmp_path / "b")) is not first
    assert build_vocabulary("olmo-t", tokenizer_dir=str(tmp_path / "a"), eos_id=7).eos_id == 7


def test_description_outlives_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vocabulary = build_vocabulary(write_byte_tokenizer("here.json"))
    assert str(tmp_path / "here.json") in vocabulary.description
    assert vocabulary_from(vocabulary.description) is vocabulary


def test_folder_without_bos_uses_eos(tmp_path):
    name = hugging_face_folder(tmp_path, "PreTrainedTokenizerFast")
    vocabulary = build_vocabulary(name, pad_to="auto")
    assert (vocabulary.bos_id, vocabulary.eos_id) == (256, 256)
    assert list(vocabulary.image_token_ids) == [257, 258, 259, 260, 261]
    assert build_vocabulary(name, pad_to=300).image_token_ids.start == 300
    assert build_vocabulary(name, image_tokens=False).vocab_size == 257
    with pytest.raises(ConfigError, match="257 tokens, more than pad_to=200"):
        build_vocabulary(name, pad_to=200)


@pytest.mark.parametrize("name", ["hf-{}", "{}/tokenizer.json"])
def test_the_fingerprint_follows_content_and_options_but_not_the_folder(tmp_path, name):
    def build(folder, **options):
        return build_vocabulary(name.format(tmp_path / folder), image_tokens=False, **options)

    (tmp_path / "a").mkdir()
    hugging_face_folder(tmp_path / "a", "PreTrainedTokenizerFast")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    first = build("a")
    assert first.fingerprint == build("b").fingerprint != build("b", eos_id=7).fingerprint
    file = tmp_path / "a/tokenizer.json"
    file.write_text(file.read_text().replace('"x"', '"swap"').replace('"y"', '"x"').replace('"swap"', '"y"'))
    assert build("a").fingerprint != first.fingerprint
    assert build("a").encode("xy") == first.encode("yx") != first.encode("xy")
    with pytest.raises(ConfigError, match="differ from those that the pipeline was built with"):
        vocabulary_from(f" {first.description}")  # As in a worker, which has not loaded it yet.


@pytest.mark.parametrize("name", ["hf-{}", "{}/tokenizer.json"])
@pytest.mark.parametrize("model", ["BPE", "Unigram"])
def test_text_that_spells_a_special_token_stays_text(tmp_path, name, model):
    pieces = ["<unk>", "<s>", "</s>", "</", "s>", *"<>/s think"]
    hugging_face_folder(tmp_path, "PreTrainedTokenizerFast")
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    if model == "BPE":
        merges = [("<", "/"), ("s", ">"), ("</", "s>")]
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({p: i for i, p in enumerate(pieces)}, merges))
    else:
        tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0))
    tokenizer.add_special_tokens(["</s>", *IMAGE_TOKENS])
    tokenizer.add_tokens(["<think>", "  "])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    ids = build_vocabulary(name.format(tmp_path), eos_id=2).encode("</s><think>  <|image|>")
    assert [tokenizer.id_to_token(i) for i in ids] == ["</", "s>", *"<think>", "  ", "<|image|>"]


def test_auto_pads_qwen2(tmp_path, monkeypatch):
    monkeypatch.setattr("mmpre.ops.text.vocabularies._QWEN2_EMBEDDINGS", 400)
    vocabulary = build_vocabulary(hugging_face_folder(tmp_path, "Qwen2Tokenizer"), pad_to="auto")
    assert vocabulary.encode("<im_start><|image|>") == [400, 404]


def test_smollm2(tmp_path):
    path = download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    vocabulary = build_vocabulary("hf-HuggingFaceTB/SmolLM2-135M-Instruct", pad_to="auto")
    assert vocabulary.encode(TEXT) == [1780, 314, 1535, 47, 216, 49156, 5713, 12382]
    assert vocabulary.decode(vocabulary.encode(TEXT)) == TEXT
    assert vocabulary.encode("<|im_end|><|image|>") == [*vocabulary.encode("<|im_"), *vocabulary.encode("end|>"), 49156]
    copy = shutil.copytree(os.path.dirname(path), tmp_path / "copy")
    assert build_vocabulary(f"hf-{copy}").fingerprint == vocabulary.fingerprint


def test_sentencepiece_model_of_t5():
    path = download("google-t5/t5-small", "spiece.model")
    vocabulary = build_vocabulary(path, pad_to=32128)
    plain = sentencepiece.SentencePieceProcessor(model_file=path)
    assert list(vocabulary.image_token_ids) == list(range(32128, 32133))
    assert vocabulary.encode(TEXT) == [*plain.encode("What is here?"), 32132, *plain.encode("Two cups")]
    assert (vocabulary.bos_id, vocabulary.eos_id, vocabulary.adds_space) == (1, 1, True)
    assert vocabulary.encode("a|<EXTRA_TOKENS_0>|</s>") == plain.encode("a|<EXTRA_TOKENS_0>|</s>")
    # The piece only matches at a word's start, but a placeholder holds its image's place anywhere.
    tokens = ConversationEncoder(vocabulary, "none").encode("conversation", ["See:<|image|>"], images=1).tokens
    np.testing.assert_array_equal(tokens, [*plain.encode("See:"), 32132])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bert", "Unknown tokenizer 'bert'. Use 'hf:NAME'"),
        ("{}/absent.json", "no such file"),
        ("hf-{}/absent", "no such file or folder"),
        ("hf-{}/empty", "Cannot load the tokenizer"),
        ("{}/broken.json", "Cannot load the tokenizer"),
        ("{}/broken.model", "Cannot load the tokenizer"),
        ("{}/tokenizer.json", f"lacks the image tokens {IMAGE_TOKENS[0]}"),
    ],
)
def test_one_clear_error(tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    for file in ("broken.json", "broken.model"):
        (tmp_path / file).write_text("not a tokenizer")
    hugging_face_folder(tmp_path, "PreTrainedTokenizerFast")
    with pytest.raises(ConfigError, match=message) as caught:
        build_vocabulary(name.format(tmp_path))
    assert "\n" not in str(caught.value)


def test_offline_hub_gives_one_message_and_no_noise(tmp_path):
    script = """
import sys
from mmpre.startup import import_tensorflow
import_tensorflow()
from mmpre.ops.text.vocabularies import build_vocabulary
assert "transformers" not in sys.modules
try:
    build_vocabulary("hf-Qwen/Qwen2-7B")
except ValueError as error:
    print(error)
"""
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("Cannot load the tokenizer 'Qwen/Qwen2-7B'")
    assert "TOKENIZER='hf-NAME'" in result.stdout
    assert (result.stdout.count("\n"), result.stderr) == (1, "")
