"""Query this machine's GPUs and programs, with a timeout in case a driver or controller hangs."""

import os
import subprocess
from dataclasses import dataclass

TIMEOUT_SECONDS = 20


class NoAnswer(Exception):
    """A program is missing, failed or took too long."""


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: str
    driver: str


def ask(*command: str, seconds: float | None = None) -> str:
    seconds = seconds or TIMEOUT_SECONDS
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{command[0]} gave no answer in {seconds:g} seconds") from None
    except OSError as error:
        raise NoAnswer(f"{command[0]}: {error.strerror}") from None
    if done.returncode:
        said = (done.stderr.strip() or done.stdout.strip()).splitlines()
        raise NoAnswer(said[-1].rstrip(".") if said else f"{command[0]} ended with status {done.returncode}")
    return done.stdout


def visible_gpus() -> list[Gpu]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES allows. Raise NoAnswer without a working NVIDIA driver."""
    lines = ask("nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader").splitlines()
    gpus = [Gpu(*fields) for line in lines if len(fields := line.rsplit(", ", 2)) == 3]
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    return gpus[: sum(entry not in ("", "-1") for entry in chosen.split(","))]
