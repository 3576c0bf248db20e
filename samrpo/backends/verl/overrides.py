"""Check users' `verl.*` keys. verl would silently ignore a mistyped key, and one whose job samrpo does."""

import copy
import dataclasses
import functools
from collections.abc import Collection, Mapping
from importlib import util
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf

from samrpo.errors import UserError, suggest
from samrpo.runs.labels import flatten

ROLLOUT = "actor_rollout_ref.rollout"
MICRO_BATCH_KEYS = ("micro_batch_size", "micro_batch_size_per_gpu", "max_token_len_per_gpu")
LORA_KEYS = ("lora", "lora_rank", "lora_adapter_path")
SET_ELSEWHERE = {
    "actor_rollout_ref.model.path": "model.path",
    "actor_rollout_ref.model.tokenizer_path": "model.path",
    "actor_rollout_ref.model.custom_chat_template": "model.path",
    f"{ROLLOUT}.n": "train.group_size",
    f"{ROLLOUT}.temperature": "train.temperature",
    f"{ROLLOUT}.prompt_length": "data.max_prompt_tokens",
    f"{ROLLOUT}.response_length": "train.max_response_tokens",
    f"{ROLLOUT}.val_kwargs": "the keys under eval",
    **dict.fromkeys((f"{ROLLOUT}.agent", f"{ROLLOUT}.multi_turn"), "task.tools, task.environment or task.max_turns"),
    "algorithm.adv_estimator": "method",
    "algorithm.norm_adv_by_std_in_grpo": "method",
    "algorithm.filter_groups": "method",
    "algorithm.use_kl_in_reward": "loss.kl",
    "critic.enable": "method",
    "critic.rollout_n": "train.group_size",
    "critic.grad_clip": "verl.critic.optim.clip_grad",
    "critic.ulysses_sequence_parallel_size": "verl.critic.fsdp.ulysses_sequence_parallel_size",
    # verl's critic always packs its micro-batches by tokens, and reads none of these.
    "critic.use_dynamic_bsz": "backend.micro_batch_tokens",
    **{f"critic.ppo_{key}": "backend.micro_batch_tokens" for key in MICRO_BATCH_KEYS},
    **{f"critic.forward_{key}": "backend.micro_batch_tokens" for key in MICRO_BATCH_KEYS},
    "data": "the keys under data and train",
    **dict.fromkeys(("reward", "reward_model", "custom_reward_function", "sandbox_fusion"), "task.objectives"),
    "trainer.nnodes": "resources.nodes",
    "trainer.n_gpus_per_node": "resources.gpus",
    "trainer.total_epochs": "train.epochs",
    "trainer.total_training_steps": "train.steps",
    "trainer.save_freq": "train.save_every or train.save_minutes",
    **dict.fromkeys(("trainer.test_freq", "trainer.val_before_train", "trainer.val_only"), "the keys under eval"),
    **dict.fromkeys(("trainer.rollout_data_dir", "trainer.validation_data_dir"), "the keys under log"),
    **dict.fromkeys(("trainer.default_local_dir", "trainer.resume_mode", "trainer.resume_from_path"), "results_dir"),
}
"""verl's keys that would have no effect, each with the setting to use in its place."""
UNSUPPORTED = {
    **dict.fromkeys(("model_engine", "trainer.v1", "trainer.use_v1", "skip"), "it runs verl's synchronous FSDP step"),
    **dict.fromkeys(
        (
            "actor_rollout_ref.actor.checkpoint",
            "critic.checkpoint",
            "trainer.max_actor_ckpt_to_keep",
            "trainer.max_critic_ckpt_to_keep",
            "trainer.default_hdfs_dir",
        ),
        "it keeps the newest checkpoint, whole, in the run's folder",
    ),
    **dict.fromkeys(
        (f"actor_rollout_ref.model.{key}" for key in LORA_KEYS),
        "verl would export the adapter's weights under names that transformers cannot load",
    ),
    **dict.fromkeys(
        (f"critic.model.{key}" for key in ("path", "hf_config_path", "tokenizer_path", *LORA_KEYS)),
        "the critic is a whole copy of the policy's starting model",
    ),
    "distillation": "it runs no teacher model",
}
"""verl's keys that are refused, each with the reason."""
NEED_CRITIC = ("critic", "algorithm.gamma", "algorithm.lam", "trainer.critic_warmup")
"""verl's keys that have an effect only with a critic."""
FREE_FORM = ("ray_kwargs.ray_init", f"{ROLLOUT}.engine_kwargs")
"""Sections that verl passes on to Ray and vLLM, and that may hold any key."""


def verl_defaults() -> DictConfig:
    """Return verl's default config, as a copy that the caller may change."""
    return copy.deepcopy(_composed_defaults())


@functools.cache
def _composed_defaults() -> DictConfig:
    """Compose it once: that takes half a second, and a launch checks each of its runs."""
    spec = util.find_spec("verl")
    assert spec and spec.origin
    with initialize_config_dir(str(Path(spec.origin).parent / "trainer/config"), version_base=None):
        return compose("ppo_trainer")


def check_overrides(overrides: Mapping[str, Any]) -> None:
    keys = dict(flatten(overrides))
    for key in keys:
        section = _section_of(key, SET_ELSEWHERE)
        if section:
            raise UserError(f"verl.{key} would have no effect. Set {SET_ELSEWHERE[section]} instead.")
        section = _section_of(key, UNSUPPORTED)
        if section:
            raise UserError(f"samrpo cannot honour verl.{key}: {UNSUPPORTED[section]}.")

    if keys and util.find_spec("verl"):
        defaults = OmegaConf.to_container(verl_defaults())
        for key in keys:
            _check_exists(key, defaults)


def check_no_critic_overrides(overrides: Mapping[str, Any], method: str) -> None:
    for key, _ in flatten(overrides):
        if _section_of(key, NEED_CRITIC):
            raise UserError(
                f"verl.{key} would have no effect, as method={method} has no critic. Leave it out, or set method=ppo."
            )


def _section_of(key: str, sections: Collection[str]) -> str | None:
    """Return the first of the sections that is this key, or holds it."""
    for section in sections:
        if key == section or key.startswith(f"{section}."):
            return section
    return None


def _check_exists(key: str, defaults: Any) -> None:
    """Follow the dotted key down through verl's defaults, and raise at a name that verl does not have."""
    if _section_of(key, FREE_FORM):
        return

    section = defaults
    for name in key.split("."):
        if not section or not isinstance(section, dict):  # Open to any key, as `override_config: {}` is.
            return
        known = set(section)
        if name not in known and "_target_" in section:  # verl's dataclasses have fields that its YAML lacks.
            known |= {field.name for field in dataclasses.fields(get_class(section["_target_"]))}
        if name not in known:
            hint = suggest(name, known - {"_target_"})
            raise UserError(f"verl has no key {key}. {hint}")
        section = section.get(name)
