"""The engine that samples and updates."""

from typing import Literal

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
)

from samrpo.config.section import Section
from samrpo.pretrained import DEVICE_PATTERN


class BackendConfig(Section):
    name: Literal["local", "verl"] = "local"
    device: str = Field(default="auto", pattern=DEVICE_PATTERN)
    sampler: Literal["auto", "vllm", "builtin"] = "auto"
    # None leaves these two to the backend.
    micro_batch_tokens: PositiveInt | None = None
    sample_batch_tokens: PositiveInt | None = None
    gradient_checkpointing: bool = False
    tensor_parallel: PositiveInt = 1
    rollout_memory: float = Field(default=0.6, gt=0, lt=1)
    offload: bool = False
    reserved_gpus: NonNegativeInt = 0
