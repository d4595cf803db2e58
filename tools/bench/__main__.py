"""The command line of `tools/benchmark`: runs one benchmark by name, or lists them."""

import ast
import os
import sys
from pathlib import Path

from tools.bench.harness.processes import TUNED_ALLOCATOR

# These measure memory or start-up as a user meets them, and have no peer to be fair to.
_WITH_DEFAULT_ALLOCATOR = ("first_batch", "memory", "sources")


def benchmarks() -> dict[str, str]:
    """Returns the first line of each benchmark's docstring, by name."""
    folder = Path(__file__).parent
    files = {path.stem: path for path in folder.glob("[a-z]*.py")}
    files |= {path.parent.name: path.with_name("__init__.py") for path in folder.glob("*/__main__.py")}
    docstrings = {name: ast.get_docstring(ast.parse(files[name].read_bytes())) or "" for name in sorted(files)}
    return {name: text.partition("\n")[0] for name, text in docstrings.items()}


def main(argv: list[str]) -> int:
    known = benchmarks()
    if argv and argv[0] not in known and os.path.exists(argv[0]):
        argv = ["recipes", *argv]
    name = argv[0] if argv else "--help"
    if name in known:
        allocator = {} if name in _WITH_DEFAULT_ALLOCATOR else TUNED_ALLOCATOR
        command = [sys.executable, "-m", f"tools.bench.{name}", *argv[1:]]
        os.execve(sys.executable, command, os.environ | allocator)  # The allocator reads its settings only at a start.
    listing = "\n".join(f"  {each:14}{summary}" for each, summary in known.items())
    usage = f"Usage: tools/benchmark NAME [OPTION...], where NAME --help lists the options.\n\n{listing}"
    if name in ("-h", "--help"):
        print(usage)
        return 0
    print(f"There is no benchmark named {name!r}. {usage}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
