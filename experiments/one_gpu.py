"""`scale=one_gpu`: a paper's experiment with a small model, cut so that one 80 GB GPU finishes its table overnight."""

import math
from typing import NamedTuple

from omegaconf import DictConfig, OmegaConf

from samrpo.config import Config, ResourcesConfig
from samrpo.evaluation import is_evaluation_step
from samrpo.experiments.overrides import Given, touches
from samrpo.experiments.shrink import reward_model_options, shrunk
from samrpo.rewards.builtin import BUILTIN
from samrpo.sampling import Sampling


class Size(NamedTuple):
    steps: int = 50
    prompts_per_step: int = 32
    response_tokens: int = 1024


SIZES = {
    "adaptive": Size(steps=30, response_tokens=4096),  # A reasoning model seldom finishes in fewer.
    "tools": Size(steps=20, prompts_per_step=64),
    "tools_2obj": Size(steps=20, prompts_per_step=64),
    "safety": Size(steps=40, prompts_per_step=64),
}
"""By task. A step is 256 rollouts, and a table with more runs has fewer steps in each."""
MODELS = {
    "Qwen/Qwen2.5-3B-Instruct": "Qwen/Qwen2.5-1.5B-Instruct",
    "Qwen/Qwen2.5-7B-Instruct": "Qwen/Qwen2.5-1.5B-Instruct",
    "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B": "deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B",
}
BESIDE_REWARD_MODELS = {"Qwen/Qwen2.5-1.5B-Instruct": "Qwen/Qwen2.5-0.5B-Instruct"}
"""GD2PO's two take 28 GB of the same GPU."""
MINI_BATCHES = 4
EVAL_SAMPLES = 4
RESPONSES_PER_BENCHMARK = 400
NIGHT_HOURS = 12.0
RESOURCES = ResourcesConfig(cpus=16, memory_gb=96, hours=NIGHT_HOURS)

# Tokens a second, from one trial on an H200 with a 3B model and no vLLM. The other two figures are guesses.
SAMPLING_RATE, UPDATE_RATE = 2980, 14_380
SLOW_SCORING_SECONDS = 0.2
START_AND_SAVE_SECONDS = 900


def one_gpu_settings(settings: DictConfig, given: Given) -> Given:
    size = SIZES.get(str(OmegaConf.select(settings, "task.name")), Size())
    caps = {
        "train.steps": size.steps,
        "train.prompts_per_step": size.prompts_per_step,
        "train.mini_batch": size.prompts_per_step // MINI_BATCHES,
        "train.max_response_tokens": size.response_tokens,
        "eval.max_response_tokens": size.response_tokens,
        "eval.samples": EVAL_SAMPLES,
    }
    changes = shrunk(settings, given, caps, RESOURCES)
    prompts = given.get("train.prompts_per_step", changes.get("train.prompts_per_step"))
    if isinstance(prompts, int) and "train.mini_batch" in changes:
        changes["train.mini_batch"] = math.gcd(prompts, changes["train.mini_batch"])
    if OmegaConf.select(settings, "eval.limit") is None:
        changes["eval.limit"] = RESPONSES_PER_BENCHMARK // max(1, changes.get("eval.samples", 1))
    model = MODELS.get(str(OmegaConf.select(settings, "model.path")))
    if model and not given.keys() & {"model.path", "init_from"}:
        model = BESIDE_REWARD_MODELS.get(model, model) if any(reward_model_options(settings)) else model
        changes |= {"model.path": model, "model.revision": None}
    return changes


def with_estimated_hours(config: Config, given: Given) -> Config:
    """Set `resources.hours` to a one-GPU run's estimated time. It stays a night where that depends on the data."""
    is_sized = config.train.epochs is None and config.eval.limit is not None
    if config.scale != "one_gpu" or touches("resources.hours", given) or not is_sized:
        return config
    hours = math.ceil(_seconds(config) / 360) / 10
    return config.model_copy(update={"resources": config.resources.model_copy(update={"hours": hours})})


def _seconds(config: Config) -> float:
    """Estimate a run's time, as if every response reached its cap and every benchmark filled `eval.limit`."""
    train, evaluation = config.train, Sampling.for_evaluation(config)
    rewards = {entry.reward for entry in config.task.objectives.values()}
    is_slow = "reward_model" in rewards or any(BUILTIN[name].runs_code for name in rewards & BUILTIN.keys())
    scoring = SLOW_SCORING_SECONDS if is_slow else 0
    rollouts = train.steps * train.prompts_per_step * train.group_size
    evaluations = sum(is_evaluation_step(config, step) for step in range(train.steps + 1))
    samples = evaluations * len(config.data.eval) * (config.eval.limit or 0) * evaluation.n
    return (
        START_AND_SAVE_SECONDS
        + rollouts * (train.max_response_tokens * (1 / SAMPLING_RATE + 1 / UPDATE_RATE) + scoring)
        + samples * (evaluation.max_tokens / SAMPLING_RATE + scoring)
    )
