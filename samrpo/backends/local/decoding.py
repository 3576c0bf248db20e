"""Three decoders with one interface. Each gives next-token logits for a batch from which finished rows drop out."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from samrpo.backends.local.attention import DecodingLayout, PromptLayout, forward_flat
from samrpo.backends.local.logprobs import only_last_logits, shares_prompts
from samrpo.backends.local.paths import FastPaths


class PlainDecoder:
    """Runs the model on every whole sequence for each token. Slow, but correct for any causal model."""

    def __init__(self, model: PreTrainedModel, prompts: Sequence[Sequence[int]]) -> None:
        self._model = model
        self._sequences = [list(prompt) for prompt in prompts]

    def logits(self) -> Tensor:
        lengths = [len(sequence) for sequence in self._sequences]
        width = max(lengths)
        padded = [sequence + [0] * (width - len(sequence)) for sequence in self._sequences]
        ids_NT = torch.tensor(padded, device=self._model.device)
        logits_NTV: Tensor = self._model(input_ids=ids_NT, use_cache=False).logits
        rows = list(range(len(lengths)))
        last_columns = [length - 1 for length in lengths]
        return logits_NTV[rows, last_columns]

    def advance(self, rows_N: Tensor, tokens_N: Tensor) -> None:
        """Continue each listed row, which may be listed more than once, with its token. Drop the rest."""
        pairs = zip(rows_N.tolist(), tokens_N.tolist(), strict=True)
        self._sequences = [[*self._sequences[row], token] for row, token in pairs]


class CachedDecoder:
    """Uses the model's own key-value cache, with prompts padded on the left."""

    def __init__(self, model: PreTrainedModel, prompts: Sequence[Sequence[int]]) -> None:
        self._model = model
        self._only_last = only_last_logits(model, 1)
        width = max(map(len, prompts))
        ids = [[0] * (width - len(prompt)) + list(prompt) for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        self._next_ids_NT = torch.tensor(ids, device=model.device)
        self._mask_NT = torch.tensor(mask, device=model.device)
        self._cache: Any = None

    def logits(self) -> Tensor:
        positions_NT = (self._mask_NT.cumsum(dim=1) - 1).clamp(min=0)
        output = self._model(
            input_ids=self._next_ids_NT,
            attention_mask=self._mask_NT,
            position_ids=positions_NT[:, -self._next_ids_NT.shape[1] :],
            past_key_values=self._cache,
            use_cache=True,
            **self._only_last,
        )
        self._cache = output.past_key_values
        logits_NV: Tensor = output.logits[:, -1]
        return logits_NV

    def advance(self, rows_N: Tensor, tokens_N: Tensor) -> None:
        if rows_N.tolist() != list(range(len(self._mask_NT))):
            self._cache.reorder_cache(rows_N)
        self._next_ids_NT = tokens_N[:, None]
        self._mask_NT = torch.nn.functional.pad(self._mask_NT[rows_N], (0, 1), value=1)


class SharedDecoder:
    """Caches each prompt's keys and values once for its group, and does not copy the cache for each token."""

    def __init__(self, model: PreTrainedModel, prompts: Sequence[Sequence[int]]) -> None:
        self._model = model
        self._prompts = PromptLayout(prompts, model.device)
        self._layout = DecodingLayout(self._prompts)
        self._next_ids_T = self._prompts.ids_T
        self._next_positions_T = self._prompts.positions_T

    def logits(self) -> Tensor:
        hidden_TD = forward_flat(self._model, self._next_ids_T, self._next_positions_T, self._layout)
        last_ND = hidden_TD if self._layout.step else hidden_TD[self._prompts.last_P]
        logits_NV: Tensor = self._model.get_output_embeddings()(last_ND)
        return logits_NV

    def advance(self, rows_N: Tensor, tokens_N: Tensor) -> None:
        self._layout.advance(rows_N)
        self._next_ids_T = tokens_N
        self._next_positions_T = self._prompts.lengths_P[self._layout.prompt_N] + self._layout.step - 1


def start_decoding(
    model: PreTrainedModel, prompts: Sequence[Sequence[int]], paths: FastPaths
) -> SharedDecoder | CachedDecoder | PlainDecoder:
    """Return the fastest decoder that the model supports."""
    # On a GPU, decoding waits on kernel launches, and the model's own fused attention needs fewer.
    if shares_prompts(model) and model.device.type == "cpu":
        return SharedDecoder(model, prompts)
    if paths.cache:
        return CachedDecoder(model, prompts)
    return PlainDecoder(model, prompts)
