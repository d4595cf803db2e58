"""What a family adds to the demo."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

# What makes each file, by its name in the demo's folder. Media come before the manifests that list them.
Files = Mapping[str, Callable[[], bytes | str]]


@dataclasses.dataclass(frozen=True)
class Demo:
    """One recipe's part of the demo. A family lists them as `DEMOS` in its `demo.py`.

    Attributes:
        recipe: Its name, in which a `{}` stands for the demo's folder.
        manifest: One of `files`.
        macros: The gin macros to set. A `{}` in a text stands for the demo's folder.
        commands: Further ones to suggest, each as its words after `mmpre`, likewise with `{}`. They get the manifest
            and the macros.
        exported: Whether the demo also exports its test split.
    """

    recipe: str
    manifest: str
    files: Files
    macros: Mapping[str, int | str] = dataclasses.field(default_factory=dict)
    commands: Sequence[Sequence[str]] = ()
    exported: bool = False
