"""The content of audit.json."""

import math
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

FINDINGS_FILE = "audit.json"

Number = Annotated[float, BeforeValidator(lambda number: math.nan if number is None else number)]
"""NaN, which JSON holds as null, where there is no value."""


class Part(BaseModel):
    """What the first step would log for an objective, or for one of its parts."""

    mean: Number
    saturation: Number
    density: Number
    """The share of the groups in which it varies."""
    weight: Number


class Objective(Part):
    least: Number
    most: Number
    low: float | None
    high: float | None
    is_beyond_bounds: bool
    unscored: float
    """The share of the responses."""
    conflicts: dict[str, float]
    """The objectives that clearly fall as it rises within a group, each with the correlation."""
    with_length: Number
    """Its correlation with the tokens, within groups."""
    is_for_cost: bool
    """Whether it is a built-in reward for few tokens or calls, which any cheat may win."""
    parts: dict[str, Part]


class Solved(BaseModel):
    """How many problems had no response at an objective's `high`, and how many had only such responses."""

    objective: str
    problems: int
    never: int
    always: int


class Cheat(BaseModel):
    name: str
    example: str
    scores: dict[str, Number]
    beats: list[str]
    """The objectives on which it clearly scores more than the model's own responses to the same problems."""
    beats_in_sum: bool
    """Likewise, for the sum of the rewards under their configured weights."""


class Findings(BaseModel):
    groups: int
    group_size: int
    tokens: float
    truncated: float
    objectives: dict[str, Objective]
    solved: Solved | None
    cheats: list[Cheat]
    advice: list[str] = []
