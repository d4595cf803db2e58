"""`mmpre.host_step`: a step in plain Python, which the graph calls as a host kernel."""

import ast
import functools
import inspect
import itertools
import os
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from mmpre.core import buffers, kernels, seeds, steps
from mmpre.core.features import Describe
from mmpre.core.rejection import Rejection, error_of
from mmpre.core.steps import Example
from mmpre.errors import ConfigError, DataError, StorageError, check_choice

Outputs = Mapping[str, tuple[Sequence[int | str | None], Any] | None]

_HIDDEN = ("error", "seed", "slot")  # The pipeline's own. `slot` would make an example depend on the number of ranks.
_objects: dict[str, dict[str, Any]] = {}  # Settings that cannot travel in a graph, by the text that stands for them.
_serial = itertools.count()


def host_step(
    stage: str,
    *,
    outputs: Outputs | None = None,
    only: Literal["training", "evaluation"] | None = None,
    describe: Describe | None = None,
) -> Callable[[Callable[..., Any]], Any]:
    """Makes a plain Python function into a step of the same name.

    The function gets the example as a dict of NumPy values, with text as str, and then keyword-only settings. If it
    names `rng`, that is a NumPy Generator which depends only on the run's seed, the epoch, the row and the step's name.
    It may name `training` and `split` too. It returns a dict of its `outputs`, and runs on several threads at once.

    Raising rejects the row, except that a ConfigError or StorageError stops the run, as any error on a batch does.

    Args:
        stage: "plan", "decode", "tensor" or "batch".
        outputs: The (shape, dtype) of each feature that it adds or replaces, or None for one that keeps its own. A side
            is a number, the name of a setting, or None if it varies. Arrays that are not listed are read-only.
        only: As for `step`.
        describe: As for `step`.
    """
    check_choice("stage for a host step", stage, ("plan", "decode", "tensor", "batch"))

    def register(function: Callable[..., Any]) -> Any:
        kernel = kernels.kernel(_token(function), replace=True)(functools.partial(_run, function, stage))
        signature = inspect.signature(function)
        defaults = {name: each.default for name, each in signature.parameters.items()}

        def call(example: Example, *, seed: Any = (0, 0), **settings: Any) -> Example:
            specs = {key: _spec(key, form, example, defaults | settings) for key, form in (outputs or {}).items()}
            inputs = {
                key: tf.convert_to_tensor(value)
                for key, value in example.items()
                if key not in _HIDDEN and not isinstance(value, tf.RaggedTensor | tf.SparseTensor)
            }
            layout = (
                [(key, value.dtype.name) for key, value in inputs.items()],
                [(key, spec.shape.as_list(), spec.dtype.name) for key, spec in specs.items()],
            )
            error, *results = kernel(
                *(repr(layout), _encode_settings(settings), error_of(example), seed, *inputs.values()),
                returns=[tf.TensorSpec([], tf.string), *specs.values()],
            )
            made = dict(zip(specs, results, strict=True))
            if stage == "batch":  # A graph drops a call whose results nobody uses.
                return {**example, **made, "valid": example["valid"] & (error == "")}
            return {**example, **made, "error": error}

        for attribute in ("__name__", "__qualname__", "__module__", "__doc__"):
            setattr(call, attribute, getattr(function, attribute))
        if "seed" in signature.parameters:
            raise ConfigError(f"The host step {function.__name__} names `seed`. Name `rng`, a NumPy Generator.")
        parameters = [
            each.replace(name="seed") if each.name == "rng" else each for each in signature.parameters.values()
        ]
        call.__dict__.update(__signature__=signature.replace(parameters=parameters))
        return steps.step(stage, only=only, describe=describe)(call)

    return register


def _token(function: Callable[..., Any]) -> str:
    """A script that defines a step is a module of the file's name to the service's workers."""
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        module = Path(getattr(sys.modules[module], "__file__", module)).stem
    return "".join(each if each.isalnum() and each.isascii() else "_" for each in f"host_{module}_{function.__name__}")


def _spec(key: str, form: Any, example: Example, settings: Mapping[str, Any]) -> tf.TensorSpec:
    if form is None:
        return tf.TensorSpec.from_tensor(tf.identity(example[key]))
    try:
        shape, dtype = form
        sides = [settings.get(side, side) if isinstance(side, str) else side for side in shape]
        return tf.TensorSpec(sides, tf.string if dtype in (str, bytes, "str", "string") else np.dtype(dtype))
    except (TypeError, ValueError):
        raise ConfigError(f"outputs[{key!r}] is {form!r}. Write (shape, dtype), such as ((3,), 'float32').") from None


def _encode_settings(settings: dict[str, Any]) -> str:
    try:
        text = repr(settings)
        if repr(ast.literal_eval(text)) == text:
            return text
    except (ValueError, SyntaxError):
        pass
    text = f"objects {os.getpid()} {next(_serial)}"
    _objects[text] = settings
    return text


@functools.lru_cache(maxsize=256)
def _decode(text: str) -> Any:
    if not text.startswith("objects "):
        return ast.literal_eval(text)
    if text not in _objects:
        raise ConfigError("On a service, a host step's settings must be numbers, text, or lists or dicts of those.")
    return _objects[text]


def _run(
    function: Callable[..., Any], stage: str, layout: str, settings: str, error: str, seed: np.ndarray, *values: Any
) -> tuple[Any, ...]:
    inputs, outputs = _decode(layout)
    declared = {key for key, _, _ in outputs}
    if not error:
        example = {key: _to_numpy(x, dtype, key in declared) for (key, dtype), x in zip(inputs, values, strict=True)}
        rng = {"rng": seeds.generator(seed)} if _takes_rng(function) else {}
        try:
            result = function(dict(example), **rng, **_decode(settings))
        except (ConfigError, StorageError, MemoryError):
            raise
        except Exception as failure:
            rejection = _rejection(function, failure)
            if stage == "batch":
                raise DataError(rejection.cause) from failure
            error = rejection.encode()
        else:
            _check_keys(function.__name__, result, example, declared)
            return ("", *(_to_output(function.__name__, result[key], key, *spec) for key, *spec in outputs))
    given = dict(zip((key for key, _ in inputs), values, strict=True))
    return (error, *(_placeholder(given.get(key), shape, dtype) for key, shape, dtype in outputs))


@functools.cache
def _takes_rng(function: Callable[..., Any]) -> bool:
    return "rng" in inspect.signature(function).parameters


def _to_numpy(value: Any, dtype: str, writable: bool) -> Any:
    if not isinstance(value, np.ndarray):
        return value if dtype == "string" else np.dtype(dtype).type(value)
    if dtype == "string":
        return np.array([text.decode(errors="surrogateescape") for text in value.flat], object).reshape(value.shape)
    array = value.copy() if writable else value.view()
    array.flags.writeable = writable
    return array


def _rejection(function: Callable[..., Any], failure: Exception) -> Rejection:
    if isinstance(failure, DataError):
        return Rejection.from_error(failure)
    frames = traceback.extract_tb(failure.__traceback__)[1:]
    place = "".join(f" at {frame.filename}:{frame.lineno}" for frame in frames[:1])
    cause = f"the step {function.__name__} raised {type(failure).__name__}{place}: {str(failure).rstrip('.')}."
    remedy = "Copy the array, or list it in `outputs`." if "read-only" in cause else "Correct the row, or the step."
    return Rejection("step_failed", "", cause, remedy)


def _check_keys(name: str, result: Any, example: Example, declared: set[str]) -> None:
    if not isinstance(result, Mapping | None):
        raise ConfigError(f"The host step {name} returned a {type(result).__name__}. Return a dict of its outputs.")
    for key in sorted(declared - set(result or ())):
        raise ConfigError(f"The host step {name} did not return {key!r}, which its `outputs` list.")
    for key, value in (result or {}).items():
        if key not in declared and (key not in example or value is not example[key]):
            raise ConfigError(f"The host step {name} returned {key!r}. Add its shape and dtype to `outputs`.")


def _fits(array: np.ndarray, shape: Sequence[int | None]) -> bool:
    return array.ndim == len(shape) and all(side in (None, got) for side, got in zip(shape, array.shape, strict=True))


def _to_output(name: str, value: Any, key: str, shape: Sequence[int | None], dtype: str) -> np.ndarray:
    try:
        array = np.asarray(value, object if dtype == "string" else None)
        if dtype == "string":
            texts = [x if isinstance(x, bytes) else x.encode(errors="surrogateescape") for x in array.flat]
            result = np.array(texts, object).reshape(array.shape)
        else:  # As a copy, since the step may go on using its array.
            result = buffers.empty(array.shape, dtype)
            np.copyto(result, array, "same_kind" if result.dtype.kind in "fc" else "unsafe")
        is_exact = result.dtype.kind not in "biu" or array.dtype == result.dtype or np.array_equal(array, result)
        if is_exact and _fits(result, shape):
            return result
        found = f"{array.dtype} {list(array.shape)}"
    except (AttributeError, TypeError, ValueError):
        found = f"{value!r:.100}"
    raise ConfigError(
        f"The host step {name} returned {found} for {key!r}, which does not fit the {dtype} {shape} of its `outputs`."
    )


def _placeholder(given: Any, shape: Sequence[int | None], dtype: str) -> np.ndarray:
    if isinstance(given, np.ndarray) and given.dtype.name == dtype and _fits(given, shape):
        return given
    sides = [1 if side is None else side for side in shape]
    return np.full(sides, b"", object) if dtype == "string" else buffers.zeros(sides, dtype)
