import ast
import configparser
import graphlib
import re
import subprocess
import sys

import pytest

from tests.conftest import REPOSITORY

# Each may import only from those before it. The modules directly in mmpre/ come before all of them.
LAYERS = "checkpoints core media sources ops preprocessors records pipeline metrics jobs tasks torch cli".split()  # noqa: SIM905
FILES = sorted([*REPOSITORY.glob("mmpre/**/*.py"), *REPOSITORY.glob("tasks/**/*.py")])


def rank(name):
    return LAYERS.index(name) if name in LAYERS else -1


def package_of(path):
    parts = list(path.parent.relative_to(REPOSITORY).parts)
    return parts if parts[0] == "mmpre" else ["mmpre", *parts]


def module_of(path):
    return ".".join([*package_of(path), path.stem]).removesuffix(".__init__")


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package_of(path)[: len(package_of(path)) + 1 - node.level] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)


def test_imports_point_to_earlier_layers():
    assert len(FILES) > 100
    wrong = [
        f"{path.relative_to(REPOSITORY)} imports {module}"
        for path in FILES
        if path.name != "__main__.py"
        for module in imported_modules(path)
        if module.startswith("mmpre.") and rank(module.split(".")[1]) > rank([*package_of(path), ""][1])
    ]
    assert not wrong


def test_no_modules_import_each_other_in_a_circle():
    known = {module_of(path) for path in FILES}
    graph = {
        module_of(path): {name if name in known else name.rpartition(".")[0] for name in imported_modules(path)} & known
        for path in FILES
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def test_no_family_imports_another():
    for path in REPOSITORY.glob("tasks/*/**/*.py"):
        families = {name.split(".")[2] for name in imported_modules(path) if name.startswith("mmpre.tasks.")}
        assert families <= {package_of(path)[2]}, path


def test_jobs_and_the_pipeline_name_no_step():
    steps = {
        node.name
        for path in FILES
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.FunctionDef)
        and any(getattr(getattr(each, "func", None), "id", "") in ("step", "host_step") for each in node.decorator_list)
    }
    assert {"probe_clip", "mask_patches"} <= steps
    named = {
        (str(path.relative_to(REPOSITORY)), name)
        for path in FILES
        if package_of(path)[1:2] in (["jobs"], ["pipeline"])
        for name in steps & set(re.findall(r"\w+", path.read_text(encoding="utf-8")))
    }
    assert not named


def test_importing_the_tasks_imports_no_preview_or_demo():
    for path in REPOSITORY.glob("tasks/**/*.py"):
        if path.stem not in ("preview", "panel", "demo"):
            parts = {part for name in imported_modules(path) if name.startswith("mmpre.") for part in name.split(".")}
            assert not parts & {"jobs", "preview", "panel", "demo"}, path


def test_every_package_is_installed():
    config = configparser.ConfigParser()
    config.read(REPOSITORY / "setup.cfg")
    packages = {".".join(package_of(path)) for path in FILES} | {"mmpre.recipes"}
    assert set(config["options"]["packages"].split()) == packages


def test_operations_know_nothing_of_gin():
    assert not [path for path in REPOSITORY.glob("mmpre/ops/**/*.py") if "gin" in imported_modules(path)]


@pytest.mark.parametrize(
    "code",
    [
        "import mmpre.media, mmpre.torch\n"
        + "".join(f"import {module_of(path)}\n" for path in REPOSITORY.glob("mmpre/sources/**/*.py")),
        "from mmpre.cli.main import COMMANDS, main\n"
        "assert not any([main(['--help']), main(['list']), *(main([name, '--help']) for name in COMMANDS)])",
    ],
    ids=["library", "commands"],
)
def test_the_light_parts_do_not_import_tensorflow(code):
    subprocess.run([sys.executable, "-c", f"{code}\nimport sys; assert 'tensorflow' not in sys.modules"], check=True)
