"""Settings for where a run executes: its backend, the resources that it needs, and the cluster."""

from typing import Literal

from pydantic import Field, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt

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


class ResourcesConfig(Section):
    """What one run needs. GPUs, CPUs and memory are for each node."""

    nodes: PositiveInt = 1
    gpus: NonNegativeInt = 1
    cpus: PositiveInt = 8
    memory_gb: PositiveInt = 32
    hours: PositiveFloat = 4.0


class ClusterConfig(Section):
    name: Literal["local", "slurm"] = "local"
    threads: PositiveInt | None = None
    workers: PositiveInt | None = None
    gpu_memory_gb: PositiveFloat | None = None

    # Only Slurm reads the rest.
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    gpu_type: str | None = None
    setup: list[str] = []
    wait: bool = True
    max_hours: PositiveFloat | None = None
    max_requeues: NonNegativeInt = 20
    signal_seconds: int = Field(default=900, gt=0, lt=2**16)
    launcher: dict[str, JsonValue] = {}
    """Settings of Hydra's SlurmQueueConf. They override those derived from other keys."""
