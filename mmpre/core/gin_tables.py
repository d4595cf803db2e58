"""Gives one thread gin tables of its own, while every other thread keeps the process's.

Gin keeps its configuration in module globals. While any thread has its own tables, each of those globals is a proxy
that forwards to the table of the thread that uses it.
"""

import contextlib
import contextvars
import functools
import operator
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gin import config as gin_state

_NAMES = (
    "_CONFIG",
    "_OPERATIVE_CONFIG",
    "_IMPORTS",
    "_SINGLETONS",
    "_LOCATION_PREFIXES",
    "_FILE_READERS",
    "_PARSE_CONTEXTS",
    "_REGISTRY",
    "config_is_locked",
    "_set_config_is_locked",
)
_own: contextvars.ContextVar[Mapping[str, Any] | None] = contextvars.ContextVar("own_gin_tables", default=None)
_lock = threading.Lock()
_shared: dict[str, Any] = {}
_users = 0


class Proxy:
    """Stands for whatever `find` returns at the moment."""

    def __init__(self, find: Callable[[], Any]) -> None:
        self._find = find

    def __getattr__(self, name: str) -> Any:
        return getattr(self._find(), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # For isinstance.
        return self._find().__class__


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda proxy, *arguments: function(proxy._find(), *arguments)


for _name in ("call", "contains", "delitem", "getitem", "setitem"):
    setattr(Proxy, f"__{_name}__", _forward(getattr(operator, _name)))
for _function in (iter, len):
    setattr(Proxy, f"__{_function.__name__}__", _forward(_function))


def _current(name: str) -> Any:
    return (_own.get() or {}).get(name, _shared[name])


def shared(name: str) -> Any:
    """Returns one of the process's own tables, whichever this thread uses."""
    with _lock:
        return _shared[name] if _users else getattr(gin_state, name)


@contextlib.contextmanager
def use(tables: Mapping[str, Any]) -> Iterator[None]:
    """Replaces the named globals of `gin.config` for this thread, for which gin is also unlocked."""
    global _users
    with _lock:
        if not _users:
            _shared.update({name: getattr(gin_state, name) for name in _NAMES})
            vars(gin_state).update({name: Proxy(functools.partial(_current, name)) for name in _NAMES})
        _users += 1
    own = {"config_is_locked": lambda: False, "_set_config_is_locked": lambda _: None}
    token = _own.set({**(_own.get() or {}), **own, "_PARSE_CONTEXTS": [gin_state.ParseContext()], **tables})
    try:
        yield
    finally:
        _own.reset(token)
        with _lock:
            _users -= 1
            if not _users:
                vars(gin_state).update(_shared)


def unlocked() -> contextlib.AbstractContextManager[None]:
    """Lets this thread register configurables, even after a trainer has locked its configuration."""
    return use({})


def alias(function: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
    """Makes a configurable stand for this function, which dynamic registration finds through its module."""
    found = gin_state._inverse_lookup(wrapper)._replace(wrapped=function)
    shared("_REGISTRY")[found.selector] = found
    gin_state._INVERSE_REGISTRY.update(dict.fromkeys((function, wrapper), found))
