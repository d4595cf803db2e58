"""The tokens with which Whisper's labels start: the language, the task, and that no timestamps follow."""

from typing import Any

from mmpre.errors import ConfigError, check_choice


def is_whisper(tokenizer: Any) -> bool:
    """Says whether a tokenizer of transformers, or None, is Whisper's."""
    return type(tokenizer).__name__.startswith("WhisperTokenizer")


def language_code(language: str) -> str:
    """Returns Whisper's code for a language, from a code or an English name. A region, as in "pt-BR", is dropped."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = language.strip("<|>").lower()
    return TO_LANGUAGE_CODE.get(name) or name.replace("_", "-").partition("-")[0]


def check_task(task: str | None, *, multilingual: bool) -> None:
    """Raises ConfigError unless the model can do the task."""
    if task is not None:
        check_choice("task", task, ("transcribe", "translate"))
    if task == "translate" and not multilingual:
        raise ConfigError("This model knows only English, so it cannot translate. Choose a multilingual checkpoint.")


def prefix(vocabulary: Any, language: str, task: str, *, multilingual: bool) -> list[int] | None:
    """Returns the ids that follow the start token, or None if the model does not know the language.

    A language brings the task "transcribe" unless another is given. Without one, as in transformers, no token names it.
    """
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    code = language and language_code(language)
    if language and code not in (LANGUAGES if multilingual else ["en"]):
        return None
    names = [code, task or (code and "transcribe")] if multilingual else []
    ids = [vocabulary.token_id(f"<|{name}|>") for name in (*names, "notimestamps") if name]
    return None if None in ids else ids
