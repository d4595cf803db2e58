"""`mmpre export`."""

from absl import flags

from mmpre.cli import writer_flags

USAGE = "RECIPE --manifest F --split S --out DIR [flags]"


def define(values: flags.FlagValues) -> None:
    writer_flags.define(values)
    flags.DEFINE_integer("epochs", 1, "Differently augmented copies of each training row.", flag_values=values)
    flags.DEFINE_boolean("compact", False, "Store pixels as uint8, finished on reading.", flag_values=values)
    flags.DEFINE_enum("format", "tfrecord", ["tfrecord", "tar"], "tar writes WebDataset shards.", flag_values=values)


def run(arguments: list[str], values: flags.FlagValues) -> None:
    writer_flags.write("export", arguments[0], values)
