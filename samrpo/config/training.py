"""Settings for the model, the training loop, the loss, the optimiser, LoRA, evaluation and logging."""

from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from samrpo.config.section import Section
from samrpo.errors import UserError


class ModelConfig(Section):
    path: str = Field(min_length=1)
    revision: str | None = None


class TrainConfig(Section):
    steps: NonNegativeInt = 100
    epochs: PositiveFloat | None = None
    """If set, planning works out `steps` from it."""
    prompts_per_step: PositiveInt = 16
    group_size: int = 8
    mini_batch: PositiveInt | None = None
    max_response_tokens: PositiveInt = 512
    temperature: PositiveFloat = 1.0
    save_every: PositiveInt | None = 10
    save_minutes: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.group_size < 2:
            raise UserError(
                f"train.group_size={self.group_size}: use 2 or more, as advantages compare a prompt's rollouts."
            )
        if self.mini_batch and self.prompts_per_step % self.mini_batch:
            raise UserError(
                f"train.mini_batch={self.mini_batch} must divide train.prompts_per_step={self.prompts_per_step}. "
                "Both count prompts; null is the whole batch."
            )
        return self


class LossConfig(Section):
    aggregation: Literal["sequence_mean", "token_mean"] = "sequence_mean"
    clip_low: float = Field(default=0.2, ge=0, le=1)
    clip_high: NonNegativeFloat = 0.2
    dual_clip: float | None = Field(default=None, gt=1)
    kl: NonNegativeFloat = 0.0


class OptimConfig(Section):
    lr: NonNegativeFloat = 1e-6
    weight_decay: NonNegativeFloat = 0.0
    max_grad_norm: PositiveFloat | None = 1.0


class LoraConfig(Section):
    rank: PositiveInt | None = None
    """None trains every weight."""
    alpha: PositiveInt | None = None
    modules: list[str] | None = None

    @model_validator(mode="after")
    def _check_rank_is_set(self) -> Self:
        if not self.rank and (self.alpha or self.modules):
            raise UserError("lora.alpha and lora.modules need lora.rank, which turns LoRA on.")
        return self


class EvalConfig(Section):
    every: PositiveInt | None = None
    samples: PositiveInt = 16
    temperature: NonNegativeFloat = 0.6
    top_p: float = Field(default=0.95, gt=0, le=1)
    max_response_tokens: PositiveInt | None = None
    limit: PositiveInt | None = None

    @field_validator("every", mode="before")
    @classmethod
    def _zero_is_never(cls, given: Any) -> Any:
        return None if given == 0 else given


class LogConfig(Section):
    samples_every: PositiveInt = 10
    sample_groups: NonNegativeInt = 2
    gradients_every: PositiveInt | None = None

    def wants_samples(self, step: int) -> bool:
        return self.sample_groups > 0 and _is_due(step, self.samples_every)

    def wants_gradients(self, step: int) -> bool:
        return self.gradients_every is not None and _is_due(step, self.gradients_every)


def _is_due(step: int, every: int) -> bool:
    return step == 1 or step % every == 0
