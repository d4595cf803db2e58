import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from mmpre import MediaError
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
    with pytest.raises(MediaError, match="part of its picture is missing"):
        read_image(jpeg[: restart - 300] + jpeg[restart:])


def test_a_jpeg_with_harmless_flaws_is_read_quietly(capfd):
    jpeg = encoded(Image.fromarray(marked.picture(3)), "JPEG")
    tables = jpeg.index(b"\xff\xdb")
    for flawed in (jpeg + b"trailer", jpeg[:tables] + b"\0\0\0" + jpeg[tables:]):
        np.testing.assert_array_equal(read_image(flawed), read_image(jpeg))
    assert not capfd.readouterr().err
