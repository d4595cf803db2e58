import ast
import subprocess
import sys

import pytest

from tests.conftest import REPOSITORY

# Each may import only from those before it. The modules directly in mmpre/ come before all of them.
LAYERS = [
    "media",
    "manifests",
    "ops",
    "preprocessors",
    "records",
    "pipeline",
    "tasks",
    "jobs",
    "metrics",
    "torch",
    "cli",
]
FILES = sorted([*REPOSITORY.glob("mmpre/**/*.py"), *REPOSITORY.glob("tasks/*.py")])


def rank(name):
    return LAYERS.index(name) if name in LAYERS else -1


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_to_earlier_layers():
    assert len(FILES) > 100
    wrong = [
        f"{path.relative_to(REPOSITORY)} imports {module}"
        for path in FILES
        if path.name != "__main__.py"
        for module in imported_modules(path)
        if module.startswith("mmpre.") and rank(module.split(".")[1]) > rank(path.parent.name)
    ]
    assert not wrong


def test_operations_know_nothing_of_gin():
    assert not [path for path in REPOSITORY.glob("mmpre/ops/*.py") if "gin" in imported_modules(path)]


@pytest.mark.parametrize(
    "code",
    [
        "import mmpre.media, mmpre.torch\n"
        + "".join(f"import mmpre.manifests.{path.stem}\n" for path in REPOSITORY.glob("mmpre/manifests/[a-z]*.py")),
        "from mmpre.cli.main import COMMANDS, main\n"
        "assert not any([main(['--help']), main(['list']), *(main([name, '--help']) for name in COMMANDS)])",
    ],
    ids=["library", "commands"],
)
def test_the_light_parts_do_not_import_tensorflow(code):
    subprocess.run([sys.executable, "-c", f"{code}\nimport sys; assert 'tensorflow' not in sys.modules"], check=True)
