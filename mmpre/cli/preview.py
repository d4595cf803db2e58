"""`mmpre preview`."""

from absl import flags

from mmpre.cli import data_flags
from mmpre.errors import ConfigError, DataError

USAGE = "RECIPE --manifest F --split S --out PAGE.html [flags]"


def define(values: flags.FlagValues) -> None:
    data_flags.define(values)
    flags.DEFINE_string("out", "preview.html", "The page to write.", flag_values=values)
    flags.DEFINE_integer("examples", 4, "How many to show.", lower_bound=1, flag_values=values)


def run(arguments: list[str], values: flags.FlagValues) -> None:
    # Browsers go by the suffix, and a slip must not replace a manifest.
    if not values.out.lower().endswith((".html", ".htm")):
        raise ConfigError(f"--out is {values.out!r}. Name a file that ends in .html.")
    data_flags.import_modules(values)
    from mmpre.jobs.preview import page
    from mmpre.jobs.preview.samples import Sample

    sample = Sample(arguments[0], count=values.examples, **data_flags.load_arguments(values))
    section = page.render(sample)
    page.write(values.out, [section])
    if not section.examples:
        raise DataError(f"Every row that was read is bad; {values.out} lists the causes. Is --root right?")
    print(f"Wrote {values.out}, with {section.examples} of the split's examples.")
