"""Which processors are supported, and the recipe for a checkpoint.

A family lists its `Processor`s as `PROCESSORS` in its own `checkpoints.py`.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mmpre import families
from mmpre.checkpoints.checkpoint import Checkpoint
from mmpre.errors import ConfigError

# Every checkpoint's recipe sets this macro to the checkpoint's name.
MACRO = "CHECKPOINT"


@dataclasses.dataclass(frozen=True)
class ParityRow:
    """One of the user's rows, for `mmpre check --parity`.

    Attributes:
        cells: Its columns, as the recipe's source gives them.
        files: For each column that names media, what `mmpre.media` opens.
        example: What the recipe made of it in evaluation, without a batch axis. `KEY_frames` numbers a video's frames.
        macro: Returns the value of one of the recipe's macros.
    """

    cells: Mapping[str, Any]
    files: Mapping[str, Sequence[str]]
    example: Mapping[str, np.ndarray]
    macro: Callable[[str], Any]


# Returns transformers' features for a row, laid out as in its example. It may leave out padding at the end of any axis.
Reference = Callable[[ParityRow], Mapping[str, Any]]


@dataclasses.dataclass(frozen=True)
class Processor:
    """Some processor classes of transformers, and how mmpre does their work.

    Attributes:
        classes: Their names, as `Checkpoint.processor_class` gives them.
        recipe: Returns the gin text for a checkpoint; see `gin_text`. It reads, ignores or refuses every setting.
        reference: Loads the installed processor of a checkpoint. Only this may import transformers.
        model_types: The models that use them, for checkpoints that name no class.
    """

    classes: Sequence[str]
    recipe: Callable[[Checkpoint], str]
    reference: Callable[[Checkpoint], Reference]
    model_types: Sequence[str] = ()


def gin_text(recipe: str | Sequence[str], bindings: Mapping[str, Any], *statements: str) -> str:
    """Returns a gin file: one or more built-in files, then these values, then statements that are gin already."""
    values = (f"{name} = {value!r}" for name, value in bindings.items())
    includes = (f"include '{name}.gin'" for name in ([recipe] if isinstance(recipe, str) else recipe))
    return "\n".join([*includes, *values, *statements, ""])


def processor_for(checkpoint: Checkpoint) -> Processor:
    """Returns what supports a checkpoint. Raises ConfigError, with the supported classes, if nothing does."""
    known: list[Processor] = families.collect("checkpoints", "PROCESSORS")
    named, model_type = checkpoint.processor_class, checkpoint.config.get("model_type")
    if not checkpoint.has_processor:
        problem = (
            "has no preprocessor_config.json or processor_config.json, so it does not say how to prepare media. If "
            "you trained it, save its processor there too, or name the checkpoint that you started from."
        )
    else:
        for processor in known:
            if named in processor.classes if named else model_type in processor.model_types:
                return processor
        uses = f"uses {named}" if named else f"names no processor class, and its model type is {model_type!r}"
        problem = f"{uses}, which mmpre does not support. Write a recipe for it, or choose another checkpoint."
    supported = sorted(name for processor in known for name in processor.classes)
    raise ConfigError(f"{checkpoint.name} {problem} Supported: {', '.join(supported)}.")


def recipe_text(name: str) -> str:
    """Returns the gin file that `hf:NAME` or `hf:FOLDER` stands for."""
    checkpoint = Checkpoint(name)
    text = processor_for(checkpoint).recipe(checkpoint)
    checkpoint.check_all_read()
    return f"{text}\n{MACRO} = {checkpoint.name!r}\n"
