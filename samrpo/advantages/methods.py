"""A method is a choice of stages. Its options are its stages' keyword-only arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from samrpo.advantages.arrays import Flags, Floats
from samrpo.advantages.batch import Batch, Bound
from samrpo.advantages.bounds import fill_in_bounds
from samrpo.advantages.conflict import hard_filter, snr_filter
from samrpo.advantages.guard import guard
from samrpo.advantages.influence import influence_weights
from samrpo.advantages.matched import matched_weights
from samrpo.advantages.memory import Memory
from samrpo.advantages.normalise import each_objective, not_at_all, summed_deviations, weighted_total
from samrpo.advantages.objective import Objective
from samrpo.advantages.options import options_for
from samrpo.advantages.saturation import saturation, saturation_weights
from samrpo.advantages.variation import variation_weights
from samrpo.errors import UserError

BOTH: tuple[Bound, ...] = ("low", "high")


def fixed_weights(batch: Batch, saturation_K: Floats, memory: Memory) -> Floats:
    return batch.weights_K


def keep_all(batch: Batch, terms_NK: Floats) -> tuple[Flags, Floats]:
    return np.ones(len(terms_NK), dtype=bool), np.ones(len(terms_NK))


@dataclass(frozen=True)
class Method:
    weigh: Callable[..., Floats] = fixed_weights
    normalise: Callable[..., Floats] = each_objective
    filter: Callable[..., tuple[Flags, Floats]] = keep_all
    batch_step: bool = True
    bounds: tuple[Bound, ...] = ()
    """The bounds that `weigh` reads. Saturation needs both."""
    gradients: bool = False
    """Whether `weigh` reads `batch.gradient_products`."""
    guard: bool = False
    pcgrad: bool = False

    # The rest is for the trainer.
    rounds: int = 1
    """The most times that a step samples, to fill its batch with groups that have signal."""
    overlong: float = 0.0
    """The share of the token cap, at its end, over which a response's penalty grows to 1."""
    loss: Mapping[str, Any] = field(default_factory=dict)
    """Its own defaults for the keys under `loss`."""
    critic: bool = False
    """Whether what the stages return is a reward, from which a critic and GAE make the advantages."""
    twin: str | None = None
    """The method whose run, under the same settings, gives this one its weights."""

    def __post_init__(self) -> None:
        if not set(self.bounds) <= set(BOTH):
            raise UserError(f"A Method's bounds are a tuple of 'low', 'high' or both, not {self.bounds!r}.")
        if self.twin not in (None, "sa_mrpo"):
            raise UserError(f"A Method's twin is None or 'sa_mrpo', not {self.twin!r}.")

    @property
    def needed_bounds(self) -> tuple[Bound, ...]:
        return BOTH if self.guard else self.bounds

    @property
    def needs_gradients(self) -> bool:
        return self.gradients or self.pcgrad

    @property
    def users_stages(self) -> list[Callable[..., Any]]:
        stages = [getattr(stage, "func", stage) for stage in (self.weigh, self.normalise, self.filter)]  # Of a partial.
        return [stage for stage in stages if not stage.__module__.startswith("samrpo.")]

    @property
    def options(self) -> dict[str, Any]:
        """Its options, with their defaults."""
        optional = (
            (saturation, set(self.bounds) == set(BOTH)),
            (fill_in_bounds, self.needed_bounds),
            (guard, self.guard),
        )
        stages = [self.weigh, self.normalise, self.filter, *(stage for stage, is_used in optional if is_used)]
        own = {name: default for stage in stages for name, default in options_for(stage).items()}
        return own | (METHODS[self.twin].options if self.twin else {})

    def check_bounds_declared(self, objectives: Sequence[Objective], options: Mapping[str, Any]) -> None:
        for objective in () if options.get("online_bounds") else objectives:
            if missing := [bound for bound in self.needed_bounds if getattr(objective, bound) is None]:
                raise UserError(
                    f"Objective {objective.name} lacks bounds that this method needs ({' and '.join(missing)}). "
                    "Declare them, turn on method.online_bounds, or choose a method that needs none, such as gdpo."
                )


METHODS = {
    "grpo": Method(normalise=weighted_total, batch_step=False),
    "gdpo": Method(),
    "sa_mrpo": Method(weigh=saturation_weights, bounds=BOTH),
    "gd2po_hard": Method(filter=hard_filter),
    "gd2po_snr": Method(filter=snr_filter),
    "dvao": Method(normalise=summed_deviations, batch_step=False),
    "saw": Method(weigh=variation_weights, bounds=("low",)),
    "drw": Method(weigh=influence_weights, gradients=True, normalise=weighted_total, batch_step=False),
    "pcgrad": Method(pcgrad=True),
    "dapo": Method(
        normalise=weighted_total,
        batch_step=False,
        rounds=10,
        overlong=0.2,
        loss={"aggregation": "token_mean", "clip_high": 0.28},
    ),
    "ppo": Method(normalise=not_at_all, batch_step=False, critic=True),
    # Ours, not a paper's.
    "sa_gd2po": Method(weigh=saturation_weights, bounds=BOTH, filter=snr_filter),
    "sa_guarded": Method(weigh=saturation_weights, bounds=BOTH, guard=True),
    "gdpo_matched": Method(weigh=matched_weights, twin="sa_mrpo"),
}
