"""The layouts for sampling, which keep keys and values: one copy of a prompt's for its group, and each response's own.

Shapes are as in attention.py, and also: W the columns of the responses' own cache, K those and the prompts' L together,
Q the most tokens that a response has still to read.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from samrpo.backends.local.attention import PromptLayout, distinct_prompts, sdpa, take


@dataclass(frozen=True)
class Past:
    """The keys and values of what a decoder has read of one episode, for its next turn. Tensors are tokens first."""

    tokens: int
    own: Sequence[Tensor]
    prompt_tokens: int = 0
    prompt: Sequence[Tensor] = ()
    """The first `prompt_tokens`, where the episode shares them with its group."""


class DecodingLayout:
    """First the prompts, then one token of each unfinished response at a time.

    `ids_T` and `positions_T` are the model's next input, and `last_N` has the index there of each row's last token.
    """

    def __init__(self, prompts: Sequence[Sequence[int]], device: torch.device) -> None:
        self._prompts = PromptLayout(prompts, device)
        self.ids_T = self._prompts.ids_T
        self.positions_T = self._prompts.positions_T
        self.last_N: Tensor | slice = self._prompts.last_P
        self._is_first_pass = True
        self._width = 0
        """W: how many columns of the responses' cache are filled."""
        self._prompt_cache: dict[nn.Module, Tensor] = {}
        """For each layer, 2 x P x H x L x D: keys and values."""
        self._response_cache: dict[nn.Module, Tensor] = {}
        """For each layer, 2 x N x H x capacity x D."""
        self._prompt_N = torch.arange(len(prompts), device=device)
        """The index of each response's prompt."""
        self._padding_NK = ~self._prompts.real_PL
        """Which of the first pass's columns are padding. Later ones never are."""

    def advance(self, rows_N: Tensor, tokens_N: Tensor) -> None:
        """Continue each listed row, which may be listed more than once, with its token. Drop the rest."""
        self.positions_T = self.positions_T[self.last_N] + 1
        if self._is_first_pass or not self._are_current_rows(rows_N):
            self.positions_T = self.positions_T[rows_N]
            self._prompt_N = self._prompt_N[rows_N]
            self._padding_NK = self._padding_NK[rows_N]
            for layer, cache in self._response_cache.items():
                self._response_cache[layer] = cache.index_select(1, rows_N)
            self._assign_slots()
        self.ids_T = tokens_N
        self.last_N = slice(None)
        self._is_first_pass = False
        self._width += 1

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        if self._is_first_pass:
            return self._attend_first(layer, query, key, value, scaling)

        prompt_keys, prompt_values = self._prompt_cache[layer]
        own_keys, own_values = self._append_to_cache(layer, key, value)
        query = query.unflatten(1, (key.shape[1], -1)) * scaling  # N x H x queries of each key head x D.

        # One softmax covers the prompt's keys and the response's own, which are its last W columns.
        scores = torch.cat([self._matmul_by_prompt(query, prompt_keys.mT), query @ own_keys.mT], dim=-1)
        scores[..., : self._padding_NK.shape[1]].masked_fill_(self._padding_NK[:, None, None], -torch.inf)
        weights = scores.softmax(dim=-1)
        from_prompt = self._matmul_by_prompt(weights[..., : -self._width], prompt_values)
        return torch.flatten(from_prompt + weights[..., -self._width :] @ own_values, 1, 2)

    def past(self, row: int) -> Past:
        """Return a row's keys and values, each layer's as tokens x 2 x H x D. Only its own are copied."""
        prompt = int(self._prompt_N[row])
        prompt_tokens = int(self._prompts.lengths_P[prompt])
        tokens = int(self.positions_T[self.last_N][row]) + 1
        own_columns = slice(self._width - (tokens - prompt_tokens), self._width)
        shared = [cache[:, prompt, :, :prompt_tokens].movedim(2, 0) for cache in self._prompt_cache.values()]
        own = [cache[:, row, :, own_columns].movedim(2, 0).clone() for cache in self._response_cache.values()]
        return Past(tokens, own or [layer[:0] for layer in shared], prompt_tokens, shared)

    def _attend_first(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        rows = [take(part, self._prompts.tokens_PL).transpose(1, 2) for part in (key, value)]
        self._prompt_cache[layer] = torch.stack(rows)
        return self._prompts.attend(layer, query, key, value, scaling)

    def _are_current_rows(self, rows_N: Tensor) -> bool:
        """Return whether `rows_N` lists every row once, in order."""
        return torch.equal(rows_N, torch.arange(len(self._prompt_N)).to(rows_N))

    def _assign_slots(self) -> None:
        """Give each response a slot beside the others of its prompt, so that one matmul serves them all."""
        counts_NP = nn.functional.one_hot(self._prompt_N).cumsum(0)
        place_in_group_N = counts_NP.gather(1, self._prompt_N[:, None])[:, 0] - 1
        self._slots_per_prompt = int(place_in_group_N.max()) + 1
        self._slot_N = self._prompt_N * self._slots_per_prompt + place_in_group_N
        all_slots = range(len(self._prompts.lengths_P) * self._slots_per_prompt)
        self._slots_are_full = self._slot_N.tolist() == list(all_slots)

    def _append_to_cache(self, layer: nn.Module, key: Tensor, value: Tensor) -> Tensor:
        """Store this pass's keys and values, and return all of the responses' so far. The cache grows in blocks."""
        cache = self._response_cache.get(layer)
        if cache is None or cache.shape[3] < self._width:
            responses, heads, width = key.shape
            capacity = self._width + max(16, self._width // 4)
            grown = key.new_empty(2, responses, heads, capacity, width)
            if cache is not None:
                grown[:, :, :, : self._width - 1] = cache
            self._response_cache[layer] = grown
            cache = grown
        cache[0, :, :, self._width - 1] = key
        cache[1, :, :, self._width - 1] = value
        return cache[:, :, :, : self._width]

    def _matmul_by_prompt(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Multiply `rows` (N x H x queries x A), each by its prompt's matrix in `matrices` (P x H x A x B)."""
        slots = self._slots_per_prompt
        if not self._slots_are_full:
            rows = rows.new_zeros(len(matrices) * slots, *rows.shape[1:]).index_copy_(0, self._slot_N, rows)
        # Stack the queries of each prompt's slots, multiply, and take them apart again.
        products: Tensor = rows.unflatten(0, (-1, slots)).transpose(1, 2).flatten(2, 3) @ matrices
        products = products.unflatten(2, (slots, -1)).transpose(1, 2).flatten(0, 1)
        return products if self._slots_are_full else products.index_select(0, self._slot_N)


class ResumedLayout(DecodingLayout):
    """For a later turn: the first pass reads only the tokens that each row's past does not cover.

    The responses' cache is padded on the left, so that all rows end in the same column.
    """

    def __init__(self, contexts: Sequence[Sequence[int]], pasts: Sequence[Past], device: torch.device) -> None:
        pairs = list(zip(contexts, pasts, strict=True))
        prompts, numbers = distinct_prompts([context[: past.prompt_tokens] for context, past in pairs])
        super().__init__(prompts, device)
        self._pasts = pasts
        self._row_of_prompt = [numbers.index(number) for number in range(len(prompts))]
        self._prompt_N = torch.tensor(numbers, device=device)

        lengths_N1 = torch.tensor([[len(context)] for context in contexts], device=device)
        own_N1 = lengths_N1 - self._prompts.lengths_P[self._prompt_N, None]
        new_N1 = lengths_N1 - torch.tensor([[past.tokens] for past in pasts], device=device)
        self._width = int(own_N1.max())
        from_end_W = torch.arange(self._width, 0, -1, device=device)
        self._is_new_NW = from_end_W <= new_N1
        self._is_old_NW = (from_end_W <= own_N1) & ~self._is_new_NW
        self._padding_NK = torch.cat([self._padding_NK[self._prompt_N], from_end_W > own_N1], dim=1)

        self.ids_T = torch.from_numpy(np.concatenate([context[past.tokens :] for context, past in pairs])).to(device)
        self.positions_T = (lengths_N1 - from_end_W)[self._is_new_NW]
        self.last_N = new_N1[:, 0].cumsum(0) - 1

        # The queries are the last Q columns, and each sees the columns up to its own.
        queries = int(new_N1.max())
        self._is_new_NQ = self._is_new_NW[:, -queries:]
        columns_K = torch.arange(self._padding_NK.shape[1], device=device)
        self._sees_N1QK = (columns_K <= columns_K[-queries:, None]) & ~self._padding_NK[:, None, None]

    def advance(self, rows_N: Tensor, tokens_N: Tensor) -> None:
        self._pasts = ()  # The first pass has copied them.
        super().advance(rows_N, tokens_N)

    def _attend_first(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        index = len(self._prompt_cache)  # The layers come in order.
        prompts_PL2HD = pad_sequence([self._pasts[row].prompt[index] for row in self._row_of_prompt], batch_first=True)
        own_NW2HD = key.new_zeros(*self._is_new_NW.shape, 2, *key.shape[1:])
        own_NW2HD[self._is_old_NW] = torch.cat([past.own[index] for past in self._pasts])
        own_NW2HD[self._is_new_NW] = torch.stack([key, value], dim=1)
        self._prompt_cache[layer] = prompts_PL2HD.permute(2, 0, 3, 1, 4).contiguous()
        self._response_cache[layer] = own_NW2HD.permute(2, 0, 3, 1, 4)

        queries = query.new_zeros(*self._is_new_NQ.shape, *query.shape[1:])
        queries[self._is_new_NQ] = query
        keys, values = torch.cat([prompts_PL2HD[self._prompt_N], own_NW2HD], dim=1).unbind(2)
        return sdpa(layer, (queries, keys, values), self._sees_N1QK, scaling)[self._is_new_NQ]
