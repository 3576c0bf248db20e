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
    rows = [line.rsplit(", ", 2) for line in listing.splitlines()]
    return [Gpu(*fields) for fields in rows if len(fields) == 3]


def visible_gpus() -> list[Gpu]:
    """Return as many of them as CUDA_VISIBLE_DEVICES allows."""
    gpus = installed_gpus()
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return gpus
    named = [entry for entry in chosen.split(",") if entry not in ("", "-1")]
    return gpus[: len(named)]
