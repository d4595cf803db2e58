"""docs/reference.md is generated, and is the list of what the other pages may name."""

import importlib
import pkgutil
import re

import pytest

import mmpre.recipes
from mmpre import catalog
from tests.conftest import REPOSITORY

pytest.importorskip("torch")
from tools.manual import docstrings, reference


def test_the_page_is_current():
    assert reference.PATH.read_text(encoding="utf-8") == reference.page(), "Run tools/write-reference."


def test_everything_has_a_meaning():
    assert reference.unexplained() == []


def test_every_listed_macro_is_used():
    used = "".join(path.read_text(encoding="utf-8") for path in catalog.FOLDER.rglob("*.gin"))
    _, *entries = docstrings.section(mmpre.recipes, "Macros")  # The first names the data, in any recipe.
    assert [name for entry in entries for name in re.findall(r"[A-Z_]{2,}", entry) if f"%{name}" not in used] == []


def test_a_setting_shows_its_type_default_and_meaning():
    def step(example, *, sides: int | list[int] = 3, mode: str | None = None):
        """Does it.

        Args:
            sides: One, or
                two.
        """

    _, sides, mode = docstrings.parameters(step)
    assert (sides.binding, sides.type, sides.meaning) == ("sides=3", "int|list[int]", "One, or two.")
    assert (mode.typed, mode.meaning) == ("mode: str=None", "")


def private_names(text):
    """Returns what a page imports from mmpre, or names by a dotted path that exists, without its being listed."""
    listed = {"mmpre.tasks", "mmpre.__version__", *reference.MODULES}
    listed |= {f"{module}.{name}" for module in reference.MODULES for name in importlib.import_module(module).__all__}
    listed |= {f"mmpre.preprocessors.{name}" for name in reference.BUILT_IN.keys() - reference.PRIVATE}
    imports = re.findall(r"^ *from (mmpre[\w.]*) import ([\w, ]+)", text, re.M)
    imported = {f"{module}.{name.split()[0]}" for module, some in imports for name in some.split(",")}
    mentioned = set(re.findall(r"(?<![\w./])mmpre(?:\.\w+)+", text))
    return (imported | set(filter(exists, mentioned - listed))) - listed


def exists(path):
    try:
        pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return False
    return True


def test_the_docs_send_users_only_to_listed_names():
    sample = "from mmpre.ops import patchify, kernels\n`mmpre.load`, `mmpre.storage.join` and FILE.mmpre.json"
    assert private_names(sample) == {"mmpre.ops.kernels", "mmpre.storage.join"}
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]
    found = {page.name: private_names(page.read_text(encoding="utf-8")) for page in pages}
    assert not {page: private for page, private in found.items() if private}
