"""verl's actor and critic workers, with patches to how they build, shard, train and save a model.

Importing this module patches verl and transformers. The actor and the critic share each rank's process.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from transformers import (
    MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING,
    AutoModelForTokenClassification,
    GenerationConfig,
)
from verl.single_controller.base.decorator import Dispatch, register
from verl.utils import fsdp_utils
from verl.utils import model as verl_models
from verl.utils.import_utils import import_external_libs
from verl.workers import engine_workers
from verl.workers.engine_workers import ActorRolloutRefWorker, TrainingWorker

import samrpo.backends.verl.attention  # noqa: F401 (registers it with transformers)
from samrpo.backends.verl.loss import actor_loss
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource


class ActorWorker(ActorRolloutRefWorker):
    """verl's actor, with control of its learning rate, its weights and what a save holds."""

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def current_lr(self) -> float:
        return float(self.actor.engine.optimizer.param_groups[0]["lr"])

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def use_lr_schedule(self, factor_after: Callable[[int], float], done: int) -> None:
        """Set the schedule and the place in it. verl has no linear decay, and would resume at a shorter run's rate."""
        scheduler = self.actor.engine.lr_scheduler
        scheduler.lr_lambdas = [factor_after] * len(scheduler.lr_lambdas)
        scheduler.last_epoch = done
        for group, lr in zip(scheduler.optimizer.param_groups, scheduler.base_lrs, strict=True):
            group["lr"] = lr * factor_after(done)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def load_weights(self, folder: str) -> None:
        """Read a saved model on the first rank, and give each rank its shards of the weights."""
        source = ModelSource(folder, trust_remote_code=self.config.model.trust_remote_code)
        is_first_rank = torch.distributed.get_rank() == 0
        weights = source.load_language_model().state_dict() if is_first_rank else {}
        options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
        with self.actor.engine.eval_mode():  # It brings offloaded weights to the GPU.
            set_model_state_dict(self.actor.engine.module, weights, options=options)

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def set_save_contents(self, contents: list[str]) -> None:
        self.actor.engine.checkpoint_manager.checkpoint_save_contents = contents


class CriticWorker(TrainingWorker):
    """verl's critic, built by `load_value_model` with a seeded value head."""

    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def reset(self) -> None:
        import_external_libs(self.model_config.external_lib)  # For a critic, verl does so only in the driver.
        verl_models.load_valuehead_model = load_value_model
        torch.manual_seed(self.engine_config.seed)  # For the value head. verl does so only under full_determinism.
        super().reset()


def check_has_value_head(architecture: Any) -> None:
    if type(architecture) not in MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING:
        raise UserError(
            f"A critic is the model with a token classification head, and transformers has none for "
            f"{architecture.model_type}. Choose another model, or a method without a critic."
        )


def load_value_model(local_path: str, torch_dtype: torch.dtype, model_config: Any, trust_remote_code: bool) -> Any:
    """Load the critic. verl's loader always asks for flash-attn, then for a value head that TRL no longer has."""
    return AutoModelForTokenClassification.from_pretrained(
        local_path, dtype=torch_dtype, config=model_config, trust_remote_code=trust_remote_code
    )


def modules_to_shard(model: Any, layer_classes: list[str]) -> list[Any]:
    """Return the modules for FSDP to shard separately, without the output layer if log-probabilities are fused.

    The fused kernel reads that layer's weight without calling the layer, so the weight has to stay with the root.
    """
    modules = _original_wrap_targets(model, layer_classes)
    is_fused = hasattr(model, "_verl_fused_kernels_backend")
    if is_fused:
        return [module for module in modules if module is not model.lm_head]
    return list(modules)


engine_workers.ppo_loss = actor_loss
# transformers reads generation settings that it refuses to write, such as a temperature without `do_sample`.
# So its check is turned off, or such a model could not be saved.
GenerationConfig.validate = lambda *_, **__: None  # type: ignore[method-assign]
_original_wrap_targets = fsdp_utils._select_fsdp2_wrap_targets
fsdp_utils._select_fsdp2_wrap_targets = modules_to_shard
