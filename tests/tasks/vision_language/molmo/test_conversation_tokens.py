import numpy as np
import pytest

from mmpre.errors import DataError
from mmpre.ops.text.vocabularies import build_vocabulary, write_byte_tokenizer
from mmpre.tasks.vision_language.molmo.conversation_tokens import ConversationEncoder


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    return build_vocabulary(write_byte_tokenizer(tmp_path_factory.mktemp("tokenizer") / "bytes.json"))


def spell(vocabulary, tokens):
    return "".join("$" if token == vocabulary.eos_id else vocabulary.decode([token]) for token in tokens)


def seen_by_last(vocabulary, sequence):
    return spell(vocabulary, sequence.tokens[sequence.subsegments >= sequence.subsegments[-1]])


def test_only_answers_have_loss(vocabulary):
    sequence = ConversationEncoder(vocabulary).encode("conversation", ["a", "b", "c", "d"], images=2, weight=0.5)
    assert spell(vocabulary, sequence.tokens) == "<|image|><|image|> User: a Assistant: b$ User: c Assistant: d$"
    assert spell(vocabulary, sequence.tokens[sequence.losses > 0]) == " b$ d$"
    assert set(sequence.losses) == {0, 0.5}


ANNOTATIONS = {
    "conversation": ["Q", "A"],
    "conversations": [["other", "reply"], ["Q", "A"]],
    "shared_prompt": ["Q", "reply", "A"],
    "questions": [["other", "reply"], ["Q", "reply", "A"]],
}


@pytest.mark.parametrize("kind", ANNOTATIONS)
def test_the_last_answer_sees_only_the_image_and_its_prompt(vocabulary, kind):
    sequence = ConversationEncoder(vocabulary).encode(kind, ANNOTATIONS[kind], images=1, weight=2)
    assert seen_by_last(vocabulary, sequence) == "<|image|> User: Q Assistant: A$"
    assert sequence.losses[-1] == 2


@pytest.mark.parametrize("kind", ANNOTATIONS)
def test_inference_ends_in_the_prompt(vocabulary, kind):
    sequence = ConversationEncoder(vocabulary, inference=True).encode(kind, ANNOTATIONS[kind], images=1)
    assert seen_by_last(vocabulary, sequence) == "<|image|> User: Q Assistant:"
    assert sequence.losses[-1] == 0


def test_half_a_surrogate_pair_is_replaced(vocabulary):
    sequence = ConversationEncoder(vocabulary, "none", False).encode("conversation", ["a\ud83d"], images=0)
    np.testing.assert_array_equal(sequence.tokens, vocabulary.encode("a?"))


@pytest.mark.parametrize(
    ("kind", "messages", "images", "message"),
    [
        ("conversation", ["<|image|>", "a"], 0, "placeholders, 1, is not that of its images, 0"),
        ("conversation", ["<|image|>", "a"], 2, "placeholders, 1, is not that of its images, 2"),
        ("conversation", ["q", "<im_patch>"], 1, "holds <im_patch>"),
        ("conversation", [""], 0, "the text is empty"),
        ("conversations", [], 1, "no prompt"),
        ("shared_prompt", ["", "a"], 1, "is empty"),
        ("questions", [["q", *["a"] * 100]], 1, "100 answers"),
    ],
)
def test_bad_text(vocabulary, kind, messages, images, message):
    with pytest.raises(DataError, match=message):
        ConversationEncoder(vocabulary, "none", False).encode(kind, messages, images=images)
