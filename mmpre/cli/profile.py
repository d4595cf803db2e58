"""`mmpre profile`."""

import contextlib
import json
import sys
from typing import Any

from absl import flags

from mmpre.cli import data_flags

USAGE = "RECIPE --manifest F --split S [flags]"

_OWN = ("seconds", "batch_size", "compact", "threads", "cache_dir")


def define(values: flags.FlagValues) -> None:
    data_flags.define(values)
    flags.DEFINE_string("cache_dir", None, "Read what `mmpre cache` wrote there.", flag_values=values)
    flags.DEFINE_integer("batch_size", 8, "Examples per batch.", lower_bound=1, flag_values=values)
    flags.DEFINE_boolean("compact", False, "Leave pixels as uint8.", flag_values=values)
    flags.DEFINE_integer("threads", None, "By default the usable cores.", lower_bound=1, flag_values=values)
    flags.DEFINE_float("seconds", 10, "How long to measure, after warming up.", lower_bound=0, flag_values=values)
    flags.DEFINE_boolean("json", False, "Print one JSON object, for scripts.", flag_values=values)


def run(arguments: list[str], values: flags.FlagValues) -> None:
    with contextlib.redirect_stdout(sys.stderr):  # A user's steps may print.
        data_flags.import_modules(values)
        from mmpre.jobs.profile import profile_reports, profiler

        options: dict[str, Any] = data_flags.load_arguments(values) | {name: values[name].value for name in _OWN}
        measured = profiler.profile(arguments[0], **options)
    if values.json:
        print(json.dumps(profile_reports.as_json(measured), indent=1))
    else:
        print("\n".join(profile_reports.as_text(measured)))
