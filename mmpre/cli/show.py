"""`mmpre show`."""

from absl import flags

from mmpre.cli import data_flags

USAGE = "RECIPE [flags]"


def define(values: flags.FlagValues) -> None:
    data_flags.define_bindings(values)


def run(arguments: list[str], values: flags.FlagValues) -> None:
    modules = data_flags.import_modules(values)
    from mmpre.pipeline.members import whole_text

    print(whole_text(arguments[0], data_flags.gin_bindings(values), modules), end="")
