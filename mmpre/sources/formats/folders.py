"""A folder of media to a table."""

import collections
import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mmpre import storage
from mmpre.errors import ManifestError, MediaError
from mmpre.media.blobs import BlobFile
from mmpre.media.image_formats import animation_format
from mmpre.media.locators import find_blob
from mmpre.media.suffixes import ANIMATION_SUFFIXES, IMAGE_SUFFIXES, MEDIA_SUFFIXES, suffix_of
from mmpre.sources import filenames
from mmpre.sources.cells import objects, split_name
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.problems import logger
from mmpre.sources.rows import Layout
from mmpre.sources.table import Table
from mmpre.sources.webdataset import tar_names, tar_samples

_SYSTEM_NAMES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found", "Thumbs.db")
_SHOWN_SUFFIXES = 5
_MAY_MOVE = (*ANIMATION_SUFFIXES, ".png")


class Listing(NamedTuple):
    """All that lies under a folder, but for hidden files. Each list is in sorted order.

    Attributes:
        files: The media that was asked for. For "clips", where there are no videos, the folders of frames.
        tars: The tars.
        left_out: The other files; of still images, the first two in each folder.
    """

    files: list[str]
    tars: list[str]
    left_out: list[str]


def list_files(folder: str, media: str) -> Listing:
    """Lists a folder for a reader of `media`: "videos" (animations too), "clips", "audio" or "images"."""
    found: dict[str, list[str]] = {kind: [] for kind in ("wanted", "frame", "tar", "other")}
    for kind, path in _walk(folder, "", frozenset(), media):
        found[kind].append(path)
    stills = found["frame"]
    if media == "clips" and not found["wanted"]:
        clips = list(dict.fromkeys(os.path.dirname(path) or "." for path in stills))
        # Images beside the folders of frames are no clip.
        found["wanted"] = [path for path in clips if path != "."] or clips
        stills = [path for path in stills if "/" not in path and len(clips) > 1]
    return Listing(found["wanted"], found["tar"], sorted(found["other"] + stills))


def matches(manifest: Manifest) -> bool:
    return manifest.is_folder


def read(manifest: Manifest) -> Table:
    """Returns the rows of a folder. It stands for its tars if it holds no media of its own."""
    folder = manifest.name
    listing = list_files(folder, manifest.media)
    plain = [tar for tar in listing.tars if tar.lower().endswith(".tar")]
    if listing.tars and not listing.files:
        # `gunzip --keep` leaves the compressed one beside the other.
        unpacked = {tar.rpartition(".")[0] for tar in plain} | set(plain)
        tars = [tar for tar in listing.tars if tar.lower().endswith(".tar") or tar.rpartition(".")[0] not in unpacked]
        return tar_samples.read_tars(manifest, folder, tars)
    if plain:
        logger.warning(
            "%s: holds media files, such as %s, so its tars are ignored. To read those, name them by a pattern: %s",
            folder,
            listing.files[0],
            storage.join(folder, storage.join(os.path.dirname(plain[0]), "*.tar")),
        )
    return _tabulate(folder, manifest.media, listing)


def _tabulate(folder: str, media: str, listing: Listing) -> Table:
    """Returns a row for each item under `folder`, in sorted order.

    The layout is `[split/][class/].../item`: top folders named like splits give `split`, and the next level `label`.

    Args:
        folder: The manifest, and the table's root.
        media: As for `list_files`.
        listing: From `list_files`. A warning says what it leaves out.
    """
    paths = listing.files
    wanted = "videos or folders of frames" if media == "clips" else media
    if not paths:
        others = f", only {_describe(listing.left_out)}" if listing.left_out else ""
        raise ManifestError(f"{folder}: holds no {wanted}{others}. Name the folder that does, or an annotation file.")
    if listing.left_out:
        message = "%s: has files that are left out, as they are not %s: %s. To read them, list them in a manifest."
        logger.warning(message, folder, "videos" if media == "clips" else media, _describe(listing.left_out))
    cells = {"path": objects(paths)}
    parts = [path.split("/") for path in paths]
    if any(len(part) > 1 and split_name(part[0]) for part in parts):
        cells["split"] = objects(part.pop(0) if len(part) > 1 else "(top folder)" for part in parts)
    if all(len(part) > 1 for part in parts):
        cells["label"] = objects(part[0] for part in parts)
    elif media != "images" and any(len(part) > 1 for part in parts):
        cells["label"] = objects(part[0] if len(part) > 1 else "" for part in parts)
        logger.warning("%s: only some of its clips are in class folders.", folder)
    return Table(folder, folder, cells, np.arange(1, len(paths) + 1), Layout("folder", unit="file", exact_paths=True))


def _describe(paths: list[str]) -> str:
    """Names a few files, one for each of the commonest suffixes."""
    counts = collections.Counter(map(suffix_of, paths))
    examples = {suffix_of(path): path for path in reversed(paths)}
    shown = counts.most_common(_SHOWN_SUFFIXES)
    parts = [examples[suffix] + (f" and more {suffix or 'such'} files" if count > 1 else "") for suffix, count in shown]
    return ", ".join(parts + ["and others"] * (len(counts) > len(shown)))


def _walk(folder: str, prefix: str, above: frozenset[str], media: str) -> Iterator[tuple[str, str]]:
    """Gives each file below `folder` as "wanted", "tar" or "other", and each folder's first two stills as "frame"."""
    real = folder if storage.is_remote(folder) else os.path.realpath(folder)
    if real in above:  # A link back up.
        return
    try:
        listed = storage.list_folder(folder)
    except PermissionError:
        raise ManifestError(f"{folder}: cannot be listed: permission denied.") from None
    listed = [name for name in listed if not name.startswith(".") and name not in _SYSTEM_NAMES]
    suffixes = filenames.SUFFIXES[media]
    animations = _animations(folder, listed) if media in ("clips", "videos") else set()
    stills = 0
    for name in listed:
        lower = name.lower()
        if lower.endswith(suffixes) or name in animations:
            yield "wanted", prefix + name
        elif lower.endswith(IMAGE_SUFFIXES):
            if (stills := stills + 1) <= 2:  # Millions of frames are not worth keeping.
                yield "frame", prefix + name
        elif not lower.endswith(MEDIA_SUFFIXES) and storage.is_folder(inner := storage.join(folder, name)):
            yield from _walk(inner, f"{prefix}{name}/", above | {real}, media)
        else:
            yield "tar" if tar_names.is_tar(name) else "other", prefix + name


def _animations(folder: str, names: list[str]) -> set[str]:
    """Returns the animations among one folder's files, unless they are previews of its videos or of its frames.

    The first and the last file with each suffix decide for all that have it.
    """
    lowered = [name.lower() for name in names]
    candidates = [name for name, lower in zip(names, lowered, strict=True) if lower.endswith(_MAY_MOVE)]
    if not candidates:
        return set()
    videos = {lower.rpartition(".")[0] for lower in lowered if lower.endswith(filenames.VIDEO_SUFFIXES)}
    found: set[str] = set()
    for suffix in _MAY_MOVE:
        group = [name for name in candidates if name.lower().endswith(suffix)]
        if group and any(_is_animation(storage.join(folder, name)) for name in {group[0], group[-1]}):
            found.update(name for name in group if name.lower().rpartition(".")[0] not in videos)
    return found if 2 * len(found) >= sum(lower.endswith(IMAGE_SUFFIXES) for lower in lowered) else set()


def _is_animation(path: str) -> bool:
    with contextlib.suppress(MediaError):
        return bool(animation_format(BlobFile(find_blob(path))))
    return False
