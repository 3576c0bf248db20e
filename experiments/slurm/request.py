"""Translate a run's `resources` and `cluster` into the settings of Hydra's submitit launcher."""

import math
import re
import sys
from dataclasses import fields
from functools import cache
from typing import Any

from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf  # type: ignore[import-untyped]
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from samrpo.config import Config
from samrpo.errors import UserError, suggest
from samrpo.runs.slurm import run_slurm
from samrpo.secrets import REFERENCE, map_texts

RESERVED_KEYS = {
    "_target_": "samrpo brings its own launcher",
    "submitit_folder": "Slurm's logs go under results_dir",
    "nodes": "set resources.nodes",
    "tasks_per_node": "each node runs one task, which uses all of its GPUs",
    "additional_parameters.array": "set cluster.workers to limit the array",
    "additional_parameters.clusters": "launch on that cluster, or export SLURM_CLUSTERS",
    "additional_parameters.job-name": "set cluster.launcher.name",
    "additional_parameters.no-requeue": "set cluster.max_requeues=0",
    "additional_parameters.nodes": "set resources.nodes",
    "additional_parameters.signal": "set cluster.signal_seconds",
    "additional_parameters.time": "set resources.hours",
}
# sbatch refuses two ways of asking for one thing.
CONFLICTS = {
    "gpus_per_node": {"gres", "gpus_per_task"},
    "gres": {"gpus_per_node", "gpus_per_task"},
    "cpus_per_task": {"cpus_per_gpu"},
    "mem_gb": {"mem_per_cpu", "mem_per_gpu"},
}


def launcher_settings(config: Config) -> dict[str, Any]:
    """Return every setting of SlurmQueueConf except the folder. Runs with equal settings share an array."""
    _check(config)
    chosen = {key: value for key, value in config.cluster.launcher.items() if value is not None}
    derived = {key: value for key, value in _derived(config).items() if not CONFLICTS.get(key, set()) & chosen.keys()}
    try:
        merged = OmegaConf.merge(OmegaConf.structured(SlurmQueueConf), derived, config.cluster.launcher)
    except OmegaConfBaseException as error:
        raise UserError(f"cluster.launcher.{error.full_key or '*'}: {str(error).splitlines()[0]}.") from error
    settings: Any = OmegaConf.to_container(merged)
    # The job's script is stored, so its shell reads each secret from the environment.
    settings["setup"] = map_texts(settings["setup"], lambda _, line: REFERENCE.sub(r"${\1}", line))
    for key in ("timeout_min", "signal_delay_s", "array_parallelism"):
        if settings[key] < 1:
            raise UserError(f"cluster.launcher.{key}={settings[key]}: it should be greater than 0.")
    # A time-limit signal at the very start would requeue the job before it had done anything.
    settings["signal_delay_s"] = min(settings["signal_delay_s"], settings["timeout_min"] * 60 // 2)
    return {key: value for key, value in settings.items() if key not in ("_target_", "submitit_folder")}


def _derived(config: Config) -> dict[str, Any]:
    resources, cluster, gpus = config.resources, config.cluster, _gpus(config)
    settings = {
        "name": "samrpo",
        "nodes": resources.nodes,
        "cpus_per_task": resources.cpus,
        "mem_gb": resources.memory_gb,
        "timeout_min": math.ceil(round(60 * min(resources.hours, cluster.max_hours or math.inf), 6)) or 1,
        "signal_delay_s": cluster.signal_seconds,
        "max_num_timeout": cluster.max_requeues,
        "array_parallelism": cluster.workers,
        "stderr_to_stdout": True,
        **cluster.model_dump(include={"partition", "account", "qos", "constraint", "setup"}),
    }
    if gpus:
        settings |= {"gres": f"gpu:{cluster.gpu_type}:{gpus}"} if cluster.gpu_type else {"gpus_per_node": gpus}
    return {key: value for key, value in settings.items() if value is not None}


def _gpus(config: Config) -> int:
    """Return how many GPUs to request. With `backend.device=auto`, that is none on a partition that has none."""
    backend, partition = config.backend, config.cluster.launcher.get("partition") or config.cluster.partition
    if backend.name != "local" or not config.resources.gpus:
        return config.resources.gpus
    on_cpus = backend.device == "cpu" or (backend.device == "auto" and _has_no_gpus(str(partition or "")))
    return 0 if on_cpus else config.resources.gpus


@cache
def _has_no_gpus(partition: str) -> bool:
    offered = run_slurm("sinfo", "--noheader", "--format=%G", f"--partition={partition}" if partition else "--all")
    if not offered or re.search(r"\bgpu\b", offered):
        return False
    place = f"The partition {partition}" if partition else "This cluster"
    print(f"{place} has no GPUs, so the runs will use CPUs.", file=sys.stderr)
    return True


def _check(config: Config) -> None:
    launcher, resources = config.cluster.launcher, config.resources
    if resources.nodes > 1 and config.backend.name != "verl":
        raise UserError(f"resources.nodes={resources.nodes} needs backend=verl. The local backend uses one node.")
    if "%" in config.results_dir:
        raise UserError(f"Slurm reads the % in {config.results_dir} as a pattern. Choose another results_dir.")
    known = {field.name for field in fields(SlurmQueueConf)}
    for key in launcher.keys() - known:
        hint = suggest(key, known - RESERVED_KEYS.keys())
        raise UserError(f"Unknown key cluster.launcher.{key}. {hint} sbatch's others go in additional_parameters.")
    extra = launcher.get("additional_parameters", {})
    if not isinstance(extra, dict):
        raise UserError("cluster.launcher.additional_parameters is a section of sbatch's options, as {exclusive:true}.")
    given = {key for key, value in launcher.items() if (key, value) not in _redundant_settings(config)}
    for key in (given | {f"additional_parameters.{name.replace('_', '-')}" for name in extra}) & RESERVED_KEYS.keys():
        raise UserError(f"cluster.launcher.{key} cannot be set: {RESERVED_KEYS[key]}.")
    if config.backend.name == "verl" and launcher.get("gpus_per_node") not in (None, resources.gpus):
        raise UserError("verl is sized by resources.gpus. Set that in place of cluster.launcher.gpus_per_node.")


def _redundant_settings(config: Config) -> list[tuple[str, int]]:
    """Return the reserved settings that a user may still give, as they equal samrpo's own."""
    return [("nodes", config.resources.nodes), ("tasks_per_node", 1)]
