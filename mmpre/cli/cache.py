"""`mmpre cache`."""

from absl import flags

from mmpre.cli import writer_flags

USAGE = "RECIPE --manifest F --split S --out DIR [flags]"


def define(values: flags.FlagValues) -> None:
    writer_flags.define(values)
    flags.DEFINE_enum(
        "media",
        "original",
        ["original", "video", "frames"],
        "Keep the files' bytes; small H.264 that decodes fast; or JPEG frames and decoded audio.",
        flag_values=values,
    )
    flags.DEFINE_integer("quality", 90, "Of re-encoded frames.", lower_bound=1, upper_bound=100, flag_values=values)
    flags.DEFINE_integer(
        "short_side",
        None,
        "Larger frames are shrunk to it. By default video has the recipe's size, and frames have 256.",
        lower_bound=1,
        flag_values=values,
    )
    flags.DEFINE_boolean(
        "all_frames", False, "For video: keep every frame whole, even those that the recipe skips.", flag_values=values
    )


def run(arguments: list[str], values: flags.FlagValues) -> None:
    writer_flags.write("cache", arguments[0], values)
