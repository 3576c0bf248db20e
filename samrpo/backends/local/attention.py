"""Attention that computes each prompt once for its whole group, in training and in sampling.

The model gets all tokens as one flat sequence, with no padding. Only attention needs to know which tokens belong
together. So this module registers an attention function with transformers, which hands the work to the `layout` that is
passed to the model's forward call.

Shapes: T flat tokens, P prompts, N responses, L, R and K the longest prompt, response and rollout, H key heads, D a
head's width.
"""

import operator
from collections.abc import Iterable, Sequence
from itertools import compress, takewhile
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from samrpo.backends.varlen import Segments, flash_attention
from samrpo.records import Rollout

NAME = "samrpo_grouped"
NO_MASK = (1, 1, 1, 1)
"""transformers builds no mask of its own when it is given one of four dimensions."""


class Layout(Protocol):
    """Says which tokens of a flat batch attend to which."""

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        """Return one layer's attention output. It and the inputs are tokens x heads x width."""


def forward_flat(model: PreTrainedModel, ids_T: Tensor, positions_T: Tensor, layout: Layout) -> Tensor:
    """Run the model on a flat batch, and return each token's last hidden state."""
    hidden_TD: Tensor = model.base_model(
        input_ids=ids_T[None],
        position_ids=positions_T[None],
        attention_mask=ids_T.new_ones(NO_MASK, dtype=bool),  # type: ignore[call-overload]
        use_cache=False,
        layout=layout,
    ).last_hidden_state[0]
    return hidden_TD


class PromptLayout:
    """Distinct prompts, one after another. Each attends only to itself."""

    def __init__(self, prompts: Sequence[Sequence[int]], device: torch.device) -> None:
        self.lengths_P = torch.tensor([len(prompt) for prompt in prompts], device=device)
        self.starts_P = self.lengths_P.cumsum(0) - self.lengths_P
        self.last_P = self.starts_P + self.lengths_P - 1
        self.ids_T = torch.from_numpy(np.concatenate(prompts)).to(device)

        offsets_L = torch.arange(max(map(len, prompts)), device=device)
        self.real_PL = offsets_L < self.lengths_P[:, None]
        """False for padding, where the prompts are laid out in rows."""
        self.positions_T = offsets_L.expand_as(self.real_PL)[self.real_PL]
        self.tokens_PL = (self.starts_P[:, None] + offsets_L) * self.real_PL
        """The index of each flat token in those rows. Padding points at token 0."""
        self._unpad_T = self.real_PL.flatten().nonzero()[:, 0]

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        if len(self.ids_T) == self.real_PL.numel():  # Prompts of equal length need no padding, so no copy.
            views = (part[: len(self.ids_T)].unflatten(0, self.real_PL.shape) for part in (query, key, value))
            return sdpa(layer, views, None, scaling).flatten(0, 1)
        # Padding on the right is invisible to causal attention.
        rows = (take(part, self.tokens_PL) for part in (query, key, value))
        return take(sdpa(layer, rows, None, scaling).flatten(0, 1), self._unpad_T)


class GroupLayout:
    """For training: the distinct prompts, then each response without its last token, which predicts nothing.

    The responses `xyz` and `uv` to the prompt `AB` are laid out as `ABxyu`. `x` and `y` attend to `ABxy`, and `u` to
    `ABu`. The five response tokens are predicted by `B`, `x`, `y`, `B` and `u`.

    Episodes often start alike, with the same call and so the same result. Such a start is laid out once too.
    """

    def __init__(self, rollouts: Sequence[Rollout], device: torch.device) -> None:
        distinct, numbers = distinct_prompts([rollout.prompt_ids for rollout in rollouts])
        prompts = PromptLayout(distinct, device)
        self._prompts = prompts
        prompt_N1 = torch.tensor(numbers, device=device)[:, None]
        prompt_lengths_N1 = prompts.lengths_P[prompt_N1]

        repeats = _repeated_starts(rollouts, numbers)
        inputs = [rollout.response_ids[repeat.tokens : -1] for rollout, repeat in zip(rollouts, repeats, strict=True)]
        self._input_lengths = [len(own) for own in inputs]
        input_lengths_N1 = torch.tensor(self._input_lengths, device=device)[:, None]
        starts_N1 = len(prompts.ids_T) + input_lengths_N1.cumsum(0) - input_lengths_N1
        before_N1 = prompt_lengths_N1 + torch.tensor([[repeat.tokens] for repeat in repeats], device=device)

        # A response's queries are its own tokens. Here and for its keys, padding points at token 0.
        offsets_R = torch.arange(max(self._input_lengths) + 1, device=device)
        real_NR = offsets_R < input_lengths_N1
        self._queries_NR = (starts_N1 + offsets_R) * real_NR
        self._positions_NR = before_N1 + offsets_R
        self._unpad_T = real_NR.flatten().nonzero()[:, 0]

        # Its keys are its prompt's tokens, then any that it repeats, then its own.
        offsets_K = torch.arange(max(map(len, rollouts)) - 1, device=device)
        in_prompt_NK = offsets_K < prompt_lengths_N1
        in_rollout_NK = offsets_K < before_N1 + input_lengths_N1
        shifts_NK = torch.where(in_prompt_NK, prompts.starts_P[prompt_N1], starts_N1 - before_N1)
        self._keys_NK = (offsets_K + shifts_NK) * in_rollout_NK
        for row, repeat in enumerate(repeats):
            if repeat.tokens:
                end = len(rollouts[row].prompt_ids) + repeat.tokens
                self._keys_NK[row, :end] = self._keys_NK[repeat.row, :end]
        self._real_NK = in_rollout_NK & (input_lengths_N1 > 0)
        self._bias: Tensor | None = None

        inputs_T = torch.from_numpy(np.concatenate(inputs).astype(np.int64)).to(device)
        self.ids_T = torch.cat([prompts.ids_T, inputs_T])
        self.positions_T = torch.cat([prompts.positions_T, self._positions_NR[real_NR]])
        predicts_NK = in_rollout_NK & (offsets_K >= prompt_lengths_N1 - 1)
        sampled_T = torch.from_numpy(np.concatenate([rollout.sampled for rollout in rollouts])).to(device)
        self.predictors_T = self._keys_NK[predicts_NK][sampled_T]
        """For each sampled token, the index of the flat token that predicts it."""

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        if self._bias is None:  # Made once, or every layer would keep a copy for its backward pass.
            offsets_K = torch.arange(self._keys_NK.shape[1], device=value.device)
            masked_N1RK = offsets_K > self._positions_NR[:, None, :, None]
            self._bias = value.new_zeros(masked_N1RK.shape).masked_fill_(masked_N1RK, -torch.inf)
        rows = take(query, self._queries_NR), take(key, self._keys_NK), take(value, self._keys_NK)
        responses = take(sdpa(layer, rows, self._bias, scaling).flatten(0, 1), self._unpad_T)
        return torch.cat([self._prompts.attend(layer, query, key, value, scaling), responses])


class VarlenGroupLayout(GroupLayout):
    """`GroupLayout` in one call of flash attention, with no padding and no mask."""

    def __init__(self, rollouts: Sequence[Rollout], device: torch.device) -> None:
        super().__init__(rollouts, device)
        prompt_lengths = self._prompts.lengths_P.tolist()
        query_lengths = [length for length in self._input_lengths if length]
        key_lengths = [len(rollout) - 1 for rollout in compress(rollouts, self._input_lengths)]
        self._queries = Segments.of(prompt_lengths + query_lengths, device)
        self._keys = Segments.of(prompt_lengths + key_lengths, device)
        prompt_keys_T = torch.arange(sum(prompt_lengths), device=device)
        self._keys_T = torch.cat([prompt_keys_T, self._keys_NK[self._real_NK]])

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        parts = query, take(key, self._keys_T), take(value, self._keys_T)
        return flash_attention(parts, self._queries, self._keys, scaling)


class _Repeat(NamedTuple):
    """A response's first `tokens` inputs are those of an earlier `row`."""

    tokens: int = 0
    row: int = 0


def _repeated_starts(rollouts: Sequence[Rollout], prompt_numbers: Sequence[int]) -> list[_Repeat]:
    """Return the longest start that each rollout of several turns shares with an earlier response to its prompt."""
    repeats = [_Repeat()] * len(rollouts)
    for row, rollout in enumerate(rollouts):
        if not rollout.unsampled:
            continue
        for earlier in range(row):
            if prompt_numbers[earlier] == prompt_numbers[row]:
                same = map(operator.eq, rollouts[earlier].response_ids[:-1], rollout.response_ids[:-1])
                repeats[row] = max(repeats[row], _Repeat(sum(takewhile(bool, same)), earlier))
    return repeats


def distinct_prompts(prompts: Sequence[Sequence[int]]) -> tuple[list[tuple[int, ...]], list[int]]:
    """Return the distinct prompts in order of appearance, and each given prompt's index among them."""
    index_of: dict[tuple[int, ...], int] = {}
    indices = []
    for prompt in map(tuple, prompts):
        if prompt not in index_of:
            index_of[prompt] = len(index_of)
        indices.append(index_of[prompt])
    return list(index_of), indices


def sdpa(layer: nn.Module, parts: Iterable[Tensor], mask: Tensor | None, scaling: float) -> Tensor:
    """Apply PyTorch's attention to a query, key and value of rows x tokens x heads x width. Causal if unmasked."""
    query, key, value = (part.transpose(1, 2) for part in parts)
    if mask is None or not query.is_cpu:
        return sdpa_attention_forward(layer, query, key, value, mask, scaling=scaling)[0]
    # Under a mask, transformers would repeat the keys for each query head, which only GPU kernels need.
    output = nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=scaling, enable_gqa=True)
    return output.transpose(1, 2)


def take(tokens: Tensor, indices: Tensor) -> Tensor:
    """Return `tokens[indices]`, with a faster backward pass."""
    return torch.unflatten(tokens.index_select(0, indices.flatten()), 0, indices.shape)


def _attention(
    layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, layout: Any = None, **options: Any
) -> tuple[Tensor, None]:
    """The function that transformers calls for each layer. Its tensors are batch x heads x tokens x width."""
    if layout is None:
        return sdpa_attention_forward(layer, query, key, value, attention_mask, **options)
    tokens_first = (part[0].transpose(0, 1) for part in (query, key, value))
    scaling = options.get("scaling") or query.shape[-1] ** -0.5
    output = layout.attend(layer, *tokens_first, scaling)
    return output[None], None


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, sdpa_mask)
