"""Estimate the time and disk that runs need: from finished runs like them, or else from their time limits."""

import functools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from statistics import fmean
from typing import Any, NamedTuple

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.runs.folder import RunFolder
from samrpo.text import duration

DECIDES_COST: dict[str, Any] = {
    "model": {"path"},
    "init_from": True,
    "task": {"name"},
    "data": {"train"},
    "train": {"prompts_per_step", "group_size", "max_response_tokens", "keep_optimizer"},
    "lora": {"rank"},
    "backend": {"name", "device"},
    "resources": {"nodes", "gpus"},
}


class Cost(NamedTuple):
    seconds: float
    gpu_seconds: float
    bytes: float


def estimate(configs: Sequence[Config], finished: Iterable[tuple[Config, RunFolder]]) -> str:
    """Return sentences on what these runs will cost, each of which names its kind of estimate."""
    newest = {_kind(config): folder for config, folder in finished if "trained_by" not in folder.record()}
    measured, limits, scaled = list[Cost](), 0.0, functools.cache(_scaled)
    for config in configs:
        if _kind(config) in newest and (cost := scaled(newest[_kind(config)], config.train.steps, config.train.epochs)):
            measured.append(cost)
        elif config.needs_gpu or config.cluster.name != "local":
            limits += config.resources.nodes * config.resources.gpus * config.resources.hours
    sentences = []
    if measured:
        total = Cost(*map(sum, zip(*measured, strict=True)))
        time = (
            f"{total.gpu_seconds / 3600:,.1f} GPU-hours"
            if total.gpu_seconds
            else f"{duration(total.seconds)} on CPUs (no GPU-hours)"
        )
        disk = f"{total.bytes / 1e9:,.1f} GB" if total.bytes >= 1e9 else f"{total.bytes / 1e6:,.1f} MB"
        sentences.append(
            f"Measured on finished runs like them, {len(measured)} would take about {time}, and {disk} of disk."
        )
    if limits >= 1:
        who = "other" if measured else "unfinished"
        sentences.append(f"The {who} ones ask for {limits:,.0f} GPU-hours, an estimate from their time limits.")
    elif len(measured) < len(configs):
        sentences.append(f"No finished run is like {'the others' if measured else 'them'}, so there is no estimate.")
    return " ".join(sentences)


def _kind(config: Config) -> str:
    rewards = sorted(entry.reward for entry in config.task.objectives.values())
    return f"{config.trains} {rewards} {config.model_dump_json(include=DECIDES_COST)}"


def _scaled(folder: RunFolder, steps: float, epochs: float | None) -> Cost | None:
    """Return a finished run's cost, with its steps' time scaled to another length. None if its files do not say."""
    with suppress(UserError, OSError, KeyError, ValueError, ZeroDivisionError):
        record, times = folder.record(), [line["time/step"] for line in folder.metrics.read()]
        steps = len(times) * epochs / (record["config"]["train"].get("epochs") or 0) if epochs else steps
        elapsed = datetime.fromisoformat(record["updated"]) - datetime.fromisoformat(record["provenance"]["started"])
        # Loading, evaluating and saving. A resumed run's elapsed time includes its waits.
        rest = 0 if record.get("resumes") else max(0, elapsed.total_seconds() - sum(times))
        seconds = rest + steps * fmean(times or [0])
        gpus = len(record["provenance"]["hardware"]["gpus"]) * record["config"]["resources"]["nodes"]
        return Cost(
            seconds, seconds * gpus, sum(file.stat().st_size for file in folder.path.rglob("*") if file.is_file())
        )
    return None
