"""A causal language model, with its tokenizer and the fast paths that it takes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from samrpo.backends.chat import ChatFormat, end_ids, load_tokenizer
from samrpo.backends.local import precision
from samrpo.backends.local.fast_paths import speed_up
from samrpo.backends.local.logprobs import response_logprobs
from samrpo.backends.local.paths import PLAIN, FastPaths
from samrpo.backends.local.saving import save_model
from samrpo.config.section import as_list
from samrpo.pretrained import ModelSource
from samrpo.records import Rollout


@dataclass(frozen=True)
class Policy:
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    paths: FastPaths = PLAIN

    @classmethod
    def load(cls, source: ModelSource, device: torch.device, frozen: bool = False) -> Self:
        """Load a model in float32 or, if it is frozen and the device has bfloat16, straight into that."""
        if frozen and precision.has_bfloat16(device):
            model = source.load_language_model(dtype="auto")
            precision.freeze_in_bfloat16(model, device)
        else:
            model = source.load_language_model()
        model.to(device)
        model.eval()  # Dropout stays off, or the policy would differ from itself in the importance ratio.
        return cls(model, load_tokenizer(source)).sped_up()

    def sped_up(self) -> Self:
        """Return this policy with the fast paths that its model passes. The model's attention is changed in place."""
        with precision.computing_in_float32(self.model):
            return replace(self, paths=speed_up(self.model))

    def logprobs(self, rollouts: Sequence[Rollout], temperature: float, with_entropy: bool = False) -> Tensor:
        """Return `response_logprobs`, on this policy's fast paths."""
        return response_logprobs(self.model, rollouts, temperature, self.paths, with_entropy)

    @torch.no_grad()
    def load_weights(self, source: ModelSource) -> None:
        """Replace the weights with those of another copy of this model."""
        new = source.load_language_model(dtype="auto").state_dict()
        for name, weight in self.model.state_dict().items():
            is_rounded = weight.dtype == torch.bfloat16
            weight.copy_(precision.to_bfloat16(new[name], weight.device) if is_rounded else new[name])

    def save(self, folder: Path) -> None:
        save_model(self.model, folder)
        self.tokenizer.save_pretrained(folder)

    @property
    def end_ids(self) -> frozenset[int]:
        return end_ids(self.model.generation_config, self.tokenizer)


def declare_end_of_turn(folder: Path, chat: ChatFormat) -> None:
    """Add the template's end of turn to a saved model that lacks it, so that it stops in other programs too."""
    file = folder / "generation_config.json"
    settings = json.loads(file.read_bytes())
    declared = [*as_list(settings.get("eos_token_id")), chat.tokenizer.eos_token_id]
    if any(id_ not in declared for id_ in chat.end_ids):
        settings["eos_token_id"] = sorted(chat.end_ids)
        file.write_text(json.dumps(settings, indent=2))
