"""The flags that `export` and `cache` share."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from absl import flags

from mmpre.cli import data_flags
from mmpre.jobs.terminal import visible

if TYPE_CHECKING:
    from mmpre.jobs.write.writer import Outcome


def define(values: flags.FlagValues) -> None:
    data_flags.define(values)
    flags.DEFINE_string("out", None, "The folder to write, local or in a bucket.", flag_values=values)
    flags.DEFINE_boolean("overwrite", False, "Write afresh, in place of what is there.", flag_values=values)
    flags.DEFINE_enum(
        "on_error", None, ["skip", "raise"], "What a bad row does. By default only training skips.", flag_values=values
    )
    flags.DEFINE_integer("rows_per_shard", None, "By default it suits the data.", lower_bound=1, flag_values=values)
    flags.DEFINE_string(
        "part", "0/1", "I/N writes the I-th of N parts, from 0, as in a Slurm array.", flag_values=values
    )
    flags.DEFINE_string(
        "pipeline_options", None, "Run on Apache Beam, with these flags, split by spaces or commas.", flag_values=values
    )


def write(kind: str, recipe: str, values: flags.FlagValues) -> None:
    """Runs the job "export" or "cache". A flag that is given beats the gin file's setting of the same name."""
    modules = data_flags.import_modules(values)
    from mmpre.jobs.write import runner

    as_bindings = ("gin", "gin_file", "keep", "pack")
    given = {name: values[name].value for name in values if values[name].present and name not in as_bindings}
    given |= {"recipe": recipe, "bindings": data_flags.load_arguments(values)["bindings"], "module_import": modules}
    with _termination_as_interrupt():
        runner.run(kind, given, _report)


def _report(outcome: "Outcome") -> None:
    shards = outcome.shards
    print(f"Wrote {outcome.written} of {len(shards)} shards to {visible(shards.folder)}.", end=" ")
    if outcome.missing:
        print(f"The other parts have {outcome.missing} left; the last to end completes the {shards.kind}.")
    elif "packed_rows" in shards.details:
        skipped = f", and {outcome.skipped:,} rows skipped" if outcome.skipped else ""
        print(f"The export is complete: {shards.records:,} packed sequences{skipped}.")
    else:
        skipped = f", and {outcome.skipped:,} skipped" if outcome.skipped else ""
        print(f"The {shards.kind} is complete: {shards.records - outcome.skipped:,} examples{skipped}.")


@contextlib.contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """Lets a job that a scheduler stops with SIGTERM remove its partial file, as it does after Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():  # No other may handle signals.
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
