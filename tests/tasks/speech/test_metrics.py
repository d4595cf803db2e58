import numpy as np
import pytest

from mmpre import ConfigError
from mmpre.metrics import word_error_rate


def test_edits_are_counted_over_all_the_words():
    said, written = ["the cat sat on the mat", "yes", "no"], ["cat sat in the the mat", "", "oh no no"]
    assert word_error_rate(said, written)["wer"] == 100 * (3 + 1 + 2) / 8
    assert word_error_rate(["kitten"], ["sitting"]) == {"wer": 100, "cer": 50}


def test_case_punctuation_and_special_tokens_do_not_count():
    assert word_error_rate(["<|en|>It\u2019s well-known, Straße."], [" its WELL known strasse"]) == {"wer": 0, "cer": 0}


def test_nothing_to_score():
    assert np.isnan(word_error_rate([""], ["a"])["wer"])
    with pytest.raises(ConfigError, match="one prediction for each target"):
        word_error_rate(["a"], [])
