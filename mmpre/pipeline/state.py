"""A stream's saved state: a position, and a fingerprint that can say what differs in under 1 kB."""

import base64
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from mmpre.errors import ConfigError
from mmpre.pipeline.building.fingerprints import Fingerprint

VERSION = 2
_MARK_BYTES = 2
_MAX_MARKS = 120
_MAX_NAMED = 4


def _digest(value: Any, size: int) -> bytes:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=size).digest()


def _marks(inputs: Mapping[str, str]) -> bytes:
    """The inputs are too long to keep, but a short hash of each name and each value still shows which one changed."""
    kept = sorted(inputs.items())[:_MAX_MARKS]
    return b"".join(_digest(name, _MARK_BYTES) + _digest(value, _MARK_BYTES) for name, value in kept)


def make(position: int, run: Mapping[str, Any], inputs: Mapping[str, str]) -> dict[str, Any]:
    """Returns the state.

    Args:
        position: How far the stream has come.
        run: A few short values that fix the order, kept as they are.
        inputs: All else that changes an example, kept as hashes.
    """
    marks = base64.b64encode(_marks(inputs)).decode()
    return {"version": VERSION, "position": position, **run, "fingerprint": _digest(inputs, 8).hex(), "marks": marks}


def restore(state: Any, run: Mapping[str, Any], fingerprint: Fingerprint) -> int:
    """Returns the state's position. Raises ConfigError, naming the difference, if it comes from another stream."""
    keys = {"version": int, "position": int, "fingerprint": str, "marks": str}
    if isinstance(state, Mapping) and isinstance(state.get("version"), int) and state["version"] > VERSION:
        raise ConfigError(f"The state has format version {state['version']}, which needs a newer mmpre. Upgrade it.")
    if not isinstance(state, Mapping) or not all(isinstance(state.get(key), kind) for key, kind in keys.items()):
        raise ConfigError(f"This is not a stream's state: {state!r:.200}. Pass the dict that `state()` returned.")
    if state["position"] < 0:
        raise ConfigError(f"The state's position is {state['position']}. Pass the dict that `state()` returned.")
    inputs = fingerprint.v1_inputs if state["version"] == 1 else fingerprint.inputs
    differences = [
        f"{key} was {state.get(key)!r} and is now {run.get(key)!r}"
        for key in sorted({*run, *state} - {*keys})
        if state.get(key) != run.get(key)
    ]
    if state["fingerprint"] != _digest(inputs, 8).hex():
        differences += _name_differences(state["marks"], inputs, fingerprint.defaults)
    if differences:
        shown = "; ".join(differences[:_MAX_NAMED]) + ("; and more" if len(differences) > _MAX_NAMED else "")
        raise ConfigError(
            f"The state is from another stream: {shown}. Resume with the same data and settings, or start without it."
        )
    return state["position"]


def _name_differences(marks: str, inputs: Mapping[str, str], defaults: Mapping[str, str]) -> list[str]:
    try:
        raw = base64.b64decode(marks)
    except ValueError:
        raw = b""
    pieces = [raw[start : start + _MARK_BYTES] for start in range(0, len(raw), _MARK_BYTES)]
    saved = dict(zip(pieces[::2], pieces[1::2], strict=False))
    changed = [name for name in inputs if saved.get(_digest(name, _MARK_BYTES)) != _digest(inputs[name], _MARK_BYTES)]
    changed += [name for name in defaults if _digest(name, _MARK_BYTES) in saved]
    values = {**defaults, **inputs}
    return [f"{name} differs (now {values[name]:.120})" for name in changed] or ["the recipe's settings differ"]
