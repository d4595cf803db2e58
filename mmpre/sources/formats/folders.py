"""A folder of media to a table."""

import os
from collections.abc import Iterator

import numpy as np

from mmpre import storage
from mmpre.errors import ManifestError
from mmpre.sources import filenames
from mmpre.sources.problems import logger
from mmpre.sources.rows import Layout
from mmpre.sources.table import Table, objects, split_name
from mmpre.sources.webdataset import tar_names

_SUFFIXES = {"clips": filenames.VIDEO_SUFFIXES, "videos": filenames.VIDEO_SUFFIXES, "images": filenames.IMAGE_SUFFIXES}
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def list_files(folder: str, media: str) -> tuple[list[str], list[str]]:
    """Returns the media files and the tars under `folder`, in sorted order. Of a folder of frames, just the first."""
    files = list(_walk(folder, "", frozenset(), every_image=media == "images"))
    return [path for path in files if not tar_names.is_tar(path)], list(filter(tar_names.is_tar, files))


def read_folder(folder: str, media: str, files: list[str]) -> Table:
    """Returns a row for each item under `folder`, in sorted order.

    The layout is `[split/][class/].../item`: top folders named like splits give `split`, and the next level `label`.

    Args:
        folder: The manifest, and the table's root.
        media: "videos", "images", or "clips": videos, or where there are none, folders of frames.
        files: The media files from `list_files`.
    """
    paths = [path for path in files if path.lower().endswith(_SUFFIXES[media])]
    if media == "clips" and not paths:
        paths = [os.path.dirname(path) or "." for path in files]
        paths = [path for path in paths if path != "."] or paths
    if not paths:
        wanted = "videos or folders of frames" if media == "clips" else media
        raise ManifestError(f"{folder}: holds no {wanted}. Name the folder that does, or an annotation file.")
    cells = {"path": objects(paths)}
    parts = [path.split("/") for path in paths]
    if any(len(part) > 1 and split_name(part[0]) for part in parts):
        cells["split"] = objects(part.pop(0) if len(part) > 1 else "(top folder)" for part in parts)
    if all(len(part) > 1 for part in parts):
        cells["label"] = objects(part[0] for part in parts)
    elif media != "images" and any(len(part) > 1 for part in parts):
        cells["label"] = objects(part[0] if len(part) > 1 else "" for part in parts)
        logger.warning("%s: only some of its clips are in class folders.", folder)
    return Table(folder, folder, cells, np.arange(1, len(paths) + 1), Layout("folder", media=media))


def _walk(folder: str, prefix: str, above: frozenset[str], *, every_image: bool) -> Iterator[str]:
    """Gives the media files and tars below `folder`; without `every_image`, just the first image of each folder."""
    real = folder if storage.is_remote(folder) else os.path.realpath(folder)
    if real in above:  # A link back up.
        return
    try:
        listed = storage.list_folder(folder)
    except PermissionError:
        raise ManifestError(f"{folder}: cannot be listed: permission denied.") from None
    wants_image = True
    for name in listed:
        if name.startswith(".") or name in _SYSTEM_FOLDERS:
            continue
        if name.lower().endswith(filenames.VIDEO_SUFFIXES):
            yield prefix + name
        elif name.lower().endswith(filenames.IMAGE_SUFFIXES):
            if wants_image:
                yield prefix + name
            wants_image = every_image
        elif storage.is_folder(inner := storage.join(folder, name)):
            yield from _walk(inner, f"{prefix}{name}/", above | {real}, every_image=every_image)
        elif tar_names.is_tar(name):
            yield prefix + name
