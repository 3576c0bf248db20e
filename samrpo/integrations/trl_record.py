"""Describe a TRL trainer as a run's record: its config, which people and reports read, and its identity."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from transformers import EarlyStoppingCallback

from samrpo.advantages import METHODS, Objective
from samrpo.advantages.methods import STAGES, find_method, options_of, with_stages
from samrpo.advantages.sa_mrpo import DEFAULT_GAMMA
from samrpo.config.method import MethodConfig
from samrpo.config.task import ObjectiveConfig
from samrpo.digest import digest, in_one_form
from samrpo.integrations.fingerprints import code_digest, data_digest, names_in
from samrpo.integrations.trl_evaluation import benchmarks_of
from samrpo.pretrained import ModelSource, folder_digest
from samrpo.runs.folder import TRL
from samrpo.secrets import masked
from samrpo.versions import current_versions

NO_EFFECT = (
    *("output_dir", "run_name", "project", "report_to", "trackio_", "push_to_hub", "hub_", "debug", "disable_tqdm"),
    *("log_", "logging_", "num_completions_to_print", "include_", "skip_memory_metrics"),
    *("save_", "enable_jit_checkpoint", "resume_from_checkpoint", "restore_callback_states", "do_"),
    *("per_device_eval_batch_size", "eval_accumulation_steps", "eval_do_concat", "eval_use_gather", "eval_on_start"),
    *("dataloader_num_workers", "dataloader_p", "ddp_", "local_rank", "use_cpu", "torch_empty_cache_steps"),
    *("gradient_checkpointing", "activation_checkpointing", "ds3_gather_for_generation"),
    *("vllm_server_", "vllm_group_port", "vllm_gpu_memory_utilization", "vllm_enable_sleep_mode"),
)
"""How the names begin of TRL's arguments that cannot change a result. Any other, such as a new one, counts."""
COUNTED_ELSEWHERE = ("seed", "data_seed", "reward_weights", "generation_batch_size", "multi_objective_aggregation")
LOADING_ONLY = ("token", "cache_dir", "device_map", "local_files_only", "proxies")
"""The keys of `model_init_kwargs` that are not stored."""
OF_THE_BASE_MODEL = ("base_model_name_or_path", "revision", "inference_mode", "peft_version", "auto_mapping")
"""The keys of a PEFT config that are no setting of its adapter."""
OWN_METHOD = "custom"
STEERING = {"reward_weights", "method_options", "param_groups"}
"""A callback whose code mentions one of these can change training, and so counts. One that only logs must not."""


def record_of(trainer: Any, rewards: Sequence[Any], start: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of run.json that is known before training. `start` is what the trainer started from."""
    arguments = _arguments(trainer)
    objectives = {objective.name: _objective_config(objective) for objective in trainer.objectives}
    benchmarks = benchmarks_of(trainer)
    method_options = _plain(_method_options(trainer))
    method = {"name": _method_name(trainer), "convention": trainer.convention}
    path = _model_path(trainer.model)
    peft = _peft_settings(trainer.model)
    hashes = {"tokenizer": _tokenizer_digest(trainer._tokenizer), **start}

    config = {
        "backend": {"name": TRL},
        "seed": trainer.args.seed,
        "gamma": trainer.method_options.get("gamma", DEFAULT_GAMMA),
        "method": MethodConfig(name="gdpo").model_dump() | method | _without(method_options, ["gamma"]),
        "model": {"path": path, "revision": (trainer.args.model_init_kwargs or {}).get("revision")},
        "init_from": None,
        "task": {"name": TRL, "objectives": {name: dict(entry) for name, entry in objectives.items()}, "metrics": {}},
        "data": {"train": _data_name(trainer.train_dataset), "eval": list(benchmarks)},
        "train": {"steps": None, "max_response_tokens": trainer.max_completion_length},
        "eval": {"samples": trainer.num_generations_eval, "max_response_tokens": None},
        "trl": arguments,
        "peft": peft,
        **hashes,
    }

    effective = {name: value for name, value in arguments.items() if not name.startswith(NO_EFFECT)}
    identity = {
        "backend": {"name": TRL},
        "seed": trainer.args.seed,
        "method": method | _method_changes(trainer, method_options),
        "model": _model_identity(path, config["model"]["revision"]),
        "objectives": _objective_identities(objectives, rewards),
        "toolkit": {"fingerprint": code_digest(toolkit_of(trainer), "a tool, a callback or the environment")},
        "content": {
            "train": data_digest(trainer.train_dataset, in_order=not trainer.shuffle_dataset),
            "eval": [data_digest(data, in_order=True) for data in benchmarks.values()],
        },
        "trl": in_one_form(_without(effective, COUNTED_ELSEWHERE)),
        "peft": in_one_form(peft),
        **hashes,
    }
    return {
        "config": _plain(config),
        "method_options": method_options,
        "identity": _plain(identity),
        "versions": current_versions([]),
    }


def toolkit_of(trainer: Any) -> list[Any]:
    """Return the code, other than rewards and the method, that the user may have given the trainer."""
    steering = [callback for callback in trainer.callback_handler.callbacks if names_in(callback) & STEERING]
    return [type(trainer), trainer._standalone_tools, trainer.environment_factories, trainer.rollout_func, *steering]


def model_provenance(trainer: Any, record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model's path, with its folder's hash or else its commit on the hub."""
    commit = getattr(trainer.model.config, "_commit_hash", None)
    return {"path": record["config"]["model"]["path"], "revision": record["identity"]["model"].get("sha256", commit)}


def _arguments(trainer: Any) -> dict[str, Any]:
    """Return TRL's arguments without their secrets, and what else decides how it trains."""
    arguments = _without(trainer.args.to_dict(), ["hub_token"])
    arguments["model_init_kwargs"] = _without(arguments["model_init_kwargs"] or {}, LOADING_ONLY)
    arguments["processes"] = trainer.accelerator.num_processes
    if arguments["steps_per_generation"] == arguments["gradient_accumulation_steps"]:
        arguments["steps_per_generation"] = None  # As it was given, so that a label names only the other.
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, EarlyStoppingCallback):
            arguments |= callback.state()["args"]
    return dict(masked(_plain(arguments)))


def _objective_config(objective: Objective) -> ObjectiveConfig:
    return ObjectiveConfig(
        reward=f"python.{objective.name}",  # So that no report takes it for a built-in reward of that name.
        weight=float(f"{objective.weight:.7g}"),  # In TRL's float32, 0.3 is 0.30000001.
        low=None if objective.low is None else float(objective.low),
        high=None if objective.high is None else float(objective.high),
        parts=list(objective.parts) or None,
    )


def _objective_identities(objectives: Mapping[str, ObjectiveConfig], rewards: Sequence[Any]) -> dict[str, Any]:
    identities = {}
    for (name, entry), reward in zip(objectives.items(), rewards, strict=True):
        fingerprint = code_digest(reward, f"the reward {name}")
        identities[name] = entry.model_dump(exclude_defaults=True) | {"fingerprint": fingerprint}
    return identities


def _method_name(trainer: Any) -> str:
    if isinstance(trainer.method, str):
        return trainer.method
    return next((name for name, method in METHODS.items() if method == trainer.method), OWN_METHOD)


def _method_options(trainer: Any) -> dict[str, Any]:
    """Return each option that the method reads, and each stage that was changed."""
    given = trainer.method_options
    options = {name: given.get(name, default) for name, default in options_of(trainer.estimator.method).items()}
    named = find_method(trainer.method)
    for stage in STAGES:
        if with_stages(named, {stage: given.get(stage)}) != named:
            options[stage] = given[stage]
    return options


def _method_changes(trainer: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are not at their defaults and, for a user's method, a hash of its code."""
    defaults = in_one_form(_plain(options_of(trainer.estimator.method)))
    changes = {name: value for name, value in in_one_form(options).items() if (name, value) not in defaults.items()}
    if _method_name(trainer) not in METHODS:
        changes["fingerprint"] = code_digest(find_method(trainer.method), "the method")
    return changes


def _model_path(model: Any) -> str:
    """Return the model's absolute folder or its hub id. One that was built in memory goes by its type."""
    path = model.config.name_or_path
    if not path:
        return str(model.config.model_type)
    return str(Path(path).resolve()) if Path(path).is_dir() else str(path)


def _model_identity(path: str, revision: str | None) -> Mapping[str, Any]:
    if not Path(path, "config.json").is_file():  # Its folder may be gone, now that it is loaded.
        return {"hub": path, "revision": revision}
    folder_digest.cache_clear()  # A notebook may have saved another model there.
    return ModelSource(path).fingerprint()


def _peft_settings(model: Any) -> dict[str, Any]:
    """Return the adapter's kind, and the settings that are not at their defaults. Empty without an adapter."""
    config = getattr(model, "active_peft_config", None)
    if config is None:
        return {}
    defaults = asdict(type(config)())
    changed = {name: value for name, value in asdict(config).items() if value != defaults[name]}
    return dict(_plain({"peft_type": config.peft_type} | _without(changed, OF_THE_BASE_MODEL)))


def _tokenizer_digest(tokenizer: Any) -> str:
    return digest([tokenizer.chat_template, tokenizer.eos_token, len(tokenizer)], length=6)


def _data_name(data: Any) -> str:
    """Return a name such as `gsm8k[7473]`, with the number of rows if that is known."""
    name = data.info.dataset_name or "rows"
    return f"{name}[{len(data)}]" if hasattr(data, "__len__") else str(name)


def _without(settings: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}


def _plain(settings: Any) -> Any:
    """Return the settings as JSON would give them back."""
    return json.loads(json.dumps(settings, default=_as_json))


def _as_json(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if hasattr(value, "tolist"):
        return value.tolist()
    return code_digest(value, "a setting") if callable(value) else str(value)
