"""From `hf:NAME` or `hf:FOLDER` to a folder that holds the checkpoint's small files."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator

from mmpre.errors import ConfigError

PREFIX = "hf:"

# A checkpoint in the cache is of use only if it has one of these.
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json")

_WANTED = ["*.json", "*.jinja", "*.model", "*.spm", "*.codes", "*.tiktoken", "tokenizer.*", "merges*", "vocab*"]
_UNWANTED = ["*/*", "*.index.json", "trainer_state.json"]
_USE_A_FOLDER = "or name a folder that `save_pretrained` wrote, as hf:FOLDER."


def is_checkpoint(recipe: object) -> bool:
    """Says whether a recipe's name is `hf:` and a name or folder."""
    return isinstance(recipe, str) and recipe.startswith(PREFIX) and not recipe.startswith("hf://")


def absolute(name: str, beside: str = "") -> str:
    """Returns a name that means the same in any working folder. A folder beats the hub's checkpoint of its name.

    Args:
        name: "hf:NAME" or "hf:FOLDER".
        beside: Where to look for the folder before the working folder.
    """
    given = os.path.expanduser(name.removeprefix(PREFIX))
    if not given:
        raise ConfigError(f"{PREFIX} needs a checkpoint's name or folder, as in hf:google/vit-base-patch16-224.")
    folder = next(filter(os.path.isdir, (os.path.join(beside, given), given)), None)
    return PREFIX + (os.path.abspath(folder or given) if folder or given.startswith(".") else given)


def locate(name: str, needed: tuple[str, ...] = PROCESSOR_FILES) -> str:
    """Returns the folder with a checkpoint's settings and tokenizer. They are downloaded if need be; weights never are.

    Raises:
        ConfigError: The checkpoint is missing or gated, or neither the hub nor its cache can give it.
    """
    source = absolute(name).removeprefix(PREFIX)
    if not os.path.isabs(source):
        return _download(source, needed)
    if not os.path.isdir(source):
        raise ConfigError(f"{name}: there is no folder {source}. Name one that `save_pretrained` wrote.")
    return source


@functools.cache
def _download(repository: str, needed: tuple[str, ...]) -> str:
    import huggingface_hub
    from huggingface_hub import constants, errors

    name, cached = PREFIX + repository, []
    try:
        # transformers caches only the files that it needs, which the hub's library does not count as a snapshot.
        cached = [huggingface_hub.try_to_load_from_cache(repository, file) for file in needed]
        with quiet():
            # The download's own first request has no time limit, and a firewall may leave it unanswered.
            huggingface_hub.HfApi().model_info(repository, timeout=constants.HF_HUB_ETAG_TIMEOUT)
            return huggingface_hub.snapshot_download(repository, allow_patterns=_WANTED, ignore_patterns=_UNWANTED)
    except errors.HFValidationError as error:
        raise ConfigError(f"{name} is neither a folder nor a name on the Hugging Face hub, as OWNER/MODEL.") from error
    except Exception as error:  # The hub's errors and those of its HTTP library share no other base class.
        if path := next((each for each in cached if isinstance(each, str)), None):
            return os.path.dirname(path)
        raise ConfigError(f"{name} {_explain(error)}") from error


def _explain(error: BaseException) -> str:
    from huggingface_hub import errors

    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
    status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None
    if isinstance(cause, errors.GatedRepoError):
        return "is gated. Accept its terms on its page at huggingface.co, and then run `hf auth login`."
    if status in (401, 403, 404):
        return (
            f"is not a folder, and the Hugging Face hub has no such checkpoint for you (HTTP {status}). Check the "
            "spelling. If it is private, run `hf auth login`."
        )
    if isinstance(cause, errors.OfflineModeIsEnabled):
        return f"is not in the Hugging Face cache, and HF_HUB_OFFLINE is set. Run once without that, {_USE_A_FOLDER}"
    reason = f"HTTP {status}" if status else str(cause).strip().partition("\n")[0] or type(cause).__name__
    return f"is not in the Hugging Face cache, and cannot be downloaded ({reason}). Check the network, {_USE_A_FOLDER}"


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Holds back the progress bars and advice of Hugging Face's libraries, and leaves the user's settings alone."""
    from huggingface_hub import utils

    def errors_only(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    handlers = [handler for name in ("transformers", "huggingface_hub") for handler in logging.getLogger(name).handlers]
    with contextlib.ExitStack() as restore:
        for handler in handlers:
            handler.addFilter(errors_only)
            restore.callback(handler.removeFilter, errors_only)
        if not utils.are_progress_bars_disabled():
            utils.disable_progress_bars()
            restore.callback(utils.enable_progress_bars)
        yield
