"""Still images and masks, with Pillow's pixels. The format is told from the content, never from the name."""

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
import simplejpeg
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    ExifTags,
    GifImagePlugin,
    Image,
    Jpeg2KImagePlugin,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from mmpre import limits
from mmpre.errors import Error, MediaError
from mmpre.media.blobs import BlobFile, check_not_empty, not_media
from mmpre.media.clips import corrupt, truncated
from mmpre.media.containers.packets import configure, packet_of
from mmpre.media.locators import Source, find_blob

_READERS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    WebPImagePlugin.WebPImageFile,
    GifImagePlugin.GifImageFile,
    BmpImagePlugin.BmpImageFile,
    TiffImagePlugin.TiffImageFile,
    PpmImagePlugin.PpmImageFile,
    AvifImagePlugin.AvifImageFile,
    Jpeg2KImagePlugin.Jpeg2KImageFile,
)
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(path: Source, *, orient: bool = True) -> np.ndarray:
    """Returns an image as uint8 [H, W, 3], turned as its EXIF orientation says unless `orient` is false.

    Alpha is dropped, 16 bits are scaled to 8, an animation gives its first frame, and no colour profile is applied.

    Raises:
        MediaError: The file is missing, damaged, not an image or over a limit.
    """
    file = BlobFile(find_blob(path))
    if (pixels := _decode_plain_jpeg(file)) is not None:
        if orient:
            with _opened(file, whole=False) as image:
                if (orientation := _orientation(image)) in _TRANSPOSITIONS:
                    return np.array(Image.fromarray(pixels).transpose(_TRANSPOSITIONS[orientation]))
        return pixels
    with _opened(file, whole=True) as image:
        if orient and (orientation := _orientation(image)) in _TRANSPOSITIONS:
            image = image.transpose(_TRANSPOSITIONS[orientation])
        if image.mode.startswith("I"):
            image = Image.fromarray(
                ((np.asarray(image).clip(0, 65535).astype(np.uint32) + 128) // 257).astype(np.uint8)
            )
        image.info.pop("transparency", None)  # It is dropped anyway, and Pillow would warn about that.
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def image_size(source: Source, *, orient: bool = True) -> tuple[int, int]:
    """Returns the (height, width) that `read_image` gives, from the header alone."""
    with _opened(BlobFile(find_blob(source)), whole=False) as image:
        is_sideways = orient and _orientation(image) in (5, 6, 7, 8)
        return (image.width, image.height) if is_sideways else (image.height, image.width)


def read_mask(source: Source) -> np.ndarray:
    """Returns uint8 [H, W], as stored: palette indices or grey levels, up to 255; of colours, the brightest channel."""
    with _opened(BlobFile(find_blob(source)), whole=True) as image:
        values = np.array(image.convert("L") if image.mode in ("1", "LA") else image)
        if values.ndim == 3:
            values = np.asarray(image.convert("RGB")).max(axis=2)
        return values if values.dtype == np.uint8 else values.clip(0, 255).astype(np.uint8)


def _decode_plain_jpeg(file: BlobFile) -> np.ndarray | None:
    """Decodes a flawless grey or colour JPEG; anything else gives None. Pillow would hold the GIL for three copies."""
    if file.at(0, 2) != b"\xff\xd8":
        return None
    data = file.read()
    try:
        height, width, colors, _ = simplejpeg.decode_jpeg_header(data)
        _check_pixels(file.blob.name, height, width)
        return simplejpeg.decode_jpeg(data) if colors in ("YCbCr", "Gray") else None
    except (ValueError, KeyError) as error:  # KeyError: a rare subsampling.
        if isinstance(error, Error):
            raise
        if "premature end of data segment" in str(error):
            raise corrupt(file.blob.name, "part of its picture is missing") from error
        return None


def _check_pixels(name: str, height: int, width: int) -> None:
    limits.check(name, "frame_pixels", height * width, f"the number of pixels in an image of {width}x{height}")


def _check_jpeg(name: str, data: bytes, last_pixel: list[int]) -> None:
    """Raises MediaError if a JPEG that libjpeg accepted ran out of data, which it fills in with grey."""
    if data.endswith(bytes(256)) and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
        raise truncated(name, "it ends in zeros")
    if set(last_pixel) == {128}:
        decoder = configure(av.CodecContext.create("mjpeg", "r"), err_detect="explode")
        try:
            decoder.decode(packet_of(data))
        except av.InvalidDataError as error:
            raise corrupt(name, "part of its picture is missing") from error


@contextlib.contextmanager
def _opened(file: BlobFile, *, whole: bool) -> Iterator[Image.Image]:
    """Opens an image, reading all its bytes if `whole`. Pillow's errors leave the block as MediaError."""
    blob = file.blob
    check_not_empty(blob)
    file.seek(0)
    # `Image.open` would try every plug-in, of which some run other programs, and apply a limit of its own.
    head = file.at(0, 16)
    reader = next((reader for reader in _READERS if _accepts(reader, head)), None)
    if reader is None:
        raise not_media(file, "an image")
    try:
        # The TIFF and JPEG 2000 readers need a real file object.
        is_lazy = not whole and reader.format in ("JPEG", "PNG")
        data = b"" if is_lazy else file.read()
        image = reader(file if is_lazy else io.BytesIO(data))  # type: ignore[arg-type]
        _check_pixels(blob.name, image.height, image.width)
        if whole and reader.format == "JPEG":
            _check_jpeg(blob.name, data, np.ravel(np.array(image.getpixel((-1, -1)))).tolist())
        yield image
    except Error:
        raise
    except Image.DecompressionBombError as error:
        raise MediaError(blob.name, f"is too large for Pillow ({error}). Scale it down.", "limit") from error
    except Exception as error:  # Pillow's readers raise many kinds on damaged data.
        if "truncated" in str(error).lower():
            raise truncated(blob.name, "it ends in the middle of its data") from error
        raise corrupt(blob.name, f"it cannot be decoded as {reader.format} ({error})") from error


def _accepts(reader: Any, head: bytes) -> bool:
    accept = Image.OPEN[reader.format][1]
    return accept is not None and accept(head) is True


def _orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation that is still to be applied."""
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    try:
        # PNG's own method would decode the pixels, to look for EXIF after them.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # Viewers show an image with broken EXIF as it is stored.
        return 1
