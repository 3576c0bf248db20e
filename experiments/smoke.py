"""`scale=smoke`: an experiment's own data, rewards and method, in a run that takes minutes on a CPU."""

from omegaconf import DictConfig, OmegaConf

from samrpo.backends.models import EMBEDDED
from samrpo.config import ResourcesConfig
from samrpo.experiments.overrides import Given
from samrpo.experiments.shrink import reward_model_options, shrunk

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPS = {
    "train.steps": 2,
    "train.prompts_per_step": 2,
    "train.group_size": 4,
    "train.max_response_tokens": 64,
    "eval.samples": 2,
    "eval.max_response_tokens": 64,
}
FIXED: Given = {"train.mini_batch": None, "eval.limit": 2, "cluster.name": "local"}
RESOURCES = ResourcesConfig(cpus=16, hours=1.0)
"""For a smoke run that is sent to Slurm or verl after all."""
STAND_INS = {
    "Qwen2.5-7B-SafeRLHF-RM": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "Qwen2.5-7B-SafeRLHF-CM": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}
"""For GD2PO's 7B reward models. They score relevance and sentiment, which exercises the path and means nothing."""


def smoke_settings(settings: DictConfig, given: Given) -> Given:
    smoke = shrunk(settings, given, CAPS, RESOURCES) | FIXED
    if not given.keys() & {"model.path", "init_from"} and OmegaConf.select(settings, "model.path") != EMBEDDED:
        smoke |= {"model.path": MODEL, "model.revision": None, "init_from": None}
    for options in reward_model_options(settings):
        folder = str(OmegaConf.select(settings, f"{options}.model")).rpartition("/")[2]
        smoke |= {f"{options}.model": STAND_INS[folder]} if folder in STAND_INS else {}
    return smoke
