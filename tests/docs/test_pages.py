"""The manual's code runs, and its links lead somewhere."""

import functools
import re
import shutil

import huggingface_hub.constants
import pytest

import mmpre
from tests.docs import blocks, samples, stand_ins

# tests/test_extending.py and tests/pipeline/adapters/test_seqio_page.py run these, and check their results.
TUTORIALS = ("extending.md", "seqio.md")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    samples.write(folder := tmp_path_factory.mktemp("data"))
    return folder


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(folder := tmp_path_factory.mktemp("hub")))
        patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        yield folder


def without_workers(load):
    return functools.wraps(load)(lambda *arguments, **options: load(*arguments, **options | {"workers": 0}))


@pytest.mark.parametrize("page", [page for page in blocks.PAGES if page not in TUTORIALS and blocks.read(page)])
def test_the_code_runs(page, data, hub, tmp_path, monkeypatch, capsys, caplog, global_gin):
    pytest.importorskip("torch")
    from mmpre.torch import loader

    # Each worker process would import TensorFlow again. Their own tests show that they give the same batches.
    monkeypatch.setitem(loader.__kwdefaults__, "workers", 0)
    monkeypatch.setattr(mmpre, "load", without_workers(mmpre.load))
    monkeypatch.chdir(shutil.copytree(data, tmp_path / "reader"))
    variables = {"__name__": "__main__"}
    for block in blocks.read(page):
        if block.is_run:
            stand_ins.write(hub, block.code)
            before = variables.get("stream")
            blocks.run(block, variables)
            if (stream := variables.get("stream")) is not before and not stream.state()["position"]:
                assert next(stream)["valid"].any(), block.place
    assert "Skipped" not in caplog.text + capsys.readouterr().err  # Training passes over bad rows.
    for each in variables.values():
        if isinstance(each, mmpre.Stream | mmpre.torch.Loader):
            each.close()


def anchors(text):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", text, flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken, linked = [], set()
    for page, path in blocks.PAGES.items():
        for link in re.findall(r"\]\((?!https://)([^)\s]+)\)", path.read_text(encoding="utf-8")):
            name, _, anchor = link.partition("#")
            target = path.parent / name if name else path
            if not target.exists() or (anchor and anchor not in anchors(target.read_text(encoding="utf-8"))):
                broken.append(f"{page}: {link}")
            if page == "README.md":
                linked.add(target.name)
    assert not broken
    assert linked | {"README.md"} >= blocks.PAGES.keys()
