"""Confidence intervals over both seeds and problems, for a mean or any difference of means.

A mean over S seeds and P problems has two independent errors. The seed error comes from the S per-seed means, with S -
1 degrees of freedom. The problem error comes from the P per-problem means, minus the sampling noise that the seed error
already includes. Each is scaled by its own t quantile before they are added in quadrature (Banerjee, 1961). This keeps
the coverage at three seeds, where a bootstrap or pooled degrees of freedom would lose it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from itertools import chain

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
"""Problems x seeds."""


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
    """How many problems were dropped because some seed did not score them."""


@dataclass(frozen=True)
class Estimate:
    mean: float
    errors: Sequence[tuple[float, int]]
    """Independent variances of the mean, each with its degrees of freedom."""
    seeds: int
    seed_variance_known: bool
    left_out: int = 0
    """How many problems were dropped because some run did not score them."""
    seed_variance: float = 0.0
    """The variance that one seed of each setting would leave. More seeds divide it."""
    problem_errors: Sequence[tuple[float, int]] = ()
    """Those of `errors` that more seeds do not reduce."""

    def margin(self, alpha: float = ALPHA) -> float:
        """Return half the width of the 1 - `alpha` interval."""
        if not self.errors:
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
        if not (self.errors and self.seed_variance_known):
            return math.nan
        if abs(self.mean) <= self.margin(1 - 1e-9) + ROUNDING:
            return 1.0
        if self.margin() == 0 and sum(freedom for _, freedom in self.errors) < MIN_FREEDOM_WITHOUT_SPREAD:
            return math.nan
        if abs(self.mean) >= self.margin(SMALLEST_P):
            return SMALLEST_P
        root = optimize.brentq(lambda log_p: self.margin(math.exp(log_p)) - abs(self.mean), math.log(SMALLEST_P), 0)
        return math.exp(root)


def seed_means(scores: Scores) -> NDArray[np.float64]:
    """Return each seed's own mean."""
    return np.asarray(np.mean([table.mean(axis=0) for table in scores.benchmarks], axis=0))


def mean_of(scores: Scores) -> Estimate:
    return contrast([(1.0, scores)])


def difference(scores: Scores, baseline: Scores) -> Estimate:
    return contrast([(1.0, scores), (-1.0, baseline)])


def contrast(terms: Sequence[tuple[float, Scores]]) -> Estimate:
    """Estimate a weighted sum of means, paired by problem, and by seed among settings that have the same seeds."""
    shared = [shared_problems(rows) for rows in zip(*(scores.problems for _, scores in terms), strict=True)]
    if not all(map(len, shared)):
        return Estimate(math.nan, [], 0, seed_variance_known=True)
    arms: dict[tuple[int, ...], list[Table]] = defaultdict(lambda: [np.zeros((1, 1))] * len(shared))
    for weight, scores in terms:
        for number, (table, problems) in enumerate(zip(scores.benchmarks, scores.problems, strict=True)):
            share = weight * table[problems.searchsorted(shared[number])] / len(shared)
            arms[scores.seeds][number] = arms[scores.seeds][number] + share

    mean = sum(table.mean() for tables in arms.values() for table in tables)
    by_arm = {seeds: list(_seed_errors(tables)) for seeds, tables in arms.items()}
    seed_variance = sum(len(seeds) * variance for seeds, own in by_arm.items() for variance, _ in own)
    problem_errors = list(_problem_errors(list(arms.values())))
    errors = [*chain(*by_arm.values()), *problem_errors]
    seeds = [len(scores.seeds) for _, scores in terms if scores.trained]
    fewest = min(seeds or [len(scores.seeds) for _, scores in terms])
    left_out = max(scores.left_out + sum(map(len, scores.problems)) for _, scores in terms) - sum(map(len, shared))
    return Estimate(float(mean), errors, fewest, 1 not in seeds, left_out, seed_variance, problem_errors)


def seeds_needed(estimate: Estimate, alpha: float = ALPHA) -> int | None:
    """Return how many seeds of each setting, in all, would tell the estimate from 0 with probability `POWER`.

    It takes the estimate's size and spread as the truth. None if `MOST_SEEDS` would not do, on these problems.
    """
    seeds = np.arange(estimate.seeds + 1, MOST_SEEDS + 1)
    variances = estimate.seed_variance / seeds
    from_problems = np.nan_to_num(replace(estimate, errors=estimate.problem_errors).margin(alpha))
    margins = np.sqrt(variances * special.stdtrit(seeds - 1, alpha / 2) ** 2 + from_problems**2)
    enough = margins + special.stdtrit(seeds - 1, POWER) * np.sqrt(variances) + ROUNDING < abs(estimate.mean)
    return int(seeds[enough][0]) if enough.any() else None


def shared_problems(problems: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
    """Return the problems that are in every one of these ascending arrays, which are nearly always equal."""
    return reduce(np.intersect1d, {own.tobytes(): own for own in problems}.values())


def _seed_errors(tables: Sequence[Table]) -> Iterator[tuple[float, int]]:
    by_seed = np.sum([table.mean(axis=0) for table in tables], axis=0)
    if len(by_seed) > 1:
        seen = float(by_seed.var(ddof=1))
        yield seen / len(by_seed), len(by_seed) - 1
        # A few seeds can agree by chance, so floor their variance at the sampling noise, which is well estimated.
        noise = sum(_residual_variance(table) / len(table) for table in tables)
        if noise > seen:
            yield (noise - seen) / len(by_seed), sum(len(table) - 1 for table in tables) * (len(by_seed) - 1)


def _problem_errors(arms: Sequence[Sequence[Table]]) -> Iterator[tuple[float, int]]:
    for tables in zip(*arms, strict=True):
        by_problem = np.sum([table.mean(axis=1) for table in tables], axis=0)
        if len(by_problem) > 1:
            noise = sum(_residual_variance(table) / table.shape[1] for table in tables)
            yield max(float(by_problem.var(ddof=1)) - noise, 0.0) / len(by_problem), len(by_problem) - 1


def _residual_variance(table: Table) -> float:
    """Return the variance that neither problem nor seed explains. With one seed it is 0: the problem error has it."""
    problems, seeds = table.shape
    residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    return float((residuals**2).sum() / ((problems - 1) * (seeds - 1))) if min(table.shape) > 1 else 0.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values by Holm's method, which bounds the chance of any false positive among them. NaNs do not count."""
    p = pd.Series(p_values, dtype=float)
    ranked = p.dropna().sort_values()
    adjusted = (ranked * np.arange(len(ranked), 0, -1)).cummax().clip(upper=1)
    return adjusted.reindex(p.index).tolist()


def pass_at_k(samples: ArrayLike, solved: ArrayLike, k: int) -> NDArray[np.float64]:
    """Return each problem's unbiased pass@k, 1 - C(n - c, k) / C(n, k), or NaN with fewer than k samples."""
    n, c = np.asarray(samples, dtype=int), np.asarray(solved, dtype=int)
    choices = _binomials(int(n.max(initial=0)), k)
    with np.errstate(invalid="ignore"):
        return np.asarray(1 - choices[n - c] / choices[n])


@cache
def _binomials(most: int, k: int) -> NDArray[np.float64]:
    return np.asarray(special.comb(np.arange(most + 1), k))
