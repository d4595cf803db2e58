"""Turns decoded images, video and audio into the bytes of a file, without loss."""

import io
import os
from typing import Any

import av
import numpy as np
from PIL import Image

from mmpre.media.video.frame_folders import FOLDER_FPS
from mmpre.sources.problems import RowError, show

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_CHANNELS = (1, 3, 4)


def encode_pixels(cell: Any) -> bytes | str | None:
    """Returns the bytes or the path of a PIL image or of uint8 images or videos, and None for anything else."""
    if not isinstance(cell, Image.Image):
        pixels = np.asarray(cell) if getattr(cell, "ndim", 0) >= 2 else None
        if pixels is None or pixels.dtype != np.uint8:
            return None
        if pixels.ndim > 2 and pixels.shape[-1] not in _CHANNELS and pixels.shape[-3] in _CHANNELS:
            pixels = np.moveaxis(pixels, -3, -1)
        if pixels.ndim == 4 and pixels.size and pixels.shape[3] in (1, 3):
            return _encode_video(pixels)
        if pixels.ndim > 3 or not pixels.size or (pixels.ndim == 3 and pixels.shape[2] not in _CHANNELS):
            cause = f"a cell holds pixels of the shape {pixels.shape}, which are no image or video."
            raise RowError("bad_row", cause, "Give [height, width, 3] or [frames, height, width, 3].")
        cell = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    elif (original := _original(cell)) is not None:
        return original
    output = io.BytesIO()
    try:
        if cell.mode in _PNG_MODES:
            cell.save(output, "PNG", compress_level=1, exif=cell.getexif())
        else:
            cell.save(output, "TIFF", exif=cell.getexif())
    except (OSError, ValueError) as error:
        raise RowError("bad_row", f"a PIL image cannot be read ({error}).", "Give its path or its bytes.") from error
    return output.getvalue()


def _original(image: Any) -> bytes | str | None:
    """An image that is opened but not loaded cannot have been changed, so its file stands for it."""
    if not getattr(image, "tile", None) or image.tell() or image.decoderconfig:
        return None
    if image.filename and os.path.isfile(image.filename):
        return os.path.abspath(os.fsdecode(image.filename))
    return image.fp.getvalue() if isinstance(image.fp, io.BytesIO) and not image.fp.closed else None


def _encode_video(frames: np.ndarray) -> bytes:
    """Returns [T, H, W, 1 or 3] as a video without loss, at the rate of a folder of frames."""
    output = io.BytesIO()
    with av.open(output, "w", format="mov") as container:
        stream: Any = container.add_stream("png", rate=round(FOLDER_FPS), options={"compression_level": "1"})
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], "rgb24"
        for frame in np.broadcast_to(frames, (*frames.shape[:3], 3)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode())
    return output.getvalue()


def encode_audio(samples: Any, rate: Any) -> bytes:
    """Returns a WAV file of [samples], or of channels and samples in either order. Floats have full scale at 1."""
    from scipy.io import wavfile  # Slow to import.

    values = np.asarray(samples, None if hasattr(samples, "dtype") else np.float32)
    if values.ndim not in (1, 2) or not (values.dtype.kind == "f" or values.dtype in (np.int16, np.int32)):
        cause = f"the audio's `array` is {values.dtype} of the shape {values.shape}."
        raise RowError("bad_row", cause, "Give floats or int16, as [samples] or [channels, samples].")
    if not isinstance(rate, int | float | np.number) or not 0 < rate < 2**24 or rate != int(rate):
        raise RowError("bad_number", f"`sampling_rate` is {show(rate)}.", "Give the samples per second, such as 16000.")
    values = values.T if values.ndim == 2 and len(values) < values.shape[1] else values
    output = io.BytesIO()
    wavfile.write(output, int(rate), values.astype(np.float32) if values.dtype.kind == "f" else values)
    return output.getvalue()
