"""Tiny random checkpoints, under the names that the manual uses, in a Hugging Face cache of their own."""

import transformers

from mmpre.jobs.demo import scenes
from mmpre.ops import write_byte_tokenizer
from mmpre.ops.text.clip_tokenizer import PUBLISHED_NAME
from tests.speech_samples import write_whisper
from tools.parity_checks import tiny_chat

_COMMIT = "0" * 40
_TINY = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def _vit(folder):
    transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **_TINY)).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 32}')


def _qwen_tokenizer(folder):
    file = write_byte_tokenizer(str(folder / "tokenizer.json"))
    transformers.PreTrainedTokenizerFast(tokenizer_file=file, eos_token="<eos>").save_pretrained(folder)
    (folder / "config.json").write_text("{}")


def _clip_tokenizer(folder):
    (folder / "merges.txt").write_text(scenes.clip_merges())


def _smolvlm2(folder):
    tiny_chat.write(folder, "smolvlm")
    config = transformers.AutoConfig.from_pretrained(folder)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)


# With each, the words by which a page shows that it needs it.
_WRITERS = {
    "google/vit-base-patch16-224": (_vit, ()),
    "Qwen/Qwen2-7B": (_qwen_tokenizer, ("molmo",)),
    "openai/whisper-tiny": (write_whisper, ()),
    tiny_chat.SMOLVLM2: (_smolvlm2, ()),
    PUBLISHED_NAME: (_clip_tokenizer, ("refcoco", "image_text")),
}


def write(cache, code):
    """Adds the checkpoints that this code needs."""
    for name, (writer, words) in _WRITERS.items():
        repository = cache / f"models--{name.replace('/', '--')}"
        if any(word in code for word in (name, *words)) and not repository.exists():
            (repository / "snapshots" / _COMMIT).mkdir(parents=True)
            (repository / "refs").mkdir()
            (repository / "refs/main").write_text(_COMMIT)
            writer(repository / "snapshots" / _COMMIT)
