import gzip
import json
import pickle

import huggingface_hub.constants
import pytest
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.ops.text import vocabularies

MERGES = ["t h", "th e</w>", "a a", "aa aa", "c a", "ca t</w>"]
TEXT = "#version: 0.2\n" + "\n".join(MERGES) + "\n"
THE, CAT = 513, 517


def clip_vocabulary(path):
    return vocabularies.build_vocabulary(f"clip-{path}")


@pytest.fixture
def vocabulary(tmp_path):
    (tmp_path / "merges.txt").write_text(TEXT)
    return clip_vocabulary(tmp_path / "merges.txt")


def test_ids_follow_the_merges_and_text_is_cleaned(vocabulary):
    assert (vocabulary.pad_id, vocabulary.bos_id, vocabulary.eos_id, vocabulary.vocab_size) == (0, 518, 519, 520)
    assert vocabulary.encode(" The\n CAT ") == [THE, CAT]
    assert vocabulary.encode("cafÃ© &amp;amp; it\u2019s") == vocabulary.encode("café & it's")
    assert vocabulary.decode([518, *vocabulary.encode("The café 猫"), 519, 0, 0]) == "the café 猫"


def test_earlier_merges_go_first_from_the_left(vocabulary):
    assert vocabulary.encode("a" * 8) == [515, 514, 64, 320]  # aaaa aa a a</w>


def test_spelt_start_and_end_tokens_stay_text(vocabulary):
    ids = vocabulary.encode("<|startoftext|>the<|endoftext|> cat")
    assert vocabulary.decode(ids) == "<| startoftext |> the <| endoftext |> cat"


def test_changed_merges_are_read_again(vocabulary, tmp_path):
    (tmp_path / "merges.txt").write_text(TEXT.replace("c a\nca t", "c u\ncu t"))
    changed = clip_vocabulary(tmp_path / "merges.txt")
    assert changed.encode("cut") == vocabulary.encode("cat") == [CAT]
    assert changed.fingerprint != vocabulary.fingerprint


def test_it_runs_in_a_graph(vocabulary):
    texts = tf.data.Dataset.from_tensor_slices(["the cat", ""])
    assert [ids.tolist() for ids in texts.map(vocabulary.encode_tf).as_numpy_iterator()] == [[THE, CAT], []]
    assert vocabulary.encode_tf(tf.constant(["the cat", "", "cat"])).to_list() == [[THE, CAT], [], [CAT]]
    assert vocabulary.decode_tf(tf.constant([THE, CAT, 519, 0])) == b"the cat"
    assert vocabulary.decode_tf(tf.constant([[THE, CAT], [CAT, 519]])).numpy().tolist() == [b"the cat", b"cat"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bpe_simple_vocab_16e6.txt.gz", gzip.compress(b'"bpe_simple_vocab_16e6.txt' + TEXT.encode(), mtime=0)),
        ("merges.txt", "\r\n".join(MERGES).encode()),
        ("tokenizer.json", json.dumps({"model": {"merges": [merge.split() for merge in MERGES]}}).encode()),
    ],
    ids=["gzip", "headless", "json"],
)
def test_files_and_folders_give_the_same_vocabulary(vocabulary, tmp_path, name, content):
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy" / name).write_bytes(content)
    assert clip_vocabulary(tmp_path / "copy") == clip_vocabulary(tmp_path / "copy" / name) == vocabulary
    assert pickle.loads(pickle.dumps(vocabulary)).encode("cat") == [CAT]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "not CLIP's merges"),
        (b"one two three", "not a merge"),
        (b"\xff\xfe", "can't decode"),
        (gzip.compress(TEXT.encode(), mtime=0)[:20], "ended before"),
    ],
    ids=["missing", "empty", "prose", "binary", "truncated"],
)
def test_merges_that_cannot_be_loaded_get_one_line(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(ConfigError, match=f"^Cannot load CLIP's tokenizer from .*file: .*{cause}.*clip-PATH.*$"):
        clip_vocabulary(tmp_path / "file")


def test_the_published_merges_being_out_of_reach_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(vocabularies, "_load", vocabularies._load.__wrapped__)
    with pytest.raises(ConfigError, match=r"^Cannot load .*openai/clip.*could not be downloaded.*hf-NAME.*$"):
        vocabularies.build_vocabulary("clip")
