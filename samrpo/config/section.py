"""The base of every part of the config."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def as_list(given: Any) -> list[Any]:
    """Read one value as a list of one, and null as an empty list."""
    return given if isinstance(given, list) else [] if given is None else [given]
