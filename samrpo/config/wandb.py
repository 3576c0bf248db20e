"""Settings for mirroring a run to Weights & Biases."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator

from samrpo.config.section import Section
from samrpo.errors import UserError

FORBIDDEN = "/\\#?%:"
MAX_NAME_LENGTH = 128


class WandbConfig(Section):
    mode: Literal["off", "offline", "online"] = "off"
    project: str | None = None
    entity: str | None = None
    table_problems: NonNegativeInt = Field(default=50, le=10_000)
    wait_seconds: PositiveFloat = 60.0

    @field_validator("mode", mode="before")
    @classmethod
    def _accept_aliases_of_off(cls, given: Any) -> Any:
        """Accept false, which is how YAML reads a bare `off`, and `disabled`, which is W&B's own word."""
        return "off" if given is False or given == "disabled" else given

    @field_validator("project", "entity")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        return name if name is None else checked_name(name)


def checked_name(name: str) -> str:
    has_forbidden = any(character in FORBIDDEN for character in name)
    if has_forbidden or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise UserError(
            f"{name!r} cannot name a W&B project or entity. Use 1 to {MAX_NAME_LENGTH} characters, none of {FORBIDDEN}"
        )
    return name
