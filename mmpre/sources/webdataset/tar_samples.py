"""WebDataset tar shards to a table: the members that share a key, the name up to its first dot, are one row.

A row's id is `SHARD.tar/KEY`, unless its JSON has one. Ids and paths start from the folder in which the pattern starts,
so a state survives moving it. A sample without its media is a bad row; a conversation of text alone says so with
`"image": null`. `columns` can choose any member, as in {"path": "left.mp4"}. Tar has no checksum of a member's data, so
only decoding finds damage there.
"""

import dataclasses
import functools
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from mmpre import limits, storage
from mmpre.errors import ManifestError
from mmpre.media.suffixes import ANIMATION_SUFFIXES
from mmpre.sources import filenames, keep
from mmpre.sources.cells import column_name, split_name
from mmpre.sources.formats import documents
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.formats.text import decode_text, load_json
from mmpre.sources.problems import Problem, RowError, report, show
from mmpre.sources.rows import Layout
from mmpre.sources.table import Table
from mmpre.sources.webdataset import tar_frames, tar_index, tar_names
from mmpre.sources.webdataset.tar_rows import Places
from mmpre.sources.webdataset.tar_scanner import MAX_TEXT_BYTES, TEXT_SUFFIXES, Member

# A sample's members, by what follows the key and its dot, in lower case.
Sample = dict[str, Member]

# The keys under which a sample's JSON may say which images it is about.
_IMAGE_KEYS = ("path", "paths", "image", "images")
_USUAL = {"images": ("image", "jpg"), "audio": ("audio file", "wav")}
_MAX_LISTED_KINDS = 20
_NO_SPLIT = "(not in the tar's name)"


def matches(manifest: Manifest) -> bool:
    return tar_names.names_tars(manifest.name)


def read(manifest: Manifest) -> Table:
    """Returns the samples of a tar, or of those that a pattern names."""
    return read_tars(manifest, *tar_names.find_tars(manifest.name))


def read_tars(given: Manifest, root: str, tars: Sequence[str]) -> Table:
    """Returns a row for each sample, numbered from 1 through all the `tars`, which are paths inside `root`."""
    manifest, places, reader = given.name, Places(), _SampleReader(given, limits.current().json_depth)
    paths = [storage.join(root, tar) for tar in tars]
    splits = _splits(tars, is_folder=manifest == root)

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        number = 0
        for tar, path, split, members in zip(tars, paths, splits, tar_index.read_indexes(paths), strict=True):
            tar = unicodedata.normalize("NFC", tar)
            places.add(tar, path, members)
            clips = tar_frames.find_clips(members) if given.media in ("clips", "videos") else {}
            if clips:
                places.add_clips(tar, path, clips)
            for key, sample, repeated in _samples(tar_frames.with_clips(members, clips) if clips else members):
                number += 1
                try:
                    if repeated:
                        raise RowError("bad_row", f"the tar holds {show(repeated)} twice.", "Give each its own key.")
                    record = reader.read(tar, key, sample)
                    if key in clips and clips[key].is_folder:
                        record = _from_folders(key) | record
                except RowError as error:
                    name = f"{tar}/{key}"
                    report(Problem(manifest, number, name, error.kind, error.cause, error.remedy, sample=name))
                    continue
                yield number, record | {"split": record.get("split") or split} if split else record

    table = documents.tabulate(records(), manifest, root, Layout("tar", unit="sample"))
    for kind in sorted(reader.unused)[:_MAX_LISTED_KINDS]:
        is_media = filenames.is_media(f".{kind}")
        table.use.ignore(f"KEY.{kind}", "The recipe does not read those members of the tars." if is_media else "")
    if not len(table):
        raise ManifestError(
            f"{manifest}: has no sample that can be read. Each needs a member such as KEY.{reader.usual_suffix}, and "
            "its annotations as KEY.cls, KEY.txt or KEY.json."
        )
    return dataclasses.replace(table, places=places, text_columns=frozenset(reader.text_columns))


def _splits(tars: Sequence[str], *, is_folder: bool) -> list[str]:
    """Returns the split that each tar's path names, or "" throughout if the names do not assign splits."""
    found = []
    for tar in tars:
        named = (split_name(word) for word in re.findall(r"[^\W\d_]+", tar))
        found.append(next(filter(None, named), _NO_SPLIT))
    # To name just `val-*.tar` is like naming val.csv: it serves whichever split is asked for.
    return found if len(set(found) - {_NO_SPLIT}) > (0 if is_folder else 1) else [""] * len(tars)


def _from_folders(key: str) -> dict[str, str]:
    """A folder of frames lies in `[split/][class/]`, as it would outside a tar."""
    above = key.split("/")[:-1]
    cells = {"split": above.pop(0)} if above and split_name(above[0]) else {}
    return cells | {"label": above[0]} if above else cells


def _samples(members: Sequence[Member]) -> Iterator[tuple[str, Sample, str]]:
    """Gives each key, its members, and the name of one that occurs twice, if any. They need not be adjacent."""
    samples: dict[str, Sample] = {}
    repeated = {}
    for member in members:
        stem, _, kind = member.name.rpartition("/")[2].partition(".")
        if stem and kind and not member.name.startswith("__MACOSX/"):  # Else it is hidden, or a README.
            key = member.name[: -len(kind) - 1]
            if samples.setdefault(key, {}).setdefault(kind.lower(), member) is not member:
                repeated[key] = member.name
    return ((key, sample, repeated.get(key, "")) for key, sample in samples.items())


class _SampleReader:
    """Turns samples into the columns that one reader knows."""

    def __init__(self, manifest: Manifest, json_depth: int) -> None:
        self._headings, self._json_depth = frozenset(manifest.headings), json_depth
        self._chosen = {name: source.lower().lstrip(".") for name, source in manifest.mapped}
        self._wanted, self.usual_suffix = _USUAL.get(manifest.media, ("video", "mp4"))
        self._suffixes = filenames.SUFFIXES[manifest.media] + (tar_frames.SUFFIX,) * (self._wanted == "video")
        self._converses = "messages" in self._headings
        self._filled = self._headings | set(map(column_name, keep.wanted()))
        self._kept_files = {column_name(name) for name, modality in keep.wanted().items() if modality}
        self.text_columns: set[str] = set()
        self.unused: set[str] = set()
        self._column_name = functools.cache(column_name)
        self._column_of = functools.cache(self._column)

    def read(self, tar: str, key: str, sample: Sample) -> dict[str, Any]:
        """Returns a sample's cells. A member of its own wins over a key of the JSON."""
        record = self._document(sample["json"]) if "json" in sample else {}
        listed = [record.pop(name) for name in _IMAGE_KEYS if name in record]
        media, unused = [], []
        for kind, member in sample.items():
            if column := self._column_of(kind):
                record[column] = self._value(tar, kind, column, member)
            elif f".{kind}".endswith(self._suffixes):
                media.append(kind)
            elif kind != "json":
                unused.append(kind)
        if unused and "path" not in self._chosen:
            _check_key_has_no_dots(sample, media, unused)
        self.unused.update(unused)
        if not media and self._wanted == "video":
            media = [kind for kind in sample if f".{kind}".endswith(ANIMATION_SUFFIXES)]
        if "mask" in self._headings and len(media) == 2 and "png" in media and "mask" not in self._chosen:
            media.remove("png")
            record["mask"] = f"{tar}/{sample['png'].name}"
        paths = [f"{tar}/{sample[kind].name}" for kind in self._choose(sample, media, listed)]
        if record.get("id") in (None, ""):
            record["id"] = f"{tar}/{key}"
        return {"path": paths[0] if len(paths) == 1 else paths or None, **record}

    def _column(self, kind: str) -> str:
        """Returns the column that members of this kind fill, or ""."""
        stem, _, suffix = kind.rpartition(".")
        if kind in self._chosen.values():
            return column_name(kind)
        if suffix not in TEXT_SUFFIXES and stem in self._kept_files:
            return stem
        if stem == "mask" or (suffix in TEXT_SUFFIXES and stem in self._filled and stem not in _IMAGE_KEYS):
            return stem
        usual = {"cls": ["label"], "txt": ["caption", "transcript", "sentence"]}.get(kind, [])
        kept = [*usual, kind] if kind in TEXT_SUFFIXES and kind != "json" else []
        return next((name for name in usual if name in self._headings), "") or next(
            (name for name in kept if name in self._filled), ""
        )

    def _value(self, tar: str, kind: str, column: str, member: Member) -> Any:
        suffix = kind.rpartition(".")[2]
        if suffix not in TEXT_SUFFIXES:
            if column not in ("mask", *self._kept_files) and kind not in (
                self._chosen.get("path"),
                self._chosen.get("mask"),
            ):
                raise RowError("bad_row", f"{member.name} is not read as text.", "End its name in .txt, .cls or .json.")
            return f"{tar}/{member.name}"
        if suffix == "json":
            return self._json(member)
        self.text_columns.add(column)
        text = _text(member).strip()
        return text.split("\n") if column in ("sentence", "sentences") or self._chosen.get("sentence") == kind else text

    def _json(self, member: Member) -> Any:
        try:
            return load_json(_text(member), self._json_depth)
        except ValueError as error:
            why = f"{error.msg} on line {error.lineno}" if isinstance(error, json.JSONDecodeError) else error
            raise RowError("bad_row", f"{member.name} cannot be read as JSON: {why}.", "Correct it.") from None

    def _document(self, member: Member) -> dict[str, Any]:
        document = self._json(member)
        if isinstance(document, dict):
            return {self._column_name(key): value for key, value in document.items()}
        if "json" in self._chosen.values():
            return {}
        if self._converses and isinstance(document, list):
            return {"messages": document}
        cause = f"{member.name} holds {show(document)}, not an object."
        raise RowError("bad_row", cause, 'Write it as {"column": value, ...}.')

    def _choose(self, sample: Sample, media: list[str], listed: list[Any]) -> list[str]:
        """Returns the kinds of the members that make up `path`, given what the JSON lists as its images."""
        if chosen := self._chosen.get("path"):
            media = [chosen] if chosen in sample else []
        elif self._converses and listed:
            media = _as_listed(sample, media, listed)
            if not media and not any(listed):
                return []
        if not media:
            wanted = f"member {show(chosen)}" if chosen else self._wanted
            remedy = "Add it under the same key, or remove the sample."
            remedy += ' For text alone, put "image": null in its JSON.' if self._converses else ""
            raise RowError("bad_path", f"the sample has no {wanted}, only {show(list(sample))}.", remedy)
        if len(media) > 1 and not self._converses:
            remedy = f"Keep dots out of keys, or choose with the reader's `columns`, as in {{'path': {media[0]!r}}}."
            raise RowError("bad_path", f"the sample has several {self._wanted}s: {show(media)}.", remedy)
        return media if len(media) == 1 or any(listed) else _by_number(media)


def _check_key_has_no_dots(sample: Sample, media: list[str], unused: list[str]) -> None:
    """In `bay 2.0.jpg` and `bay 2.0.txt` the key is `bay 2`, so the text is no caption, and other samples may join."""
    stems = {kind.rpartition(".")[0] for kind in media}
    paired = [kind for kind in unused if kind.endswith(TEXT_SUFFIXES) and kind.rpartition(".")[0] in stems - {""}]
    if paired and ("" in stems or not sample.keys() & set(TEXT_SUFFIXES)):
        cause = f"{show(sample[paired[0]].name)} is not read, as its key holds a dot, and a key ends at the first dot."
        raise RowError("bad_row", cause, "Write the tar again without dots in its keys.")


def _as_listed(sample: Sample, media: list[str], listed: list[Any]) -> list[str]:
    """Orders a sample's images as its JSON lists them, unless that names the files from before they were packed."""
    written: Any = next(filter(None, listed), [])
    written = written if isinstance(written, list) else [written]
    kinds = {name: kind for kind in media for name in (kind, sample[kind].name.rpartition("/")[2].lower())}
    found = [kinds.get(str(name).rpartition("/")[2].lower(), "") for name in written]
    if found and all(found):
        return found
    if 0 < len(media) < len(written):
        cause = f"the sample's JSON lists {len(written)} images, but it has only {show(media)}."
        raise RowError("bad_path", cause, "Add the others under the same key, or remove the sample.")
    return _by_number(media)


def _by_number(kinds: list[str]) -> list[str]:
    """Sorts "2.jpg" before "10.jpg"."""
    return sorted(kinds, key=lambda kind: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), kind))


def _text(member: Member) -> str:
    if member.text is None:
        raise RowError("bad_row", f"{member.name} has over {MAX_TEXT_BYTES:,} bytes.", "Shorten it.")
    if member.text.isascii() and member.text.rstrip("\n").isprintable():
        return member.text
    try:
        return decode_text(member.text.encode("latin-1"), member.name)
    except ManifestError:
        raise RowError("bad_text", f"{member.name} is not text in a known encoding.", "Write it in UTF-8.") from None
