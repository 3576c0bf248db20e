"""Three decoders with one interface. Each gives next-token logits for a batch from which finished rows drop out.

Two can hand over a row's `past` and start from such pasts, so that an episode's next turn reads only what is new.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer

from samrpo.backends.local.attention import forward_flat
from samrpo.backends.local.kv_cache import DecodingLayout, Past, ResumedLayout
from samrpo.backends.local.logprobs import head_logits, only_last_logits, shares_prompts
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

    def past(self, row: int) -> Past | None:
        """Return what has been read of a row, if another decoder of this kind can go on from it."""
        return None


class CachedDecoder:
    """Uses the model's own key-value cache, with prompts padded on the left."""

    def __init__(self, model: PreTrainedModel, prompts: Sequence[Sequence[int]], pasts: Sequence[Past] = ()) -> None:
        self._model = model
        self._only_last = only_last_logits(model, 1)
        width = max(map(len, prompts))
        ids = [[0] * (width - len(prompt)) + list(prompt) for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        self._next_ids_NT = torch.tensor(ids, device=model.device)
        self._mask_NT = torch.tensor(mask, device=model.device)
        self._cache: Any = None
        if pasts:
            self._resume(prompts, pasts)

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

    def past(self, row: int) -> Past | None:
        """Return each layer's keys and then its values. A sliding window or a recurrent state cannot be regrouped."""
        if type(self._cache) is not DynamicCache:
            return None
        layers: Any = self._cache.layers
        if not all(type(layer) is DynamicLayer and layer.is_initialized for layer in layers):
            return None
        tokens = int(self._mask_NT[row].sum())
        parts = [part for layer in layers for part in (layer.keys, layer.values)]
        return Past(tokens, [part[row, :, -tokens:].transpose(0, 1).clone() for part in parts])

    def _resume(self, prompts: Sequence[Sequence[int]], pasts: Sequence[Past]) -> None:
        """Fill the cache from the pasts. Every row reads equally many tokens, so that no padding falls within one."""
        unread = max(len(prompt) - past.tokens for prompt, past in zip(prompts, pasts, strict=True))
        cached = [max(0, len(prompt) - unread) for prompt in prompts]

        def padded(part: int) -> Tensor:
            rows = [past.own[part][:tokens] for past, tokens in zip(pasts, cached, strict=True)]
            return pad_sequence(rows, batch_first=True, padding_side="left").transpose(1, 2)

        self._next_ids_NT = self._next_ids_NT[:, -unread:]
        self._cache = DynamicCache(config=self._model.config)
        for layer in range(len(pasts[0].own) // 2):
            self._cache.update(padded(2 * layer), padded(2 * layer + 1), layer)


class SharedDecoder:
    """Caches each prompt's keys and values once for its group, and does not copy the cache for each token."""

    def __init__(self, model: PreTrainedModel, prompts: Sequence[Sequence[int]], pasts: Sequence[Past] = ()) -> None:
        self._model = model
        self._layout = ResumedLayout(prompts, pasts, model.device) if pasts else DecodingLayout(prompts, model.device)

    def logits(self) -> Tensor:
        layout = self._layout
        hidden_TD = forward_flat(self._model, layout.ids_T, layout.positions_T, layout)
        return head_logits(self._model, hidden_TD[layout.last_N])

    def advance(self, rows_N: Tensor, tokens_N: Tensor) -> None:
        self._layout.advance(rows_N, tokens_N)

    def past(self, row: int) -> Past | None:
        return self._layout.past(row)


Decoder = SharedDecoder | CachedDecoder | PlainDecoder


def start_decoding(
    model: PreTrainedModel, prompts: Sequence[Sequence[int]], paths: FastPaths, pasts: Sequence[Past] = ()
) -> Decoder:
    """Return the fastest decoder that the model supports. Either each prompt has a past, or none has."""
    # On a GPU, decoding waits on kernel launches, and the model's own fused attention needs fewer.
    if shares_prompts(model) and model.device.type == "cpu":
        return SharedDecoder(model, prompts, pasts)
    if paths.cache:
        return CachedDecoder(model, prompts, pasts)
    return PlainDecoder(model, prompts)
