"""Load a run's task (training problems, benchmarks and a reward for each objective), and choose each step's rows."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from samrpo.config import Config, RewardConfig
from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.rewards.builtin import BUILTIN
from samrpo.rewards.reward import Reward, load_reward
from samrpo.seeds import derive
from samrpo.tasks.datasets import Dataset, load_dataset
from samrpo.tasks.deferred import transform
from samrpo.tasks.sources import SOURCES
from samrpo.tasks.usable import check_references

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    train: Dataset
    """Empty for a run that only evaluates."""
    benchmarks: Sequence[Dataset]
    rewards: Sequence[Reward]
    """In the order of `Config.objectives`."""
    metrics: Sequence[Reward]
    """Scored in evaluation only."""

    @property
    def first_problem(self) -> Problem:
        return next(problem for data in (self.train, *self.benchmarks) for problem in data.problems)

    @property
    def eval_rewards(self) -> list[Reward]:
        return [*self.rewards, *self.metrics]

    @property
    def eval_columns(self) -> list[str]:
        return [*(f"reward/{r.name}" for r in self.rewards), *(f"metric/{m.name}" for m in self.metrics)]


def load_task(config: Config, for_training: bool) -> Task:
    rewards = _load_rewards(config, "task.objectives", config.task.objectives)
    metrics = _load_rewards(config, "task.metrics", config.task.metrics)
    train = load_dataset(config.data.train, config.data.mirror, False) if for_training else Dataset("", (), "")
    check_references(config, for_training, named=True)
    return Task(train, _load_benchmarks(config), rewards, metrics)


def named_sources(config: Config) -> list[str]:
    """Return the names of the public data sets that a run reads."""
    used = [config.data.train] if config.trains else []
    return [name for name in dict.fromkeys([*used, *config.data.eval]) if name in SOURCES]


def rows_for_step(step: int, per_step: int, total: int, seed: int) -> list[int]:
    """Return the rows to train on at `step`, counted from 1. They depend only on the seed and the step.

    Each epoch is a new shuffle. A step that crosses the end of an epoch continues into the next.
    """
    places = [divmod(position, total) for position in range((step - 1) * per_step, step * per_step)]
    epochs = {epoch for epoch, _ in places}
    shuffles = {e: np.random.default_rng(derive(seed, "order", e)).permutation(total) for e in epochs}
    return [int(shuffles[epoch][offset]) for epoch, offset in places]


def _load_rewards(config: Config, key: str, chosen: Mapping[str, RewardConfig]) -> list[Reward]:
    sandbox_options = {"sandbox": config.sandbox.enabled, **config.sandbox.model_dump(exclude={"enabled"})}
    rewards = []
    for name, entry in sorted(chosen.items()):
        runs_code = entry.reward in BUILTIN and BUILTIN[entry.reward].runs_code
        options = {**sandbox_options, **entry.options} if runs_code else entry.options
        if runs_code and not options["sandbox"]:
            log.warning("The sandbox is off: programs that the model writes run with your own rights.")
        rewards.append(load_reward(f"{key}.{name}", entry.reward, options, config.task.prompts))
    return rewards


def _load_benchmarks(config: Config) -> list[Dataset]:
    def limited_and_numbered(problems: Sequence[Problem]) -> list[Problem]:
        return [replace(problem, row=row) for row, problem in enumerate(problems[: config.eval.limit])]

    loaded = {source: load_dataset(source, config.data.mirror, True) for source in config.data.eval}
    uses = Counter(dataset.name for dataset in loaded.values())
    benchmarks = [
        replace(
            dataset,
            name=dataset.name if uses[dataset.name] == 1 else "/".join(Path(source).parts[-2:]),
            problems=transform(dataset.problems, limited_and_numbered),
        )
        for source, dataset in loaded.items()
    ]
    if len({benchmark.name for benchmark in benchmarks}) < len(benchmarks):
        raise UserError("Two files in data.eval have the same name and folder name. Rename one.")
    return benchmarks
