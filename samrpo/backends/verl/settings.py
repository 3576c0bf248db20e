"""Translate a run's config into verl's."""

import json
import math
from importlib import util
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from verl.trainer.ppo.utils import need_critic, need_reference_policy
from verl.utils.config import validate_config
from verl.utils.device import get_device_name

from samrpo.backends.footprint import VERL_MICRO_BATCH_TOKENS
from samrpo.backends.sampling import longest_response
from samrpo.backends.verl.attention import NAME as PACKED
from samrpo.backends.verl.checks import training_gpus
from samrpo.backends.verl.loss import CORRECTED_KL, KL
from samrpo.backends.verl.overrides import verl_defaults
from samrpo.backends.verl.trainer import NAME
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.runs.labels import flatten
from samrpo.secrets import reveal
from samrpo.seeds import derive

AGGREGATIONS = {
    "sequence_mean": "seq-mean-token-mean",
    "token_mean": "token-mean",
    "constant": "seq-mean-token-sum-norm",
}
FAST_ARCHITECTURES = {
    "gemma3_text",
    "llama",
    "mistral",
    "mixtral",
    "olmo2",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "smollm3",
}
"""The architectures for which the tests show that packed attention and fused log-probabilities change nothing."""
ATTENTION_LAYERS = ("full_attention", "sliding_attention", "chunked_attention")
# Bounds on each vLLM replica's `max_num_seqs`.
MIN_SEQUENCES = 256  # verl's default.
MAX_SEQUENCES = 1024  # vLLM's default for a large GPU.
NO_DUAL_CLIP = 1e9
"""A dual clip above verl's largest ratio, e^20, as verl cannot turn it off. Infinity would give NaN at advantage 0."""


def verl_settings(config: Config, model: Path, longest_prompt: int, context: int | None, step: int) -> DictConfig:
    """Return verl's defaults, overridden by ours and then by the user's `verl.*`, and validated by verl."""
    ours = _our_settings(config, model, longest_prompt, context, step)
    settings = verl_defaults()
    for overrides in (ours, reveal(config.verl)):
        for key, value in flatten(overrides):
            OmegaConf.update(settings, key, value, force_add=True)

    rollout = settings.actor_rollout_ref.rollout
    gpus_each = rollout.tensor_model_parallel_size * rollout.data_parallel_size * rollout.pipeline_model_parallel_size
    if gpus_each == 1:
        # vLLM's own choice for one GPU. verl's starts another process, which imports everything again.
        rollout.engine_kwargs.vllm = {"distributed_executor_backend": "uni", **rollout.engine_kwargs.vllm}

    OmegaConf.resolve(settings)
    try:
        validate_config(settings, need_reference_policy(settings), need_critic(settings))
    except Exception as error:
        one_line = " ".join(str(error).split())
        raise UserError(f"verl refused the settings: {one_line}") from error
    return settings


def _our_settings(config: Config, model: Path, longest_prompt: int, context: int | None, step: int) -> dict[str, Any]:
    # vLLM's random stream cannot be checkpointed, so a resumed run takes a new one.
    # Each replica adds its rank to this seed.
    seed = derive(config.seed, "verl", step) % 2**30
    response_tokens = longest_response(config)
    longest_rollout = min(longest_prompt + response_tokens, context or math.inf)
    micro_batch = config.backend.micro_batch_tokens or VERL_MICRO_BATCH_TOKENS
    micro_batch_tokens = max(micro_batch, longest_prompt + config.train.max_response_tokens)
    has_critic = step < config.train.steps and config.method.chosen.critic  # Evaluation needs none.
    cap = config.loss.importance_cap
    return {
        "actor_rollout_ref": {
            "model": _model(model, config) | {"use_fused_kernels": _can_fuse_logprobs(model, config)},
            "actor": _actor(config, seed, micro_batch_tokens),
            "ref": {"fsdp_config": {"seed": seed}},
            "rollout": _rollout(config, seed, longest_rollout),
        },
        "algorithm": {
            "adv_estimator": "gae" if has_critic else NAME,
            "rollout_correction": {"rollout_is": "token", "rollout_is_threshold": cap} if cap else {},
        },
        "critic": _critic(config, model, seed, micro_batch_tokens) if has_critic else {"enable": False},
        "data": {
            "train_batch_size": config.train.prompts_per_step,
            "max_prompt_length": longest_prompt,
            "max_response_length": response_tokens,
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


def _architecture(folder: Path) -> dict[str, Any]:
    """Return what the model's config.json holds."""
    file = folder / "config.json"
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def dropout_rates(folder: Path) -> dict[str, float]:
    """Return a model's dropout rates, by key. We turn them off, as dropout in updates would move every policy ratio."""
    return {key: rate for key, rate in _architecture(folder).items() if "drop" in key and isinstance(rate, float)}


def _can_fuse_logprobs(folder: Path, config: Config) -> bool:
    """Return whether this run can use verl's fused log-probabilities, which never hold a micro-batch's logits."""
    architecture = _architecture(folder)
    overrides = dict(flatten(config.verl))
    needs_logits = overrides.get("actor_rollout_ref.actor.calculate_sum_pi_squared")
    is_capped = architecture.get("final_logit_softcapping")
    return architecture.get("model_type") in FAST_ARCHITECTURES and not is_capped and not needs_logits


def _is_recurrent(language_model: dict[str, Any]) -> bool:
    """Return whether a layer is recurrent or convolutional, and so would carry one packed rollout into the next."""
    layer_types = language_model.get("layer_types") or ()
    has_other_layers = any(kind not in ATTENTION_LAYERS for kind in layer_types)
    has_convolutions = any("conv" in key for key in language_model)
    return has_other_layers or has_convolutions


def _model(folder: Path, config: Config) -> dict[str, Any]:
    architecture = _architecture(folder)
    language_model = architecture.get("text_config") or architecture
    if util.find_spec("flash_attn"):
        attention = "flash_attention_2"
    elif language_model.get("attn_logit_softcapping"):
        attention = "eager"  # SDPA ignores soft-capping.
    elif architecture.get("model_type") in FAST_ARCHITECTURES:
        attention = PACKED
    else:
        attention = "sdpa"
    return {
        "path": str(folder),
        "trust_remote_code": config.model.trust_remote_code,
        "override_config": {"attn_implementation": attention, **dict.fromkeys(dropout_rates(folder), 0.0)},
        "use_remove_padding": not _is_recurrent(language_model),
        "external_lib": "samrpo.backends.verl.beside_trl",
    }


def _actor(config: Config, seed: int, micro_batch_tokens: int) -> dict[str, Any]:
    loss = config.loss
    optim = config.optim
    max_grad_norm = optim.max_grad_norm or math.inf
    return {
        "strategy": "fsdp2",
        "fsdp_config": _fsdp(config, seed),
        "data_loader_seed": seed,
        "ppo_mini_batch_size": config.train.mini_batch or config.train.prompts_per_step,
        "use_dynamic_bsz": True,
        "ppo_max_token_len_per_gpu": micro_batch_tokens,
        "loss_agg_mode": AGGREGATIONS[loss.aggregation],
        "loss_scale_factor": config.train.max_response_tokens if loss.aggregation == "constant" else None,
        "policy_loss": {"loss_mode": "vanilla" if loss.type == "clip" else loss.type},
        "entropy_coeff": loss.entropy,
        "clip_ratio_low": loss.clip_low,
        "clip_ratio_high": loss.clip_high,
        "clip_ratio_c": loss.dual_clip or NO_DUAL_CLIP,
        "use_kl_loss": loss.kl > 0 and config.trains,
        "kl_loss_coef": loss.kl,
        "kl_loss_type": CORRECTED_KL if loss.kl_correction else KL,
        "grad_clip": max_grad_norm,
        "optim": {
            "lr": optim.lr,
            "betas": optim.betas,
            "lr_warmup_steps": optim.warmup(config.train.steps),
            "lr_scheduler_type": "cosine" if optim.schedule == "cosine" else "constant",  # See `use_lr_schedule`.
            "weight_decay": optim.weight_decay,
            "clip_grad": max_grad_norm,
            "total_training_steps": config.train.steps,
        },
        "checkpoint": {"save_contents": ["model", "optimizer", "extra", "hf_model"]},
    }


def _critic(config: Config, model: Path, seed: int, micro_batch_tokens: int) -> dict[str, Any]:
    """Return the critic's settings. verl copies the mini-batch, epochs and loss aggregation from the actor's."""
    return {
        "enable": True,
        "strategy": "fsdp2",
        "model": _model(model, config),
        "fsdp": _fsdp(config, seed),
        "data_loader_seed": seed,
        "ppo_infer_max_token_len_per_gpu": micro_batch_tokens,  # verl reads this one for the backward pass too.
        "optim": {"total_training_steps": config.train.steps},
    }


def _fsdp(config: Config, seed: int) -> dict[str, Any]:
    return {"seed": seed, "param_offload": config.backend.offload, "optimizer_offload": config.backend.offload}


def _rollout(config: Config, seed: int, longest_rollout: float) -> dict[str, Any]:
    replicas = max(1, training_gpus(config) * config.resources.nodes // config.backend.tensor_parallel)
    sequences = config.train.prompts_per_step * config.train.group_size // replicas
    return {
        "name": "vllm",
        "seed": seed,
        "max_model_len": longest_rollout,
        "n": config.train.group_size,
        "temperature": config.train.temperature,
        "top_p": config.train.top_p,
        "tensor_model_parallel_size": config.backend.tensor_parallel,
        "gpu_memory_utilization": config.backend.rollout_memory,
        "max_num_seqs": min(max(sequences, MIN_SEQUENCES), MAX_SEQUENCES),
    }
