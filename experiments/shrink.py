"""What `scale=smoke` and `scale=one_gpu` share: an experiment is cut down, and moved to the local backend."""

from collections.abc import Iterator, Mapping

from omegaconf import DictConfig, OmegaConf

from samrpo.config import BackendConfig, ResourcesConfig
from samrpo.experiments.length import LENGTH_KEYS
from samrpo.experiments.overrides import Given
from samrpo.runs.labels import flatten


def shrunk(settings: DictConfig, given: Given, caps: Mapping[str, int], resources: ResourcesConfig) -> Given:
    """Return the settings that keep each key within its cap, and put the policy and reward models on one device."""
    values = {key: OmegaConf.select(settings, key) for key in caps}
    changes: Given = {key: min(value, caps[key]) for key, value in values.items() if isinstance(value, int)}
    if any(given.get(key) is not None for key in LENGTH_KEYS):
        changes.pop("train.steps", None)
    else:
        changes["train.epochs"] = None
    changes |= flatten({"backend": BackendConfig().model_dump(), "resources": resources.model_dump()})
    return changes | {"verl": {}} | {f"{options}.device": "auto" for options in reward_model_options(settings)}


def reward_model_options(settings: DictConfig) -> Iterator[str]:
    """Yield the key of each reward model's options."""
    for section in ("task.objectives", "task.metrics"):
        rewards = OmegaConf.select(settings, section)
        for name in rewards if isinstance(rewards, DictConfig) else ():
            if OmegaConf.select(settings, f"{section}.{name!s}.reward") == "reward_model":
                yield f"{section}.{name!s}.options"
