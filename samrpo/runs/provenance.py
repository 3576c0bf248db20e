"""Record the code, packages and machine that a run used."""

import json
import os
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import samrpo
from samrpo.secrets import redact

PACKAGES = ("samrpo", "torch", "transformers", "tokenizers", "numpy", "math-verify", "sympy", "hydra-core")
OPTIONAL_PACKAGES = ("verl", "vllm", "ray", "flash-attn")
ORIGIN_FILE = "samrpo-origin.json"
"""The file beside a snapshot of the package that holds the snapshot's commit and diff."""


def environment(gpus: list[str], threads: int) -> dict[str, Any]:
    return {
        **code_origin(),
        "python": platform.python_version(),
        "packages": _versions(),
        "hardware": {"platform": platform.platform(), "cpu": _cpu_name(), "threads": threads, "gpus": gpus},
        "job_ids": _job_ids(),
    }


def code_origin() -> dict[str, str | None]:
    checkout = Path(samrpo.__file__).parents[1]
    if (checkout / ORIGIN_FILE).exists():
        return dict(json.loads((checkout / ORIGIN_FILE).read_bytes()))
    if (checkout / ".git").exists():
        return {
            "commit": _git(checkout, "rev-parse", "HEAD"),
            "diff": _git(checkout, "diff", "--no-color", "HEAD"),
        }
    # pip records the commit of a package that it installs from a git URL.
    origin = json.loads(metadata.distribution("samrpo").read_text("direct_url.json") or "{}")
    return {"commit": origin.get("vcs_info", {}).get("commit_id"), "diff": None}


def _versions() -> dict[str, str]:
    versions = {name: metadata.version(name) for name in PACKAGES}
    for name in OPTIONAL_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _job_ids() -> list[str]:
    """Return this process's Slurm job id as squeue shows it, or [] outside Slurm."""
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return [f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"]
    return [os.environ["SLURM_JOB_ID"]] if "SLURM_JOB_ID" in os.environ else []


def _git(checkout: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", "-C", checkout, *arguments], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    output = done.stdout.decode(errors="replace")
    return redact(output) if arguments[0] == "diff" else output.strip()


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
