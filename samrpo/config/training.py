"""Settings for the model, the training loop, the loss, the optimiser, LoRA, evaluation and logging."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from samrpo.config.section import Section, as_list
from samrpo.errors import UserError


class ModelConfig(Section):
    path: str = Field(min_length=1)
    revision: str | None = None
    chat_template_kwargs: dict[str, JsonValue] = {}
    trust_remote_code: bool = False


class TrainConfig(Section):
    steps: NonNegativeInt = 100
    epochs: PositiveFloat | None = None
    """If set, planning works out `steps` from it."""
    prompts_per_step: PositiveInt = 16
    group_size: int = 8
    mini_batch: PositiveInt | None = None
    max_response_tokens: PositiveInt = 512
    temperature: PositiveFloat = 1.0
    top_p: float = Field(default=1.0, gt=0, le=1)
    stop: Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(as_list)] = []
    include_stop: bool = False
    save_every: PositiveInt | None = 10
    save_minutes: PositiveFloat | None = None
    keep_optimizer: bool | None = None
    """None keeps it on the local backend only."""
    keep_steps: Annotated[list[PositiveInt], BeforeValidator(as_list)] = []
    keep_best: bool | str | None = None
    """True follows the goal. An objective's name raises that one, within the goal's floors."""
    extended: list[str] = []
    """Set by `samrpo extend`: how this run differs from one that was always this long."""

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


CLIPS = {
    "clip": {"clip_low": 0.2, "clip_high": 0.2},
    "gspo": {"clip_low": 3e-4, "clip_high": 4e-4},
    # CISPO's paper has no lower clip, and gives no value for the upper. A ratio of 5 is TRL's, after ScaleRL.
    "cispo": {"clip_low": 1.0, "clip_high": 4.0},
}
"""Each loss's own clip. SAPO has none."""


class LossConfig(Section):
    type: Literal["clip", "gspo", "cispo", "sapo"] = "clip"
    aggregation: Literal["constant", "sequence_mean", "token_mean"] = "sequence_mean"
    clip_low: float = Field(default=0.2, ge=0, le=1)
    clip_high: NonNegativeFloat = 0.2
    dual_clip: float | None = Field(default=None, gt=1)
    kl: NonNegativeFloat = 0.0
    kl_correction: bool = False
    entropy: NonNegativeFloat = 0.0
    mask_truncated: bool = False
    importance_cap: PositiveFloat | None = None

    def with_defaults(self, of_method: Mapping[str, Any]) -> "LossConfig":
        """Fill the keys that were not set with the method's defaults, or else with those of the loss's type."""
        given = self.model_dump(exclude_unset=True)
        methods_type = of_method.get("type", "clip")
        chosen_type = given.get("type", methods_type)
        clip = CLIPS.get(chosen_type, {})
        defaults = {**clip, **of_method}
        if chosen_type != methods_type:  # A method's clip is for its own loss: DAPO's would never bind under GSPO.
            defaults |= clip
        if chosen_type == "cispo":
            defaults.setdefault("aggregation", "token_mean")
        return LossConfig.model_validate(defaults | given)

    @model_validator(mode="after")
    def _check_dual_clip_applies(self) -> Self:
        if self.dual_clip and self.type != "clip":
            raise UserError(f"loss.dual_clip is no part of loss.type={self.type}. Set it to null.")
        return self


class OptimConfig(Section):
    lr: NonNegativeFloat = 1e-6
    betas: list[Annotated[float, Field(ge=0, lt=1)]] = Field(default=[0.9, 0.999], min_length=2, max_length=2)
    weight_decay: NonNegativeFloat = 0.0
    max_grad_norm: PositiveFloat | None = 1.0
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup_steps: NonNegativeInt = 0
    warmup_ratio: float = Field(default=0.0, ge=0, le=1)

    def warmup(self, steps: int) -> int:
        """Return the steps of warm-up in a run of this length. A ratio is rounded up, as in transformers."""
        return self.warmup_steps or math.ceil(steps * self.warmup_ratio)

    def lr_factor(self, done: int, steps: int) -> float:
        """Return the fraction of `lr` to use after `done` of a run's steps, as transformers' schedules do."""
        warmup = self.warmup(steps)
        if done < warmup:
            return done / warmup
        progress = (done - warmup) / max(1, steps - warmup)
        if self.schedule == "linear":
            return 1 - progress
        if self.schedule == "cosine":
            return (1 + math.cos(math.pi * progress)) / 2
        return 1.0

    @model_validator(mode="after")
    def _check_one_warmup(self) -> Self:
        if self.warmup_steps and self.warmup_ratio:
            raise UserError(
                f"optim.warmup_steps={self.warmup_steps} and optim.warmup_ratio={self.warmup_ratio} both give the "
                "length of the warm-up. Set one of them to 0."
            )
        return self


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
