import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from mmpre import ConfigError, MediaError
from mmpre.media.images import image_size, read_image, read_mask
from tests.media import marked


def encoded(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(image_format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encoded(Image.fromarray(marked.picture(5)), image_format, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    np.testing.assert_array_equal(read_image(data), expected)
    assert image_size(data) == expected.shape[:2] == ((80, 48) if orientation > 4 else (48, 80))
    assert image_size(data, orient=False) == read_image(data, orient=False).shape[:2]
    if image_format != "TIFF":
        assert marked.bar_code(read_image(data, orient=False)) == 5


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("place", ["<H", ">H", "<L", ">L", '="{}"', ">{}<"])
def test_a_jpegs_orientation_is_found_however_it_is_stored(place, orientation):
    if "{}" in place:
        options = {"xmp": f"<a tiff:Orientation{place.format(orientation)}>".encode()}
    else:
        order, kind = place
        entry = struct.pack(f"{order}HLHHHL", 42, 8, 1, 0x112, 3 if kind == "H" else 4, 1)
        value = struct.pack(place, orientation).ljust(8, b"\0")
        options = {"exif": b"Exif\0\0" + (b"II" if order == "<" else b"MM") + entry + value}
    data = encoded(Image.new("RGB", (16, 8)), "JPEG", progressive=True, **options)
    assert image_size(data) == read_image(data).shape[:2] == ((8, 16) if orientation == 1 else (16, 8))


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [("L", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG"), ("LA", "PNG"), ("P", "GIF"), ("RGB", "BMP"), ("RGB", "PPM")],
)
def test_every_mode_becomes_rgb(mode, image_format):
    pixels = read_image(encoded(Image.fromarray(marked.picture(9)).convert(mode), image_format))
    assert pixels.shape == (48, 80, 3) and pixels.dtype == np.uint8 and marked.bar_code(pixels) == 9


def test_sixteen_bits_are_scaled():
    data = encoded(Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)), "PNG")
    assert read_image(data)[0, :, 0].tolist() == [0, 100, 255]


def test_masks_keep_their_values():
    labels = np.array([[0, 1, 7]], np.uint8)
    palette = Image.fromarray(labels).convert("P")
    palette.putpalette([9, 9, 9] * 256)
    colours = Image.fromarray(np.stack([labels * 0, labels, labels * 0], axis=2))
    for image in (Image.fromarray(labels), palette, Image.fromarray(labels.astype(np.uint16)), colours):
        mask = read_mask(encoded(image, "PNG"))
        assert mask.dtype == np.uint8 and mask.tolist() == [[0, 1, 7]]


def test_bad_images_are_named(tmp_path):
    jpeg = encoded(Image.fromarray(marked.picture(0)), "JPEG")
    for kind, data in {"empty": b"", "not_media": b"%!PS-Adobe-3.0", "truncated": jpeg[:-200], "missing": None}.items():
        if data is not None:
            (tmp_path / f"{kind}.jpg").write_bytes(data)
        with pytest.raises(MediaError, match=f"{kind}.jpg") as caught:
            read_image(tmp_path / f"{kind}.jpg")
        assert caught.value.kind == kind
    assert image_size(tmp_path / "truncated") == (48, 80)


def test_a_jpeg_with_data_missing_in_the_middle_is_refused():
    noise = np.random.default_rng(0).integers(0, 255, (96, 96, 3), np.uint8)
    jpeg = encoded(Image.fromarray(noise), "JPEG", restart_marker_rows=1)
    restart = jpeg.index(b"\xff\xd2")
    with pytest.raises(MediaError, match="some of its pixels are missing"):
        read_image(jpeg[: restart - 300] + jpeg[restart:])


def test_a_jpeg_with_harmless_flaws_is_read_quietly(capfd):
    jpeg = encoded(Image.fromarray(marked.picture(3)), "JPEG")
    tables = jpeg.index(b"\xff\xdb")
    for flawed in (jpeg + b"trailer", jpeg[:tables] + b"\0\0\0" + jpeg[tables:]):
        np.testing.assert_array_equal(read_image(flawed), read_image(jpeg))
    assert not capfd.readouterr().err


def black_on_clear(mode):
    """The left half is black. The right half is transparent, and stores the level 10."""
    levels = np.repeat(np.array([[0, 10]] * 16, np.uint8), 16, axis=1)
    image = Image.fromarray(levels.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(levels).convert(mode)
    if mode.endswith("A"):
        image.putalpha(Image.fromarray(levels == 0).convert("L"))
    else:
        image.info["transparency"] = image.getpixel((31, 0))
    return image


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        *[(mode, "PNG") for mode in ("RGBA", "LA", "P", "L", "RGB", "I;16")],
        *[("RGBA", name) for name in ("WEBP", "AVIF", "TIFF", "JPEG2000")],
        *[("P", "GIF"), ("LA", "TIFF")],
    ],
)
def test_transparency_is_laid_on_white_or_dropped(mode, image_format):
    data = encoded(black_on_clear(mode), image_format, lossless=True, exact=True, quality=100)
    assert read_image(data)[8, [4, 28]].tolist() == [[0] * 3, [255] * 3]
    assert read_image(data, alpha="drop")[8, [4, 28]].tolist() == [[0] * 3, [10] * 3]


def test_partial_transparency_blends_but_masks_are_as_stored():
    data = encoded(Image.new("RGBA", (2, 2), (0, 100, 0, 51)), "PNG")
    assert read_image(data)[0, 0].tolist() == [204, 224, 204]
    assert read_mask(data)[0, 0] == 100
    with pytest.raises(ConfigError, match="Unknown alpha 'black'"):
        read_image(data, alpha="black")


def chunk(kind, body):
    return struct.pack(">I4s", len(body), kind) + body + struct.pack(">I", zlib.crc32(kind + body))


@pytest.mark.parametrize(
    ("bits", "color_type", "row", "key"),
    [(2, 0, b"\x10", b"\0\1"), (16, 2, bytes(6) + b"\x12\x34" * 3, b"\x12\x34" * 3)],
)
def test_a_transparent_colour_at_other_depths(bits, color_type, row, key):
    parts = {b"IHDR": struct.pack(">II5B", 2, 1, bits, color_type, 0, 0, 0), b"tRNS": key}
    parts |= {b"IDAT": zlib.compress(b"\0" + row), b"IEND": b""}
    data = b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts.items())
    assert read_image(data)[0, :, 0].tolist() == [0, 255]


@pytest.mark.parametrize(("dtype", "white"), [("float32", 1), ("float32", 255), ("int32", 255), ("int32", 65535)])
def test_floats_and_32_bits_are_scaled_by_their_range(dtype, white):
    data = encoded(Image.fromarray((np.array([[0, 0.2, 1]]) * white).astype(dtype)), "TIFF")
    assert read_image(data)[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("values", [[0, 3.5], [-1.0, 1.0], [0, 900.0], [0, np.nan], [-1000, 400], [0, 1 << 20]])
def test_a_range_that_does_not_say_what_is_white_is_refused(values):
    array = np.array([values], np.int32 if isinstance(values[1], int) else np.float32)
    with pytest.raises(MediaError, match="do not say what is white") as caught:
        read_image(encoded(Image.fromarray(array), "TIFF"))
    assert caught.value.kind == "unsupported"


def test_sixteen_bits_that_are_barely_used_get_a_warning(caplog, monkeypatch):
    monkeypatch.setattr("mmpre.media.image_modes._has_warned", False)
    read_image(encoded(Image.fromarray(np.array([[0, 1023]], np.uint16)), "PNG"))
    assert "reach only 1023 of 65535" in caplog.text


def test_heic_is_read_upright():
    file = io.BytesIO()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    pillow_heif.from_pillow(Image.fromarray(marked.picture(5))).save(file, exif=exif.tobytes())
    assert image_size(file.getvalue()) == (80, 48)
    assert marked.bar_code(np.rot90(read_image(file.getvalue()))) == 5
    with pytest.raises(MediaError):
        read_image(file.getvalue()[:-100])


def test_large_or_damaged_metadata_does_not_matter():
    image, text = Image.fromarray(marked.picture(5)), PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", " " * 3_000_000, zip=True)
    text.add_text("workflow", "x" * 3_000_000, zip=True)
    plain = encoded(image, "PNG")
    for data in (
        encoded(image, "PNG", pnginfo=text, icc_profile=bytes(3_000_000)),
        plain[:33] + chunk(b"tEXt", b"a\0b")[:-4] + bytes(4) + plain[33:],
        plain[:-12] + chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(3_000_000))) + plain[-12:],
        plain[:-12],
        plain + b"trailer" * 9,
    ):
        assert image_size(data) == (48, 80)
        np.testing.assert_array_equal(read_image(data), marked.picture(5))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_nothing_else(mode, options):
    jpeg = encoded(Image.fromarray(marked.picture(3)).convert(mode), "JPEG", **options)
    for kept in (-2, -1):
        np.testing.assert_array_equal(read_image(jpeg[:kept]), read_image(jpeg))
    for kept in (
        -12,
        -100,
        jpeg.rindex(b"\xff\xda"),
        jpeg.rindex(b"\xff\xc4"),
        jpeg.rfind(b"\xff\xd0") % len(jpeg) - 9,
    ):
        with pytest.raises(MediaError):
            read_image(jpeg[:kept])
