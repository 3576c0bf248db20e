"""The method, any changes to its stages, and the options of those stages."""

import json
from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveInt, model_validator

from samrpo.advantages import CONVENTIONS, METHODS, Method, ctwa, dara, drw, extensions, gd2po, lagrangian
from samrpo.advantages import guard as guarding
from samrpo.advantages.methods import STAGES, find_method, options_of, with_stages
from samrpo.advantages.sa_mrpo import DEFAULT_GAMMA
from samrpo.advantages.stages import options_for
from samrpo.config.section import Section
from samrpo.config.training import LossConfig
from samrpo.errors import UserError, suggest
from samrpo.user_code import is_dotted_path

Schedule = Annotated[list[NonNegativeFloat], Field(min_length=1)]

TRAINER_STAGES = ("rounds", "overlong")
LATER_OPTIONS = {"dara_cap", "targets", "dual_rate", "covariances", "ceilings", "ctwa_rate"}
"""Keys that release 0.1.0 lacked. A user's method may have an option of its own by one of these names."""


class MethodConfig(Section):
    name: str
    convention: str = "paper"

    # None keeps the method's own choice.
    weighting: str | None = None
    normalise: str | None = None
    filter: str | None = None
    guard: bool | Literal["fallback"] | None = None
    pcgrad: bool | None = None
    batch_step: bool | None = None
    rounds: PositiveInt | None = None
    overlong: float | None = Field(default=None, ge=0, le=1)

    gammas: dict[str, NonNegativeFloat] | None = None
    gamma_schedule: Schedule | None = None
    smoothing: float = Field(default=0.0, ge=0, lt=1)
    online_bounds: bool = False
    quantile: float = Field(default=extensions.DEFAULT_QUANTILE, ge=0, lt=0.5)
    tau: float = Field(default=gd2po.DEFAULT_TAU, ge=0, le=1)
    drop: bool = True
    reweight: bool = True
    floors: dict[str, float | None] | None = None
    floor_margin: NonNegativeFloat = guarding.DEFAULT_MARGIN
    guard_rate: NonNegativeFloat = guarding.DEFAULT_RATE
    guard_smoothing: float = Field(default=guarding.DEFAULT_SMOOTHING, ge=0, lt=1)
    drw_rate: NonNegativeFloat = drw.DEFAULT_RATE
    dara_cap: float = Field(default=dara.DEFAULT_CAP, ge=1)
    targets: dict[str, float] | None = None
    dual_rate: NonNegativeFloat = lagrangian.DEFAULT_RATE
    covariances: dict[str, float] | None = None
    ceilings: dict[str, float] | None = None
    ctwa_rate: NonNegativeFloat = ctwa.DEFAULT_RATE
    options: dict[str, JsonValue] = {}
    """Options of a user's method."""

    @property
    def chosen(self) -> Method:
        """The named method, with the stage overrides applied. For a user's method, this imports it."""
        for_trainer: dict[str, Any] = self.model_dump(include={*TRAINER_STAGES}, exclude_none=True)
        return replace(with_stages(find_method(self.name), dict(self)), **for_trainer)

    @property
    def changed_stages(self) -> dict[str, Any]:
        """The stage overrides that differ from the named method's own stages."""
        plain = type(self)(name=self.name)
        given = self.model_dump(include={*STAGES, *TRAINER_STAGES}, exclude_none=True)
        return {
            key: value for key, value in given.items() if plain.model_copy(update={key: value}).chosen != plain.chosen
        }

    @property
    def keys_read(self) -> set[str]:
        """The keys under `method` that can change this method's result."""
        options = options_of(self.chosen).keys()
        schedule = ["gamma_schedule"] if options & {"gamma", "gammas"} else []
        return {"name", "convention", "options", *STAGES, *TRAINER_STAGES, *options, *schedule}

    def check_own_defaults(self) -> None:
        """Raise if a user's method has an option or loss key that does not fit the config or run.json."""
        method = self.chosen
        for name, default in options_of(method).items():
            if name in (*STAGES, *TRAINER_STAGES, "name", "convention", "options", "gamma_schedule"):
                raise UserError(f"{self.name} has an option named {name}, which method.{name} hides. Rename it.")
            try:
                json.dumps(default)
            except TypeError:
                raise UserError(
                    f"The option {name} of {self.name} needs a number, text or list as its default."
                ) from None
        shared = {"gamma": DEFAULT_GAMMA, **type(self)(name=self.name).model_dump(exclude=LATER_OPTIONS)}
        for stage in (method.weigh, method.normalise, method.filter):
            for name, default in options_for(stage).items():
                if default != shared.get(name, default):
                    raise UserError(
                        f"{self.name} gives {name} the default {default!r}, but a run takes it from "
                        f"{_key_of(name)}, whose default is {shared[name]!r}. Rename it, or use that default."
                    )
        for key in method.loss.keys() - LossConfig.model_fields.keys():
            raise UserError(
                f"The loss of {self.name} has an unknown key, {key}. {suggest(key, LossConfig.model_fields)}"
            )

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        named: dict[str, Collection[Any]] = {"name": METHODS, "convention": CONVENTIONS, **STAGES}
        for key, choices in named.items():
            chosen = getattr(self, key)
            if isinstance(chosen, str) and chosen not in choices and not (key == "name" and is_dotted_path(chosen)):
                raise UserError(f"method.{key}={chosen} is unknown. {suggest(chosen, choices)}")
        for name in self.options.keys() & {"gamma", *type(self).model_fields} - LATER_OPTIONS:
            raise UserError(f"method.options.{name} has a key of its own. Set {_key_of(name)}.")
        return self


def _key_of(option: str) -> str:
    return option if option == "gamma" else f"method.{option}"
