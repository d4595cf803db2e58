"""The step that trims the bars around a video or an image."""

from mmpre.core.setting_checks import check_numbers
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError

from . import bars


@step("tensor")
def remove_bars(
    example: Example, *, color: str = "black", threshold: float | None = None, max_trim: float = 0.3, key: str = "video"
) -> Example:
    """Trims bars whose `color` is "black" or "white", within `threshold`, up to the share `max_trim`.

    It takes [T, H, W, 3] or [H, W, 3]; see `mmpre.ops.remove_bars`. Resize after it.
    """
    check_numbers(0, 0.5, max_trim=max_trim)
    pixels = example[key]
    if len(pixels.shape) not in (3, 4) or pixels.shape[-1] not in (3, None):
        raise ConfigError(
            f"It takes [T, H, W, 3] or [H, W, 3], but `{key}` is {pixels.shape}. Put it right after decoding."
        )
    is_image = len(pixels.shape) == 3
    trimmed = bars.remove_bars(
        pixels[None] if is_image else pixels, color=color, threshold=threshold, max_trim=max_trim
    )
    return {**example, key: trimmed[0] if is_image else trimmed}
