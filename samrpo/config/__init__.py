"""The strict schema: every setting, its default, and the checks between settings.

A run's identity leaves out settings that are at their default, so a default here never changes.
"""

from samrpo.config.data import DataConfig, SourceConfig
from samrpo.config.goal import GoalConfig
from samrpo.config.machine import BackendConfig, ClusterConfig, ResourcesConfig
from samrpo.config.method import MethodConfig
from samrpo.config.run import Config
from samrpo.config.section import Section
from samrpo.config.task import ObjectiveConfig, RewardConfig, SandboxConfig, TaskConfig
from samrpo.config.training import EvalConfig, LogConfig, LoraConfig, LossConfig, ModelConfig, OptimConfig, TrainConfig
from samrpo.config.wandb import WandbConfig

__all__ = [
    "BackendConfig",
    "ClusterConfig",
    "Config",
    "DataConfig",
    "EvalConfig",
    "GoalConfig",
    "LogConfig",
    "LoraConfig",
    "LossConfig",
    "MethodConfig",
    "ModelConfig",
    "ObjectiveConfig",
    "OptimConfig",
    "ResourcesConfig",
    "RewardConfig",
    "SandboxConfig",
    "Section",
    "SourceConfig",
    "TaskConfig",
    "TrainConfig",
    "WandbConfig",
]
