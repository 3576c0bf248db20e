"""Download the runs' models at launch and pin their hub commits. Every start or resume uses and records those."""

import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from samrpo.backends.models import EmbeddedModel
from samrpo.backends.sampling import Sampling
from samrpo.config import Config
from samrpo.experiments.launch.plan import Plan
from samrpo.pretrained import ModelSource, why_unreachable
from samrpo.rewards.reward import Reward
from samrpo.runs.commits import POLICY, HubName, commits_by_name, commits_of
from samrpo.runs.folder import RunFolder, now, readable_runs
from samrpo.runs.provenance import lineage, training_environment
from samrpo.runs.source import copy_source
from samrpo.tasks.sources import describe
from samrpo.tasks.task import Task, named_sources

log = logging.getLogger(__name__)


def fetch_models(plans: Sequence[Plan]) -> list[Plan]:
    """Download the runs' hub models, run the checks that load no weights, and return the plans with their commits.

    A results folder keeps to one commit of each model, so that a branch which moves cannot split a run's seeds.
    """
    why_unreachable.cache_clear()  # Each launch tries the hub afresh.
    fetch_once = functools.cache(ModelSource.fetch)
    commits_in = functools.cache(_commits_in)  # It reads every stored run, so it waits until a hub model needs it.
    checked_prompts = set[object]()

    def with_commits(plan: Plan) -> Plan:
        own_commits = {**plan.commits, **known_commits(plan.stored or plan.folder)}

        def fetched(source: ModelSource, key: str) -> ModelSource:
            """Download a hub model at the run's commit, or else the results folder's, or else the revision named."""
            if not source.is_on_hub:
                return source
            name = HubName.of(source.path, source.revision)
            commit = own_commits.get(key) or commits_in(plan.config.results_dir).get(name)
            snapshot = fetch_once(replace(source, revision=commit or source.revision))
            return replace(source, revision=snapshot.name)  # A snapshot's folder is named after its commit.

        sources = {}
        for column, reward in zip(plan.task.eval_columns, plan.task.eval_rewards, strict=True):
            if reward.model:
                sources[column] = fetched(reward.model.source(reward.options), column)
                reward.model.check(sources[column], reward.options)
        sources[POLICY] = fetched(plan.model, POLICY)
        if not isinstance(plan.model, EmbeddedModel) and not plan.folder.checkpoints.steps():
            _check_prompts(plan, sources[POLICY], checked_prompts)

        commits = {key: source.revision for key, source in sources.items() if source.is_on_hub}
        return replace(plan, commits=commits)

    return [with_commits(plan) for plan in plans]


def pin_models(plan: Plan, folder: RunFolder) -> tuple[Task, ModelSource]:
    """Return the task and the starting model, pinned to the run's commits, and record this start's provenance."""
    record = folder.record()
    commits = known_commits(folder)
    log.info("preparing the model %s", plan.model.path)
    first_revision = record.get("provenance", {}).get("model", {}).get("revision")
    model, revision = plan.model.pin(first_revision or commits.get(POLICY))
    task, reward_models = _pin_reward_models(plan.task, commits)

    provenance = {
        "started": now(),
        **training_environment(plan.config.code_dir),
        "model": {"path": plan.model.path, "revision": revision},
        "ancestors": _ancestors(plan.model),
        "data": _data_provenance(plan.config, task),
    }
    if reward_models:
        provenance["reward_models"] = reward_models
    folder.record_start(provenance)
    copy_source(plan.users_files, folder.source)
    return task, model


def _data_provenance(config: Config, task: Task) -> dict[str, Any]:
    named = [describe(source) for source in named_sources(config)]
    from_hub = [pin for data in (task.train, *task.benchmarks) for pin in data.pins]
    return {
        "train": {task.train.name: task.train.sha256} if config.trains else {},
        "eval": {benchmark.name: benchmark.sha256 for benchmark in task.benchmarks},
        "sources": [*named, *from_hub],
    }


def _ancestors(model: ModelSource) -> list[dict[str, Any]]:
    """Describe the run whose checkpoint this model is, if any, and then the runs that that one descends from."""
    owner = RunFolder(Path(model.path).parent.parent)
    return lineage(owner.record()) if model.is_folder and owner.exists() else []


def _check_prompts(plan: Plan, model: ModelSource, checked: set[object]) -> None:
    """Check the prompts against the model, once for all runs with the same model, prompts and lengths."""
    from samrpo.backends.chat import ChatFormat  # These import torch.
    from samrpo.training.preflight import check_prompts

    config = plan.config
    prompts = config.model_dump_json(include={"task", "data", "model"})
    key = model, prompts, config.trains, Sampling.for_training(config), Sampling.for_evaluation(config)
    if key not in checked:
        checked.add(key)
        check_prompts(config, plan.task, model, ChatFormat.load(model, config, plan.task.toolkit.schemas))


def _commits_in(results_dir: str) -> dict[HubName, str]:
    return commits_by_name(record for _, record in readable_runs(Path(results_dir, "runs")))


def known_commits(folder: RunFolder) -> dict[str, str]:
    return commits_of(folder.record()) if folder.exists() else {}


def _pin_reward_models(task: Task, commits: Mapping[str, str]) -> tuple[Task, dict[str, Any]]:
    """Return the task with its reward models pinned, and each one's path and revision by column."""
    pins = {}
    rewards: list[Reward] = []
    for column, reward in zip(task.eval_columns, [*task.rewards, *task.metrics], strict=True):
        if reward.model:
            source = reward.model.source(reward.options)
            pinned, revision = source.pin(commits.get(column))
            pins[column] = {"path": source.path, "revision": revision}
            reward = replace(reward, options={**reward.options, reward.model.revision_option: pinned.revision})
        rewards.append(reward)
    objectives = len(task.rewards)  # They come first, and the metrics follow.
    return replace(task, rewards=rewards[:objectives], metrics=rewards[objectives:]), pins
