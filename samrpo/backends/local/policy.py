"""A causal language model with its tokenizer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from transformers import AutoTokenizer, GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from samrpo.backends.chat import end_ids
from samrpo.backends.local.fast_paths import speed_up
from samrpo.pretrained import ModelSource


@dataclass(frozen=True)
class Policy:
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase

    @classmethod
    def load(cls, source: ModelSource, device: torch.device) -> Self:
        model = source.load_language_model()
        # Dropout stays off, or the policy would differ from itself in the importance ratio.
        speed_up(model.to(device).eval())
        return cls(model, source.load(AutoTokenizer))

    def save(self, folder: Path) -> None:
        save_model(self.model, folder)
        self.tokenizer.save_pretrained(folder)

    @property
    def end_ids(self) -> frozenset[int]:
        return end_ids(self.model.generation_config, self.tokenizer)


def save_model(model: PreTrainedModel, folder: Path) -> None:
    """Save the model with its generation settings unchanged, even those that transformers refuses to write."""
    settings, model.generation_config = model.generation_config, GenerationConfig()
    try:
        model.save_pretrained(folder)
    finally:
        model.generation_config = settings
    settings.to_json_file(folder / "generation_config.json")
