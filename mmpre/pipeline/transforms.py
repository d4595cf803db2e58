"""`mmpre.transform`: a recipe as a function of one row, for deployment."""

import contextlib
import dataclasses
import json
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre import storage
from mmpre.core import kernels
from mmpre.core.rejection import Rejection
from mmpre.core.steps import Example
from mmpre.errors import ConfigError, ManifestError, MediaError
from mmpre.media import locators
from mmpre.pipeline import bad_rows, batching, feed, program
from mmpre.pipeline.handover import to_batch
from mmpre.pipeline.members import select
from mmpre.pipeline.order import Slots, batch_seeds, example_seeds
from mmpre.sources.rows import Rows
from mmpre.sources.user_sources import as_rows

Path = str | os.PathLike[str]

_NAME = "<row>"
_SCHEME = "bytes://"
_held: dict[str, bytes] = {}  # The media of the calls in progress, by the locators that stand for them.
locators.register_scheme(_SCHEME, _held.__getitem__)


def transform(
    recipe: Path,
    split: str = "validation",
    *,
    root: Path | None = None,
    labels: Path | Sequence[str] | Mapping[str, Any] | None = None,
    keep: str | Sequence[str] | None = (),
    seed: int = 0,
    bindings: str | Sequence[str] | None = (),
) -> "Transform":
    """Returns a function that makes one example with a recipe's own steps. The arguments are those of `mmpre.load`.

    Relative paths start from `root`, by default the working folder.
    """
    return Transform(recipe, split, root, labels, keep, seed, bindings)


class Transform:
    """Makes one example at each call, on any number of threads. The first call traces the steps."""

    def __init__(self, recipe: Path, split: str, root: Any, labels: Any, keep: Any, seed: int, bindings: Any) -> None:
        selection = select(recipe, split, bindings=bindings, keep=keep)
        if "" not in selection.recipes:
            raise ConfigError(f"{recipe} is a mixture. Make a transform of one member's recipe.")
        own = selection.recipes[""]
        self._recipe = dataclasses.replace(own, steps={**own.steps, "pack": ()}, pack_window=0)
        _, self._root, self._labels = selection.data("", None, root, labels)
        self._seed, self._lock = seed, threading.Lock()
        self._functions: dict[str, Callable[..., Example]] = {}

    def __call__(self, item: Path | bytes | Mapping[str, Any], *, row: int = 0, epoch: int = 0) -> dict[str, Any]:
        """Returns what a batch would hold in this row's slot, as NumPy values.

        Args:
            item: A file's path, its bytes, or a row as in a manifest, in which bytes may stand for any file.
            row: The row's number. With `epoch` and the seed it decides what the steps sample.
            epoch: See `row`.

        Raises:
            DataError: The row or its media cannot be used.
        """
        with _as_json(item if isinstance(item, Mapping) else {"path": item}) as text:
            member, started = feed.Member(self._read(text), self._recipe), time.monotonic()
            columns = member.columns(Slots(*np.zeros((4, 1), np.int64)), self._seed)
            columns["row"] = np.array([row], np.int64)
            columns["seed"] = example_seeds(self._seed, np.array([epoch], np.int64), 0, columns["row"])
            with tf.device("CPU:0"), kernels.translated_errors():
                inputs = {key: tf.constant(column[0], tf.as_dtype(column.dtype)) for key, column in columns.items()}
                example = to_batch(self._function_for(member, inputs)(inputs), started)
        if error := example.pop("error")[()]:
            found = bad_rows.locate(member.rows, 0, Rejection.decode(error))
            raise MediaError(found.file or _NAME, found.message, found.kind)
        return {key: value[()] if value.ndim == 0 else value for key, value in example.items()} | {"valid": np.True_}

    def _read(self, text: str) -> Rows:
        """The recipe's own source reads the row, as a manifest of one line. A user's source is taken to have given it."""
        root, recipe = storage.absolute(self._root or "."), self._recipe
        if (media := getattr(getattr(recipe.source, "func", None), "mmpre_media", None)) is not None:
            rows = as_rows([json.loads(text)], _NAME, split=recipe.split, root=root, labels=self._labels, media=media)
        else:
            with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
                print(text, file=file, flush=True)
                try:
                    rows = recipe.read_rows(file.name, root=root, labels=self._labels)
                except ManifestError as error:
                    raise ManifestError(str(error).replace(f"{file.name}:1", _NAME).replace(file.name, _NAME)) from None
        if len(rows) != 1:
            raise ConfigError(f"The recipe makes {len(rows)} examples of this row, and a transform makes one.")
        if rows.class_names and self._labels is None and {"label", "labels"} & {*recipe.outputs}:
            raise ConfigError("The row names a class, whose id depends on the others. Pass `labels`, or leave it out.")
        return rows

    def _function_for(self, member: feed.Member, inputs: Example) -> Callable[..., Example]:
        """Rows whose lists differ in length need a trace each."""
        specs = {key: tf.TensorSpec.from_tensor(value) for key, value in inputs.items()}
        signature = repr([(key, spec.dtype.name, tuple(spec.shape)) for key, spec in specs.items()])
        with self._lock:
            if signature not in self._functions:
                run = tf.function(self._steps(member), autograph=False)
                self._functions[signature] = run.get_concrete_function(specs)
            return self._functions[signature]

    def _steps(self, member: feed.Member) -> Callable[[Example], Example]:
        made = member.program
        batching.check_static(made.element_spec)
        seed = batch_seeds(self._seed, 0, np.asarray(0))

        def example_of(inputs: Example) -> Example:
            example = made.apply_to(inputs)
            return {key: value for key, value in example.items() if key not in ("slot", "dropped", "position")}

        def slot_of(inputs: Example) -> Example:
            example = example_of(inputs)
            batch = {key: value[None] for key, value in example.items() if key != "error"}
            batches = tf.data.Dataset.from_tensors(batch | {"valid": [True], "seed": seed})
            batch = program.compile_stages(self._recipe, ["batch"], batches)(batches, 1).get_single_element()
            return {key: value[0] for key, value in batch.items() if key != "seed"} | {"error": example["error"]}

        return slot_of if self._recipe.steps["batch"] else example_of


@contextlib.contextmanager
def _as_json(row: Mapping[str, Any]) -> Iterator[str]:
    """Gives a row as JSON, with a locator for any bytes, which can be read until the block ends."""
    own: list[str] = []

    def plain(value: Any) -> Any:
        if isinstance(value, bytes | bytearray | memoryview):
            own.append(f"{_SCHEME}{uuid.uuid4().hex}")
            _held[own[-1]] = bytes(value)
            return own[-1]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim < 3):
            return value.tolist()
        raise ConfigError(f"A transform takes paths, the bytes of files, text and numbers, not {type(value).__name__}.")

    try:
        yield json.dumps({key: value for key, value in row.items() if key != "split"}, default=plain)
    finally:
        for locator in own:
            del _held[locator]
