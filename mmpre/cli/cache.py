"""`mmpre cache`."""

from absl import flags

from mmpre.cli import writer_flags

USAGE = "RECIPE --manifest F --split S --out DIR [flags]"


def define(values: flags.FlagValues) -> None:
    writer_flags.define(values)
    flags.DEFINE_enum(
        "media",
        "original",
        ["original", "frames"],
        "Keep encoded bytes, or JPEG frames and decoded sound.",
        flag_values=values,
    )
    flags.DEFINE_integer("quality", 90, "Of the JPEG frames.", lower_bound=1, upper_bound=100, flag_values=values)
    flags.DEFINE_integer("short_side", 256, "Larger JPEG frames are shrunk to it.", lower_bound=1, flag_values=values)


def run(arguments: list[str], values: flags.FlagValues) -> None:
    writer_flags.write("cache", arguments[0], values)
