"""One log for a run of many ranks."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from mmpre.torch.training.distributed import get_rank


class _Tee:
    """Stands in for a text stream, and copies what is written to a file."""

    def __init__(self, stream: TextIO, file: TextIO) -> None:
        self._stream = stream
        self._file = file

    def write(self, text: str) -> int:
        if not self._file.closed:  # A library may have kept this object as its stream.
            self._file.write(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def main_process_logging(file: str | os.PathLike[str] | None = None, *, overwrite: bool = False) -> Iterator[None]:
    """Within the block only rank 0 prints and logs, to the terminal and to `file`.

    Other ranks still report warnings and errors on standard error: each reads its own rows, so nobody else would
    name those that it skips. They never touch the file.

    Args:
        file: Receives log records from INFO up, and everything that is printed. Its folder is made.
        overwrite: Whether to empty the file first, rather than add to it.
    """
    rank = get_rank()
    with contextlib.ExitStack() as stack:
        output: Any = sys.stdout
        errors: Any = sys.stderr
        if rank > 0:
            output = stack.enter_context(open(os.devnull, "w", encoding="utf-8"))
        elif file is not None:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            raw = stack.enter_context(open(file, "wb" if overwrite else "ab", buffering=0))
            log = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
            output, errors = _Tee(output, log), _Tee(errors, log)
        stack.enter_context(contextlib.redirect_stdout(output))

        level = logging.WARNING if rank > 0 else logging.INFO
        handler = logging.StreamHandler(errors)
        handler.setLevel(level)
        origin = f"rank {rank} " if rank > 0 else ""
        handler.setFormatter(logging.Formatter(f"%(asctime)s {origin}%(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        root = logging.getLogger()
        stack.callback(root.setLevel, root.level)
        stack.callback(setattr, root, "handlers", root.handlers)
        root.setLevel(level)
        root.handlers = [handler]
        yield
