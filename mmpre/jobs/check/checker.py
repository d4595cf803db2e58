"""`mmpre check`: finds a split's bad rows, by running the recipe's own steps on them.

Every row goes through the plan steps, which read only headers. A row that passes although its files look wrong then
goes through the whole recipe, so the verdict is the pipeline's even where a recipe first opens a file to decode it.
"""

import contextlib
import dataclasses
import logging
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from mmpre import startup
from mmpre.core import kernels
from mmpre.core.features import openings
from mmpre.core.packers import LONGEST
from mmpre.core.plans import may_exceed_limits
from mmpre.core.rejection import Rejection
from mmpre.core.steps import Example
from mmpre.errors import ConfigError, ManifestError, MediaError
from mmpre.jobs.check import findings, summaries
from mmpre.jobs.check.duplicates import find_duplicates
from mmpre.jobs.check.findings import ERROR, WARNING, Finding
from mmpre.jobs.check.surveys import Survey, open_as, survey
from mmpre.jobs.check.token_counts import TokenTally
from mmpre.jobs.requests import Request
from mmpre.jobs.terminal import each_message_once
from mmpre.pipeline import batching, feed
from mmpre.pipeline.building.config import Config
from mmpre.pipeline.building.program import compile_stages, without_autograph
from mmpre.pipeline.building.recipe import Recipe
from mmpre.pipeline.order import Slots
from mmpre.sources.cleaning import read_splits
from mmpre.sources.problems import collect_problems
from mmpre.sources.rows import Rows

_logger = logging.getLogger("mmpre")


@dataclasses.dataclass(frozen=True)
class Report:
    """What checking one split found.

    Attributes:
        rows: Those that the manifest's reader accepted.
        total: How many there are with those that it did not.
        bad_lines: The manifest's line of each row that has an error.
        findings: In the manifest's order.
        summary: `Tally.summary` of the files that open, the good rows' `classes`, and `TokenTally.summary`.
    """

    request: Request
    deep: bool
    rows: Rows
    total: int
    bad_lines: frozenset[int]
    findings: Sequence[Finding]
    summary: dict[str, dict[str, Any]]


def check(request: Request, *, deep: bool = False, against: Sequence[str] = (), threads: int | None = None) -> Report:
    """Checks every row of a split.

    Args:
        request: The recipe and the data.
        deep: Also decodes all of each row's media, and makes its example.
        against: Manifests of other splits, which should share no file with this one.
        threads: By default the usable cores.

    Raises:
        ManifestError: For a fault of a whole manifest, such as a missing column.
    """
    with each_message_once():
        with collect_problems() as problems:
            rows = request.member.rows
        found = [findings.of_problem(rows, problem) for problem in problems]
        sweep = _Sweep(request, deep, threads or startup.default_threads())
        found += find_duplicates(rows, _other_splits(request, against))
    found += sweep.run()
    bad_lines = frozenset(finding.line for finding in found if finding.severity == ERROR)
    summary, good = sweep.tally.summary(), ~np.isin(rows.lines, list(bad_lines))
    if classes := summaries.class_counts(rows, good):
        summary["classes"] = classes
    if sweep.tokens:
        found += sweep.tokens.warnings(good)
        summary |= sweep.tokens.summary(good)
    found.sort(key=lambda finding: (finding.line, finding.severity))
    return Report(request, deep, rows, len(rows) + len(problems), bad_lines, found, summary)


def _other_splits(request: Request, against: Sequence[str]) -> dict[str, Rows]:
    """Returns the rows that this split should share no file with, by what a message calls them."""

    def read(manifest: str, split: str) -> Rows:
        if (manifest, split) == (request.manifest, request.split):
            return request.member.rows
        recipe = Recipe.resolve(Config((), [request.config]), split)  # A reader's options may depend on the split.
        return recipe.read_rows(manifest, root=request.root, labels=request.labels)

    def splits_of(manifest: str) -> dict[str, Rows]:
        return read_splits(lambda split: read(manifest, split))

    others: dict[str, Rows] = {}
    with collect_problems():  # Their bad rows are for a check of their own.
        try:
            own = splits_of(request.manifest) if request.member.rows.has_splits else {}
            others |= {f"the split {split}": rows for split, rows in own.items() if split != request.split}
        except ManifestError as error:
            _logger.warning("The other splits are not compared with this one. %s", error)
        for manifest in against:
            listed = splits_of(manifest) or {"": read(manifest, "test")}
            for split in listed.keys() - {request.split}:
                others[f"the split {split} of {manifest}" if split else manifest] = listed[split]
    return dict(sorted(others.items()))


class _Sweep:
    """Runs a split's rows through the recipe, and surveys their files on the way."""

    def __init__(self, request: Request, deep: bool, threads: int) -> None:
        self.tally = summaries.Tally()
        self._member, self._seed, self._deep, self._threads = request.member, request.seed, deep, threads
        self._rows, self._recipe = self._member.rows, self._member.recipe
        self._openings = openings(self._recipe.features)
        self._parallel = feed.calls_in_flight(threads)
        self._surveys: dict[int, Survey] = {}  # Of the rows in flight.
        batching.check_static(self._member.program.element_spec)  # A wrong recipe fails now, not after the sweep.
        with tf.device("CPU:0"):
            self._plan = compile_stages(self._recipe, ["plan"], self._dataset(np.arange(0), counted=True))
        self.tokens = TokenTally.of(self._member, self._plan.element_spec)

    def run(self) -> Iterator[Finding]:
        rows, everything = self._rows, np.arange(len(self._rows))
        doubtful = np.zeros(len(rows), bool)
        with tf.device("CPU:0"):
            plans = self._plan(self._indexed(self._dataset(everything, counted=True)), self._parallel)
            reads_audio = any(opening.sample_rate for opening in self._openings.values())
            for row, error, seen in self._verdicts(plans, everything, "check", self.tokens, deep=self._deep):
                for properties in seen.properties:
                    self.tally.add(properties)
                # A file with nothing but audio is there for its audio, whatever reads it.
                needs_audio = reads_audio or not any("size" in properties for properties in seen.properties)
                if damage := seen.damage or (seen.audio_damage if needs_audio else None):
                    error = error or Rejection.from_error(damage).encode()
                if error:
                    yield self._finding(row, error, seen)
                    continue
                if seen.audio_damage:
                    yield findings.of_rejection(rows, row, Rejection.from_error(seen.audio_damage), WARNING)
                if seen.is_silent and needs_audio:
                    yield self._silence(row)
                doubtful[row] = self._deep or seen.misfit or seen.refusal is not None
            if doubtful.any():
                examples = self._member.program(self._dataset(everything[doubtful]), self._parallel)
                for row, error, seen in self._verdicts(examples, everything[doubtful], "decode", None, deep=False):
                    if error:
                        yield self._finding(row, error, seen)

    def _finding(self, row: int, error: str | tf.errors.OpError, seen: Survey) -> Finding:
        if isinstance(error, str):
            finding = findings.of_rejection(self._rows, row, Rejection.decode(error))
            return self.tokens.advised(row, finding) if self.tokens else finding
        if seen.refusal is not None and seen.refusal.path in error.message:
            return findings.of_rejection(self._rows, row, Rejection.from_error(seen.refusal))
        remedy = "Correct the row, and make the step call mmpre.reject: an error stops a run."
        return findings.of_row(self._rows, row, ERROR, "step_failed", f"a step raised: {_gist(error)}", remedy)

    def _silence(self, row: int) -> Finding:
        is_useless = any(opening.needs_signal for opening in self._openings.values())
        cause = "its audio is silent" + (", so the recipe can learn nothing from it." if is_useless else ".")
        remedy = "Remove the row, or download the file again."
        return findings.of_row(self._rows, row, ERROR if is_useless else WARNING, "silent_audio", cause, remedy)

    def _dataset(self, numbers: np.ndarray, *, counted: bool = False) -> tf.data.Dataset:
        def columns(places: range) -> feed.Columns:
            slots = np.arange(places.start, places.stop)
            zeros = np.zeros_like(slots)
            own = {LONGEST: np.full(len(slots), self._recipe.packs)} if counted and self._recipe.packer else {}
            return self._member.columns(Slots(slots, zeros, numbers[slots], zeros), self._seed) | own

        return feed.by_chunks(columns, range(len(numbers)), 1)

    def _indexed(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        """Indexes each clip with its audio, which the survey sums up, so that the plan builds no second index."""

        def index(row: int) -> np.int64:
            for column, path in self._rows.files(row):
                if column in self._openings:
                    with contextlib.suppress(MediaError):  # The plan will meet it too.
                        open_as(path, self._openings[column])
            return np.int64(row)

        def indexed(example: Example) -> Example:
            (row,) = kernels.call_here("index_row", index, example["row"], returns=[tf.TensorSpec([], tf.int64)])
            return {**example, "row": row}

        return dataset.map(without_autograph(indexed), self._parallel) if self._openings else dataset

    def _verdicts(
        self, examples: tf.data.Dataset, numbers: np.ndarray, title: str, tokens: TokenTally | None, *, deep: bool
    ) -> Iterator[tuple[int, str | tf.errors.OpError, Survey]]:
        """Yields each row with its example's `error`, or what a step raised, and the survey of its files."""

        def look(row: int, is_excessive: bool) -> np.int64:
            self._surveys[row] = seen = survey(self._rows, row, self._openings, deep=deep)
            seen.misfit = seen.misfit or is_excessive
            return np.int64(row)

        # Here in the graph, it runs on the pipeline's threads, and finds the index that the plan has just built.
        def surveyed(example: Example) -> tuple[tf.Tensor, ...]:
            arguments = example["row"], may_exceed_limits(example)
            (row,) = kernels.call_here("survey_row", look, *arguments, returns=[tf.TensorSpec([], tf.int64)])
            return row, example["error"], tokens.measure(example) if tokens else row

        results = iter(feed.with_threads(examples.map(without_autograph(surveyed), self._parallel), self._threads))
        interval = 0.2 if sys.stderr.isatty() else 10  # A log file needs few lines.
        for row in tqdm(map(int, numbers), title, len(numbers), unit=" rows", mininterval=interval):
            try:
                with kernels.translated_errors():
                    result = next(results, None)
            except tf.errors.OpError as failure:  # It takes the place of its element, and the next ones still come.
                yield row, failure, survey(self._rows, row, self._openings)
                continue
            if result is None or int(result[0]) != row:
                raise ConfigError(batching.LOST_SLOTS)
            if tokens:
                tokens.add(row, result[2].numpy())
            yield row, result[1].numpy().decode(errors="surrogateescape"), self._surveys.pop(row)


def _gist(failure: tf.errors.OpError) -> str:
    """Returns an error's own first line, without TensorFlow's account of where it was."""
    message = re.sub(r"\{\{.*?\}\}|Error in user-defined function passed to .*? iterator: \S+", "", failure.message)
    return message.strip().partition("\n")[0]
