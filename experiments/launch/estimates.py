"""Estimate the time and disk that runs need: from finished runs like them, or else from their time limits."""

import functools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from statistics import fmean
from typing import Any, NamedTuple

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.rewards.pickled import without_bundle
from samrpo.runs.folder import RunFolder
from samrpo.text import duration
from samrpo.versions import Record

DECIDES_COST: dict[str, Any] = {
    "model": {"path"},
    "init_from": True,
    "task": {"name", "max_turns"},
    "data": {"train"},
    "train": {"prompts_per_step", "group_size", "max_response_tokens", "keep_optimizer"},
    "lora": {"rank"},
    "backend": {"name", "device"},
    "resources": {"nodes", "gpus"},
}
"""The settings that runs must share for one's cost to predict another's, in the form of pydantic's `include`."""


class Cost(NamedTuple):
    seconds: float
    gpu_seconds: float
    bytes: float


def estimate(configs: Sequence[Config], finished: Iterable[tuple[Config, RunFolder]]) -> str:
    """Return sentences on what these runs will cost, and on how that was estimated. `finished` is oldest first."""
    # A run with `trained_by` took its model from another, so its own time says nothing about training.
    newest = {_kind(config): folder for config, folder in finished if "trained_by" not in folder.record()}
    scaled = functools.cache(_scaled)
    measured: list[Cost] = []
    gpu_hours_asked = 0.0
    for config in configs:
        example = newest.get(_kind(config))
        cost = scaled(example, config.train.steps, config.train.epochs) if example else None
        if cost:
            measured.append(cost)
        elif config.asks_for_gpus:
            gpu_hours_asked += config.resources.nodes * config.resources.gpus * config.resources.hours

    sentences = [_describe(measured)] if measured else []
    if gpu_hours_asked >= 1:
        who = "other" if measured else "unfinished"
        sentences.append(
            f"The {who} ones ask for {gpu_hours_asked:,.0f} GPU-hours, an estimate from their time limits."
        )
    elif len(measured) < len(configs):
        whom = "the others" if measured else "them"
        sentences.append(f"No finished run is like {whom}, so there is no estimate.")
    return " ".join(sentences)


def _describe(costs: Sequence[Cost]) -> str:
    seconds = sum(cost.seconds for cost in costs)
    gpu_seconds = sum(cost.gpu_seconds for cost in costs)
    size = sum(cost.bytes for cost in costs)
    time = f"{gpu_seconds / 3600:,.1f} GPU-hours" if gpu_seconds else f"{duration(seconds)} on CPUs (no GPU-hours)"
    disk = f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
    return f"Measured on finished runs like them, {len(costs)} would take about {time}, and {disk} of disk."


def _kind(config: Config) -> str:
    """Return a key that runs share if their steps cost about the same."""
    rewards = [entry.reward for entry in config.task.objectives.values()]
    called = sorted(map(without_bundle, [*rewards, *config.task.toolkit_names.values()]))
    return f"{config.trains} {called} {config.model_dump_json(include=DECIDES_COST)}"


def _scaled(folder: RunFolder, steps: float, epochs: float | None) -> Cost | None:
    """Return a finished run's cost, with its steps' time scaled to another length. None if its files do not say."""
    with suppress(UserError, OSError, KeyError, ValueError):
        record = folder.record()
        step_times = [line["time/step"] for line in folder.metrics.read()]
        if epochs:
            epochs_trained = record["config"]["train"].get("epochs")
            if not epochs_trained:  # That run's length was given in steps.
                return None
            steps = len(step_times) * epochs / epochs_trained
        seconds = _seconds_outside_steps(record, sum(step_times)) + steps * fmean(step_times or [0])
        gpus = len(record["provenance"]["hardware"]["gpus"]) * record["config"]["resources"]["nodes"]
        size = sum(file.stat().st_size for file in folder.path.rglob("*") if file.is_file())
        return Cost(seconds, seconds * gpus, size)
    return None


def _seconds_outside_steps(record: Record, step_seconds: float) -> float:
    """Return a run's time for loading, evaluating and saving."""
    if record.get("resumes"):  # Its elapsed time includes its waits.
        return 0
    started = datetime.fromisoformat(record["provenance"]["started"])
    ended = datetime.fromisoformat(record["updated"])
    return max(0, (ended - started).total_seconds() - step_seconds)
