"""Prints figures as plain tables."""

from collections.abc import Callable, Mapping
from typing import Any

from tools.bench.harness.rounds import Spread


def _megabytes(count: float) -> str:
    return f"{count / 1e6:.0f}"


def _ratio(values: Mapping[str, float]) -> str:
    return str(Spread(**values))


def _yes(value: bool) -> str:
    return "yes" if value else "NO"


_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "cpu_seconds": ("CPU ms", lambda seconds: f"{1000 * seconds:.1f}"),
    "per_second": ("per s", "{:.1f}".format),
    "early_bytes": ("MB at 200-400 clips", _megabytes),
    "late_bytes": ("MB at 800-1000", _megabytes),
    "flat": ("flat", _yes),
    "peak_bytes": ("peak MB", _megabytes),
    "cpu_over_floor": ("CPU / floor", _ratio),
    "speed_over_peer": ("speed / peer", _ratio),
    "speed_over_checkout": ("speed / checkout", _ratio),
    "speed_over_one_core": ("speed / one core", _ratio),
    "speed_over_stream": ("speed / stream", _ratio),
    "gil_share": ("GIL held", "{:.1%}".format),
    "ceiling_cores": ("ceiling in cores", "{:.0f}".format),
    "seconds": ("seconds", "{:.1f}".format),
    "added_bytes": ("MB more", _megabytes),
    "form": ("dtype and shape", str),
    "mean_error": ("mean error", "{:.2g}".format),
    "matches": ("matches", _yes),
}


def table(title: str, figures: Mapping[str, Mapping[str, Any]]) -> str:
    """Returns a line for each name in `figures`, with only the columns that some line has."""
    lines = {name: {**values, **values.get("ratios", {})} for name, values in figures.items()}
    shown = [key for key in _COLUMNS if any(key in line for line in lines.values())]
    cells = [[title, *(_COLUMNS[key][0] for key in shown)]]
    for name, line in lines.items():
        cells.append([f"  {name}", *(_COLUMNS[key][1](line[key]) if key in line else "" for key in shown)])
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in cells)
