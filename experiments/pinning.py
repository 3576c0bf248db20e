"""A resumed run keeps the hub commits of its models, even if a branch has moved. Each start records them."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from samrpo.experiments.plan import Plan
from samrpo.pretrained import ModelSource
from samrpo.rewards.classifier import reward_model
from samrpo.rewards.reward import Reward
from samrpo.runs.folder import RunFolder, now
from samrpo.runs.provenance import environment
from samrpo.tasks.sources import describe
from samrpo.tasks.task import Task, named_sources

log = logging.getLogger(__name__)


def pin_models(plan: Plan, folder: RunFolder) -> tuple[Task, ModelSource]:
    """The task and the starting model, fixed at the first start's revisions. Records this start's provenance."""
    record = folder.record()
    first = record.get("provenance", {})
    log.info("preparing the model %s", plan.model.path)
    model, revision = plan.model.pin(first.get("model", {}).get("revision"))
    task, reward_models = _pin_reward_models(plan.task, first.get("reward_models", {}))
    provenance = {
        "started": now(),
        **_environment(),
        "model": {"path": plan.model.path, "revision": revision},
        **({"reward_models": reward_models} if reward_models else {}),
        "data": {
            "train": {task.train.name: task.train.sha256} if plan.config.trains else {},
            "eval": {benchmark.name: benchmark.sha256 for benchmark in task.benchmarks},
            "sources": [describe(name) for name in named_sources(plan.config)],
        },
    }
    if first:
        folder.update(resumes=[*record["resumes"], provenance])
    else:
        folder.update(provenance=provenance, resumes=[])
    return task, model


def _pin_reward_models(task: Task, first: Mapping[str, Any]) -> tuple[Task, dict[str, Any]]:
    """Also gives each one's path and revision, by its column."""
    pins, rewards = {}, list[Reward]()
    for column, reward in zip(task.eval_columns, task.eval_rewards, strict=True):
        if reward.function is reward_model:
            source = ModelSource(reward.options["model"], reward.options.get("revision"))
            pinned, revision = source.pin(first.get(column, {}).get("revision"))
            pins[column] = {"path": source.path, "revision": revision}
            reward = replace(reward, options={**reward.options, "revision": pinned.revision})
        rewards.append(reward)
    return replace(task, rewards=rewards[: len(task.rewards)], metrics=rewards[len(task.rewards) :]), pins


def _environment() -> dict[str, Any]:
    import torch

    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return environment(gpus, torch.get_num_threads())
