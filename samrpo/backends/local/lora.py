"""LoRA, through peft: the model's own weights are frozen, and small adapters learn."""

import copy
import logging
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import peft
import torch
from peft.tuners.lora import LoraLayer
from peft.utils import SAFETENSORS_WEIGHTS_NAME
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel

from samrpo.backends.local.saving import save_in_float32
from samrpo.backends.model_files import ADAPTER_FILE
from samrpo.config import Config, LoraConfig
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.seeds import derive

log = logging.getLogger(__name__)

NO_ADAPTER_ON_OUT_PROJ = {"falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h"}
"""Mamba's kernels read that layer's weight without calling it, so peft refuses to adapt it."""


class Adapters:
    def __init__(
        self, model: PreTrainedModel, source: ModelSource, config: Config, checkpoint: Path | None = None
    ) -> None:
        """Add adapters to `model`, which was loaded from `source`. Load them from the checkpoint if there is one."""
        self._model = model
        self._source = source
        not_copied = {id(weight): weight for weight in model.parameters()}  # deepcopy reuses what its memo holds.
        self.base_model: PreTrainedModel = copy.deepcopy(model, memo=not_copied)
        """The model without adapters. It shares the frozen weights, so it takes no more memory."""
        saved = _read(checkpoint) if checkpoint else {}
        _add_adapters(model, config, saved)
        model.load_state_dict(saved, strict=False)
        self._log_targets()

    def load(self, checkpoint: Path | None) -> None:
        """Load a checkpoint's adapters. For None, zero them, which leaves the starting model."""
        if checkpoint:
            self._model.load_state_dict(_read(checkpoint), strict=False)
            return
        for weight in self._trained().values():
            weight.data.zero_()

    def merged(self, base: PreTrainedModel | None = None) -> Iterator[tuple[str, Tensor]]:
        """Yield the starting model's weights one at a time, each adapted one in float32 with its adapter added.

        They are taken from `base`, if that is given: a copy that has not been rounded to bfloat16.
        """
        layers = self._layers()
        frozen = self.base_model.state_dict(keep_vars=True)  # The parameters themselves, which are `layers`' keys.
        for name, weight in (base or self.base_model).state_dict().items():
            layer = layers.get(frozen[name])
            if layer:
                yield name, weight + layer.get_delta_weight("default").to(weight.device, torch.float32)
            else:
                yield name, weight

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        """Save the adapters, and an ordinary float32 model that has them merged in."""
        torch.save({name: weight.detach().cpu() for name, weight in self._trained().items()}, folder / ADAPTER_FILE)

        base = self._source.load_language_model(dtype="auto")
        tied = _tied_names(base)
        weights = ((name, weight) for name, weight in self.merged(base) if name not in tied)
        save_in_float32(base, weights, folder)

    def _trained(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self._model.named_parameters() if weight.requires_grad}

    def _layers(self) -> dict[Tensor, Any]:
        """Map each adapted weight to its layer."""
        return {_adapted_weight(layer): layer for layer in self._model.modules() if isinstance(layer, LoraLayer)}

    def _log_targets(self) -> None:
        """Log the kinds of matrix that are adapted and frozen, such as `self_attn.q_proj`."""
        layers = self._layers()
        adapted = set()
        frozen = set()
        for name, weight in self.base_model.named_parameters():
            if weight.ndim <= 1:
                continue
            path = name.removesuffix(".weight").split(".")
            kind = ".".join(path[-2:])
            if weight in layers:
                adapted.add(kind)
            else:
                frozen.add(kind)
        log.info("LoRA adapts %s; frozen: %s", ", ".join(sorted(adapted)), ", ".join(sorted(frozen)))


def save_for_peft(
    checkpoint: ModelSource, lora: LoraConfig, target: Path, base_id: str | None, commit: str | None
) -> None:
    """Save a checkpoint's adapters in PEFT's layout, naming the hub model that they go on, if there is one."""
    saved = _read(checkpoint.as_folder())
    model = checkpoint.load_language_model(dtype="auto")  # Only for its layers, so its weights stay on the disk.
    settings = _peft_settings(model, lora, saved)
    settings.task_type = peft.TaskType.CAUSAL_LM
    adapted = peft.get_peft_model(model, settings)  # It fills in the settings, with the layers that it finds.
    model.load_state_dict(saved, strict=False)

    settings.base_model_name_or_path = base_id
    settings.revision = commit
    settings.inference_mode = True
    for key, value in vars(settings).items():
        if isinstance(value, set):  # Its order would differ from one process to the next.
            setattr(settings, key, sorted(value))
    settings.save_pretrained(str(target))
    weights = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    save_file(weights, target / SAFETENSORS_WEIGHTS_NAME, metadata={"format": "pt"})


def _adapted_weight(layer: Any) -> Tensor:
    """Return the frozen weight under a LoRA layer. peft adapts stacked experts and routers through a `ParamWrapper`."""
    weight: Tensor = layer.get_param() if hasattr(layer, "get_param") else layer.get_base_layer().weight
    return weight


def _tied_names(model: PreTrainedModel) -> set[str]:
    """Return the further names of each weight that has several, such as that of a tied output layer."""
    first_names = {name for name, _ in model.named_parameters()}
    return {name for name, _ in model.named_parameters(remove_duplicate=False) if name not in first_names}


def _read(checkpoint: Path) -> dict[str, Tensor]:
    return dict(torch.load(checkpoint / ADAPTER_FILE, map_location="cpu", weights_only=True))


def _peft_settings(model: PreTrainedModel, lora: LoraConfig, saved: Collection[str]) -> peft.LoraConfig:
    """Return peft's settings. `saved` names the weights of any checkpoint, whose experts may have been frozen."""
    assert lora.rank
    with_experts = not saved or any(".experts." in name for name in saved)
    targets: Any = {"target_modules": lora.modules} if lora.modules else _all_linear(model, with_experts)
    return peft.LoraConfig(r=lora.rank, lora_alpha=lora.alpha or lora.rank, **targets)


def _add_adapters(model: PreTrainedModel, config: Config, saved: Collection[str]) -> None:
    """Freeze the model, and give it new adapters in float32."""
    lora = config.lora
    settings = _peft_settings(model, lora, saved)
    torch.manual_seed(derive(config.seed, "lora"))
    try:
        peft.LoraModel(model, {"default": settings}, "default").eval()
    except ValueError as error:
        raise UserError(f"lora.modules={lora.modules} does not fit {type(model).__name__}: {error}") from error
    if hasattr(model.get_output_embeddings(), "base_layer") or hasattr(model.get_input_embeddings(), "base_layer"):
        raise UserError("lora.modules cannot name the embeddings or the output layer, which may share weights.")
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()  # peft gave it the frozen weights' precision.


def _all_linear(model: PreTrainedModel, with_experts: bool) -> dict[str, Any]:
    """Return peft's settings for every linear layer that it can adapt, and for experts: stacked parameters."""
    experts = [name for name, weight in model.named_parameters() if ".experts." in name and weight.ndim == 3]
    targets: dict[str, Any] = {"target_modules": "all-linear"}
    if experts and with_experts:
        targets["target_parameters"] = experts
    if model.config.model_type in NO_ADAPTER_ON_OUT_PROJ:
        targets["exclude_modules"] = ["out_proj"]
    if any(name.endswith("gate.e_score_correction_bias") for name in model.state_dict()):
        # "all-linear" takes in the router, and peft's wrapper would hide this bias from the layer that reads it.
        linear = {name for name, layer in model.base_model.named_modules() if isinstance(layer, torch.nn.Linear)}
        targets["target_modules"] = sorted({name.rpartition(".")[2] for name in linear})
    return targets
