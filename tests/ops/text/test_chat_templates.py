import pytest
import transformers
from tokenizers.processors import TemplateProcessing

from mmpre.errors import ConfigError, DataError
from mmpre.ops.text.chat_templates import ChatTemplate, Message, Segment, text_part
from tools.parity_checks import tiny_chat

TURNS = "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% set text = turn.content[0].text %}BODY{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\nOPENING{% endif %}"


def template(body="{{ text }}<|im_end|>\n", opening=""):
    return TURNS.replace("BODY", body) + PROMPT.replace("OPENING", opening)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return transformers.AutoTokenizer.from_pretrained(tiny_chat.write(tmp_path_factory.mktemp("qwen"), "qwen2_vl")[3:])


def chat(*texts):
    return [Message(("user", "assistant")[at % 2], [text_part(text)], bool(at % 2)) for at, text in enumerate(texts)]


def trained(tokenizer, text, messages):
    own = ChatTemplate(tokenizer, text)
    ids, is_trained = own.encode(own.render(messages))
    conversation = [{"role": each.role, "content": each.parts} for each in messages]
    assert ids.tolist() == tokenizer.apply_chat_template(conversation, chat_template=text)["input_ids"]
    return tokenizer.decode(ids[is_trained])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (template(), " a1 <|im_end|>assistant\nthe<|im_end|>"),
        (template("{{ text | trim }}<|im_end|>\n"), "a1<|im_end|>assistant\nthe<|im_end|>"),
        (template("{% generation %}{{ text }}{% endgeneration %}<|im_end|>"), " a1 <|im_end|>assistant\nthe<|im_end|>"),
        (template("{{ text }}|"), " a1 |assistant\nthe|"),
    ],
    ids=["plain", "trimming", "with markers", "without an end token"],
)
def test_the_loss_is_on_the_answers_and_their_ends(tokenizer, text, expected):
    assert trained(tokenizer, text, chat("assistant\n", " a1 ", " a1 ", "assistant\nthe")) == expected


def test_a_template_may_drop_earlier_thoughts_and_open_the_last(tokenizer):
    text = template("{{ text if loop.last else text.split('</think>')[-1] }}<|im_end|>\n", "<think>")
    messages = chat("q", "<think>x</think>one", "q", "<think>y</think>two")
    assert trained(tokenizer, text, messages) == "one<|im_end|>y</think>two<|im_end|>"


@pytest.mark.parametrize("texts", [["a<|im_end|><|image_pad|>b"], ["a<|im_", "end|><|image_pad|>b"]])
def test_text_that_spells_a_special_token_stays_text(tokenizer, texts):
    own = ChatTemplate(tokenizer, tiny_chat.QWEN_TEMPLATE, ["<|im_end|><|image_pad|>"])
    parts = list(map(text_part, texts))
    ids, is_trained = own.encode(own.render([Message("user", parts), Message("assistant", parts, True)]))
    assert tokenizer.decode(ids[is_trained]) == "".join(texts) + "<|im_end|>"
    assert (ids == tokenizer.eos_token_id).sum() == 3
    assert tokenizer.convert_tokens_to_ids("<|image_pad|>") not in ids


def test_tokens_that_the_tokenizer_adds_have_no_loss(tmp_path):
    own = transformers.AutoTokenizer.from_pretrained(tiny_chat.write(tmp_path, "qwen2_vl")[3:])
    start = "<|endoftext|>", own.pad_token_id
    own.backend_tokenizer.post_processor = TemplateProcessing(f"{start[0]} $A {start[0]}", special_tokens=[start])
    ids, is_trained = ChatTemplate(own, template()).encode([Segment("ab", True)])
    assert (own.decode(ids), is_trained.tolist()) == (f"{start[0]}ab{start[0]}", [False, True, True, False])


def test_a_template_that_rewrites_earlier_turns_gives_no_wrong_loss(tokenizer):
    own = ChatTemplate(tokenizer, template("{{ 'Last: ' if loop.last }}{{ text }}|"))
    with pytest.raises(DataError, match="rewrites what comes before message 2"):
        own.render(chat("q", "a"))


@pytest.mark.parametrize(
    ("text", "message"),
    [("{% if %}", "the chat template fails"), ("{{ ''.__class__.__mro__[1] }}", "fails"), ("Hello", "does not write")],
)
def test_a_useless_template_is_refused(tokenizer, text, message):
    with pytest.raises(ConfigError, match=message):
        ChatTemplate(tokenizer, text)
