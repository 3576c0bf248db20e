"""Defines what a report measures, such as accuracy or a reward's mean, and gets its value for each problem and seed."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samrpo.analysis.run import Run
from samrpo.analysis.statistics import Scores, Table, pass_at_k, seed_means, shared_problems
from samrpo.runs.scores import ProblemScores

PAPERS_MEASURES = {
    "math_correctness": ("accuracy", False),
    "api_bank_accuracy": ("accuracy", False),
    "length_budget": ("EXCEED", True),
    "pass_rate": ("PASS", False),
    "executability": ("BUG", True),
}
"""For a built-in reward, the papers' measure that it gives, and whether that measure is 1 minus the reward."""
PLAIN_ACCURACY = ("exact_answer", "last_number")
"""Rewards that give the accuracy of a run that has none of the papers'."""
CORRECTNESS_REWARDS = ("math_correctness", "api_bank_accuracy", "pass_rate", *PLAIN_ACCURACY)
"""Rewards that give 1 to a wholly right answer."""
POOLS = {"api_bank": ("api_bank_1", "api_bank_2", "api_bank_3")}
POOL_STRIDE = 2**32
"""Added to the problem numbers of each further benchmark in a pool, so that they do not collide."""
TRAINING = "training, last tenth"
"""Replaces the benchmark's name for runs that were not evaluated."""

Problems = NDArray[np.int64]
ByProblem = tuple[Problems, NDArray[np.float64]]
"""Problems, in ascending order, and a value for each."""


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
    win_rate: bool = False
    """Whether to score a problem 1 if it improved on step 0, 0 if it got worse, and 0.5 for a tie."""
    other_column: str | None = None
    """The column to use in runs that lack `column`: one setting's objective can be another's metric."""
    area: bool = False
    """Whether to take the area under the held-out curve, over the number of steps: the mean score during training."""

    def column_in(self, run: Run) -> str:
        kind, _, name = self.column.partition("/")
        has_column = name in run.config["task"]["objectives" if kind == "reward" else "metrics"]
        return self.column if has_column else self.other_column or self.column

    def of(self, run: Run, benchmark: str, step: int | None = None) -> ByProblem:
        """Return the run's value for each problem at `step`, by default the last. An unscored problem has NaN."""
        problems, values = self._stored(run, benchmark, run.steps if step is None else step)
        if self.area and step != 0 and run.steps:
            curve = np.array([self._stored(run, benchmark, at)[1] for at in run.evaluated_steps])
            values = np.diff(run.evaluated_steps) @ (curve[:-1] + curve[1:]) / 2 / run.steps
        if self.win_rate:
            earlier, base = self._stored(run, benchmark, 0)
            problems, after, before = np.intersect1d(problems, earlier, return_indices=True)
            values = (np.sign(values[after] - base[before]) + 1) / 2
        return problems, self.in_units(values)

    def unscored(self, runs: Sequence[Run], benchmarks: Sequence[str], step: int | None = None) -> float:
        """Return the share of the runs' held-out responses that lack this score, or NaN if that is not recorded."""
        missing = total = 0
        for run, benchmark in product(runs, benchmarks):
            for part in _evaluations(run, benchmark, run.steps if step is None else step):
                if "responses" not in part:
                    return np.nan
                lacking = part["responses"] - part["samples"] if self.k else part[f"unscored/{self.column_in(run)}"]
                missing += lacking.sum()
                total += part["responses"].sum()
        return float(missing / total)

    def in_units(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        return (1 - scores if self.counts_failures else scores) * (100.0 if self.percent else 1.0)

    def _stored(self, run: Run, benchmark: str, step: int) -> ByProblem:
        column = self.column_in(run)
        if benchmark == TRAINING:
            curve = run.metrics.get("tokens/mean" if column == "tokens" else column)
            last = np.nan if curve is None else curve.tail(tenth_of(run.steps)).mean()
            return np.array([0]), np.array([last])
        parts = _evaluations(run, benchmark, step)
        if not all(column in part for part in parts):
            return np.array([], dtype=int), np.array([])
        values = [pass_at_k(part["samples"], part["solved"], self.k) if self.k else part[column] for part in parts]
        if len(parts) == 1:
            return parts[0]["problem"], values[0]
        problems = [part["problem"] + number * POOL_STRIDE for number, part in enumerate(parts)]
        return np.concatenate(problems).astype(int), np.concatenate(values).astype(float)


def _evaluations(run: Run, benchmark: str, step: int) -> list[ProblemScores]:
    """Return the run's scores on a benchmark, or on each part of a pool. One that it lacks has no columns."""
    names = [benchmark] if benchmark in run.benchmarks else pools_of(run.benchmarks).get(benchmark, [benchmark])
    return [run.evaluations.get((step, name), {}) for name in names]


def scores_of(
    runs: Sequence[Run], measure: Measure, benchmarks: Sequence[str], step: int | None = None
) -> Scores | None:
    """Return one setting's scores on the problems that any run scored, or None if none scored each benchmark."""
    if not (runs and benchmarks):
        return None
    runs = tuple(sorted(runs, key=lambda run: run.seed))
    tables, problems, left_out = zip(*(_table(runs, measure, name, step) for name in benchmarks), strict=True)
    if not all(map(len, problems)):
        return None
    trained = runs[0].starts_trained or (runs[0].steps > 0 and step != 0)
    seeds = tuple(run.seed for run in runs)
    unscored = measure.unscored(runs, benchmarks, step)
    scores = Scores(tables, problems, seeds, trained, sum(left_out), unscored, held_out=TRAINING not in benchmarks)
    return None if np.isnan(seed_means(scores)).all() else scores


@lru_cache(maxsize=1024)  # A report asks for each in several tables and figures.
def _table(runs: tuple[Run, ...], measure: Measure, benchmark: str, step: int | None) -> tuple[Table, Problems, int]:
    """Return the scores of the problems that any run scored, those problems, and how many others there are."""
    found = [measure.of(run, benchmark, step) for run in runs]
    asked = shared_problems([own for own, _ in found])
    table = np.column_stack(
        [values[own.searchsorted(asked)] if len(own) > len(asked) else values for own, values in found]
    )
    scored = ~np.isnan(table).all(axis=1)
    return table[scored], asked[scored], int((~scored).sum())


def scored_benchmarks(runs: Sequence[Run], measure: Measure, benchmarks: Sequence[str]) -> list[str]:
    """Return those of `benchmarks` on which some run has a score. A reward with `only` has none on the others."""
    return [name for name in benchmarks if any(np.isfinite(measure.of(run, name)[1]).any() for run in runs)]


def rewards_of(config: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the column name and config entry of each objective and metric."""
    for prefix, section in (("reward", "objectives"), ("metric", "metrics")):
        for name, entry in sorted(config["task"][section].items()):
            yield f"{prefix}/{name}", entry


def papers_measures(config: Mapping[str, Any]) -> dict[str, Measure]:
    """Return those of accuracy, EXCEED, PASS and BUG that a run's rewards give, and LEN."""
    found: dict[str, Measure] = {}
    for column, entry in rewards_of(config):
        if entry["reward"] in PAPERS_MEASURES and not entry.get("requires"):
            name, counts_failures = PAPERS_MEASURES[entry["reward"]]
            found.setdefault(name, Measure(name, column, 1, True, counts_failures, (0, 100)))
    for column, entry in rewards_of(config):
        if entry["reward"] in PLAIN_ACCURACY and not entry.get("requires"):
            found = {"accuracy": Measure("accuracy", column, 1, True, bounds=(0, 100))} | found
    return found | {"LEN": Measure("LEN", "tokens", 0, bounds=(0, None))}


def own_measures(*runs: Run) -> list[Measure]:
    """Return a measure for each reward, under its own name and in its own units, and one for response length.

    An objective and a metric of the same name are one measure, unless some run has both.
    """
    own = [dict(rewards_of(run.config)) for run in runs]
    columns = dict.fromkeys(column for rewards in own for column in rewards)
    measures: dict[str, Measure] = {}
    for column in columns:
        kind, _, name = column.partition("/")
        other = f"{'metric' if kind == 'reward' else 'reward'}/{name}"
        has_both = any({column, other} <= rewards.keys() for rewards in own)
        label = label_of(column, columns if has_both else ())
        bounds = _known_bounds(runs, [column] if has_both else [column, other])
        measure = Measure(label, column, bounds=bounds, other_column=None if has_both else other)
        measures.setdefault(column if has_both else name, measure)
    return [*measures.values(), Measure("tokens", "tokens", 1, bounds=(0, None))]


def label_of(column: str, beside: Collection[str] = ()) -> str:
    """Return a score's heading: its name, plus its kind if an objective or the token count has the same name."""
    kind, _, name = column.partition("/")
    is_taken = name == "tokens" or (kind == "metric" and f"reward/{name}" in beside)
    return f"{name} ({kind})" if is_taken else name or column


def _known_bounds(runs: Sequence[Run], columns: Sequence[str]) -> tuple[float | None, float | None]:
    """Return the widest bounds that the runs give a reward, or none if a score breaks them.

    A metric and a user's reward default to 0 and 1, but nothing holds them to that.
    """
    bounds = []
    for run in runs:
        for column, entry in rewards_of(run.config):
            if column in columns:
                # A rubric's penalties can take it under 0.
                pair = None if entry["reward"] == "rubric" else entry.get("low", 0.0), entry.get("high", 1.0)
                low, high = np.array(pair, dtype=float)
                least, most = run.ranges.get(column, (low, high))
                bounds.append((np.nan, np.nan) if least < low or most > high else (low, high))
    low, high = np.min(bounds, axis=0)[0], np.max(bounds, axis=0)[1]
    return None if np.isnan(low) else float(low), None if np.isnan(high) else float(high)


def unscored_note(runs: Iterable[Run]) -> str:
    """Return a note on how many final samples lack a score, or "" if none does."""
    final = [part for run in runs for (step, _), part in run.evaluations.items() if step == run.steps]
    count = sum(int(part["unscored"].sum()) for part in final if "unscored" in part)
    rule = (
        "Each run's mean is over the problems that it scored, and a problem's over its scored samples. "
        "A difference uses the problems that both settings scored."
    )
    return f"{count} final sample(s) lack a score. {rule}" if count else ""


def unscored_text(share: float) -> str:
    return f"{100 * share:.3g}% unscored"


def benchmarks_of(run: Run) -> list[str]:
    return run.benchmarks or [TRAINING]


def pools_of(benchmarks: Collection[str]) -> dict[str, Sequence[str]]:
    """Return the pools whose parts are all in `benchmarks`, unless a user's benchmark has the pool's name."""
    return {pool: parts for pool, parts in POOLS.items() if {*parts} <= {*benchmarks} and pool not in benchmarks}


def tenth_of(steps: int) -> int:
    """Return how many steps to average at the start or the end of training."""
    return max(1, round(steps / 10))
