"""Turns an image in any of Pillow's modes into 8-bit RGB."""

import logging

import numpy as np
from PIL import ExifTags, Image

from mmpre.errors import MediaError

ALPHA_CHOICES = ("white", "drop")

_DARK_SHARE = 1 / 16  # Of the full range: what 12 bits fill of 16.
_OVERSHOOT = 0.25  # Resizing rings, so floats that were within 0 to 1 end up a little outside.
_LEAST_FLOAT_LEVEL = 32  # Floats that peak between 1 and this could be bright HDR, or dark levels of 255.
_has_warned = False


def to_rgb(name: str, image: Image.Image, alpha: str) -> Image.Image:
    """Returns an RGB image. What is transparent is laid on white, or with `alpha="drop"` keeps its stored colour."""
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(name, image)
    if alpha == "white" and image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    image.info.pop("transparency", None)  # It is dropped anyway, and Pillow would warn about that.
    return image if image.mode == "RGB" else image.convert("RGB")


def scale_color_key(image: Image.Image, bits: int) -> None:
    """Brings the transparent colour of a PNG with `bits` per sample to 8 bits, as Pillow does only for its pixels."""
    key = image.info.get("transparency")
    if image.mode == "L" and isinstance(key, int) and key < 2**bits < 256:
        image.info["transparency"] = key * 255 // (2**bits - 1)
    elif image.mode == "RGB" and isinstance(key, tuple) and max(key) > 255:
        image.info["transparency"] = tuple(level >> 8 for level in key)


def _to_eight_bits(name: str, image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    white = _white_level(name, image, values)
    grey = Image.fromarray(np.rint(values.clip(0, white) * (255 / white)).astype(np.uint8))
    if (key := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != key).convert("L"))
    return grey


def _white_level(name: str, image: Image.Image, values: np.ndarray) -> int:
    """Returns the value that stands for white. Floats and signed or 32-bit integers do not say, so their range must."""
    global _has_warned
    low, high = float(values.min()), float(values.max())
    tags = getattr(image, "tag_v2", {})  # Only TIFF has them.
    if image.mode == "F":
        if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
            return 1
        is_levels = high >= _LEAST_FLOAT_LEVEL or (low >= 0 and (values == np.rint(values)).all())
        white = 255 if is_levels and low >= -255 * _OVERSHOOT and high <= 255 * (1 + _OVERSHOOT) else 0
    elif image.mode == "I" and tags:
        white = 0 if low < 0 or high > 65535 else 255 if high <= 255 else 65535
    else:
        white = 4095 if tags.get(ExifTags.Base.BitsPerSample) == (12,) else 65535
    if not white:
        cause = f"has values from {low:g} to {high:g}, which do not say what is white. Save it with 8 or 16 bits."
        raise MediaError(name, cause, "unsupported")
    if white > 255 and 0 < high < white * _DARK_SHARE and not _has_warned:
        _has_warned = True
        message = "%s: its values reach only %d of %d, so it is nearly black. Scale such images to the full range."
        logging.getLogger("mmpre").warning(message, name, high, white)
    return white
