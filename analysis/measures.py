"""What is reported of a run: the papers' figures, its own rewards, and their values for each problem and seed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samrpo.analysis.run import Run
from samrpo.analysis.statistics import Scores, pass_at_k

FIGURES = {
    "math_correctness": ("accuracy", False),
    "api_bank_accuracy": ("accuracy", False),
    "length_budget": ("EXCEED", True),
    "pass_rate": ("PASS", False),
    "executability": ("BUG", True),
}
"""For a built-in reward, the figure that it gives, and whether that counts its failures."""
SOLVING = ("math_correctness", "api_bank_accuracy", "pass_rate", "exact_answer", "last_number")
"""Rewards that give 1 to a wholly right answer."""
POOLS = {"api_bank": ("api_bank_1", "api_bank_2", "api_bank_3")}
POOL_STRIDE = 2**32
"""Keeps apart the numbers of a pool's parts' problems."""
TRAINING = "training, last tenth"
"""In a benchmark's place, for runs that were not evaluated."""

ByProblem = tuple[NDArray[np.int64], NDArray[np.float64]]
"""Problems, in rising order, and a value for each."""


@dataclass(frozen=True)
class Measure:
    name: str
    column: str
    digits: int = 3
    percent: bool = False
    counts_failures: bool = False
    bounds: tuple[float | None, float | None] = (None, None)
    k: int | None = None
    """For pass@k."""
    against_base: bool = False
    """A win rate: whether the problem's score is above the one before training, with a tie as half."""

    def of(self, run: Run, benchmark: str, step: int | None = None) -> ByProblem:
        """For the problems that have a score, by default after training."""
        problems, values = self._stored(run, benchmark, run.steps if step is None else step)
        if self.against_base:
            earlier, base = self._stored(run, benchmark, 0)
            problems, after, before = np.intersect1d(problems, earlier, return_indices=True)
            values = (np.sign(values[after] - base[before]) + 1) / 2
        return problems[~np.isnan(values)], self.in_units(values[~np.isnan(values)])

    def in_units(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        return (1 - scores if self.counts_failures else scores) * (100 if self.percent else 1)

    def _stored(self, run: Run, benchmark: str, step: int) -> ByProblem:
        if benchmark == TRAINING:
            curve = run.metrics.get("tokens/mean" if self.column == "tokens" else self.column)
            last = np.nan if curve is None else curve.tail(max(1, round(run.steps / 10))).mean()
            return np.array([0]), np.array([last])
        parts = [run.evaluations.get((step, name), {}) for name in POOLS.get(benchmark, [benchmark])]
        if not all(self.column in part for part in parts):
            return np.array([], dtype=int), np.array([])
        problems = [part["problem"] + number * POOL_STRIDE for number, part in enumerate(parts)]
        values = [pass_at_k(part["samples"], part["solved"], self.k) if self.k else part[self.column] for part in parts]
        return np.concatenate(problems).astype(int), np.concatenate(values).astype(float)


def scores_of(
    runs: Sequence[Run], measure: Measure, benchmarks: Sequence[str], step: int | None = None
) -> Scores | None:
    """Of runs that share a setting, on the problems that all of them scored. None if a benchmark has none."""
    runs, tables, problems = sorted(runs, key=lambda run: run.seed), [], []
    for benchmark in benchmarks:
        found = [measure.of(run, benchmark, step) for run in runs]
        if not found or not len(shared := reduce(np.intersect1d, (own for own, _ in found))):
            return None
        tables.append(np.column_stack([values[own.searchsorted(shared)] for own, values in found]))
        problems.append(shared)
    if not tables:
        return None
    trained = runs[0].starts_trained or (runs[0].steps > 0 and step != 0)
    return Scores(tables, problems, tuple(run.seed for run in runs), trained)


def rewards_of(config: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each score's column, and its entry in the config."""
    for prefix, section in (("reward", "objectives"), ("metric", "metrics")):
        for name, entry in sorted(config["task"][section].items()):
            yield f"{prefix}/{name}", entry


def papers_measures(config: Mapping[str, Any]) -> dict[str, Measure]:
    """Those of accuracy, EXCEED, PASS and BUG that a run's rewards give, and LEN."""
    found: dict[str, Measure] = {}
    for column, entry in rewards_of(config):
        if entry["reward"] in FIGURES:
            name, counts_failures = FIGURES[entry["reward"]]
            found.setdefault(name, Measure(name, column, 1, True, counts_failures, (0, 100)))
    return found | {"LEN": Measure("LEN", "tokens", 0, bounds=(0, None))}


def own_measures(run: Run) -> list[Measure]:
    """Each reward under its own name and in its own units, and the response's length."""
    rewards = [
        Measure(column.partition("/")[2], column, bounds=_sure_bounds(entry))
        for column, entry in rewards_of(run.config)
    ]
    return [*rewards, Measure("tokens", "tokens", 1, bounds=(0, None))]


def _sure_bounds(entry: Mapping[str, Any]) -> tuple[float | None, float | None]:
    """A user's reward has bounds of 0 and 1 by default, which only some methods hold it to."""
    return (None, None) if "." in entry["reward"] else (entry.get("low"), entry.get("high"))


def unscored_note(runs: Iterable[Run]) -> str:
    count = sum(
        int(run.scores.loc[run.scores["step"] == run.steps, "unscored"].sum())
        for run in runs
        if "unscored" in run.scores
    )
    rule = "A mean leaves those out, and any problem that one of its seeds did not score at all."
    return f"{count} final sample(s) lack a score. {rule}" if count else ""


def benchmarks_of(run: Run) -> list[str]:
    names = list(dict.fromkeys(name for _, name in run.evaluations))
    return [*names, *(pool for pool, parts in POOLS.items() if set(parts) <= set(names))] or [TRAINING]
