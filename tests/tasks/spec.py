"""What the original programs compute, in plain NumPy and Pillow. It shares no code with mmpre."""

import functools
import itertools

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def normalize(levels, statistics):
    mean, std = statistics
    return (levels / 255 - mean) / std


def to_levels(normalized, statistics):
    mean, std = statistics
    return (normalized.astype(np.float64) * std + mean) * 255


def bilinear(pixels, size):
    """Resizes [..., H, W, 3] to a square: half-pixel centres, clamped edges, no antialiasing."""

    def weights(side):
        positions = np.clip((np.arange(size) + 0.5) * side / size - 0.5, 0, side - 1)
        return np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(side)))

    planes = np.moveaxis(pixels, -1, -3)
    return np.moveaxis(weights(planes.shape[-2]) @ planes @ weights(planes.shape[-1]).T, -3, -1)


def antialiased(image, height, width):
    """Resizes [H, W, 3] in floats, with a triangle that widens when shrinking."""
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(image, -1, 0)]
    return np.stack([plane.resize((width, height), Image.BILINEAR) for plane in planes], axis=-1)


def nearest(mask, height, width):
    rows, columns = ((np.arange(new) + 0.5) * old // new for new, old in zip((height, width), mask.shape, strict=True))
    return mask[np.ix_(rows.astype(int), columns.astype(int))]


def centered(pixels, height, width):
    """Pads the first two axes with zeros, the odd one last."""
    extra = height - pixels.shape[0], width - pixels.shape[1]
    return np.pad(pixels, [(side // 2, side - side // 2) for side in extra] + [(0, 0)] * (pixels.ndim - 2))


@functools.cache
def mel_bands():
    corners = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + 8000 / 700), 130) / 2595) - 1)
    return np.array([np.interp(np.linspace(0, 8000, 513), corners[k : k + 3], [0, 1, 0]) for k in range(128)])


def log_mel(samples):
    """Synchformer's front end for one segment at 16 kHz: [128 bands, 66 spectra]."""
    window = np.pad(np.hanning(401)[:-1], 312)
    pieces = np.lib.stride_tricks.sliding_window_view(np.pad(samples, 512, "reflect"), 1024)[::160]
    power = np.abs(np.fft.rfft(pieces * window)) ** 2
    logs = np.log(np.einsum("bf,tf->bt", mel_bands(), power) + 1e-6)
    return (np.pad(logs, [(0, 0), (0, 66 - logs.shape[1])]) + 4.2677393) / (2 * 4.5689974)


def rand_augment_operations(level):
    """Returns, by name, all that one layer of RandAugment with `inc1` can do to a Pillow image, at a level in 0..1."""
    options = {"resample": Image.BICUBIC, "fillcolor": (128, 128, 128)}

    def affine(image, *matrix):
        return image.transform(image.size, Image.AFFINE, matrix, **options)

    operations = {
        "skipped": lambda image: image,
        "AutoContrast": ImageOps.autocontrast,
        "Equalize": ImageOps.equalize,
        "Invert": ImageOps.invert,
        "Posterize": lambda image: ImageOps.posterize(image, 4 - int(4 * level)),
        "Solarize": lambda image: ImageOps.solarize(image, 256 - int(256 * level)),
        "SolarizeAdd": lambda image: image.point(lambda p: min(255, p + int(110 * level)) if p < 128 else p),
    }
    signed = {
        "Rotate": lambda image, a: image.rotate(30 * a, **options),
        "ShearX": lambda image, a: affine(image, 1, 0.3 * a, 0, 0, 1, 0),
        "ShearY": lambda image, a: affine(image, 1, 0, 0, 0.3 * a, 1, 0),
        "TranslateXRel": lambda image, a: affine(image, 1, 0, 0.45 * a * image.width, 0, 1, 0),
        "TranslateYRel": lambda image, a: affine(image, 1, 0, 0, 0, 1, 0.45 * a * image.height),
    }
    for name in ("Color", "Contrast", "Brightness", "Sharpness"):
        signed[name] = lambda image, a, name=name: getattr(ImageEnhance, name)(image).enhance(1 + 0.9 * a)
    for (name, operation), sign in itertools.product(signed.items(), (1, -1)):
        operations[f"{name} {sign:+}"] = lambda image, operation=operation, sign=sign: operation(image, sign * level)
    return operations


def multiscale_boxes(height, width, size):
    """Yields each (left, top, right, bottom) that VideoMAE's crop can take."""
    sides = [int(min(height, width) * scale) for scale in (1, 0.875, 0.75, 0.66)]
    sides = [size if abs(side - size) < 3 else side for side in sides]
    for (rank, h), (other_rank, w) in itertools.product(enumerate(sides), repeat=2):
        for i, j in itertools.product(range(5), repeat=2):
            if abs(rank - other_rank) <= 1 and i % 2 == j % 2:
                top, left = i * ((height - h) // 4), j * ((width - w) // 4)
                yield left, top, left + w, top + h


def patchify(frames, tubelet, patch):
    """[T, H, W, C] to [tokens, pixels of a token, C]."""
    length, height, width, channels = frames.shape
    blocks = frames.reshape(length // tubelet, tubelet, height // patch, patch, width // patch, patch, channels)
    return blocks.transpose(0, 2, 4, 1, 3, 5, 6).reshape(-1, tubelet * patch * patch, channels)


def letterbox(pixels, size, *, cubic, outside):
    """CRIS's warp of [H, W, C] onto a square, in whole levels."""
    scale = size / max(pixels.shape[:2])

    def weights(side):
        positions = np.round((np.arange(size) - (size - side * scale) / 2) / scale * 32) / 32
        d = np.abs(positions[:, None] - np.arange(side))
        keys = np.select([d <= 1, d < 2], [1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d**3 - 5 * d**2 + 8 * d - 4)])
        return keys if cubic else np.maximum(0, 1 - d)

    planes = np.moveaxis(pixels - np.array(outside, float), -1, 0)
    warped = np.moveaxis(weights(pixels.shape[0]) @ planes @ weights(pixels.shape[1]).T, 0, -1)
    return np.clip(np.round(warped + outside), 0, 255)


def molmo_crops(image, *, crop, patch, margin, max_crops):
    """Molmo's layout, with 2x2 pooling and a margin in patches on each side.

    Returns:
        crops: [K, crop, crop, 4], the global one first. The last channel is 1 on real pixels.
        grids: The global and the local grid of cells. Each holds a cell's number among the K crops' cells.
    """

    def fit(height, width):
        sides = np.float32(image.shape[:2])
        h, w = (sides * min(np.float32([height, width]) / sides)).astype(int)
        return centered(np.dstack([antialiased(image, h, w), np.ones((h, w))]), height, width)

    overlap, cells = 2 * margin * patch, crop // patch // 2
    stride = crop - overlap
    tilings = [(r, c) for r, c in itertools.product(range(1, max_crops + 1), repeat=2) if r * c <= max_crops]
    tilings.sort(key=lambda tiling: (tiling[0] * tiling[1], tiling[0]))
    scores = [min(np.multiply(tiling, stride) / np.subtract(image.shape[:2], overlap)) for tiling in tilings]
    rows, columns = tilings[scores.index(min((score for score in scores if score >= 1), default=max(scores)))]
    canvas = fit(rows * stride + overlap, columns * stride + overlap)
    crops = [canvas[i * stride :, j * stride :][:crop, :crop] for i in range(rows) for j in range(columns)]

    def kept(index, count):
        return slice(0 if index == 0 else margin // 2, cells if index == count - 1 else cells - margin // 2)

    numbers = np.arange((1 + len(crops)) * cells**2).reshape(-1, cells, cells)
    local = [
        [numbers[1 + i * columns + j][kept(i, rows), kept(j, columns)] for j in range(columns)] for i in range(rows)
    ]
    return np.stack([fit(crop, crop), *crops]), (numbers[0], np.block(local))
