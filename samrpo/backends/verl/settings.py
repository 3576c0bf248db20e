"""A run's settings, in verl's words."""

import math
from importlib import util
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from verl.trainer.ppo.utils import need_critic, need_reference_policy
from verl.utils.config import validate_config
from verl.utils.device import get_device_name

from samrpo.backends.verl.checks import training_gpus
from samrpo.backends.verl.overrides import verl_defaults
from samrpo.backends.verl.trainer import NAME
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.runs.labels import flatten
from samrpo.sampling import Sampling
from samrpo.seeds import derive

AGGREGATIONS = {"sequence_mean": "seq-mean-token-mean", "token_mean": "token-mean"}
NO_DUAL_CLIP = 1e9
"""verl's cannot be turned off, but this is beyond its largest ratio, e^20. Infinity times an advantage of 0 is NaN."""


def verl_settings(config: Config, model: Path, longest_prompt: int, context: int | None, step: int) -> DictConfig:
    """verl's defaults, then ours, then the user's `verl.*`, passed through verl's own validation."""
    # vLLM's random stream cannot be checkpointed, so a resumed run takes a new one. Replicas add their rank.
    seed = derive(config.seed, "verl", step) % 2**30
    responses = [Sampling.for_evaluation(config).max_tokens] if config.data.eval else []
    longest_response = max(responses + [config.train.max_response_tokens] * config.trains)
    tokens_at_once = max(config.backend.micro_batch_tokens, longest_prompt + config.train.max_response_tokens)
    has_critic = step < config.train.steps and config.method.chosen.critic  # Evaluation needs none.
    ours = {
        "actor_rollout_ref": {
            "model": _model(model),
            "actor": _actor(config, seed, tokens_at_once),
            "ref": {"fsdp_config": {"seed": seed}},
            "rollout": _rollout(config, seed, min(longest_prompt + longest_response, context or math.inf)),
        },
        "algorithm": {"adv_estimator": "gae" if has_critic else NAME},
        "critic": _critic(config, model, seed, tokens_at_once) if has_critic else {"enable": False},
        "data": {
            "train_batch_size": config.train.prompts_per_step,
            "max_prompt_length": longest_prompt,
            "max_response_length": longest_response,
            "seed": seed,
        },
        "reward": {"num_workers": 0},
        "trainer": {
            "device": get_device_name(),
            "nnodes": config.resources.nodes,
            "n_gpus_per_node": training_gpus(config),
            "total_training_steps": config.train.steps,
            "project_name": "samrpo",
            "experiment_name": config.experiment,
            "logger": [],
            "v1": {"trainer_mode": NAME},
        },
        "transfer_queue": {
            "enable": True,
            "backend": {"SimpleStorage": {"num_data_storage_units": math.ceil(training_gpus(config) / 2)}},
        },
    }
    settings = verl_defaults()
    for key, value in (*flatten(ours), *flatten(config.verl)):
        OmegaConf.update(settings, key, value, force_add=True)
    OmegaConf.resolve(settings)
    try:
        validate_config(settings, need_reference_policy(settings), need_critic(settings))
    except Exception as error:
        raise UserError(f"verl refused the settings: {' '.join(str(error).split())}") from error
    return settings


def _model(folder: Path) -> dict[str, Any]:
    attention = "flash_attention_2" if util.find_spec("flash_attn") else "sdpa"
    return {
        "path": str(folder),
        "override_config": {"attn_implementation": attention},
        "external_lib": "samrpo.backends.verl.beside_trl",
    }


def _actor(config: Config, seed: int, tokens_at_once: int) -> dict[str, Any]:
    loss, optim = config.loss, config.optim
    max_grad_norm = optim.max_grad_norm or math.inf
    return {
        "strategy": "fsdp2",
        "fsdp_config": _fsdp(config, seed),
        "data_loader_seed": seed,
        "ppo_mini_batch_size": config.train.mini_batch or config.train.prompts_per_step,
        "use_dynamic_bsz": True,
        "ppo_max_token_len_per_gpu": tokens_at_once,
        "loss_agg_mode": AGGREGATIONS[loss.aggregation],
        "clip_ratio_low": loss.clip_low,
        "clip_ratio_high": loss.clip_high,
        "clip_ratio_c": loss.dual_clip or NO_DUAL_CLIP,
        "use_kl_loss": loss.kl > 0 and config.trains,
        "kl_loss_coef": loss.kl,
        "grad_clip": max_grad_norm,
        "optim": {
            "lr": optim.lr,
            "weight_decay": optim.weight_decay,
            "clip_grad": max_grad_norm,
            "total_training_steps": config.train.steps,
        },
        "checkpoint": {"save_contents": ["model", "optimizer", "extra", "hf_model"]},
    }


def _critic(config: Config, model: Path, seed: int, tokens_at_once: int) -> dict[str, Any]:
    """verl gives it the actor's mini-batch, epochs and loss aggregation."""
    return {
        "enable": True,
        "strategy": "fsdp2",
        "model": _model(model),
        "fsdp": _fsdp(config, seed),
        "data_loader_seed": seed,
        "ppo_infer_max_token_len_per_gpu": tokens_at_once,  # verl reads this one for the backward pass too.
        "optim": {"total_training_steps": config.train.steps},
    }


def _fsdp(config: Config, seed: int) -> dict[str, Any]:
    return {"seed": seed, "param_offload": config.backend.offload, "optimizer_offload": config.backend.offload}


def _rollout(config: Config, seed: int, longest_rollout: float) -> dict[str, Any]:
    return {
        "name": "vllm",
        "seed": seed,
        "max_model_len": longest_rollout,
        "n": config.train.group_size,
        "temperature": config.train.temperature,
        "tensor_model_parallel_size": config.backend.tensor_parallel,
        "gpu_memory_utilization": config.backend.rollout_memory,
    }
