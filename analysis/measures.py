"""Defines what a report measures, such as accuracy or a reward's mean, and gets its value for each problem and seed."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samrpo.analysis.run import Run
from samrpo.analysis.statistics import Scores, Table, mean_over_parts, pass_at_k, seed_means, shared_problems
from samrpo.runs.columns import OBJECTIVES, has_mean_of_objectives, rewards_of
from samrpo.runs.scores import COUNTS, ProblemScores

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
"""Benchmarks whose problems are also scored together, as one benchmark."""
POOL_STRIDE = 2**32
"""Added to the problem numbers of each further benchmark in a pool, so that they do not collide."""
TRAINING = "training, last tenth"
"""Replaces the benchmark's name for runs that were not evaluated."""

Problems = NDArray[np.int64]
ByProblem = tuple[Problems, NDArray[np.float64]]
"""Problems, in ascending order, and a value for each."""
NO_SCORES: ByProblem = (np.array([], dtype=int), np.array([]))


@dataclass(frozen=True)
class Measure:
    """A figure that a report gives for each setting, and how to get it from a run's scores."""

    name: str
    column: str
    """The column of `Run.scores` that it reads, such as `reward/length`."""
    digits: int = 3
    percent: bool = False
    counts_failures: bool = False
    """Whether it is 1 minus the score, as EXCEED and BUG are."""
    bounds: tuple[float | None, float | None] = (None, None)
    k: int | None = None
    """For pass@k."""
    win_rate: bool = False
    """Whether to score a problem 1 if it improved on step 0, 0 if it got worse, and 0.5 for a tie."""
    other_column: str | None = None
    """The column to use in runs that lack `column`: one setting's objective can be another's metric."""
    area: bool = False
    """Whether to take the mean score during training: the area under the held-out curve, divided by the steps."""
    parts: frozenset[tuple[str, str]] | None = None
    """The only parts of `column` that count, each as a benchmark and a key. By default all do, with equal weights."""
    chosen_at_start: bool = False
    """Whether `parts` were chosen for their low scores at step 0, some of which would then rise by chance alone."""

    def column_in(self, run: Run) -> str:
        kind, _, name = self.column.partition("/")
        section = "objectives" if kind == "reward" else "metrics"
        has_column = name in run.config["task"][section]
        if self.other_column and not has_column:
            return self.other_column
        return self.column

    def of(self, run: Run, benchmark: str, step: int | None = None) -> ByProblem:
        """Return the run's value for each problem at `step`, by default the last. An unscored problem has NaN."""
        problems, values = self._stored(run, benchmark, run.steps if step is None else step)
        if self.area and step != 0 and run.steps:
            evaluations = [self._stored(run, benchmark, at) for at in run.evaluated_steps]
            curve = np.array([scores for _, scores in evaluations])
            area = np.diff(run.evaluated_steps) @ (curve[:-1] + curve[1:]) / 2  # The trapezoid rule.
            values = area / run.steps
        if self.win_rate:
            first_problems, first_values = self._stored(run, benchmark, 0)
            problems, rows, first_rows = np.intersect1d(problems, first_problems, return_indices=True)
            changes = values[rows] - first_values[first_rows]
            values = (np.sign(changes) + 1) / 2
        return problems, self.in_units(values)

    def unscored(self, runs: Sequence[Run], benchmarks: Sequence[str], step: int | None = None) -> float:
        """Return the share of the runs' held-out responses that lack this score, or NaN if that is not recorded."""
        missing = total = 0
        for run, benchmark in product(runs, benchmarks):
            for scores in _evaluations(run, benchmark, run.steps if step is None else step):
                if "responses" not in scores:
                    return np.nan
                if self.k:
                    missing += (scores["responses"] - scores["samples"]).sum()
                elif self.column != OBJECTIVES:
                    missing += scores[f"unscored/{self.column_in(run)}"].sum()
                total += scores["responses"].sum()
        return float(missing / total)

    def in_units(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """Convert stored scores to this measure's values: a `length_budget` of 0.9 is an EXCEED of 10."""
        values = 1 - scores if self.counts_failures else scores
        scale = 100.0 if self.percent else 1.0
        return values * scale

    def _stored(self, run: Run, benchmark: str, step: int) -> ByProblem:
        """Return the score of each problem at one step, in the units in which it is stored."""
        column = self.column_in(run)
        if self.parts is None and column not in run.means:
            return self._read(run, benchmark, step, column)

        keys = [key for key in run.means.get(column, ()) if self.parts is None or (benchmark, key) in self.parts]
        found = [self._read(run, benchmark, step, f"{column}/{key}") for key in keys]
        found = [(problems, values) for problems, values in found if len(problems)]
        if not found:
            return NO_SCORES
        if len(found) == 1:
            return found[0]
        problems, _ = found[0]
        return problems, mean_over_parts(np.column_stack([values for _, values in found]))

    def _read(self, run: Run, benchmark: str, step: int, column: str) -> ByProblem:
        """Return one column's score for each problem. Training rewards count as one problem."""
        if benchmark == TRAINING:
            curve = run.metrics.get(COUNTS.get(column, column))
            last = np.nan if curve is None else curve.tail(tenth_of(run.steps)).mean()
            return np.array([0]), np.array([last])

        pool = _evaluations(run, benchmark, step)
        if not all(column in one for one in pool):
            return NO_SCORES
        values = [pass_at_k(one["samples"], one["solved"], self.k) if self.k else one[column] for one in pool]
        if len(pool) == 1:
            return pool[0]["problem"], values[0]
        problems = [one["problem"] + number * POOL_STRIDE for number, one in enumerate(pool)]
        return np.concatenate(problems).astype(int), np.concatenate(values).astype(float)


def _evaluations(run: Run, benchmark: str, step: int) -> list[ProblemScores]:
    """Return the run's scores on a benchmark, or on each in a pool. One that it lacks has no columns."""
    names = pools_of(run.benchmarks).get(benchmark, [benchmark])
    return [run.evaluations.get((step, name), {}) for name in names]


def scores_of(
    runs: Sequence[Run], measure: Measure, benchmarks: Sequence[str], step: int | None = None
) -> Scores | None:
    """Return one setting's scores on the problems that any run scored, or None if none scored each benchmark."""
    if not (runs and benchmarks):
        return None
    runs = tuple(sorted(runs, key=lambda run: run.seed))
    scored = [_scored_problems(runs, measure, name, step) for name in benchmarks]
    if any(len(one.problems) == 0 for one in scored):
        return None

    scores = Scores(
        benchmarks=[one.table for one in scored],
        problems=[one.problems for one in scored],
        seeds=tuple(run.seed for run in runs),
        trained=runs[0].starts_trained or (runs[0].steps > 0 and step != 0),
        left_out=sum(one.left_out for one in scored),
        unscored=measure.unscored(runs, benchmarks, step),
        held_out=TRAINING not in benchmarks,
    )
    return None if np.isnan(seed_means(scores)).all() else scores


class ScoredProblems(NamedTuple):
    """The problems of one benchmark that any of a setting's runs scored."""

    table: Table
    problems: Problems
    left_out: int
    """How many problems no run scored."""


@lru_cache(maxsize=1024)  # A report asks for each in several tables and figures.
def _scored_problems(runs: tuple[Run, ...], measure: Measure, benchmark: str, step: int | None) -> ScoredProblems:
    by_run = [measure.of(run, benchmark, step) for run in runs]
    asked = shared_problems([problems for problems, _ in by_run])
    columns = []
    for problems, values in by_run:
        has_others = len(problems) > len(asked)
        columns.append(values[problems.searchsorted(asked)] if has_others else values)

    table = np.column_stack(columns)
    is_scored = ~np.isnan(table).all(axis=1)
    left_out = 0 if measure.parts else int((~is_scored).sum())  # Most problems are not a given part's.
    return ScoredProblems(table[is_scored], asked[is_scored], left_out)


def scored_benchmarks(runs: Sequence[Run], measure: Measure, benchmarks: Sequence[str]) -> list[str]:
    """Return those of `benchmarks` on which some run has a score. A reward with `only` has none on the others."""

    def has_score(run: Run, benchmark: str) -> bool:
        _, values = measure.of(run, benchmark)
        return bool(np.isfinite(values).any())

    return [benchmark for benchmark in benchmarks if any(has_score(run, benchmark) for run in runs)]


def papers_measures(config: Mapping[str, Any]) -> dict[str, Measure]:
    """Return those of accuracy, EXCEED, PASS and BUG that a run's rewards give, and LEN."""
    rewards = {column: entry["reward"] for column, entry in rewards_of(config) if not entry.get("requires")}
    measures: dict[str, Measure] = {}
    for column, reward in rewards.items():
        if reward in PAPERS_MEASURES:
            name, counts_failures = PAPERS_MEASURES[reward]
            measures.setdefault(name, percentage(name, column, counts_failures=counts_failures))

    plain = [column for column, reward in rewards.items() if reward in PLAIN_ACCURACY]
    if plain:
        accuracy = measures.get("accuracy") or percentage("accuracy", plain[0])
        measures = {"accuracy": accuracy} | measures  # Accuracy comes first.
    measures["LEN"] = Measure("LEN", "tokens", digits=0, bounds=(0, None))
    return measures


def percentage(name: str, column: str, **options: Any) -> Measure:
    """Return a measure that shows a score from 0 to 1 in percent. `options` are other fields of `Measure`."""
    return Measure(name, column, digits=1, percent=True, bounds=(0, 100), **options)


def own_measures(*runs: Run) -> list[Measure]:
    """Return a measure for each reward, under its own name and in its own units, then length and any tool calls.

    An objective and a metric of the same name are one measure, unless some run has both. Many objectives follow
    their mean.
    """
    rewards_by_run = [dict(rewards_of(run.config)) for run in runs]
    columns = dict.fromkeys(column for rewards in rewards_by_run for column in rewards)
    measures: dict[str, Measure] = {}
    if any(has_mean_of_objectives(run.config) for run in runs):
        bounds = _known_bounds(runs, {column for column in columns if column.startswith("reward/")})
        measures[OBJECTIVES] = Measure(label_of(OBJECTIVES), OBJECTIVES, bounds=bounds)
    for column in columns:
        kind, _, name = column.partition("/")
        other = f"metric/{name}" if kind == "reward" else f"reward/{name}"
        some_run_has_both = any(column in rewards and other in rewards for rewards in rewards_by_run)
        if some_run_has_both:
            bounds = _known_bounds(runs, [column])
            measures[column] = Measure(label_of(column, columns), column, bounds=bounds)
        elif other not in measures:  # Otherwise, the other's measure reads this column too.
            bounds = _known_bounds(runs, [column, other])
            measures[column] = Measure(label_of(column), column, bounds=bounds, other_column=other)

    counts = [Measure("tokens", "tokens", digits=1, bounds=(0, None))]
    if any(run.calls_tools for run in runs):
        counts.append(Measure(label_of("calls"), "calls", digits=2, bounds=(0, None)))
    return [*measures.values(), *counts]


def measures_by_name(*runs: Run) -> dict[str, Measure]:
    """Return the measure of each objective and metric. An objective hides a metric of the same name."""
    by_name: dict[str, Measure] = {}
    for measure in own_measures(*runs):
        kind, _, name = measure.column.partition("/")
        if name and (kind == "reward" or name not in by_name):
            by_name[name] = measure
    return by_name


def label_of(column: str, beside: Collection[str] = ()) -> str:
    """Return a score's heading: its name, plus its kind if an objective or the token count has the same name."""
    if column == "calls":
        return "tool calls"
    if column == OBJECTIVES:
        return "mean of objectives"
    kind, _, name = column.partition("/")
    is_taken = name == "tokens" or (kind == "metric" and f"reward/{name}" in beside)
    if is_taken:
        return f"{name} ({kind})"
    return name or column


def _known_bounds(runs: Sequence[Run], columns: Collection[str]) -> tuple[float | None, float | None]:
    """Return the widest bounds that the runs give a reward, or none if a score breaks them.

    A metric and a user's reward default to 0 and 1, but nothing holds them to that.
    """
    lows = []
    highs = []
    for run in runs:
        for column, entry in rewards_of(run.config):
            if column not in columns:
                continue
            low, high = _declared_bounds(entry)
            least, most = run.ranges.get(column, (low, high))
            if least < low or most > high:
                return None, None
            lows.append(low)
            highs.append(high)
    return _if_finite(min(lows)), _if_finite(max(highs))


def _declared_bounds(entry: Mapping[str, Any]) -> tuple[float, float]:
    """Return the bounds in a reward's config entry, with an infinity where it has none."""
    low = entry.get("low", 0.0)
    high = entry.get("high", 1.0)
    if low is None or entry["reward"] == "rubric":  # A rubric's penalties can take it under 0.
        low = -math.inf
    if high is None:
        high = math.inf
    return low, high


def _if_finite(bound: float) -> float | None:
    return float(bound) if math.isfinite(bound) else None


def unscored_note(runs: Iterable[Run]) -> str:
    """Return a note on how many final samples lack a score, or "" if none does."""
    final = [scores for run in runs for (step, _), scores in run.evaluations.items() if step == run.steps]
    count = sum(int(scores["unscored"].sum()) for scores in final if "unscored" in scores)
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
    """Return the pools whose members are all in `benchmarks`, unless a user's benchmark has the pool's name."""
    return {
        pool: members
        for pool, members in POOLS.items()
        if pool not in benchmarks and all(member in benchmarks for member in members)
    }


def tenth_of(steps: int) -> int:
    """Return how many steps to average at the start or the end of training."""
    return max(1, round(steps / 10))
