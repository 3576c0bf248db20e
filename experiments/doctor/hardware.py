"""Check the GPUs and the free disk space."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from samrpo.config import Config
from samrpo.experiments.doctor.cuda import check_compiler, check_torch
from samrpo.experiments.doctor.finding import Finding
from samrpo.experiments.launch.machine import visible_gpus
from samrpo.runs.process import CommandError
from samrpo.storage import cache_dir

GB = 10**9
CHECKPOINT_BYTES = 16
"""A checkpoint's bytes for each parameter, in float32: Adam's two moments, and the weight, which verl stores twice."""
FINAL_BYTES = 4
"""The final model's bytes for each parameter."""


def check_gpus(configs: Sequence[Config]) -> Iterator[Finding]:
    wanted = max(map(_gpus_needed_here, configs))
    try:
        gpus = visible_gpus()
    except CommandError as error:
        yield _no_gpu(configs, str(error), needed=wanted > 0)
        return
    if not gpus:
        yield _no_gpu(configs, "none is visible", needed=wanted > 0)
        return

    fact = f"{len(gpus)} x {gpus[0].name}, {gpus[0].memory}, driver {gpus[0].driver}."
    if len(gpus) < wanted:
        yield Finding(fact, f"These runs ask for {wanted}. Lower resources.gpus, or use cluster=slurm.", needed=True)
    else:
        yield Finding(fact)
    yield from check_torch(gpus, needed=wanted > 0)
    yield check_compiler(needed=wanted > 0)


def check_disk(configs: Sequence[Config]) -> Iterator[Finding]:
    for results in dict.fromkeys(config.results_dir for config in configs):
        sizes = [_parameters(config) for config in configs if config.results_dir == results and config.trains]
        # Twice, as a new checkpoint is written before the previous one is deleted.
        for_one = 2 * CHECKPOINT_BYTES * max(sizes, default=0)
        for_all = (CHECKPOINT_BYTES + FINAL_BYTES) * sum(sizes)
        yield _check_space(Path(results), "results_dir", minimum=max(GB, for_one), for_all=for_all, needed=True)
    yield _check_space(cache_dir(), "SAMRPO_CACHE", minimum=GB, for_all=0, needed=False)


def _no_gpu(configs: Sequence[Config], reason: str, needed: bool) -> Finding:
    if all(config.cluster.name == "slurm" for config in configs):
        return Finding("None here, as is usual on a login node.", "To try a node: samrpo run experiment=gpu_smoke")
    remedy = "backend=verl and scale=one_gpu need one: use cluster=slurm or a machine with NVIDIA's driver."
    return Finding(f"No GPU ({reason}).", f"{remedy} scale=smoke needs none.", needed)


def _gpus_needed_here(config: Config) -> int:
    if config.cluster.name != "local":
        return 0
    if config.backend.name == "verl":
        return config.resources.gpus
    return 1 if config.needs_gpu or config.backend.device.startswith("cuda") else 0


def _parameters(config: Config) -> float:
    """Read the parameter count from a name such as Qwen2.5-7B, or return 0. The model may not be downloaded yet."""
    size = re.search(r"(?<![\w.])(\d+(?:\.\d+)?)([BM])\b", Path(config.model.path).name, re.IGNORECASE)
    if not size:
        return 0
    number, unit = size.groups()
    return float(number) * (1e9 if unit.upper() == "B" else 1e6)


def _check_space(folder: Path, setting: str, minimum: float, for_all: float, needed: bool) -> Finding:
    """Check that a folder is writable, with `minimum` bytes free for one run and `for_all` for all runs at once."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return Finding(f"Cannot write to {folder}.", f"Set {setting} to a folder of your own.", needed)
    free = shutil.disk_usage(nearest).free
    fact = f"{free / GB:,.0f} GB free for {folder}."
    if free < minimum:
        return Finding(fact, f"A run needs about {minimum / GB:,.0f} GB. Free some, or set {setting}.", needed)
    if free < for_all:
        return Finding(fact, f"All runs at once may take {for_all / GB:,.0f} GB. Launch fewer, or set {setting}.")
    return Finding(fact)
