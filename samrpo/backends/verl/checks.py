"""Checks of a verl run's settings, made before it queues. Importing this module loads neither verl nor torch."""

from importlib import metadata, util

from samrpo.backends.verl.overrides import check_no_critic_overrides, check_overrides
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.runs.labels import flatten

VERL_VERSION = "0.9.1"
"""The exact version that is required, because our trainers override verl's private methods."""
QUEUE_VERSION = "0.1.11"
"""Exact too, because another TransferQueue could open a socket that queue_lock.py does not reach."""
QUEUE_STORAGE = "transfer_queue.backend.storage_backend"
NO_GRADIENTS = "needs each objective's own gradient, which verl does not give. Use backend=local."


def training_gpus(config: Config) -> int:
    """Return how many GPUs verl has on each node."""
    return config.resources.gpus - config.backend.reserved_gpus


def check_verl_installed() -> None:
    _check_version("verl", "verl", VERL_VERSION)
    _check_version("TransferQueue", "transfer_queue", QUEUE_VERSION)


def _check_version(package: str, module: str, required: str) -> None:
    found = metadata.version(package) if util.find_spec(module) else None
    if found != required:
        raise UserError(
            f"backend=verl needs {package} {required}, and this environment has {found or 'none'}. "
            "Build the one in environment.yml, or add scale=smoke for a small run without verl."
        )


def check_verl_run(config: Config) -> None:
    """Raise for a setting that verl cannot follow."""
    if training_gpus(config) < 1:
        raise UserError(
            f"resources.gpus={config.resources.gpus} with backend.reserved_gpus={config.backend.reserved_gpus} "
            "leaves verl no GPU."
        )
    _check_features(config)
    _check_layout(config)
    _check_verl_keys(config)


def _check_features(config: Config) -> None:
    """Raise for what only the local backend does."""
    if config.log.gradients_every and config.trains:
        raise UserError(f"log.gradients_every {NO_GRADIENTS}")
    if config.lora.rank and config.trains:
        raise UserError("lora.rank needs backend=local.")
    if config.backend.sampler == "builtin":
        raise UserError("backend.sampler=builtin needs backend=local. verl samples with vLLM.")


def _check_layout(config: Config) -> None:
    """Raise unless the nodes can be had, and the work divides evenly among their GPUs."""
    nodes = config.resources.nodes
    if nodes > 1 and config.cluster.name == "local":
        raise UserError(f"resources.nodes={nodes} needs cluster=slurm. On this machine alone, set it to 1.")

    gpus = training_gpus(config)
    if gpus % config.backend.tensor_parallel:
        raise UserError(
            f"backend.tensor_parallel={config.backend.tensor_parallel} must divide the {gpus} GPUs "
            "that verl has on each node."
        )

    ranks = gpus * nodes
    prompts = config.train.mini_batch or config.train.prompts_per_step
    rollouts = prompts * config.train.group_size
    if config.trains and rollouts % ranks:
        raise UserError(
            f"A mini-batch of {rollouts} rollouts cannot be shared equally among {ranks} GPUs. "
            "Change resources.gpus, train.mini_batch or train.group_size."
        )


def _check_verl_keys(config: Config) -> None:
    """Raise for a `verl.*` key that is unknown, would be ignored, or cannot work in this run."""
    check_overrides(config.verl)
    overrides = dict(flatten(config.verl))

    storage = overrides.get(QUEUE_STORAGE, "SimpleStorage")
    if config.resources.nodes > 1 and storage != "SimpleStorage":
        raise UserError(f"verl.{QUEUE_STORAGE}={storage} would serve batches to anyone on the network. Leave it out.")

    for key, size in overrides.items():
        if key.endswith("ulysses_sequence_parallel_size") and size != 1 and not util.find_spec("flash_attn"):
            raise UserError(f"verl.{key} needs flash-attn. Without it, each GPU would see only part of a rollout.")

    if config.trains and not config.method.chosen.critic:
        check_no_critic_overrides(config.verl, config.method.name)
