"""How this machine's cores and GPUs are shared out among runs."""

import os
import subprocess
import sys
from importlib import metadata

from samrpo.config import Config
from samrpo.rewards.workers import available_cores

Slot = dict[str, str]
"""The environment variables that confine one run to its share."""


def local_slots(config: Config) -> list[Slot]:
    """A run's threads never depend on the rest of its sweep, as they decide how its sums are rounded."""
    cores = available_cores()
    gpus = _gpus() if config.backend.device in ("auto", "cuda") else []
    if config.backend.name == "verl":
        return _verl_slots(config, cores, gpus)
    threads = config.cluster.threads or max(1, cores // max(1, len(gpus)))
    on_one_gpu = config.backend.device.startswith("cuda:")
    count = config.cluster.workers or len(gpus) or (1 if on_one_gpu else max(1, cores // threads))
    slot = {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
    return [slot | ({"CUDA_VISIBLE_DEVICES": gpus[n % len(gpus)]} if gpus else {}) for n in range(count)]


def _verl_slots(config: Config, cores: int, gpus: list[str]) -> list[Slot]:
    """One run at a time has the whole machine, unless `cluster.workers` divides it."""
    count = config.cluster.workers or 1
    slot = {"OMP_NUM_THREADS": str(config.cluster.threads or max(1, cores // count))}
    shares = [gpus[n * len(gpus) // count : (n + 1) * len(gpus) // count] for n in range(count)]
    return [slot | ({"CUDA_VISIBLE_DEVICES": ",".join(share)} if gpus else {}) for share in shares]


def _gpus() -> list[str]:
    if metadata.version("torch").endswith("+cpu"):
        return []
    # Asked in another process, so that the launcher does not hold torch in memory for days.
    probe = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    count = int(subprocess.run(probe, stdout=subprocess.PIPE, check=True).stdout.split()[-1])
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]
