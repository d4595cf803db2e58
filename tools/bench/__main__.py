"""The command line of `tools/benchmark`."""

import argparse
import functools
import json
import platform
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tools.bench import inputs, races, tables, verifying
from tools.bench.cases import CASES, BenchmarkError, group_rivals
from tools.bench.limits import LIMITS, Figures
from tools.bench.preparing import Bench
from tools.bench.processes import Hosts


def _among(choices: tuple[str, ...]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"unknown {unknown[0]!r}; choose among {', '.join(choices)}")
        return names

    return parse


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/benchmark", description="Measures mmpre against the floor and the peer.")
    add = parser.add_argument
    add("places", metavar="FOLDER", type=Path, nargs="+", help="clips, or COCO's images and instances; or single files")
    add("--av-clips", metavar="FOLDER", type=Path, nargs="+", help="other clips for the av_sync workload")
    add("--cases", type=_among(CASES), default=CASES, help=f"comma-separated; by default all: {', '.join(CASES)}")
    add("--sets", type=_among(inputs.SETS), default=["given"], help="given (default), 720p (H.264), 240p (VP9)")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    add("--seconds", type=float, default=1.0, help="how long batches are taken in one turn; default: %(default)s")
    add("--clips", type=int, default=8, help="the most clips to use; default: %(default)s")
    add("--json", metavar="FILE", type=Path, help="also write every figure here")
    add("--verify", action="store_true", help="compare the peer's output with mmpre's, and time nothing")
    options = parser.parse_args(argv)
    for name, least in {"rounds": 1, "seconds": 0.1, "clips": 1}.items():
        if not getattr(options, name) >= least:
            parser.error(f"--{name} must be at least {least}")
    for path in [*options.places, *(options.av_clips or ()), *([options.json.parent] if options.json else ())]:
        if not path.exists():
            parser.error(f"{path} does not exist")
    return options


def _plan(bench: Bench, options: argparse.Namespace) -> dict[str, Callable[[], Figures]]:
    """Returns what to measure, by title, and lets the hosts that it needs begin their imports."""
    plan: dict[str, Callable[[], Figures]] = {}
    for workload, rivals in group_rivals(options.cases).items():
        if options.verify:
            plan[workload] = functools.partial(verifying.verify, bench, rivals[0].recipe, rivals[0].split)
        else:
            plan[workload] = functools.partial(races.race, bench, rivals, options.rounds, options.seconds)
            for rival in rivals:
                bench.hosts.start(rival.side, rival.all_cores)
    if bench.set_name != "given":
        plan = {title: measure for title, measure in plan.items() if title.startswith(("av_sync", "ssv2"))}
    if not options.verify:
        plan |= {case: functools.partial(LIMITS[case], bench) for case in options.cases if case in LIMITS}
    return plan


def _measure(bench: Bench, options: argparse.Namespace) -> tuple[dict[str, Figures], bool]:
    """Prints and returns one set's figures, and whether anything failed."""
    results, failed = {}, False
    for title, measure in _plan(bench, options).items():
        try:
            results[title] = figures = measure()
        except BenchmarkError as error:
            bench.note(f"Left out {title}: {error}")
            failed |= not isinstance(error, inputs.NoInputError)
            continue
        failed |= not all(line.get("matches", True) for line in figures.values())
        heading = title if bench.set_name == "given" else f"{title} ({bench.set_name})"
        print(f"\n{tables.table(heading, figures)}", flush=True)
    return results, failed or not results


def main(argv: list[str]) -> int:
    options, failed = parse_arguments(argv), False
    with tempfile.TemporaryDirectory(prefix="mmpre-benchmark-") as work, Hosts() as hosts:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        machine = f"{len(hosts.cores)} cores of {model[1] if model else platform.machine()}"
        report: dict[str, Any] = {"machine": machine, "rounds": options.rounds, "seconds": options.seconds, "sets": {}}
        print(f"{machine}. Figures are per example, on one core unless marked; ratios are median (lowest-highest).")
        for name in options.sets:
            folder = Path(work, name)
            folder.mkdir()
            bench = Bench(hosts, folder, options.places, options.av_clips or options.places, name, options.clips)
            results, failure = _measure(bench, options)
            report["sets"][name] = {"results": results, "sources": bench.sources, "notes": bench.notes}
            failed |= failure
            if options.json:
                options.json.write_text(json.dumps(report, indent=1) + "\n")
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
