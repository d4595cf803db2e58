import pytest

import mmpre
from tests.pipeline.adapters.conftest import captions  # noqa: F401


def texts(bindings, split="train", **options):
    name = next(each for each in bindings if each.startswith("TOKENIZER")).split("'")[1]
    batches = mmpre.load("molmo", split, bindings=bindings, batch_size=6, shuffle=False, **options)
    return [[mmpre.ops.build_vocabulary(name).decode(tokens) for tokens in each["target_tokens"]] for each in batches]


def test_each_epoch_samples_one_of_the_prompts(captions):  # noqa: F811
    bindings = [*captions, "read_conversations.prompt = ['Say it.', 'Tell me.']"]
    epochs = texts(bindings, epochs=8)
    for row, seen in enumerate(zip(*epochs, strict=True)):
        expected = {f"{prompt} Assistant: n{row}" for prompt in ("Say it.", "Tell me.")}
        assert {text.partition("User: ")[2] for text in seen} == expected
    assert all("Say it." in text for text in texts(bindings, "validation")[0])
    with pytest.raises(mmpre.ConfigError, match="must be text or a list of texts"):
        texts([*captions, "read_conversations.prompt = []"])


def test_a_tokenizer_that_adds_spaces_is_given_none(captions):  # noqa: F811
    assert texts([*captions, "molmo_tokenizer.adds_space = True"])[0][0].endswith("Assistant:n0")
