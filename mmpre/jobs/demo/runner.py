"""`mmpre demo`: makes a little data, exports and reads it, and previews every family on it, all offline."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmpre import families, storage
from mmpre.errors import ConfigError
from mmpre.jobs.demo.entries import Demo
from mmpre.jobs.preview import page as preview_page
from mmpre.jobs.preview.samples import Sample
from mmpre.jobs.requests import Request
from mmpre.jobs.write import writer
from mmpre.jobs.write.export import Export
from mmpre.pipeline.stored.exports import read

_MARKER = ".mmpre-demo"
_EXAMPLES = 2
_READ_EPOCHS = 9


def run(out: str) -> None:
    """Runs the demo in the folder `out`, and prints what it does."""
    folder, demos = _claim(out), families.collect("demo", "DEMOS")
    print(f"1. Making clips, images and their manifests in {folder}", flush=True)
    for demo in demos:
        _make_data(folder, demo)
    exported = next(demo for demo in demos if demo.exported)
    print(f"2. Exporting {exported.recipe}, and reading it back", flush=True)
    _export(folder, exported)
    print("3. Running every family", flush=True)
    sections, commands = [], [["list"]]
    for demo in demos:
        manifest, bindings = str(folder / demo.manifest), _bindings(folder, demo)
        sample = Sample(demo.recipe.format(folder), "train", count=_EXAMPLES, manifest=manifest, bindings=bindings)
        sections.append(preview_page.render(sample))
        print(f"   {demo.recipe.replace('{}/', ''):<11} {_shapes(sample.specs)}", flush=True)
        flags = ["--manifest", manifest, *(word for binding in bindings for word in ("--gin", binding))]
        commands += [[*(word.format(folder) for word in words), *flags] for words in demo.commands]
    page = folder / "preview.html"
    preview_page.write(str(page), sections)
    print(f"\nSee what the models get: {page.absolute().as_uri()}\n\nThen copy a manifest for your own data, or try:")
    activate = Path(sys.prefix, "bin/activate")
    if not shutil.which("mmpre") and activate.exists():  # As after `tools/run demo`.
        print(f"  source {shlex.quote(str(activate))}")
    for words in commands:
        print(" ".join(["  mmpre", *map(_quoted, words)]))


def _bindings(folder: Path, demo: Demo) -> list[str]:
    return [
        f"{name}={value.format(folder) if isinstance(value, str) else value!r}" for name, value in demo.macros.items()
    ]


def _quoted(word: str) -> str:
    """Quotes a word for the shell; in double quotes where they are safe, as a binding's own quotes then stay plain."""
    return f'"{word}"' if "'" in word and not set(word) & set('"$`\\!') else shlex.quote(word)


def _claim(out: str) -> Path:
    """Returns the folder, once it is known to be the demo's own."""
    if storage.is_remote(out):
        raise ConfigError(f"The demo runs offline, so --out must be a local folder, not {out}.")
    folder = Path(os.path.expanduser(out))
    if folder.exists() and not (folder / _MARKER).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} exists, and the demo did not make it. Name a new or empty folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    return folder


def _make_data(folder: Path, demo: Demo) -> None:
    """Writes the files that are missing. One that is there stays, since the user may have edited it."""
    for name, make in demo.files.items():
        if not (folder / name).exists():
            content = make()
            with storage.write_atomic(str(folder / name)) as file:
                file.write(content.encode() if isinstance(content, str) else content)


def _export(folder: Path, demo: Demo) -> None:
    request = Request.resolve(
        demo.recipe, "test", manifest=str(folder / demo.manifest), bindings=_bindings(folder, demo)
    )
    out = str(folder / "export")
    outcome = writer.run(Export(request, compact=True), out, overwrite=True)
    print(f"   {out} holds {outcome.shards.records} examples of the test split", flush=True)
    with read(out, batch_size=_EXAMPLES, epochs=_READ_EPOCHS, prefetch=0) as stream:
        next(stream)  # The first batch also builds the pipeline.
        start = time.perf_counter()
        count = sum(int(batch["valid"].sum()) for batch in stream)
        seconds = time.perf_counter() - start
    print(f"   {_shapes(stream.element_spec)}\n   Read {count} examples at {count / seconds:.1f} a second", flush=True)


def _shapes(specs: Mapping[str, Any]) -> str:
    """Describes a batch's two largest features."""
    largest = sorted(specs.items(), key=lambda item: (-item[1].shape.num_elements(), item[0]))[:2]
    return ", ".join(f"{key} {spec.dtype.name} {spec.shape.as_list()}" for key, spec in largest)
