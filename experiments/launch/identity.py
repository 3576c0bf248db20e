"""A run's identity: all that its user chose and that affects its result. The run's id is its hash."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from samrpo.advantages.methods import fingerprint, options_of
from samrpo.advantages.stages import options_for
from samrpo.config import BackendConfig, Config, EvalConfig, LossConfig, RewardConfig, TaskConfig
from samrpo.digest import digest, in_one_form
from samrpo.pretrained import ModelSource
from samrpo.rewards.pickled import without_bundle
from samrpo.rewards.reward import Reward
from samrpo.tasks.datasets import label_of
from samrpo.tasks.labels import eval_labels
from samrpo.tasks.task import Task
from samrpo.user_code import is_dotted_path

NO_EFFECT: dict[str, Any] = {
    "experiment": True,
    "results_dir": True,
    "code_dir": True,
    "cluster": True,
    "resources": True,
    "goal": True,
    "log": True,
    "wandb": True,
    "train": {"save_every", "save_minutes", "epochs", "keep_optimizer", "keep_steps", "keep_best"},
    # These change only rounding, and a run that met a memory limit has to resume with other values.
    "backend": BackendConfig.model_fields.keys() - {"name"},
}
# These do affect the result. They enter the identity by content, or without their defaults, in the functions below.
HANDLED_SEPARATELY: dict[str, Any] = {
    "gamma": True,
    "method": True,
    "loss": True,
    "model": True,
    "init_from": True,
    "sandbox": True,
    "data": {"train", "eval", "mirror"},
    "task": {"objectives", "metrics"},
}
TRAINING_ONLY = ("train", "optim", "lora", "data")
BETWEEN_TURNS = ("max_turns", "max_result_tokens", "tool_seconds")


def identity(config: Config, task: Task, model: ModelSource) -> dict[str, Any]:
    parts = {**_settings(config), "model": model.fingerprint(), **grading_identity(config, task)}
    parts["toolkit"] = dict(task.toolkit.identity)
    if config.trains and is_dotted_path(config.method.name):
        parts["method"]["fingerprint"] = fingerprint(config.method.name)
    return {key: value for key, value in parts.items() if value != {}}


def run_id(identity: dict[str, Any]) -> str:
    return digest(identity)


def config_key(config: Config) -> str:
    """Return a key that drops repeats from a list of configs, before their data is read.

    Configs with one key are the same run. It says nothing about stored runs, whose files may have changed since.
    """
    settings = {key: value for key, value in _settings(config).items() if value != {}}
    inputs: dict[str, Any] = {
        "results_dir": True,
        "model": True,
        "init_from": True,
        "sandbox": True,
        "task": {"objectives", "metrics"},
        "data": {"train", "eval"} if config.trains else {"eval"},
        "train": {"epochs"},
    }
    return json.dumps([settings, config.model_dump(include=inputs)], sort_keys=True)


def grading_identity(config: Config, task: Task) -> dict[str, Any]:
    """Return the part of the identity that decides how a response is scored."""
    content: dict[str, Any] = {"train": task.train.sha256, "eval": [benchmark.sha256 for benchmark in task.benchmarks]}
    if any(entry.only for entry in config.task.objectives.values()):
        content["labels"] = [label_of(source) for source in config.data.train_sources]
    if any(entry.only for entry in config.task.rewards.values()):
        content["eval_labels"] = eval_labels(config)
    chosen = _without_bundles(config.task)
    return {
        "objectives": _rewards(chosen.objectives, task.rewards),
        "metrics": _rewards(chosen.metrics, task.metrics),
        "content": content,
    }


def method_identity(config: Config) -> dict[str, Any]:
    """Return the settings that the method reads and that differ from its own defaults."""
    method = config.method
    given = in_one_form(config.method_options)
    defaults = in_one_form(options_of(method.chosen))
    options = {name: value for name, value in given.items() if value != defaults.get(name)}

    # Of the built-in stages, only the online bounds read `quantile`.
    read_by_user = {name for stage in method.chosen.users_stages for name in options_for(stage)}
    if given.get("online_bounds") is False and "quantile" not in read_by_user:
        options.pop("quantile", None)

    other_keys = {"name", "convention", "gamma_schedule"} & method.keys_read
    return method.model_dump(include=other_keys, exclude_defaults=True) | method.changed_stages | options


def _settings(config: Config) -> dict[str, Any]:
    """Return the settings that differ from their defaults, so that adding a setting changes no existing id."""
    config = _canonical(config)
    settings = config.model_dump(exclude=NO_EFFECT | HANDLED_SEPARATELY, exclude_defaults=True)
    settings |= config.model.model_dump(exclude={"path", "revision"}, exclude_defaults=True)
    if config.trains:
        return settings | {"method": method_identity(config), "loss": _loss(config)}

    # Of the training settings, only the stop strings affect a run that just evaluates.
    train = {"steps": 0, **config.train.model_dump(include={"stop", "include_stop"}, exclude_defaults=True)}
    return {key: value for key, value in settings.items() if key not in TRAINING_ONLY} | {"train": train}


def _loss(config: Config) -> dict[str, Any]:
    """Return the loss settings that differ from the method's defaults.

    Those defaults are part of the method, so they do not count as a difference in conditions when methods are compared.
    """
    defaults = LossConfig(**config.method.chosen.loss)
    return {key: value for key, value in config.loss if value != getattr(defaults, key)}


def _rewards(chosen: Mapping[str, RewardConfig], rewards: Sequence[Reward]) -> dict[str, Any]:
    identities = {}
    for reward in rewards:
        settings = chosen[reward.name].model_dump(exclude_defaults=True)
        identities[reward.name] = settings | reward.identity()
    return identities


def _canonical(config: Config) -> Config:
    """Rewrite settings that mean the same in one form, so that they give the same id."""
    train = config.train
    if train.mini_batch == train.prompts_per_step:
        train = train.model_copy(update={"mini_batch": None})

    # Evaluation's token limit is left out if it is only the one that training implies.
    cap = config.eval.max_response_tokens or train.max_response_tokens
    is_implied = config.trains and cap == train.max_response_tokens
    evaluation = config.eval.model_copy(update={"max_response_tokens": None if is_implied else cap})
    if not config.data.eval:
        evaluation = EvalConfig()

    task = _without_bundles(config.task)
    if not task.has_turns:  # A sweep over `task.tools` may still set these.
        task = task.model_copy(update={key: TaskConfig.model_fields[key].default for key in BETWEEN_TURNS})
    return config.model_copy(update={"train": train, "eval": evaluation, "task": task})


def _without_bundles(task: TaskConfig) -> TaskConfig:
    """Leave out where a script's functions are stored. Or a new metric would rename the tools, and train again."""
    return task.with_code_names({key: without_bundle(name) for key, name in task.code_names.items()})
