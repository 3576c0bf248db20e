"""From a method's name, or the dotted path of a user's, and any changes of stage, to a `Method`.

A method is a choice of stages. Its options are its stages' keyword-only arguments.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import numpy as np

from samrpo.advantages.arrays import Flags, Floats
from samrpo.advantages.baselines import variation_weights
from samrpo.advantages.batch import Batch, Bound, Objective
from samrpo.advantages.drw import influence_weights
from samrpo.advantages.extensions import fill_in_bounds, guard, matched_weights
from samrpo.advantages.gd2po import hard_filter, snr_filter
from samrpo.advantages.memory import Memory
from samrpo.advantages.normalise import each_objective, not_at_all, summed_deviations, weighted_total
from samrpo.advantages.sa_mrpo import saturation, saturation_weights
from samrpo.advantages.stages import options_for
from samrpo.errors import UserError, suggest
from samrpo.user_code import import_named, is_dotted_path, source_digest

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


def _as_in(method: str, *fields: str) -> dict[str, Any]:
    return {name: getattr(METHODS[method], name) for name in fields}


WEIGHTINGS = {"fixed": "gdpo", "saturation": "sa_mrpo", "variation": "saw", "influence": "drw"}
NORMALISATIONS = {"each_objective": "gdpo", "weighted_total": "grpo", "summed_deviations": "dvao"}
FILTERS = {"none": "gdpo", "hard": "gd2po_hard", "snr": "gd2po_snr"}
STAGES: dict[str, dict[Any, dict[str, Any]]] = {
    "weighting": {choice: _as_in(method, "weigh", "bounds", "gradients") for choice, method in WEIGHTINGS.items()},
    "normalise": {choice: _as_in(method, "normalise") for choice, method in NORMALISATIONS.items()},
    "filter": {choice: _as_in(method, "filter") for choice, method in FILTERS.items()},
    **{switch: {on: {switch: on} for on in (False, True)} for switch in ("guard", "pcgrad", "batch_step")},
}
"""For each stage that can be changed and each of its choices, the fields that it sets."""


def find_method(name: str | Method) -> Method:
    if isinstance(name, Method):
        return name
    if name in METHODS:
        return METHODS[name]
    if not is_dotted_path(str(name)):
        raise UserError(f"Unknown method {name!r}. {suggest(str(name), METHODS)}")
    return _import_method(name)[1]


def with_stages(method: Method, given: Mapping[str, Any]) -> Method:
    """A stage that is not given, or is None, stays the method's own."""
    for stage, choices in STAGES.items():
        if (choice := given.get(stage)) is None:
            continue
        if not isinstance(choice, str | bool) or choice not in choices:
            raise UserError(f"Unknown {stage} {choice!r}. {suggest(str(choice), map(str, choices))}")
        method = replace(method, **choices[choice])
    return method


def keywords_for(method: Method) -> set[str]:
    """Other methods' options are allowed too, and ignored, so that one call can serve a comparison."""
    return {*STAGES, *(name for known in (method, *METHODS.values()) for name in known.options)}


def choose(name: str | Method, keywords: Mapping[str, Any]) -> Method:
    method = find_method(name)
    for keyword in keywords.keys() - keywords_for(method) if keywords else ():
        raise UserError(f"Unknown option {keyword!r}. {suggest(keyword, keywords_for(method))}")
    return with_stages(method, keywords)


def fingerprint(path: str) -> str:
    """Changes when the source of a user's method does."""
    module, method = _import_method(path)
    return source_digest(module, *method.users_stages)


def _import_method(path: str) -> tuple[ModuleType, Method]:
    return import_named(path, "method", lambda value: isinstance(value, Method))
