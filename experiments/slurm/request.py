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

# The keys under `cluster.launcher` that a user may not set, each with the reason or what to do instead.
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
# sbatch refuses two ways of asking for one thing. So we drop each of these keys if the user sets an alternative.
CONFLICTS = {
    "gpus_per_node": {"gres", "gpus_per_task"},
    "gres": {"gpus_per_node", "gpus_per_task"},
    "cpus_per_task": {"cpus_per_gpu"},
    "mem_gb": {"mem_per_cpu", "mem_per_gpu"},
}


def launcher_settings(config: Config) -> dict[str, Any]:
    """Return every setting of SlurmQueueConf except the folder. Runs with equal settings share an array."""
    _check(config)
    derived = _derived(config)
    for key, alternatives in CONFLICTS.items():
        if any(config.cluster.launcher.get(other) is not None for other in alternatives):
            derived.pop(key, None)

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
    """Return the settings that follow from `resources` and `cluster`, before `cluster.launcher` overrides them."""
    resources = config.resources
    cluster = config.cluster
    hours = min(resources.hours, cluster.max_hours or math.inf)
    minutes = math.ceil(round(60 * hours, 6))  # Rounded first, so that a float's error cannot add a minute.
    settings = {
        "name": "samrpo",
        "nodes": resources.nodes,
        "cpus_per_task": resources.cpus,
        "mem_gb": resources.memory_gb,
        "timeout_min": max(minutes, 1),
        "signal_delay_s": cluster.signal_seconds,
        "max_num_timeout": cluster.max_requeues,
        "array_parallelism": cluster.workers,
        "stderr_to_stdout": True,
        **cluster.model_dump(include={"partition", "account", "qos", "constraint", "setup"}),
    }
    gpus = _gpus(config)
    if gpus and cluster.gpu_type:
        settings["gres"] = f"gpu:{cluster.gpu_type}:{gpus}"
    elif gpus:
        settings["gpus_per_node"] = gpus
    return {key: value for key, value in settings.items() if value is not None}


def _gpus(config: Config) -> int:
    """Return how many GPUs to request. With `backend.device=auto`, that is none on a partition that has none."""
    backend = config.backend
    if backend.name != "local" or not config.resources.gpus:
        return config.resources.gpus
    if backend.device == "cpu":
        return 0
    partition = config.cluster.launcher.get("partition") or config.cluster.partition or ""
    if backend.device == "auto" and _has_no_gpus(str(partition)):
        return 0
    return config.resources.gpus


@cache
def _has_no_gpus(partition: str) -> bool:
    """Return whether the partition, or else the whole cluster, has no GPUs. If so, tell the user, once."""
    scope = f"--partition={partition}" if partition else "--all"
    offered = run_slurm("sinfo", "--noheader", "--format=%G", scope)  # Such as "gpu:a100:8", or "(null)".
    if not offered or re.search(r"\bgpu\b", offered):
        return False
    place = f"The partition {partition}" if partition else "This cluster"
    print(f"{place} has no GPUs, so the runs will use CPUs.", file=sys.stderr)
    return True


def _check(config: Config) -> None:
    resources = config.resources
    if resources.nodes > 1 and config.backend.name != "verl":
        raise UserError(f"resources.nodes={resources.nodes} needs backend=verl. The local backend uses one node.")
    if "%" in config.results_dir:
        raise UserError(f"Slurm reads the % in {config.results_dir} as a pattern. Choose another results_dir.")
    _check_launcher_keys(config)
    gpus_per_node = config.cluster.launcher.get("gpus_per_node")
    if config.backend.name == "verl" and gpus_per_node not in (None, resources.gpus):
        raise UserError("verl is sized by resources.gpus. Set that in place of cluster.launcher.gpus_per_node.")


def _check_launcher_keys(config: Config) -> None:
    """Raise for a key under `cluster.launcher` that is unknown, or that samrpo has to set itself."""
    launcher = config.cluster.launcher
    known = {field.name for field in fields(SlurmQueueConf)}
    for key in launcher:
        if key not in known:
            hint = suggest(key, known - RESERVED_KEYS.keys())
            raise UserError(f"Unknown key cluster.launcher.{key}. {hint} sbatch's others go in additional_parameters.")

    extra = launcher.get("additional_parameters", {})
    if not isinstance(extra, dict):
        raise UserError("cluster.launcher.additional_parameters is a section of sbatch's options, as {exclusive:true}.")

    same_as_ours = [("nodes", config.resources.nodes), ("tasks_per_node", 1)]  # A user may repeat these.
    given = [key for key, value in launcher.items() if (key, value) not in same_as_ours]
    given += [f"additional_parameters.{name.replace('_', '-')}" for name in extra]
    for key in given:
        if key in RESERVED_KEYS:
            raise UserError(f"cluster.launcher.{key} cannot be set: {RESERVED_KEYS[key]}.")
