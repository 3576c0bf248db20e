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
RESERVED_KEYS = (*STAGES, *TRAINER_STAGES, "name", "convention", "options", "gamma_schedule")
"""The keys under `method` that are not a stage's options."""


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
        method = with_stages(find_method(self.name), dict(self))
        return replace(method, **for_trainer)

    @property
    def changed_stages(self) -> dict[str, Any]:
        """The stage overrides that differ from the named method's own stages."""
        plain = type(self)(name=self.name)
        given = self.model_dump(include={*STAGES, *TRAINER_STAGES}, exclude_none=True)
        changed = {}
        for key, value in given.items():
            with_only_this = plain.model_copy(update={key: value})
            if with_only_this.chosen != plain.chosen:
                changed[key] = value
        return changed

    @property
    def keys_read(self) -> set[str]:
        """The keys under `method` that can change this method's result."""
        keys = {"name", "convention", "options", *STAGES, *TRAINER_STAGES, *options_of(self.chosen)}
        if "gamma" in keys or "gammas" in keys:
            keys.add("gamma_schedule")
        return keys

    def option_values(self, gamma: float) -> dict[str, Any]:
        """Return the value of each option that the method reads: from `options`, else its key, else its default."""
        given: dict[str, Any] = {"gamma": gamma}
        for key, value in self.model_dump(exclude_defaults=True).items():
            given[key] = None if value == {} else value
        given |= self.options
        return {name: given.get(name, default) for name, default in options_of(self.chosen).items()}

    def check(self) -> None:
        """Raise if the method's options or loss keys do not fit the config or run.json."""
        method = self.chosen
        self._check_given_options()
        for name, default in options_of(method).items():
            self._check_option_is_usable(name, default)
        for stage in (method.weigh, method.normalise, method.filter):
            for name, default in options_for(stage).items():
                self._check_default_agrees_with_key(name, default)
        for key in method.loss:
            if key not in LossConfig.model_fields:
                hint = suggest(key, LossConfig.model_fields)
                raise UserError(f"The loss of {self.name} has an unknown key, {key}. {hint}")

    def _check_given_options(self) -> None:
        """Raise if `method.options.NAME` is set where `method.NAME` should be.

        A user's method may have an option with a key's name, unless that is `gamma` or one of `RESERVED_KEYS`.
        """
        keys = RESERVED_KEYS if is_dotted_path(self.name) else type(self).model_fields
        for name in self.options:
            if name == "gamma" or name in keys:
                raise UserError(f"method.options.{name} has a key of its own. Set {_key_of(name)}.")

    def _check_option_is_usable(self, name: str, default: Any) -> None:
        if name in RESERVED_KEYS:
            raise UserError(f"{self.name} has an option named {name}, which method.{name} hides. Rename it.")
        try:
            json.dumps(default)
        except TypeError:
            raise UserError(f"The option {name} of {self.name} needs a number, text or list as its default.") from None

    def _check_default_agrees_with_key(self, name: str, default: Any) -> None:
        """Raise if an option and the key of its name have different defaults, as either could be meant."""
        key_defaults = {key: field.default for key, field in type(self).model_fields.items()}
        key_defaults["gamma"] = DEFAULT_GAMMA
        if name not in key_defaults or name in self.options or default == key_defaults[name]:
            return
        if name == "gamma":
            advice = "Rename it, or use that default."
        else:
            advice = f"Set method.options.{name} to the value that you mean, or rename the option."
        raise UserError(
            f"{self.name} gives {name} the default {default!r}, but a run takes it from "
            f"{_key_of(name)}, whose default is {key_defaults[name]!r}. {advice}"
        )

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        choices_by_key: dict[str, Collection[Any]] = {"name": METHODS, "convention": CONVENTIONS, **STAGES}
        if is_dotted_path(self.name):
            del choices_by_key["name"]
        for key, choices in choices_by_key.items():
            chosen = getattr(self, key)
            if isinstance(chosen, str) and chosen not in choices:
                raise UserError(f"method.{key}={chosen} is unknown. {suggest(chosen, choices)}")
        return self


def _key_of(option: str) -> str:
    return option if option == "gamma" else f"method.{option}"
