"""Confidence intervals over both seeds and problems, for a mean or any difference of means.

A mean over S seeds and P problems has two independent errors. The seed error comes from the S per-seed means, with S -
1 degrees of freedom. The problem error comes from the P per-problem means, minus the sampling noise that the seed error
already includes. Each is scaled by its own t quantile before they are added in quadrature (Banerjee, 1961). This keeps
the coverage at three seeds, where a bootstrap or pooled degrees of freedom would lose it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special

ALPHA = 0.05
POWER = 0.8
MOST_SEEDS = 100
SMALLEST_P = 1e-12
ROUNDING = 1e-12
MIN_FREEDOM_WITHOUT_SPREAD = 10
"""With fewer degrees of freedom, scores of 0 or 1 can all agree by chance, so zero spread gives no p-value."""

Table = NDArray[np.float64]
"""Problems x seeds. NaN where that seed has no score for that problem."""


@dataclass(frozen=True)
class Scores:
    """One setting's scores. Its mean gives each benchmark the same weight."""

    benchmarks: Sequence[Table]
    problems: Sequence[NDArray[np.int64]]
    """For each benchmark, its rows' problems, in ascending order."""
    seeds: tuple[int, ...]
    """Each column's seed, in ascending order."""
    trained: bool = True
    """False for an untrained model, which has no variance over training seeds, so one evaluation is enough."""
    left_out: int = 0
    """How many problems were dropped because no seed scored them."""
    unscored: float = 0.0
    """The share of the responses that have no score. NaN if that is not known."""
    held_out: bool = False
    """Whether its rows are a benchmark's problems. Training rewards are one row, which only the seeds vary."""

    @property
    def asked(self) -> int:
        """How many problems its benchmarks have, scored or not."""
        return self.left_out + sum(len(problems) for problems in self.problems)


@dataclass(frozen=True)
class Estimate:
    """A mean, or a weighted sum of means, with the errors that give its interval."""

    mean: float
    errors: Sequence[tuple[float, int]]
    """Independent variances of the mean, each with its degrees of freedom."""
    seed_counts: Sequence[int]
    """How many seeds each of its trained settings has. Empty if they have no scored problem in common."""
    seed_variance_known: bool
    left_out: int = 0
    """How many problems were dropped because some setting has no score for them."""
    seed_variance: float = 0.0
    """The variance that one seed of each setting would leave. More seeds divide it."""
    problem_errors: Sequence[tuple[float, int]] = ()
    """Those of `errors` that more seeds do not reduce."""
    problems: Sequence[int] = ()
    """How many problems of each benchmark it rests on. Empty for training rewards."""
    unscored: float = 0.0
    """The largest share of a setting's responses that have no score."""

    @property
    def seeds(self) -> int:
        return min(self.seed_counts, default=0)

    @property
    def has_one_problem(self) -> bool:
        """Whether some benchmark has only one scored problem, which cannot show how much problems vary."""
        return 1 in self.problems

    @property
    def has_interval(self) -> bool:
        """Whether there is an interval to show. One of no width would pass for certainty."""
        return self.margin() > ROUNDING

    def margin(self, alpha: float = ALPHA) -> float:
        """Return half the width of the 1 - `alpha` interval, or NaN if an error is unknown."""
        if self.has_one_problem or not self.errors:
            return math.nan
        variances, freedoms = np.array(self.errors).T
        return float(np.sqrt(variances @ special.stdtrit(freedoms, alpha / 2) ** 2))

    @property
    def low(self) -> float:
        return self.mean - self.margin()

    @property
    def high(self) -> float:
        return self.mean + self.margin()

    @cached_property
    def p(self) -> float:
        """The two-sided p-value: the level at which the interval reaches 0. NaN if seed variance is unknown."""
        if math.isnan(self.margin()) or not self.seed_variance_known:
            return math.nan
        size = abs(self.mean)
        narrowest_margin = self.margin(alpha=1 - 1e-9)
        if size <= narrowest_margin + ROUNDING:
            return 1.0
        if not self.has_interval:  # The scores have no spread.
            errors = self.problem_errors or self.errors  # Training rewards have only seed errors.
            if sum(freedom for _, freedom in errors) < MIN_FREEDOM_WITHOUT_SPREAD:
                return math.nan
        if size >= self.margin(SMALLEST_P):
            return SMALLEST_P

        def overshoot(log_p: float) -> float:
            return self.margin(math.exp(log_p)) - size

        return math.exp(optimize.brentq(overshoot, math.log(SMALLEST_P), 0))


def seed_means(scores: Scores) -> NDArray[np.float64]:
    """Return each seed's own mean, over the problems that it scored. NaN if it scored none of some benchmark."""
    return np.asarray(np.mean([_column_means(table) for table in scores.benchmarks], axis=0))


def mean_of(scores: Scores) -> Estimate:
    return contrast([(1.0, scores)])


def difference(scores: Scores, baseline: Scores) -> Estimate:
    return contrast([(1.0, scores), (-1.0, baseline)])


def contrast(terms: Sequence[tuple[float, Scores]]) -> Estimate:
    """Estimate a weighted sum of means, paired by problem, and by seed among settings that have the same seeds."""
    settings = [scores for _, scores in terms]
    problems_by_benchmark = zip(*(scores.problems for scores in settings), strict=True)
    shared = [shared_problems(problems) for problems in problems_by_benchmark]
    paired = [(weight, _without_gaps(scores, shared)) for weight, scores in terms]
    if not all(scores.seeds for _, scores in paired):
        return Estimate(math.nan, [], [], seed_variance_known=True)

    arms = _arms(paired)
    mean = sum(table.mean() for tables in arms.values() for table in tables)
    seed_errors = []
    seed_variance = 0.0
    for seeds, tables in arms.items():
        for variance, freedom in _seed_errors(tables):
            seed_errors.append((variance, freedom))
            seed_variance += len(seeds) * variance
    problem_errors = list(_problem_errors(list(arms.values())))

    trained_seed_counts = [len(scores.seeds) for _, scores in paired if scores.trained]
    problem_counts = [len(problems) for problems in shared]
    return Estimate(
        float(mean),
        errors=seed_errors + problem_errors,
        seed_counts=trained_seed_counts or [len(scores.seeds) for _, scores in paired],
        seed_variance_known=1 not in trained_seed_counts,
        left_out=max(scores.asked for scores in settings) - sum(problem_counts),
        seed_variance=seed_variance,
        problem_errors=problem_errors,
        problems=problem_counts if any(scores.held_out for scores in settings) else (),
        unscored=float(np.max([scores.unscored for scores in settings])),
    )


def _arms(terms: Sequence[tuple[float, Scores]]) -> dict[tuple[int, ...], list[Table]]:
    """Add up the weighted scores of the settings that have the same seeds, which pairs those settings by seed.

    Each such sum is an arm, with a table for each benchmark. The arms' seed errors are independent.
    """
    arms: dict[tuple[int, ...], list[Table]] = {}
    for weight, scores in terms:
        count = len(scores.benchmarks)
        sums = arms.setdefault(scores.seeds, [np.zeros((1, 1))] * count)
        for number, table in enumerate(scores.benchmarks):
            sums[number] = sums[number] + weight * table / count
    return arms


def _without_gaps(scores: Scores, problems: Sequence[NDArray[np.int64]]) -> Scores:
    """Return the scores on these problems, without NaN. A seed that scored none of some benchmark's is dropped."""
    tables = [
        table[own.searchsorted(wanted)]
        for table, own, wanted in zip(scores.benchmarks, scores.problems, problems, strict=True)
    ]
    is_kept = np.all([~np.isnan(table).all(axis=0) for table in tables], axis=0)
    filled = [linearised(table[:, is_kept]) for table in tables]
    return replace(scores, benchmarks=filled, problems=problems, seeds=tuple(compress(scores.seeds, is_kept)))


def linearised(table: Table) -> Table:
    """Fill a table's gaps so that each seed keeps its mean, and that mean keeps its error.

    A mean over the scored problems is a ratio of two sums. Its Taylor expansion, as in survey sampling, puts the mean
    in each gap, and divides each other score's distance from the mean by the share that was scored.
    """
    is_scored = ~np.isnan(table)
    if is_scored.all():
        return table
    means = _column_means(table)
    return np.asarray(means + np.where(is_scored, table - means, 0) / is_scored.mean(axis=0))


def mean_over_parts(scores_PK: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a value for each problem, whose mean and error are those of the mean of the K parts' means.

    Each part's mean is a ratio, which is expanded as in `linearised`. So a problem counts for more if its parts are
    rare, and parts that share problems keep their covariance. A problem to which no part applies has NaN.
    """
    applies_PK = ~np.isnan(scores_PK)
    applies_P = applies_PK.any(axis=1)
    if not applies_P.any():
        return np.full(len(scores_PK), np.nan)
    scores_PK = scores_PK[:, applies_PK.any(axis=0)]
    counts_K = (~np.isnan(scores_PK)).sum(axis=0)
    means_K = _column_means(scores_PK)
    mean = means_K.mean()

    # A part with one problem shows no spread of its own, so its distance from the other parts stands in.
    distances_PK = scores_PK - np.where(counts_K > 1, means_K, mean)
    # Distances from a mean of few problems are too small. Bessel's correction for the part replaces that for all.
    problems = applies_P.sum()
    corrections_K = np.sqrt(counts_K / np.maximum(counts_K - 1, 1) * (problems - 1) / problems)
    shifts_P = np.nansum(distances_PK * corrections_K * problems / counts_K, axis=1) / len(counts_K)
    return np.where(applies_P, mean + shifts_P - shifts_P[applies_P].mean(), np.nan)


def _column_means(table: Table) -> NDArray[np.float64]:
    counts = (~np.isnan(table)).sum(axis=0)
    return np.asarray(np.nansum(table, axis=0) / np.where(counts, counts, np.nan))


def seeds_needed(estimate: Estimate, alpha: float = ALPHA) -> int | None:
    """Return how many seeds of each setting, in all, would tell the estimate from 0 with probability `POWER`.

    It takes the estimate's size and spread as the truth. None if `MOST_SEEDS` would not do, on these problems.
    """
    seeds = np.arange(estimate.seeds + 1, MOST_SEEDS + 1)
    variances = estimate.seed_variance / seeds
    without_seed_errors = replace(estimate, errors=estimate.problem_errors)
    problem_margin = np.nan_to_num(without_seed_errors.margin(alpha))
    margins = np.sqrt(variances * special.stdtrit(seeds - 1, alpha / 2) ** 2 + problem_margin**2)

    # With probability `POWER`, the next estimate falls short of the truth by no more than this.
    shortfalls = special.stdtrit(seeds - 1, POWER) * np.sqrt(variances)
    enough = margins + shortfalls + ROUNDING < abs(estimate.mean)
    return int(seeds[enough][0]) if enough.any() else None


def shared_problems(problems: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
    """Return the problems that are in every one of these ascending arrays, which are nearly always equal."""
    distinct = {array.tobytes(): array for array in problems}  # For speed, equal arrays count once.
    return reduce(np.intersect1d, distinct.values())


def _seed_errors(tables: Sequence[Table]) -> Iterator[tuple[float, int]]:
    """Yield the variances that the choice of seeds gives one arm's mean, each with its degrees of freedom."""
    by_seed = np.sum([table.mean(axis=0) for table in tables], axis=0)
    seeds = len(by_seed)
    if seeds < 2:
        return
    seen = float(by_seed.var(ddof=1))
    yield seen / seeds, seeds - 1

    # A few seeds can agree by chance, so floor their variance at the sampling noise, which is well estimated.
    noise = sum(_residual_variance(table) / len(table) for table in tables)
    if noise > seen:
        freedom = sum(len(table) - 1 for table in tables) * (seeds - 1)
        yield (noise - seen) / seeds, freedom


def _problem_errors(arms: Sequence[Sequence[Table]]) -> Iterator[tuple[float, int]]:
    """Yield the variance that the choice of each benchmark's problems gives the mean, with its degrees of freedom."""
    for tables in zip(*arms, strict=True):  # One benchmark's table in each arm.
        by_problem = np.sum([table.mean(axis=1) for table in tables], axis=0)
        problems = len(by_problem)
        if problems > 1:
            seen = float(by_problem.var(ddof=1))
            noise = sum(_residual_variance(table) / table.shape[1] for table in tables)
            yield max(seen - noise, 0.0) / problems, problems - 1


def _residual_variance(table: Table) -> float:
    """Return the variance that neither problem nor seed explains. With one seed it is 0: the problem error has it."""
    problems, seeds = table.shape
    if problems < 2 or seeds < 2:
        return 0.0
    residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    return float((residuals**2).sum() / ((problems - 1) * (seeds - 1)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values by Holm's method, which bounds the chance of any false positive among them. NaNs do not count."""
    p = pd.Series(p_values, dtype=float)
    ranked = p.dropna().sort_values()
    adjusted = (ranked * np.arange(len(ranked), 0, -1)).cummax().clip(upper=1)
    return adjusted.reindex(p.index).tolist()


def pass_at_k(samples: ArrayLike, solved: ArrayLike, k: int) -> NDArray[np.float64]:
    """Return each problem's unbiased pass@k, 1 - C(n - c, k) / C(n, k), or NaN with fewer than k samples."""
    n = np.asarray(samples, dtype=int)
    c = np.asarray(solved, dtype=int)
    choices = _binomials(int(n.max(initial=0)), k)
    with np.errstate(invalid="ignore"):
        return np.asarray(1 - choices[n - c] / choices[n])


@cache
def _binomials(most: int, k: int) -> NDArray[np.float64]:
    """Return C(n, k) for each n from 0 to `most`."""
    return np.asarray(special.comb(np.arange(most + 1), k))
