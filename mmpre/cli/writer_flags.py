"""The flags that `export` and `cache` share."""

import contextlib
import re
import shlex
import signal
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from absl import flags

from mmpre.cli import data_flags
from mmpre.errors import ConfigError
from mmpre.jobs.terminal import visible

if TYPE_CHECKING:
    from mmpre.jobs.write.writer import Job


def define(values: flags.FlagValues) -> None:
    data_flags.define(values)
    flags.DEFINE_string("out", None, "The folder to write, local or in a bucket.", required=True, flag_values=values)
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


def write(job: "Job", values: flags.FlagValues) -> None:
    """Runs the job as the flags say, and prints what came of it."""
    from mmpre.jobs.write import writer

    part = re.fullmatch(r"(\d+)/(\d+)", values.part)
    if not part or int(part[1]) >= int(part[2]):
        raise ConfigError(f"--part is {values.part!r}. Write I/N with I from 0 to N - 1, such as 0/4.")
    beam_flags = None
    if values.pipeline_options is not None:
        try:
            beam_flags = shlex.split(re.sub(r",\s*(?=--)", " ", values.pipeline_options))
        except ValueError as error:
            raise ConfigError(f"--pipeline_options cannot be split into flags: {error}.") from error
    with _termination_as_interrupt():
        outcome = writer.run(
            job,
            values.out,
            shard_records=values.rows_per_shard,
            overwrite=values.overwrite,
            part=(int(part[1]), int(part[2])),
            pipeline_options=beam_flags,
        )
    shards = outcome.shards
    print(f"Wrote {outcome.written} of {len(shards)} shards to {visible(shards.folder)}.", end=" ")
    if outcome.missing:
        print(f"The other parts have {outcome.missing} left; the last to end completes the {shards.kind}.")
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
