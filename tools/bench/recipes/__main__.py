"""The command line of `tools/benchmark recipes`."""

import argparse
import functools
import json
import platform
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tools.bench.harness import tables
from tools.bench.harness.host import BenchmarkError
from tools.bench.harness.processes import Hosts
from tools.bench.recipes import inputs, races, verifying
from tools.bench.recipes.cases import CASES, DEFAULT_CASES, SIDES, group_entrants
from tools.bench.recipes.limits import LIMITS, Figures
from tools.bench.recipes.preparing import Bench, Sources


def _among(choices: tuple[str, ...]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"unknown {unknown[0]!r}; choose among {', '.join(choices)}")
        return names

    return parse


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tools/benchmark recipes", description="Measures the recipes against the floor, the peer and another checkout."
    )
    add = parser.add_argument
    add("places", metavar="FOLDER", type=Path, nargs="+", help="clips, or COCO's images and instances; or single files")
    add("--av-clips", metavar="FOLDER", type=Path, nargs="+", help="other clips for the audio-visual recipes")
    add("--against", metavar="CHECKOUT", type=Path, help="also race another checkout of mmpre, which has its .venv")
    cases = f"by default {', '.join(DEFAULT_CASES)}; also {', '.join(CASES[len(DEFAULT_CASES) :])}"
    add("--cases", type=_among(CASES), help=f"comma-separated; {cases}")
    sets = "given, 720p (H.264), 240p (VP9 with Opus), ssv2 (VP9 as in that data set)"
    add("--sets", type=_among(inputs.SETS), default=(), help=f"clips for every video case, in place of its own: {sets}")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    add("--seconds", type=float, default=1.0, help="how long batches are taken in one turn; default: %(default)s")
    add("--clips", type=int, default=8, help="the clips in a set; default: %(default)s")
    add("--inputs", metavar="FOLDER", type=Path, help="keep the prepared inputs here, for later runs")
    add("--json", metavar="FILE", type=Path, help="also write every figure here")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--prepare", action="store_true", help="only fill the folder of --inputs")
    instead("--verify", action="store_true", help="compare the peer's output with mmpre's, and time nothing")
    options = parser.parse_args(argv)
    for name, least in {"rounds": 1, "seconds": 0.1, "clips": 1}.items():
        if not getattr(options, name) >= least:
            parser.error(f"--{name} must be at least {least}")
    needed = [*options.places, *(options.av_clips or ())]
    needed += [options.json.parent] if options.json else []
    needed += [options.against / ".venv"] if options.against else []
    for path in needed:
        if not path.exists():
            parser.error(f"{path} does not exist")
    if "checkout" in (options.cases or ()) and not options.against:
        parser.error("the case checkout needs --against")
    if options.prepare and not options.inputs:
        parser.error("--prepare needs --inputs, or what it prepares would be thrown away")
    return options


def _plan(bench: Bench, options: argparse.Namespace) -> dict[str, Callable[[], Figures]]:
    """Returns what to measure, by title, and lets the hosts that it needs begin their imports."""
    plan: dict[str, Callable[[], Figures]] = {}
    cases = options.cases or DEFAULT_CASES
    for entrants in group_entrants(cases, options.sets, against=bool(options.against)).values():
        first = entrants[0]
        is_racing = len(entrants) > 1 or bool(options.cases)
        is_wanted = any(each.side == "peer" for each in entrants) if options.verify else is_racing or options.prepare
        if not is_wanted:
            continue
        try:
            title = f"{first.recipe} {first.split} ({bench.prepared(first).description})"
        except inputs.NoInputError as error:
            bench.note(f"Left out {first.workload}: {error}")
            continue
        if options.verify:
            plan[title] = functools.partial(verifying.verify, bench, first.recipe, first.split, first.clips)
        elif not options.prepare:
            plan[title] = functools.partial(races.race, bench, entrants, options.rounds, options.seconds)
            for each in entrants:
                bench.hosts.start(SIDES[each.side], each.all_cores, bench.checkout_of(each.side))
    if not options.verify and not options.prepare:
        plan |= {case: functools.partial(LIMITS[case], bench) for case in cases if case in LIMITS}
    return plan


def _measure(bench: Bench, options: argparse.Namespace) -> bool:
    """Prints the figures as they come, and returns whether all went well."""
    plan, failed = _plan(bench, options), False
    if options.prepare:
        return True
    bench.wait_for_imports()
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{len(bench.hosts.cores)} cores of {model[1] if model else platform.machine()}"
    print(f"{machine}. Figures are per example, on one core unless marked; ratios are median (lowest-highest).")
    results: dict[str, Figures] = {}
    report = {"machine": machine, "rounds": options.rounds, "seconds": options.seconds, "results": results}
    for title, measure in plan.items():
        try:
            results[title] = figures = measure()
        except BenchmarkError as error:
            bench.note(f"Left out {title}: {error}")
            failed |= not isinstance(error, inputs.NoInputError)
            continue
        failed |= not all(line.get("matches", True) for line in figures.values())
        print(f"\n{tables.table(title, figures)}", flush=True)
        if options.json:
            options.json.write_text(json.dumps({**report, "notes": bench.notes}, indent=1) + "\n")
    return bool(results) and not failed


def main(argv: list[str]) -> int:
    options = parse_arguments(argv)
    sources = Sources(options.places, options.av_clips or options.places, options.clips)
    with tempfile.TemporaryDirectory(prefix="mmpre-benchmark-") as work, Hosts() as hosts:
        bench = Bench(hosts, Path(work), (options.inputs or Path(work)).resolve(), sources, options.against)
        try:
            return int(not _measure(bench, options))
        except BenchmarkError as error:
            print(error, file=sys.stderr)
            return 1


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
