"""This machine's GPUs, as nvidia-smi lists them."""

import os
from dataclasses import dataclass

from samrpo.runs.process import run_command


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: str
    driver: str


def installed_gpus() -> list[Gpu]:
    """Return this machine's GPUs. Raise CommandError without a working NVIDIA driver."""
    listing = run_command("nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader")
    return [Gpu(*fields) for line in listing.splitlines() if len(fields := line.rsplit(", ", 2)) == 3]


def visible_gpus() -> list[Gpu]:
    """Return as many of them as CUDA_VISIBLE_DEVICES allows."""
    gpus = installed_gpus()
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    return gpus[: sum(entry not in ("", "-1") for entry in chosen.split(","))]
