"""Record the code, packages and machine that a run used."""

import hashlib
import json
import os
import platform
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import samrpo
from samrpo.runs.process import CommandError, run_command
from samrpo.versions import Record

ORIGIN_FILE = "samrpo-origin.json"
"""The file beside a snapshot of the package that holds `code_origin` as it was at submission."""


def environment(code_dir: str | None, gpus: list[str], threads: int) -> dict[str, Any]:
    return {
        **code_origin(code_dir),
        "python": platform.python_version(),
        "packages": _packages(),
        "hardware": {"platform": platform.platform(), "cpu": _cpu_name(), "threads": threads, "gpus": gpus},
        "job_ids": _job_ids(),
    }


def training_environment(code_dir: str | None) -> dict[str, Any]:
    """Return `environment`, with the GPUs and threads that torch has in this process."""
    import torch

    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return environment(code_dir, gpus, torch.get_num_threads())


def lineage(record: Record) -> list[dict[str, Any]]:
    """Return the model, task and scale of a run, and then those of each run whose checkpoint it descends from."""
    config = record["config"]
    own = {"model": config["model"]["path"], "task": config["task"]["name"], "scale": config.get("scale")}
    first_start = record.get("provenance") or {}
    return [own, *first_start.get("ancestors", [])]


def code_origin(code_dir: str | None = None) -> dict[str, Any]:
    """Return samrpo's commit and changes. Those of the user's own repository, if there is one, go under `project`."""
    checkout = Path(samrpo.__file__).parents[1]
    if (checkout / ORIGIN_FILE).exists():
        return dict(json.loads((checkout / ORIGIN_FILE).read_bytes()))
    origin: dict[str, Any] = _state_of(checkout) if (checkout / ".git").exists() else _as_installed()
    project = _repository_of(Path(code_dir or ".")) or _repository_of(Path())
    if project and project != checkout.resolve():
        origin["project"] = _state_of(project)
    return origin


def _state_of(repository: Path) -> dict[str, str | None]:
    """Return a repository's commit and, under `diff`, its changed files' names and one hash of the changes.

    The changes themselves are never stored: any line of them may hold a secret.
    """
    changes = _git(repository, "diff", "--no-color", "--no-ext-diff", "--binary", "HEAD")
    diff = changes  # None if git failed, and "" if nothing has changed.
    if changes:
        names = _git(repository, "diff", "--name-status", "HEAD")
        sha256 = hashlib.sha256(changes.encode()).hexdigest()
        diff = f"{names}\nsha256 {sha256[:12]}"
    return {"commit": _git(repository, "rev-parse", "HEAD"), "diff": diff}


def _as_installed() -> dict[str, str | None]:
    """Return the commit that pip recorded, if it installed samrpo from a git URL."""
    origin = json.loads(metadata.distribution("samrpo").read_text("direct_url.json") or "{}")
    return {"commit": origin.get("vcs_info", {}).get("commit_id"), "diff": None}


def _repository_of(folder: Path) -> Path | None:
    root = _git(folder, "rev-parse", "--show-toplevel")
    return Path(root) if root else None


def _git(folder: Path, *arguments: str) -> str | None:
    with suppress(CommandError):
        return run_command("git", "-C", str(folder), *arguments).strip()
    return None


@cache
def _packages() -> dict[str, str]:
    """Return every installed package's version. Rewards and their workers may import any of them, at any time."""
    versions: dict[str, str] = {}
    for package in metadata.distributions():
        fields = package.metadata
        if "Name" in fields:
            name = fields["Name"].lower().replace("_", "-")
            versions.setdefault(name, fields["Version"])  # Of two with one name, Python imports the first.
    return dict(sorted(versions.items())) | {"samrpo": samrpo.__version__}


def _job_ids() -> list[str]:
    """Return this process's Slurm job id as squeue shows it, or [] outside Slurm."""
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return [f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"]
    return [os.environ["SLURM_JOB_ID"]] if "SLURM_JOB_ID" in os.environ else []


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    for line in lines:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
