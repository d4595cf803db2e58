"""What `mmpre check` says of a token recipe's rows: their lengths, which do not fit, and how well they pack."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core.packers import LOSS_TOKENS, TOKENS, Budget, Packer
from mmpre.core.steps import Example
from mmpre.errors import ConfigError
from mmpre.jobs.check import findings
from mmpre.jobs.check.findings import WARNING, Finding
from mmpre.pipeline.feed import Member
from mmpre.pipeline.packed.assignment import Assignment

_PERCENTILES = {"min": 0, "median": 50, "p90": 90, "p99": 99, "max": 100}


class TokenTally:
    """Gathers each row's counts from its plan."""

    def __init__(self, member: Member, packer: Packer, budgets: Mapping[str, Budget]) -> None:
        self._member, self._packer, self._budgets = member, packer, budgets
        self._limits = np.array([budget.per_row for budget in budgets.values()])
        # What each row would take uncut and what it takes, of each budget, and then its tokens with a loss.
        self._needs, self._counts = np.zeros((2, len(member.rows), len(budgets) + 1), np.int32)

    @classmethod
    def of(cls, member: Member, plan_spec: Mapping[str, Any]) -> "TokenTally | None":
        """Returns None unless the recipe has a packer that suits its plans. Only if it packs is that an error."""
        if (packer := member.recipe.packer) is not None:
            with contextlib.suppress(*(() if member.recipe.packs else (ConfigError, KeyError))):
                return cls(member, packer, packer.budgets(plan_spec))
        return None

    def measure(self, plan: Example) -> tf.Tensor:
        """Returns what `add` takes, in a graph."""
        names, found = (*self._budgets, LOSS_TOKENS), (self._packer.needs(plan), self._packer.count(plan))
        return tf.stack([[tf.cast(each[name], tf.int32) for name in names] for each in found])

    def add(self, row: int, measured: np.ndarray) -> None:
        self._needs[row], self._counts[row] = measured

    def advised(self, row: int, finding: Finding) -> Finding:
        """Adds, to the finding of a row that is too large, the settings that it needs."""
        settings = self._settings_for(self._needs[row])
        if finding.kind != "too_large" or all(word in finding.remedy for word in settings.split() if word != "="):
            return finding
        return dataclasses.replace(finding, remedy=f"{finding.remedy} It fits with {settings}.")

    def warnings(self, good: np.ndarray) -> Iterator[Finding]:
        """Yields the `good` rows that are cut or reduced, and those without a loss, unless the split is for prompts."""
        rows, has_loss = self._member.rows, self._counts[:, -1] > 0
        for row in np.flatnonzero(good & self._is_over().any(axis=1)).tolist():
            cause, remedy = (
                "it is cut or reduced to fit.",
                f"It stays whole with {self._settings_for(self._needs[row])}.",
            )
            yield findings.of_row(rows, row, WARNING, "shortened", cause, remedy)
        if self._member.recipe.split == "train" or has_loss[good].any():
            for row in np.flatnonzero(good & ~has_loss).tolist():
                cause, remedy = "none of its tokens has a loss.", "Give it an answer that is trained, or remove it."
                yield findings.of_row(rows, row, WARNING, "no_loss", cause, remedy)

    def summary(self, good: np.ndarray) -> dict[str, dict[str, Any]]:
        """Returns `tokens` of the rows that are good or too large, `too_large` by setting, and `packing`."""
        is_over = self._is_over()
        needs = self._needs[good | is_over.any(axis=1)]
        if not len(needs):
            return {}
        tokens = needs[:, list(self._budgets).index(TOKENS)]
        spread = {name: int(np.percentile(tokens, at, method="higher")) for name, at in _PERCENTILES.items()}
        totals = {
            "total": int(tokens.sum(dtype=np.int64)),
            "with_loss": int(self._counts[good, -1].sum(dtype=np.int64)),
        }
        too_large = {
            budget.setting: {"rows": int(over.sum()), "value": budget.per_row, "needed": int(needed)}
            for budget, over, needed in zip(self._budgets.values(), is_over.T, needs.max(axis=0), strict=False)
            if over.any()
        }
        packable = good if self._member.recipe.packs else good & ~is_over.any(axis=1)
        summary: dict[str, Any] = {"tokens": spread | totals, "too_large": too_large}
        summary["packing"] = self._packing(packable)
        return {name: values for name, values in summary.items() if values}

    def _packing(self, chosen: np.ndarray) -> dict[str, Any]:
        if not chosen.any():
            return {}
        sizes, budgets = self._counts[chosen, :-1], [budget.per_sequence for budget in self._budgets.values()]
        count = Assignment(sizes, budgets, self._packer.max_rows).count
        shares = dict(
            zip(
                self._budgets,
                (sizes.sum(axis=0, dtype=np.int64) / np.maximum(budgets, 1) / count).tolist(),
                strict=True,
            )
        )
        shares["rows"] = len(sizes) / self._packer.max_rows / count
        return {
            "rows": len(sizes),
            "sequences": count,
            "length": self._budgets[TOKENS].per_sequence,
            "fill": round(shares[TOKENS], 4),
            "unpacked_fill": round(shares[TOKENS] * count / len(sizes), 4),
            "limited_by": max(shares, key=shares.__getitem__),
        }

    def _is_over(self) -> np.ndarray:
        return self._needs[:, :-1] > self._limits

    def _settings_for(self, needs: np.ndarray) -> str:
        pairs = zip(self._budgets.values(), needs.tolist(), strict=False)
        return " and ".join(f"{budget.setting} = {needed}" for budget, needed in pairs if needed > budget.per_row)


def summary_lines(summary: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    """Yields the title and text of each line for a terminal."""
    if tokens := summary.get("tokens"):
        spread = "{min:,} to {max:,} in a row, median {median:,}, 90% up to {p90:,}, 99% up to {p99:,}"
        yield "tokens", (spread + "; in all {total:,}, of which {with_loss:,} have a loss").format(**tokens)
    for setting, over in summary.get("too_large", {}).items():
        rows = "1 row needs" if over["rows"] == 1 else f"{over['rows']:,} rows need"
        yield "too large", f"{rows} more than {setting} = {over['value']}; all fit with {over['needed']}"
    if packing := summary.get("packing"):
        text = (
            "{rows:,} rows in {sequences:,} x {length:,} tokens: {fill:.1%} full, against {unpacked_fill:.1%} unpacked"
        )
        limit = "" if packing["limited_by"] == TOKENS else "; {limited_by} run out first"
        yield "packed", (text + limit).format(**packing)
