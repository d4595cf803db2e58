"""`mmpre check`."""

import contextlib
import json
import os
import sys

from absl import flags

from mmpre.cli import data_flags
from mmpre.errors import ConfigError, DataError

USAGE = "RECIPE --manifest F --split S [flags]"


def define(values: flags.FlagValues) -> None:
    data_flags.define(values)
    flags.DEFINE_boolean("deep", False, "Decode everything, not only the headers.", flag_values=values)
    flags.DEFINE_boolean(
        "parity", False, "For hf:NAME, compare a few rows with the installed transformers.", flag_values=values
    )
    flags.DEFINE_boolean("json", False, "Print one JSON object, for scripts.", flag_values=values)
    flags.DEFINE_string("cleaned", None, "Write a copy of the manifest without the bad rows.", flag_values=values)
    flags.DEFINE_string("report", None, "Write every problem to this CSV file.", flag_values=values)
    flags.DEFINE_multi_string(
        "against", [], "Another split's manifest, which should share no file. Repeatable.", flag_values=values
    )
    flags.DEFINE_integer("threads", None, "By default the usable cores.", lower_bound=1, flag_values=values)


def run(arguments: list[str], values: flags.FlagValues) -> int:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # A user's steps may print.
            request = data_flags.request(arguments[0], values)
            _check_outputs(values, request.manifest, request.labels)
            from mmpre.jobs.check import check_reports, checker, parity
            from mmpre.sources.cleaning import write_cleaned

            checkpoint = parity.checkpoint_of(request) if values.parity else None
            report = checker.check(request, deep=values.deep, against=values.against, threads=values.threads)
            compared = parity.compare(request, checkpoint, report.bad_lines) if checkpoint else None
    except DataError as error:
        if values.json:
            print(json.dumps({"ok": False, "error": str(error)}))
        raise
    # A file that cannot be written must not cost the report, nor a reader that stops early the files or the status.
    try:
        for line in (check_reports.as_json if values.json else check_reports.as_text)(report, compared):
            print(line)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if values.report:
        check_reports.write_csv(report, values.report)
        print(f"Wrote the problems to {values.report}.", file=sys.stderr)
    if values.cleaned:
        if len(report.bad_lines) == report.total:
            raise DataError(f"No row is good, so {values.cleaned} was not written.")
        write_cleaned(report.rows, report.bad_lines, values.cleaned)
        print(f"Wrote the manifest without this split's bad rows to {values.cleaned}.", file=sys.stderr)
    return 1 if report.bad_lines or (compared and not compared.ok) else 0


def _check_outputs(values: flags.FlagValues, *inputs: object) -> None:
    """Refuses, before the long part, to write over a file that is in use."""
    taken = {os.path.realpath(path) for path in (*inputs, *values.against) if isinstance(path, str)}
    for name in ("cleaned", "report"):
        if path := values[name].value:
            if os.path.realpath(path) in taken or os.path.isdir(path):
                raise ConfigError(f"--{name} would replace {path}. Give it another name.")
            taken.add(os.path.realpath(path))
