import json

import pytest

from mmpre import ConfigError
from mmpre.tasks.speech.alphabets import build_alphabet


def test_labels_keep_their_double_letters_and_frames_merge_theirs():
    alphabet = build_alphabet(None)
    a, ell = alphabet.encode("al")
    assert alphabet.decode([a, ell, ell, -100]) == alphabet.decode([a, a, ell, 0, 0, ell, ell, 0]) == "all"
    assert alphabet.decode_tf(alphabet.encode_tf("it's all")).numpy() == b"it's all"


def test_an_alphabet_of_ones_own(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"|": 0, "É": 1, "T": 2, "[UNK]": 3, "[PAD]": 4}))
    alphabet = build_alphabet(str(tmp_path / "vocab.json"))
    for text in ("été, t!", "e\u0301te\u0301 \u2014 t"):
        assert alphabet.encode(alphabet.normalize(text)) == [1, 2, 1, 0, 2]
    assert alphabet.pad_id == 4 and alphabet.missing("T[PAD]") == [*"[PAD]"]


@pytest.mark.parametrize(("text", "message"), [("{", "Cannot read"), ("[1]", "one id"), ('{"a": 0}', "CTC's blank")])
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "vocab.json").write_text(text)
    with pytest.raises(ConfigError, match=message):
        build_alphabet(str(tmp_path / "vocab.json"))
