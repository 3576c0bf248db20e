"""Checks of a verl run's settings, made before it queues. Imports neither verl nor torch."""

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
    resources, backend, train = config.resources, config.backend, config.train
    if training_gpus(config) < 1:
        raise UserError(
            f"resources.gpus={resources.gpus} with backend.reserved_gpus={backend.reserved_gpus} leaves verl no GPU."
        )
    if config.log.gradients_every and config.trains:
        raise UserError(f"log.gradients_every {NO_GRADIENTS}")
    if config.lora.rank and config.trains:
        raise UserError("lora.rank needs backend=local.")
    if backend.sampler == "builtin":
        raise UserError("backend.sampler=builtin needs backend=local. verl samples with vLLM.")
    if resources.nodes > 1 and config.cluster.name == "local":
        raise UserError(f"resources.nodes={resources.nodes} needs cluster=slurm. On this machine alone, set it to 1.")
    if training_gpus(config) % backend.tensor_parallel:
        raise UserError(
            f"backend.tensor_parallel={backend.tensor_parallel} must divide the {training_gpus(config)} GPUs "
            "that verl has on each node."
        )
    ranks, rollouts = (
        training_gpus(config) * resources.nodes,
        train.group_size * (train.mini_batch or train.prompts_per_step),
    )
    if config.trains and rollouts % ranks:
        raise UserError(
            f"A mini-batch of {rollouts} rollouts cannot be shared equally among {ranks} GPUs. "
            "Change resources.gpus, train.mini_batch or train.group_size."
        )
    check_overrides(config.verl)
    storage = dict(flatten(config.verl)).get(QUEUE_STORAGE, "SimpleStorage")
    if resources.nodes > 1 and storage != "SimpleStorage":
        raise UserError(f"verl.{QUEUE_STORAGE}={storage} would serve batches to anyone on the network. Leave it out.")
    for key, size in flatten(config.verl):
        if key.endswith("ulysses_sequence_parallel_size") and size != 1 and not util.find_spec("flash_attn"):
            raise UserError(f"verl.{key} needs flash-attn. Without it, each GPU would see only part of a rollout.")
    if config.trains and not config.method.chosen.critic:
        check_no_critic_overrides(config.verl, config.method.name)
