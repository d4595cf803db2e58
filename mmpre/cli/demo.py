"""`mmpre demo`."""

from absl import flags

from mmpre import startup

USAGE = "[--out DIR]"


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", "mmpre-demo", "A new or empty folder, or an earlier demo's.", flag_values=values)


def run(arguments: list[str], values: flags.FlagValues) -> None:
    startup.import_tensorflow()
    from mmpre.jobs.demo import runner

    runner.run(values.out)
