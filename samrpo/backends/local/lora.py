"""LoRA, through peft: the model's own weights are frozen, and small adapters learn."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, LoraModel
from peft.tuners.lora import LoraLayer
from torch import Tensor
from transformers import AutoModelForCausalLM, PreTrainedModel

from samrpo.backends.local.precision import cast_frozen_weights, has_bfloat16
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.seeds import derive

ADAPTER_FILE = "adapter.pt"


class Adapters:
    def __init__(self, model: PreTrainedModel, source: ModelSource, config: Config) -> None:
        """Adds them to `model`, which was loaded from `source`."""
        self._model, self._source, self._config = model, source, config
        self.without: PreTrainedModel = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
        """The starting model, on the very same tensors."""
        self._add_to(model)
        if has_bfloat16(model.device):
            cast_frozen_weights(model)

    def merged(self) -> Iterator[tuple[str, Tensor]]:
        """The starting model's weights with the adapters added in, made one at a time."""
        adapted: list[Any] = [layer for layer in self._model.modules() if isinstance(layer, LoraLayer)]
        layers = {layer.get_base_layer().weight: layer for layer in adapted}
        for name, weight in self.without.state_dict(keep_vars=True).items():
            yield name, weight + layers[weight].get_delta_weight("default") if weight in layers else weight

    def restore(self, checkpoint: Path) -> None:
        weights = torch.load(checkpoint / ADAPTER_FILE, map_location="cpu", weights_only=True)
        self._model.load_state_dict(weights, strict=False)

    def save(self, folder: Path) -> None:
        """The adapters, and an ordinary model that has them merged in, in float32."""
        weights = {
            name: weight.detach().cpu() for name, weight in self._model.named_parameters() if weight.requires_grad
        }
        torch.save(weights, folder / ADAPTER_FILE)
        model = self._source.load_weights(AutoModelForCausalLM, dtype=torch.float32)
        adapted = self._add_to(model)
        model.load_state_dict(weights, strict=False)
        adapted.merge_and_unload()
        model.save_pretrained(folder)

    def _add_to(self, model: PreTrainedModel) -> LoraModel:
        lora = self._config.lora
        assert lora.rank
        settings = LoraConfig(
            r=lora.rank, lora_alpha=lora.alpha or lora.rank, target_modules=lora.modules or "all-linear"
        )
        torch.manual_seed(derive(self._config.seed, "lora"))
        try:
            adapted = LoraModel(model, {"default": settings}, "default")
        except ValueError as error:
            raise UserError(f"lora.modules={lora.modules} does not fit {type(model).__name__}: {error}") from error
        if hasattr(model.get_output_embeddings(), "base_layer") or hasattr(model.get_input_embeddings(), "base_layer"):
            raise UserError("lora.modules cannot name the embeddings or the output layer, which may share weights.")
        return adapted.eval()
