"""Finds the code blocks of the manual's pages, and runs them as a reader would.

A block is a file if its first line is a comment such as `# job.gin`, or if the sentence before it ends with such a name
in backticks and a colon. A page's other Python blocks share their variables. Of a shell block, the `mmpre` commands
run. A block that needs a cluster has `<!-- not run: REASON -->` above it.
"""

import dataclasses
import os
import re
import shlex
from pathlib import Path
from unittest import mock

from mmpre.cli.main import main
from tests.conftest import REPOSITORY

PAGES = {path.name: path for path in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]}

_NAME = r"(\w+\.(?:py|gin|csv|jsonl?|txt|toml))"
_FENCED = re.compile(r"([^\n]*)\n+```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_SET_UP = ("pip", "source")


@dataclasses.dataclass(frozen=True)
class Block:
    place: str
    language: str
    code: str
    file: str
    is_run: bool


def read(page):
    text, blocks = PAGES[page].read_text(encoding="utf-8"), []
    for match in _FENCED.finditer(text):
        before, language, code = match.groups()
        named = re.match(rf"# {_NAME}[:\n]", code) or (language != "python" and re.search(rf"`{_NAME}`:$", before))
        place = f"{page}:{text.count(chr(10), 0, match.start(3)) + 1}"
        blocks.append(Block(place, language, code, named[1] if named else "", "<!-- not run: " not in before))
    return blocks


def run(block, variables):
    """Runs a block in the working folder."""
    if block.file:
        Path(block.file).write_text(block.code, encoding="utf-8")
    elif block.language == "python":
        exec(compile(block.code, block.place, "exec"), variables)
    elif block.language == "sh":
        for line in block.code.replace("\\\n", " ").splitlines():
            _run_command(shlex.split(line, comments=True), block.place)
    else:
        assert block.language == "text", f"{block.place}: name its file or its language, or mark it as not run."


def _run_command(words, place):
    environment = {}
    while words and "=" in words[0]:
        environment.update([words.pop(0).split("=", 1)])
    if not words or words[0] in _SET_UP:
        return
    if words[0].startswith("tools/"):  # They install, or take minutes.
        assert os.access(REPOSITORY / words[0], os.X_OK), place
        return
    assert words[0] == "mmpre", f"{place}: mark it as not run."
    with mock.patch.dict(os.environ, environment):
        assert main(words[1:]) == 0, f"{place}: {shlex.join(words)}"
