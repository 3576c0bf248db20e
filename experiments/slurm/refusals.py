"""Ask Slurm whether it would take some jobs, and tell a lack of room from a request that it will never take.

A site's limits are spread over slurm.conf, QOSes, associations and plugins, and count other people's jobs. So they are
never worked out here: Slurm's answer decides.
"""

import re
from collections.abc import Mapping
from typing import Any

from samrpo.runs.process import CommandError, run_command

SIZE_KEYS = (
    "nodes",
    "gpus_per_node",
    "gpus_per_task",
    "gres",
    "cpus_per_task",
    "cpus_per_gpu",
    "mem_per_cpu",
    "mem_per_gpu",
)
PLACE_KEYS = ("partition", "account", "qos", "constraint", "exclude")
NO_ROOM = (
    "Invalid job array specification",  # MaxArraySize, or max_array_tasks.
    "Resource temporarily unavailable",  # MaxJobCount.
    "Unable to create job record",
    "(Max|Grp)SubmitJob",  # Of a QOS or an association, such as QOSMaxSubmitJobPerUserLimit.
    "Unable to contact slurm controller",  # A backlog may wait for days, and must outlast a restart.
    "Socket timed out",
)
"""Patterns for the refusals of sbatch that may not hold for a later or a smaller submission."""


def is_lack_of_room(refusal: str) -> bool:
    """Return whether Slurm may take fewer jobs of this kind, or take them later."""
    return any(re.search(pattern, refusal) for pattern in NO_ROOM)


def why_refused(settings: Mapping[str, Any], jobs: int = 1) -> str | None:
    """Return what `sbatch --test-only` has against an array of this many jobs, if anything. Nothing is submitted."""
    options = {key: settings[key] for key in PLACE_KEYS}
    options["ntasks_per_node"] = 1
    options |= settings["additional_parameters"]
    if jobs > 1:
        options["array"] = f"0-{jobs - 1}"
    try:
        run_command("sbatch", "--test-only", "--wrap=true", *size_flags(settings), *_flags(options))
    except CommandError as error:
        return on_one_line(error.output) or str(error)
    return None


def size_flags(settings: Mapping[str, Any]) -> list[str]:
    """Return the flags that ask sbatch or srun for a job of this size and length."""
    options = {key: settings[key] for key in SIZE_KEYS}
    options["mem"] = settings["mem_gb"]
    if settings["mem_gb"]:  # 0, with no unit, means all of a node's memory.
        options["mem"] = f"{settings['mem_gb']}G"
    options["time"] = settings["timeout_min"]
    return _flags(options)


def on_one_line(sbatch_output: str) -> str:
    return "; ".join(line.removeprefix("sbatch: error: ").rstrip(".") for line in sbatch_output.splitlines())


def _flags(options: Mapping[str, Any]) -> list[str]:
    flags = []
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif value is not None:
            flags.append(f"{flag}={value}")
    return flags
