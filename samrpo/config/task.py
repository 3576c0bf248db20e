"""What a run trains on, and how its responses are scored."""

from typing import Any

from pydantic import Field, JsonValue, PositiveFloat, PositiveInt, field_validator, model_validator

from samrpo.advantages import Objective
from samrpo.config.method import Schedule
from samrpo.config.section import Section
from samrpo.rewards import code
from samrpo.rewards.builtin import BUILTIN


class RewardConfig(Section):
    reward: str
    options: dict[str, JsonValue] = {}


class ObjectiveConfig(RewardConfig):
    weight: float = Objective.weight
    low: float | None = Objective.low
    high: float | None = Objective.high
    schedule: Schedule | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_to_reward_bounds(cls, given: Any) -> Any:
        builtin = BUILTIN.get(str(given.get("reward"))) if isinstance(given, dict) else None
        return {"low": builtin.low, "high": builtin.high, **given} if builtin else given


class TaskConfig(Section):
    name: str = Field(pattern=r"^[\w.-]+$")
    system_prompt: str | None = None
    instruction: str | None = None
    truncate_prompt_tokens: PositiveInt | None = None
    """If set, the policy reads only this many tokens from the end of a prompt, counting its chat template."""
    objectives: dict[str, ObjectiveConfig]
    metrics: dict[str, RewardConfig] = {}

    @property
    def prompts(self) -> str:
        """The text that the task adds to its problems."""
        return "\n".join(filter(None, (self.system_prompt, self.instruction)))


class DataConfig(Section):
    train: str
    eval: list[str] = []
    max_prompt_tokens: PositiveInt | None = None
    mirror: str | None = None

    @field_validator("eval", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else [] if given is None else given


class SandboxConfig(Section):
    enabled: bool = True
    seconds: PositiveFloat = code.DEFAULT_SECONDS
    memory_mb: PositiveInt = code.DEFAULT_MEMORY_MB
    prelude: bool = False
    """Whether programs start with the imports and the recursion limit of PRIME's harness."""
