"""verl's actor worker, whose saves can leave out the optimiser."""

from typing import Any

from transformers import GenerationConfig
from verl.single_controller.base.decorator import Dispatch, register
from verl.utils import fsdp_utils
from verl.workers.engine_workers import ActorRolloutRefWorker

import samrpo.backends.verl.attention  # noqa: F401 (registers it with transformers)


class ActorWorker(ActorRolloutRefWorker):
    @register(dispatch_mode=Dispatch.ONE_TO_ALL)
    def set_save_contents(self, contents: list[str]) -> None:
        self.actor.engine.checkpoint_manager.checkpoint_save_contents = contents


def modules_to_shard(model: Any, layer_classes: list[str]) -> list[Any]:
    """Leave the output layer with the root, where fused log-probabilities read its weight without calling it."""
    is_fused = hasattr(model, "_verl_fused_kernels_backend")
    return [module for module in _verls_choice(model, layer_classes) if not (is_fused and module is model.lm_head)]


# transformers reads generation settings that it refuses to write, such as a temperature without `do_sample`.
GenerationConfig.validate = lambda *_, **__: None  # type: ignore[method-assign]
_verls_choice, fsdp_utils._select_fsdp2_wrap_targets = fsdp_utils._select_fsdp2_wrap_targets, modules_to_shard
