"""Writes what `mmpre check` found: for people, for scripts and for spreadsheets."""

import codecs
import collections
import contextlib
import csv
import dataclasses
import json
import os
import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from mmpre import storage
from mmpre.jobs.check import token_counts
from mmpre.jobs.check.checker import Report
from mmpre.jobs.check.findings import ERROR, WARNING, Finding
from mmpre.jobs.check.parity import Parity
from mmpre.jobs.terminal import visible

_VERSION = 1
_FIELDS = tuple(field.name for field in dataclasses.fields(Finding))
_SHOWN_OF_A_KIND = 50
_SHOWN_VALUES = 6
_SHOWN_CHARACTERS = 400
_TITLES = {
    "duration_seconds": "durations",
    "fps": "frame rates",
    "size": "sizes",
    "video_codec": "video codecs",
    "image_format": "formats",
    "audio_codec": "audio codecs",
    "sample_rate": "sample rates",
    "channels": "channels",
    "file_bytes": "file sizes",
    "classes": "classes",
}


def as_text(report: Report, parity: Parity | None = None) -> Iterator[str]:
    """Yields the lines for a terminal, with the verdict last."""
    lines = (*_finding_lines(report), *_reading_lines(report), *_summary_lines(report), *_verdict_lines(report))
    return map(visible, (*lines, *(["", *parity.as_text()] if parity else [])))


def _finding_lines(report: Report) -> Iterator[str]:
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    for finding in report.findings:
        counts[finding.severity, finding.kind] += 1
        if counts[finding.severity, finding.kind] <= _SHOWN_OF_A_KIND:
            file = finding.file.removeprefix(os.path.join(report.rows.root, ""))
            before_number = ", file " if report.rows.layout.unit == "file" else ":"
            place = report.rows.layout.part_of(finding.line) or f"{report.rows.manifest}{before_number}{finding.line}"
            place = place.removeprefix(os.path.join(os.getcwd(), ""))
            yield f"{place}: {finding.severity} [{finding.kind}] {file}".rstrip()
            yield f"    {finding.cause} {finding.remedy}"
    for (severity, kind), count in counts.items():
        if count > _SHOWN_OF_A_KIND:
            yield f"... and {count - _SHOWN_OF_A_KIND:,} more of {severity} [{kind}]. --report FILE.csv lists them all."
    if counts:
        yield ""


def _reading_lines(report: Report) -> Iterator[str]:
    use = report.rows.column_use
    for title, names in {"columns used": use.used, "ignored": use.ignored}.items():
        if names:
            yield f"{title:<14}{', '.join(names)}"
    for number, (name, value) in enumerate(_first_row(report).items()):
        yield f"{'' if number else 'first row':<14}{name}: {_shortened(json.dumps(value, ensure_ascii=False))}"
    yield ""


def _first_row(report: Report) -> dict[str, Any]:
    """Returns the first row as the recipe gets it, less what is absent, with its class's name."""
    rows, understood = report.rows, {}
    for name, value in (rows.cells(0) if len(rows) else {}).items():
        if value == value and value not in ("", [], "[]") and (value != -1 or name in rows.kept):
            understood[name] = value
            if name == "label" and rows.class_names and np.asarray(value).dtype.kind == "i":
                names = [rows.class_names[each] for each in np.atleast_1d(value) if each >= 0]
                understood["class"] = names if isinstance(value, list) else names[0]
            elif name in ("text", "objects", "sentences", "segmentation", "bbox") and isinstance(value, str):
                with contextlib.suppress(ValueError):
                    understood[name] = json.loads(value)
    return understood


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def _summary_lines(report: Report) -> Iterator[str]:
    for name, title in _TITLES.items():
        if values := report.summary.get(name):
            yield f"{title:<14}{_describe(name, values)}"
    for title, text in token_counts.summary_lines(report.summary):
        yield f"{title:<14}{text}"
    if report.summary:
        yield ""


def _describe(name: str, values: dict[str, Any]) -> str:
    if name in ("duration_seconds", "file_bytes"):
        unit = _duration if name == "duration_seconds" else lambda count: tqdm.format_sizeof(count, "B")
        least, median, most, total = map(unit, values.values())
        return f"{least} to {most}, median {median}, in all {total}"
    if name == "classes":
        used = [(label, count) for label, count in values.items() if count]
        unused = [label for label, count in values.items() if not count]
        text = f"{len(used):,} in use: largest {_counted(used[0])}, smallest {_counted(used[-1])}, "
        text += f"median {statistics.median(count for _, count in used):g}"
        return text + (f"; {len(unused):,} empty, such as {unused[0]}" if unused else "")
    listed = list(values.items())
    more = f", and {len(listed) - _SHOWN_VALUES:,} more" if len(listed) > _SHOWN_VALUES else ""
    return ", ".join(map(_counted, listed[:_SHOWN_VALUES])) + more


def _counted(entry: tuple[str, int]) -> str:
    return f"{entry[0]} ({entry[1]:,})"


def _duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{round(seconds / size, 2):,g} {unit}"


def _verdict_lines(report: Report) -> Iterator[str]:
    bad, errors = len(report.bad_lines), _kinds(report, ERROR)
    what = f"{report.request.task}, split {report.request.split}: {report.total:,} row{'s' * (report.total != 1)}"
    yield f"{what}, {report.total - bad:,} good, {bad:,} bad." if bad else f"{what}, all good."
    for title, kinds in {"Errors": errors, "Warnings": _kinds(report, WARNING)}.items():
        if kinds:
            yield f"{title}: {', '.join(map(_counted, kinds.items()))}."
    if errors.get("missing", 0) > report.total / 2:
        yield f"Most files are missing. They were looked for in {report.rows.root}; name another folder with --root."
    elif not report.deep:
        yield "Damage in the middle of a file shows only with --deep, which decodes everything."


def _kinds(report: Report, severity: str) -> dict[str, int]:
    return dict(collections.Counter(each.kind for each in report.findings if each.severity == severity).most_common())


def as_json(report: Report, parity: Parity | None = None) -> Iterator[str]:
    """Yields the lines of one JSON object. Each problem takes one, so that a million are never held as text."""
    use = report.rows.column_use
    head = {
        "version": _VERSION,
        "ok": not report.bad_lines and (parity is None or parity.ok),
        "recipe": report.request.task,
        "split": report.request.split,
        "manifest": report.rows.manifest,
        "deep": report.deep,
        "rows": report.total,
        "good": report.total - len(report.bad_lines),
        "bad": len(report.bad_lines),
        "errors": _kinds(report, ERROR),
        "warnings": _kinds(report, WARNING),
        "columns": {
            "used": use.used,
            "ignored": list(use.ignored),
            "warnings": {name: remedy for name, remedy in use.ignored.items() if remedy},
        },
        "first_row": _first_row(report),
        "summary": report.summary,
        **({"parity": parity.as_json()} if parity else {}),
    }
    yield "{"
    yield from (f' "{key}": {json.dumps(value)},' for key, value in head.items())
    yield ' "problems": ['
    for number, finding in enumerate(report.findings, 1):
        entry = {name: getattr(finding, name) for name in _FIELDS}
        yield f"  {json.dumps(entry)}{',' * (number < len(report.findings))}"
    yield " ]\n}"


def write_csv(report: Report, path: str) -> None:
    """Writes every finding as a table, with the byte-order mark that Excel needs to read UTF-8."""
    with storage.write_atomic(path) as file:
        # Quoted, a name with a semicolon stays one cell where that is the separator too.
        writer = csv.writer(codecs.getwriter("utf-8-sig")(file), quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(_FIELDS)
        writer.writerows([_cell(getattr(finding, name)) for name in _FIELDS] for finding in report.findings)


def _cell(value: int | str) -> int | str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + visible(value)
