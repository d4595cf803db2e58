"""Whether annotations were made on an image as it is stored, or as its EXIF orientation shows it. Tools differ."""

import logging

from mmpre.media.clips import Size
from mmpre.media.images import size_and_orientation
from mmpre.media.locators import Source, find_blob

_MOST_WARNINGS = 10
_warned: set[str] = set()


def annotated_view(source: Source, stated: Size, orient: bool | None, setting: str) -> tuple[Size, bool]:
    """Returns the (height, width) of the image that was annotated, and the `orient` with which to read it.

    Args:
        source: The image. Only its header is read.
        stated: The (height, width) that its annotations give. A side that is not positive is unknown.
        orient: Whether they were made on the upright image. With None, they were if only that has their size. Where
            sizes cannot tell, the image is taken as stored, with a warning.
        setting: What the warning calls `orient`.
    """
    blob = find_blob(source)
    stored, orientation = size_and_orientation(blob)
    upright = (stored[1], stored[0]) if orientation > 4 else stored
    if orient is None and orientation != 1:
        fits_stored, orient = (_fits(size, stated) for size in (stored, upright))
        if fits_stored and orient:
            orient = False
            _warn(blob.name, orientation, setting)
    return (upright, orientation != 1) if orient else (stored, False)


def _fits(size: Size, stated: Size) -> bool:
    return all(side == wanted or wanted <= 0 for side, wanted in zip(size, stated, strict=True))


def _warn(name: str, orientation: int, setting: str) -> None:
    if name not in _warned and len(_warned) < _MOST_WARNINGS:
        _warned.add(name)
        logging.getLogger("mmpre").warning(
            "%s: has EXIF orientation %d, and sizes do not show whether it was annotated upright or as stored. It is "
            "read as stored. Set %s to True for upright, or to False for as stored.",
            *(name, orientation, setting),
        )
