"""The estimator's input: one batch of rewards, with its objectives and groups. It is checked once, for every stage."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from samrpo.advantages.arrays import Flags, Floats
from samrpo.advantages.groups import Groups
from samrpo.advantages.parts import Parts
from samrpo.errors import UserError, suggest


@dataclass(frozen=True)
class Objective:
    """A named reward with its weight, and the least and most it can be (None where unbounded)."""

    name: str
    weight: float = 1.0
    low: float | None = 0.0
    high: float | None = 1.0
    strict: bool = field(default=True, repr=False)
    """False allows scores beyond the bounds, as a rubric's penalties give. The bounds then only scale the mean."""
    parts: Sequence[str] = field(default=(), repr=False)
    """The keys of its parts, if it has any. Each takes a column of the rewards, and has these weight and bounds."""

    @property
    def columns(self) -> list[str]:
        """The names of its columns of rewards: `NAME/KEY` for each part, or else its own."""
        return [f"{self.name}/{key}" for key in self.parts] or [self.name]

    def __post_init__(self) -> None:
        if isinstance(self.parts, str):
            raise UserError(f"Objective {self.name}: parts must be a list of keys, not {self.parts!r}.")
        if not 0 <= self.weight < math.inf:
            raise UserError(f"Objective {self.name}: weight must be finite and 0 or more, not {self.weight}.")
        for side, bound in (("low", self.low), ("high", self.high)):
            if bound is not None and not math.isfinite(bound):
                raise UserError(f"Objective {self.name}: {side} must be finite, or None for no bound.")
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise UserError(f"Objective {self.name}: low ({self.low}) must be below high ({self.high}).")


@dataclass(frozen=True)
class Convention:
    """The divisors of one implementation of GDPO. Implementations differ, so each run records its choice."""

    ddof: int
    """0 for population deviations, 1 for sample deviations."""
    group_epsilon: float = 0.0
    batch_epsilon: float = 0.0
    batch_variance_epsilon: float = 0.0
    token_weighted: bool = False
    """Whether batch whitening counts a response once for each of its tokens."""


CONVENTIONS = {
    "paper": Convention(ddof=0),
    "verl": Convention(ddof=1, group_epsilon=1e-6, batch_variance_epsilon=1e-8, token_weighted=True),
    "trl": Convention(ddof=1, group_epsilon=1e-4, batch_epsilon=1e-4),
}


Bound = Literal["low", "high"]
SLACK = float(np.finfo(np.float32).eps)
"""The relative tolerance at a bound. A reward that equals its bound may have been rounded to float32."""
GradientProducts = Callable[[Floats], Floats]
"""From N x M advantages to the M x M inner products of the policy gradients that their columns give."""


@dataclass(frozen=True)
class Batch:
    """What every stage reads. Build one with `Batch.checked`.

    Shapes: N rollouts, K columns of rewards, J objectives. K is more than J only if an objective has parts.
    """

    rewards_NK: Floats
    """NaN where a reward does not apply."""
    groups: Groups
    declared: Sequence[Objective]
    """The J objectives."""
    convention: Convention
    sample_weights_N: Floats
    """Each rollout's weight in batch whitening: 1, or its length in tokens."""
    low_K: Floats
    high_K: Floats
    """NaN where a bound is not known."""
    used_N: Flags
    """False for rollouts that dynamic sampling discarded. They count in reward statistics, but get no advantage."""
    gradient_products: GradientProducts

    @classmethod
    def checked(
        cls,
        rewards: Any,
        groups: Iterable[Hashable],
        objectives: Sequence[Objective],
        convention: str,
        lengths: Any,
        gradient_products: GradientProducts | None = None,
        used_N: Flags | None = None,
    ) -> Self:
        """Build a batch from a caller's arguments. Raise if they do not fit together."""
        if convention not in CONVENTIONS:
            raise UserError(f"Unknown convention {convention!r}. {suggest(convention, CONVENTIONS)}")
        rewards_NK = _read_only(_reward_matrix(rewards, objectives))
        rows = len(rewards_NK)
        bounds_K2 = _read_only(np.array([(o.low, o.high) for o in objectives for _ in o.columns], dtype=np.float64))
        return cls(
            rewards_NK=rewards_NK,
            groups=_groups(groups, rows),
            declared=objectives,
            convention=CONVENTIONS[convention],
            sample_weights_N=_sample_weights(convention, lengths, rows),
            low_K=bounds_K2[:, 0],
            high_K=bounds_K2[:, 1],
            used_N=np.ones(rows, dtype=bool) if used_N is None else used_N,
            gradient_products=gradient_products or _no_gradients,
        )

    @cached_property
    def objectives(self) -> list[Objective]:
        """An objective for each of the K columns."""
        return [replace(one, name=column, parts=()) for one in self.declared for column in one.columns]

    @cached_property
    def parts(self) -> Parts:
        return parts_of(self.declared)

    @cached_property
    def is_part_K(self) -> Flags:
        return np.array([bool(one.parts) for one in self.declared for _ in one.columns])

    @cached_property
    def scored_groups_K(self) -> Floats:
        """How many groups have a score in each column."""
        applies_GK = self.groups.per_group(np.maximum, 1.0 * ~np.isnan(self.rewards_NK))
        return np.asarray(applies_GK.sum(axis=0))

    @cached_property
    def part_counts_NJ(self) -> Floats:
        """How many of each objective's parts apply to the rollout's group, and at least 1."""
        applies_NK = self.groups.max(1.0 * ~np.isnan(self.rewards_NK))
        return self.parts.sum(applies_NK).clip(min=1)

    @property
    def whole(self) -> Self:
        """The batch with one column for each objective: a response's mean over its parts."""
        # Not cached, as a batch that held itself would keep its gradients in memory through the update.
        return self._averaged if self.is_part_K.any() else self

    @cached_property
    def _averaged(self) -> Self:
        return replace(
            self,
            rewards_NK=_read_only(self.parts.mean(self.rewards_NK)),
            declared=[replace(one, parts=()) for one in self.declared],
            low_K=self.parts.mean(self.low_K),
            high_K=self.parts.mean(self.high_K),
        )

    @cached_property
    def names(self) -> list[str]:
        return [objective.name for objective in self.objectives]

    @cached_property
    def weights_K(self) -> Floats:
        return _read_only(np.array([objective.weight for objective in self.objectives], dtype=np.float64))

    @cached_property
    def centred(self) -> tuple[Floats, Floats]:
        """Each reward minus its group's mean, and its group's standard deviation: N x K each."""
        centred_NK, deviation_NK = self.groups.centre(self.rewards_NK, np.abs(self.rewards_NK), self.convention.ddof)
        return _read_only(centred_NK), _read_only(deviation_NK)

    def check_within(self, bounds: Sequence[Bound]) -> None:
        """Raise if rewards are beyond any of these bounds, and name them all."""
        messages = beyond_bounds(self.declared, self.rewards_NK, bounds)
        if messages:
            raise UserError(f"{' '.join(messages.values())} Set low and high to each reward's range.")


def parts_of(objectives: Sequence[Objective]) -> Parts:
    return Parts([len(objective.columns) for objective in objectives])


def beyond_bounds(objectives: Sequence[Objective], rewards_NK: Floats, bounds: Sequence[Bound]) -> dict[str, str]:
    """Map the name of each objective whose rewards pass any of these bounds to a sentence that says so."""
    lowest_J, highest_J = parts_of(objectives).extremes(rewards_NK)
    messages = {}
    for objective, lowest, highest in zip(objectives, lowest_J, highest_J, strict=True):
        passed = []
        if "low" in bounds and objective.low is not None and objective.low - lowest > SLACK * abs(objective.low):
            passed.append(f"its low bound of {objective.low:.8g}")
        if "high" in bounds and objective.high is not None and highest - objective.high > SLACK * abs(objective.high):
            passed.append(f"its high bound of {objective.high:.8g}")
        if passed and objective.strict:
            messages[objective.name] = (
                f"Objective {objective.name} ranges from {lowest:.8g} to {highest:.8g}, beyond {' and '.join(passed)}."
            )
    return messages


def _read_only(values: Floats) -> Floats:
    """Return a read-only view, as the stages share these arrays, and the rewards may be the caller's own."""
    view = values.view()
    view.flags.writeable = False
    return view


def _no_gradients(advantages_NM: Floats) -> Floats:
    raise UserError("This method reads gradients. Pass gradient_products, or give your Method gradients=True.")


def _reward_matrix(rewards: Any, objectives: Sequence[Objective]) -> Floats:
    names = [column for objective in objectives for column in objective.columns]
    with_parts = [objective.name for objective in objectives if objective.parts]
    if not names or len({*names, *with_parts}) < len(names) + len(with_parts):
        raise UserError(f"objectives needs one or more objectives, each with its own name, not {names}.")
    rewards_NK = _floats(rewards, "rewards")
    if rewards_NK.ndim != 2 or rewards_NK.shape[1] != len(names) or not len(rewards_NK):
        raise UserError(
            f"rewards has shape {rewards_NK.shape}, but needs a row for each rollout "
            f"and a column for each of the objectives ({', '.join(names)})."
        )
    infinite = np.argwhere(np.isinf(rewards_NK))
    if len(infinite):
        row, column = infinite[0]
        raise UserError(f"Objective {names[column]}: the reward in row {row} is infinite.")
    return rewards_NK


def _groups(ids: Iterable[Hashable], rows: int) -> Groups:
    try:
        groups = Groups(_plain(ids))
    except TypeError as error:
        raise UserError(f"groups must be a flat sequence of hashable ids: {error}.") from error
    if len(groups.index_N) != rows:
        raise UserError(f"groups has {len(groups.index_N)} ids for {rows} rows of rewards.")
    return groups


def _sample_weights(convention: str, lengths: Any, rows: int) -> Floats:
    lengths_N = None if lengths is None else _lengths(lengths, rows)
    if not CONVENTIONS[convention].token_weighted:
        return np.ones(rows)
    if lengths_N is None:
        raise UserError(f"The {convention} convention needs lengths: the tokens in each response.")
    return lengths_N


def _lengths(lengths: Any, rows: int) -> Floats:
    lengths_N = _floats(lengths, "lengths")
    if lengths_N.shape != (rows,):
        raise UserError(f"lengths has shape {lengths_N.shape} for {rows} rows of rewards.")
    if not np.all(np.isfinite(lengths_N) & (lengths_N >= 0)):
        raise UserError("lengths must be counts of tokens: finite, and 0 or more.")
    return lengths_N


def _floats(values: Any, argument: str) -> Floats:
    try:
        return np.asarray(values if isinstance(values, np.ndarray) else _plain(values), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"{argument} must be a rectangular array of numbers: {error}") from error


def _plain(values: Any) -> Any:
    """Convert an array or tensor to a list: a tensor may be on a GPU, and its elements hash by identity."""
    return values.tolist() if hasattr(values, "tolist") else values
