"""This machine's GPUs, as nvidia-smi lists them."""

import os
from dataclasses import dataclass

from samrpo.runs.process import run_command


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: str
    driver: str


def visible_gpus() -> list[Gpu]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES allows. Raise CommandError without a working NVIDIA driver."""
    lines = run_command(
        "nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"
    ).splitlines()
    gpus = [Gpu(*fields) for line in lines if len(fields := line.rsplit(", ", 2)) == 3]
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    return gpus[: sum(entry not in ("", "-1") for entry in chosen.split(","))]
