"""Gives sources their gin names: the general ones, and with `mmpre.source` the user's own."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any

from mmpre import storage
from mmpre.core import steps
from mmpre.errors import ConfigError, ManifestError
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.clips import read_audio_files, read_clips, read_images
from mmpre.sources.coco import read_instances
from mmpre.sources.columnar import lone_row
from mmpre.sources.rows import Rows, canonical_split
from mmpre.sources.user_sources import as_rows

Names = str | Sequence[str]

steps.source(read_audio_files)
steps.source(read_clips)
steps.source(read_conversations)
steps.source(read_images)
steps.source(read_instances)


def source(function: Any = None, *, video: Names = (), audio: Names = (), image: Names = ()) -> Any:
    """Makes a function that lists rows into a source, which a recipe names as `recipe.source = @NAME`.

    The function takes the manifest's absolute path. If it names `split`, `root` or `labels`, the pipeline supplies
    them; its other parameters are gin settings. It returns or yields a dict for each row, or returns a dict of columns
    or an Arrow table. Steps see all the columns, and `keep` or `recipe.outputs` puts them in batches.

    Args:
        function: Given by using `@mmpre.source` without brackets. It is returned as it is.
        video: The columns that name videos. Relative paths start from `root`, by default the manifest's folder.
        audio: Those that name audio files.
        image: Those that name images. A column `path` always names files; if it is not listed, their suffix tells.
    """
    listed = {"video": video, "audio": audio, "image": image}
    media = {name: kind for kind, names in listed.items() for name in ([names] if isinstance(names, str) else names)}

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(function) or not (parameters := inspect.signature(function).parameters):
            raise ConfigError(f"@mmpre.source takes a function whose first parameter is the manifest: {function!r}.")

        def read(manifest: Any, *, split: str, root: Any = None, labels: Any = None, **settings: Any) -> Rows:
            name, split = os.fspath(manifest), canonical_split(split)
            root = storage.absolute(root or (name if storage.is_folder(name) else storage.parent(name)))
            supplied = {"split": split, "root": root, "labels": labels}
            settings |= {key: value for key, value in supplied.items() if key in parameters}
            try:
                data = lone_row.cells() if name == lone_row.NAME else function(storage.absolute(name), **settings)
                return as_rows(data, name, split=split, root=root, labels=labels, media=media)
            except FileNotFoundError as error:
                raise ManifestError(f"{error.filename or name}: there is no such file. Check the name.") from error

        usual = dict(list(inspect.signature(read).parameters.items())[:-1])
        own = [each for each in list(parameters.values())[1:] if each.name not in usual]
        own = [each if each.kind == each.VAR_KEYWORD else each.replace(kind=each.KEYWORD_ONLY) for each in own]
        functools.update_wrapper(read, function)
        del read.__dict__["__wrapped__"]  # Gin would look there for the parameters.
        read.__dict__["__signature__"] = inspect.Signature([*usual.values(), *own])
        steps.source(read, function)
        return function

    return register if function is None else register(function)
