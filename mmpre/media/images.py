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

from mmpre.errors import Error, MediaError, check_choice
from mmpre.media import image_formats
from mmpre.media.blobs import BlobFile, check_not_empty, not_media
from mmpre.media.clips import check_pixels, corrupt, truncated
from mmpre.media.containers.packets import configure, packet_of
from mmpre.media.image_modes import ALPHA_CHOICES, scale_color_key, to_rgb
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


def read_image(path: Source, *, orient: bool = True, alpha: str = "white") -> np.ndarray:
    """Returns an image as uint8 [H, W, 3], turned as its EXIF orientation says unless `orient` is false.

    What is transparent is laid on white; with `alpha="drop"` it keeps its stored colour. Deeper samples are scaled to
    8 bits, an animation gives its first frame, and no colour profile is applied.

    Raises:
        MediaError: The file is missing, damaged, not an image or over a limit.
    """
    check_choice("alpha", alpha, ALPHA_CHOICES)
    file = BlobFile(find_blob(path))
    if (pixels := _decode_plain_jpeg(file)) is not None:
        if orient and not image_formats.upright_jpeg_size(file):
            with open_image(file, whole=False) as image:
                if (orientation := _orientation(image)) in _TRANSPOSITIONS:
                    return np.array(Image.fromarray(pixels).transpose(_TRANSPOSITIONS[orientation]))
        return pixels
    with open_image(file, whole=True) as image:
        orientation = _orientation(image) if orient else 1
        rgb = to_rgb(file.blob.name, image, alpha)
        return np.array(rgb.transpose(_TRANSPOSITIONS[orientation]) if orientation in _TRANSPOSITIONS else rgb)


def image_size(source: Source, *, orient: bool = True) -> tuple[int, int]:
    """Returns the (height, width) that `read_image` gives, from the header alone."""
    size, orientation = size_and_orientation(source)
    return (size[1], size[0]) if orient and orientation in (5, 6, 7, 8) else size


def size_and_orientation(source: Source) -> tuple[tuple[int, int], int]:
    """Returns the stored (height, width), and the EXIF orientation from 1 (upright) to 8, from the header alone."""
    file = BlobFile(find_blob(source))
    if size := image_formats.upright_jpeg_size(file):
        check_pixels(file.blob.name, *size)
        return size, 1
    with open_image(file, whole=False) as image:
        orientation = _orientation(image)
        return (image.height, image.width), orientation if orientation in _TRANSPOSITIONS else 1


def read_mask(source: Source, *, orient: bool = False) -> np.ndarray:
    """Returns uint8 [H, W], as stored: palette indices or grey levels, up to 255; of colours, the brightest channel."""
    with open_image(BlobFile(find_blob(source)), whole=True) as image:
        if orient and (orientation := _orientation(image)) in _TRANSPOSITIONS:
            image = image.transpose(_TRANSPOSITIONS[orientation])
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
        check_pixels(file.blob.name, height, width)
        return simplejpeg.decode_jpeg(data) if colors in ("YCbCr", "Gray") else None
    except (ValueError, KeyError) as error:  # KeyError: a rare subsampling.
        if isinstance(error, Error):
            raise
        if "premature end of data segment" in str(error):
            raise corrupt(file.blob.name, "some of its pixels are missing") from error
        return None


def _with_end_marker(data: bytes) -> bytes:
    """Adds the end marker to a JPEG that lacks nothing else. Any other comes back as it is."""
    if data.rfind(image_formats.JPEG_END) < data.rfind(b"\xff\xda") and image_formats.jpeg_has_every_scan(data):
        with contextlib.suppress(ValueError, KeyError):
            simplejpeg.decode_jpeg(data + image_formats.JPEG_END)
            return data + image_formats.JPEG_END
    return data


def _check_jpeg(name: str, data: bytes, last_pixel: list[int]) -> None:
    """Raises MediaError if a JPEG that libjpeg accepted ran out of data, which it fills in with grey."""
    if data.endswith(bytes(256)) and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
        raise truncated(name, "it ends in zeros")
    if set(last_pixel) == {128}:
        decoder = configure(av.CodecContext.create("mjpeg", "r"), err_detect="explode")
        try:
            decoder.decode(packet_of(data))
        except av.InvalidDataError as error:
            raise corrupt(name, "some of its pixels are missing") from error


@contextlib.contextmanager
def open_image(file: BlobFile, *, whole: bool) -> Iterator[Image.Image]:
    """Opens an image, reading all its bytes if `whole`. Pillow's errors leave the block as MediaError."""
    blob = file.blob
    check_not_empty(blob)
    file.seek(0)
    reader = _reader(file)
    try:
        if reader.format == "PNG":
            image = reader(io.BytesIO(image_formats.png_without_metadata(file, whole=whole)))
            scale_color_key(image, bits=file.at(24, 1)[0])
        elif reader.format == "JPEG":
            image = reader(file)
        elif image_formats.animation_format(file) == "WEBP":
            image = reader(io.BytesIO(image_formats.webp_with_alpha(file.read())))
        else:  # The other readers need a real file object.
            image = reader(io.BytesIO(file.read()))
        check_pixels(blob.name, image.height, image.width)
        if whole and reader.format == "JPEG":
            data = blob.read()
            image = reader(io.BytesIO(_with_end_marker(data)))
            _check_jpeg(blob.name, data, np.ravel(np.array(image.getpixel((-1, -1)))).tolist())
        yield image
    except Error:
        raise
    except Image.DecompressionBombError as error:
        raise MediaError(blob.name, f"is too large for Pillow ({error}). Scale it down.", "limit") from error
    except Exception as error:  # Pillow's readers raise many kinds on damaged data.
        if "unknown pixel mode" in str(error):
            cause = "has a kind of pixel that cannot be read, such as RGB in floats. Save it with 8 or 16 bits."
            raise MediaError(blob.name, cause, "unsupported") from error
        if "truncated" in str(error).lower():
            raise truncated(blob.name, "it ends in the middle of its data") from error
        raise corrupt(blob.name, f"it cannot be decoded as {reader.format} ({error})") from error


def _reader(file: BlobFile) -> Any:
    """Returns Pillow's class for a file. `Image.open` would try every plug-in, of which some run other programs."""
    if image_formats.is_heic(file):
        import pillow_heif  # Slow to import, and most runs never need it.

        return pillow_heif.HeifImageFile
    head = file.at(0, 16)
    if reader := next((reader for reader in _READERS if _accepts(reader, head)), None):
        return reader
    raise not_media(file, "an image")


def _accepts(reader: Any, head: bytes) -> bool:
    accept = Image.OPEN[reader.format][1]
    return accept is not None and accept(head) is True


def _orientation(image: Image.Image) -> int:
    """Returns the EXIF orientation that is still to be applied."""
    if image.format in ("TIFF", "HEIF"):  # Their readers turn these themselves.
        return 1
    try:
        # PNG's own method would decode the pixels, to look for EXIF after them.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # Viewers show an image with broken EXIF as it is stored.
        return 1
