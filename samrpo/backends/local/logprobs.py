"""A model's log-probabilities of responses: one for each token, rollout after rollout, in a flat tensor."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from samrpo.backends.local.attention import NAME, Groups, VarlenGroups, read_flat, take
from samrpo.records import Rollout

LOGITS_AT_ONCE = 2**25
COMPILED_LOGITS_AT_ONCE = 2**31 - 1
LINEAR_HEAD = "_samrpo_linear_head"
"""Marks a model whose logits are its output layer's, with no scaling or cap after it."""
VARLEN, COMPILED = "_samrpo_varlen", "_samrpo_compiled"
"""Mark a model that learns through flash attention, and through a compiled log-softmax."""


def shares_prompts(model: PreTrainedModel) -> bool:
    return bool(model.config._attn_implementation == NAME)


def response_logprobs(model: PreTrainedModel, rollouts: Sequence[Rollout], temperature: float) -> Tensor:
    """By the fastest path that `speed_up` found this model fit for."""
    tokens_T = torch.from_numpy(np.concatenate([rollout.response_ids for rollout in rollouts])).to(model.device)
    if shares_prompts(model):
        layout = (VarlenGroups if getattr(model, VARLEN, False) else Groups)(rollouts, model.device)
        hidden_TD = take(read_flat(model, layout.ids_T, layout.positions_T, layout), layout.predictors_T)
        return _in_chunks(model, hidden_TD, tokens_T, temperature)
    ids_NT, predicts_NT = _padded(rollouts, model.device)
    if getattr(model, LINEAR_HEAD, False):
        hidden_NTD = model.base_model(input_ids=ids_NT, use_cache=False).last_hidden_state
        return _in_chunks(model, hidden_NTD[predicts_NT], tokens_T, temperature)
    wanted = ids_NT.shape[1] + 1 - min(len(rollout.prompt_ids) for rollout in rollouts)
    logits_NTV = model(input_ids=ids_NT, use_cache=False, **only_last_logits(model, wanted)).logits
    return _of_tokens(logits_NTV[:, -wanted:][predicts_NT[:, -wanted:]], tokens_T, temperature)


def accepts(model: PreTrainedModel, *arguments: str) -> bool:
    return set(arguments) <= inspect.signature(model.forward).parameters.keys()


def only_last_logits(model: PreTrainedModel, count: int) -> dict[str, int]:
    """Arguments that spare a model the other positions' logits, if it knows how."""
    return {"logits_to_keep": count} if accepts(model, "logits_to_keep") else {}


def _padded(rollouts: Sequence[Rollout], device: torch.device) -> tuple[Tensor, Tensor]:
    """The tokens to read, and which of them come before a response token. Padding on the right needs no mask."""
    width = max(map(len, rollouts))
    ids_NT = torch.tensor([[*r.prompt_ids, *r.response_ids, *[0] * (width - len(r))] for r in rollouts], device=device)
    spans_N2 = torch.tensor([(len(r.prompt_ids), len(r)) for r in rollouts], device=device)
    next_T = torch.arange(1, width, device=device)
    return ids_NT[:, :-1], (spans_N2[:, :1] <= next_T) & (next_T < spans_N2[:, 1:])


def _in_chunks(model: PreTrainedModel, hidden_TD: Tensor, tokens_T: Tensor, temperature: float) -> Tensor:
    """The logits of 4,096 tokens can take 2.5 GB. All but the last chunk's are made again in the backward pass."""
    head = model.get_output_embeddings()
    # Without a gradient, or for one token, it would compile again and gain nothing.
    compiled = getattr(model, COMPILED, False) and torch.is_grad_enabled() and len(tokens_T) > 1

    def of_chunk(hidden: Tensor, tokens: Tensor) -> Tensor:
        if compiled:
            return _compiled_of_tokens()(head(hidden), tokens, torch.full((), temperature, device=tokens.device))
        return _of_tokens(head(hidden), tokens, temperature)

    size = max(1, (COMPILED_LOGITS_AT_ONCE if compiled else LOGITS_AT_ONCE) // len(head.weight))
    *chunks, last = zip(hidden_TD.split(size), tokens_T.split(size), strict=True)
    return torch.cat([*(checkpoint(of_chunk, *chunk, use_reentrant=False) for chunk in chunks), of_chunk(*last)])


def _of_tokens(logits_TV: Tensor, tokens_T: Tensor, temperature: float) -> Tensor:
    logits_TV = logits_TV.to(torch.promote_types(logits_TV.dtype, torch.float32))
    log_softmax_at: Callable[..., Tensor] = _LogSoftmaxAt.apply
    return log_softmax_at(logits_TV if temperature == 1 else logits_TV / temperature, tokens_T)


@functools.cache
def _compiled_of_tokens() -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """Compiled, it keeps only the bfloat16 logits for the backward pass, so a whole micro-batch's can stay."""

    def of_tokens(logits_TV: Tensor, tokens_T: Tensor, temperature: Tensor) -> Tensor:
        return -torch.nn.functional.cross_entropy(logits_TV.float() / temperature, tokens_T, reduction="none")

    return torch.compile(of_tokens, dynamic=True)


class _LogSoftmaxAt(torch.autograd.Function):
    """`-cross_entropy`, with one new tensor of the logits' size where that makes three. So backward runs only once."""

    @staticmethod
    def forward(context: Any, logits_TV: Tensor, tokens_T: Tensor) -> Tensor:
        shifted_TV = logits_TV - logits_TV.amax(dim=1, keepdim=True)
        chosen_T1 = shifted_TV.gather(1, tokens_T[:, None])
        total_T1 = shifted_TV.exp_().sum(dim=1, keepdim=True)
        context.save_for_backward(shifted_TV, total_T1, tokens_T)
        return (chosen_T1 - total_T1.log())[:, 0]

    @staticmethod
    def backward(context: Any, gradient_T: Tensor) -> tuple[Tensor, None]:
        odds_TV, total_T1, tokens_T = context.saved_tensors
        gradient_T1 = gradient_T[:, None]
        return odds_TV.mul_(-gradient_T1 / total_T1).scatter_add_(1, tokens_T[:, None], gradient_T1), None
