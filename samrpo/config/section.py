"""The base of every part of the config."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    def __hash__(self) -> int:
        """Hash the fields that can be hashed, so that any section can key a dict."""
        return hash(tuple(value for _, value in self if not isinstance(value, list | dict)))


def as_list(given: Any) -> list[Any]:
    """Read one value as a list of one, and null as an empty list."""
    if given is None:
        return []
    return given if isinstance(given, list) else [given]
