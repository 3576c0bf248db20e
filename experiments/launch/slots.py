"""Divide this machine's cores and GPUs into slots, one for each run that trains at the same time."""

import functools
import math
import os
import subprocess
import sys
from importlib import metadata

from samrpo.backends.footprint import GPU_SHARE
from samrpo.config import Config
from samrpo.rewards.workers import available_cores

Slot = dict[str, str]
"""The environment variables that confine one run to its cores and GPUs."""


def local_slots(config: Config, runs: int) -> list[Slot]:
    """Return a slot for each concurrent run. Threads affect rounding, so they never depend on the sweep's size."""
    cores = available_cores()
    gpus = _gpus() if config.backend.device in ("auto", "cuda") else []
    if config.backend.name == "verl":
        return _verl_slots(config, cores, gpus)

    cores_per_gpu = cores // len(gpus) if gpus else cores
    threads = config.cluster.threads or max(1, cores_per_gpu)
    slot = {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    names_its_gpu = config.backend.device.startswith("cuda:")
    if not gpus and not names_its_gpu:
        count = config.cluster.workers or max(1, cores // threads)
        return [slot] * count

    slot[GPU_SHARE] = str(1 / runs_per_gpu(config, runs))
    if names_its_gpu:
        count = config.cluster.workers or 1
        return [slot] * count
    count = config.cluster.workers or len(gpus)
    return [slot | {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} for number in range(count)]


def runs_per_gpu(config: Config, runs: int) -> int:
    """Return how many of a launch's runs share one GPU, at most."""
    if not config.cluster.workers or config.cluster.name != "local" or config.backend.name != "local":
        return 1
    gpus = len(_gpus()) if config.backend.device in ("auto", "cuda") else 1
    return math.ceil(min(config.cluster.workers, runs) / max(1, gpus))


def _verl_slots(config: Config, cores: int, gpus: list[str]) -> list[Slot]:
    """Return one slot with the whole machine, or `cluster.workers` slots that divide it."""
    count = config.cluster.workers or 1
    threads = config.cluster.threads or max(1, cores // count)
    slots = [{"OMP_NUM_THREADS": str(threads)} for _ in range(count)]
    if gpus:
        for number, slot in enumerate(slots):
            first = number * len(gpus) // count
            end = (number + 1) * len(gpus) // count
            slot["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[first:end])
    return slots


def is_torch_for_cpu() -> bool:
    return metadata.version("torch").endswith("+cpu")


def _gpus() -> list[str]:
    """Return the GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    if is_torch_for_cpu():
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = _count_gpus(visible)
    if visible:
        return visible.split(",")[:count]
    return [str(index) for index in range(count)]


@functools.cache
def _count_gpus(visible: str | None) -> int:
    """Ask torch, once for each CUDA_VISIBLE_DEVICES. It runs apart, so that the launcher does not hold it for days."""
    probe = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    output = subprocess.run(probe, stdout=subprocess.PIPE, check=True).stdout
    return int(output.split()[-1])
