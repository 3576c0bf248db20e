"""Shrink an experiment, keeping its data, rewards and method, and move it to the local backend.

`scale=smoke` takes minutes on a CPU. `scale=one_gpu` uses a small model, and is sized for one 80 GB GPU to finish a
paper's table overnight.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from omegaconf import DictConfig, OmegaConf

from samrpo.backends.models import EMBEDDED
from samrpo.config import BackendConfig, ResourcesConfig
from samrpo.experiments.settings.length import LENGTH_KEYS
from samrpo.experiments.settings.overrides import Given
from samrpo.rewards.builtin import model_needed_by
from samrpo.rewards.needed_model import NeededModel
from samrpo.runs.labels import flatten

# scale=smoke

SMOKE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOKE_CAPS = {
    "train.steps": 2,
    "train.prompts_per_step": 2,
    "train.group_size": 4,
    "train.max_response_tokens": 64,
    "eval.samples": 2,
    "eval.max_response_tokens": 64,
}
SMOKE_FIXED: Given = {"train.mini_batch": None, "eval.limit": 2, "cluster.name": "local"}
SMOKE_RESOURCES = ResourcesConfig(cpus=16, hours=1.0)
"""Used only if the command line sends a smoke run to Slurm or verl."""
SMOKE_REWARD_MODELS = {
    "Qwen2.5-7B-SafeRLHF-RM": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "Qwen2.5-7B-SafeRLHF-CM": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}
"""Small replacements for GD2PO's 7B reward models. They score relevance and sentiment, so they only test the code."""


def smoke_settings(settings: DictConfig, given: Given) -> Given:
    """Return the settings that `scale=smoke` changes."""
    smoke = _shrink(settings, given, SMOKE_CAPS, SMOKE_RESOURCES) | SMOKE_FIXED
    if not _chooses_a_model(given) and OmegaConf.select(settings, "model.path") not in EMBEDDED:
        smoke |= {"model.path": SMOKE_MODEL, "model.revision": None, "init_from": None}
    for options_key, model in _needed_models(settings).items():
        key = f"{options_key}.{model.path_option}"
        _, _, name = str(OmegaConf.select(settings, key)).rpartition("/")
        if name in SMOKE_REWARD_MODELS:
            smoke[key] = SMOKE_REWARD_MODELS[name]
    return smoke


# scale=one_gpu


class Size(NamedTuple):
    steps: int = 50
    prompts_per_step: int = 32
    response_tokens: int = 1024


ONE_GPU_SIZES = {
    "adaptive": Size(steps=30, response_tokens=4096),  # A reasoning model seldom finishes in fewer.
    "tools": Size(steps=20, prompts_per_step=64),
    "tools_2obj": Size(steps=20, prompts_per_step=64),
    "safety": Size(steps=40, prompts_per_step=64),
}
"""The size for each task. A step is 256 rollouts, and a task whose table has more runs gets fewer steps in each."""
ONE_GPU_MODELS = {
    "Qwen/Qwen2.5-3B-Instruct": "Qwen/Qwen2.5-1.5B-Instruct",
    "Qwen/Qwen2.5-7B-Instruct": "Qwen/Qwen2.5-1.5B-Instruct",
    "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B": "deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B",
}
BESIDE_REWARD_MODELS = {"Qwen/Qwen2.5-1.5B-Instruct": "Qwen/Qwen2.5-0.5B-Instruct"}
"""A still smaller policy, as GD2PO's two reward models take 28 GB of the same GPU."""
MINI_BATCHES = 4
EVAL_SAMPLES = 4
RESPONSES_PER_BENCHMARK = 400
ONE_GPU_RESOURCES = ResourcesConfig(cpus=16, memory_gb=96, hours=12.0)


def one_gpu_settings(settings: DictConfig, given: Given) -> Given:
    """Return the settings that `scale=one_gpu` changes."""
    size = ONE_GPU_SIZES.get(str(OmegaConf.select(settings, "task.name")), Size())
    caps = {
        "train.steps": size.steps,
        "train.prompts_per_step": size.prompts_per_step,
        "train.mini_batch": size.prompts_per_step // MINI_BATCHES,
        "train.max_response_tokens": size.response_tokens,
        "eval.max_response_tokens": size.response_tokens,
        "eval.samples": EVAL_SAMPLES,
    }
    changes = _shrink(settings, given, caps, ONE_GPU_RESOURCES)

    # A mini-batch must divide the batch, which the user may have set.
    prompts = given.get("train.prompts_per_step", changes.get("train.prompts_per_step"))
    if isinstance(prompts, int) and "train.mini_batch" in changes:
        changes["train.mini_batch"] = math.gcd(prompts, changes["train.mini_batch"])
    if OmegaConf.select(settings, "eval.limit") is None:
        changes["eval.limit"] = RESPONSES_PER_BENCHMARK // max(1, changes.get("eval.samples", 1))

    model = ONE_GPU_MODELS.get(str(OmegaConf.select(settings, "model.path")))
    if model and not _chooses_a_model(given):
        if _needed_models(settings):
            model = BESIDE_REWARD_MODELS.get(model, model)
        changes |= {"model.path": model, "model.revision": None}
    return changes


# Both scales


def _chooses_a_model(given: Given) -> bool:
    return "model.path" in given or "init_from" in given


def _shrink(settings: DictConfig, given: Given, caps: Mapping[str, int], resources: ResourcesConfig) -> Given:
    """Return the settings that keep each key within its cap, and put the policy and reward models on one device."""
    changes: Given = {}
    for key, cap in caps.items():
        value = OmegaConf.select(settings, key)
        if isinstance(value, int):
            changes[key] = min(value, cap)

    has_own_length = any(given.get(key) is not None for key in LENGTH_KEYS)
    if has_own_length:
        changes.pop("train.steps", None)
    else:
        changes["train.epochs"] = None

    changes |= flatten({"backend": BackendConfig().model_dump(), "resources": resources.model_dump()})
    changes |= {"verl": {}, "train.keep_steps": []}
    for options_key, model in _needed_models(settings).items():
        changes[f"{options_key}.{model.device_option}"] = "auto"
    return changes


def _needed_models(settings: DictConfig) -> dict[str, NeededModel]:
    """Return the models that the rewards need, by the key of each reward's options."""
    models = {}
    for section in ("task.objectives", "task.metrics"):
        rewards = OmegaConf.select(settings, section)
        if not isinstance(rewards, DictConfig):
            continue
        for name in rewards:
            model = model_needed_by(OmegaConf.select(settings, f"{section}.{name!s}.reward"))
            if model:
                models[f"{section}.{name!s}.options"] = model
    return models
