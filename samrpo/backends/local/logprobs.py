"""A model's log-probabilities of responses: one for each sampled token, rollout after rollout, in a flat tensor."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from samrpo.backends.local.attention import NAME, GroupLayout, VarlenGroupLayout, forward_flat, take
from samrpo.backends.local.paths import PLAIN, FastPaths
from samrpo.records import Rollout

LOGITS_PER_CHUNK = 2**25
COMPILED_LOGITS_PER_CHUNK = 2**31 - 1


def shares_prompts(model: PreTrainedModel) -> bool:
    """Return whether the model uses the attention that computes each prompt once for its group."""
    return bool(model.config._attn_implementation == NAME)


def response_logprobs(
    model: PreTrainedModel,
    rollouts: Sequence[Rollout],
    temperature: float,
    paths: FastPaths = PLAIN,
    with_entropy: bool = False,
) -> Tensor:
    """Return the log-probability of each token that the model sampled.

    `with_entropy` makes the result T x 2, with the policy's entropy at each token in the second column.
    """
    tokens_T = torch.from_numpy(np.concatenate([rollout.sampled_ids for rollout in rollouts])).to(model.device)
    if shares_prompts(model):
        layout_class = VarlenGroupLayout if paths.varlen else GroupLayout
        layout = layout_class(rollouts, model.device)
        hidden_TD = take(forward_flat(model, layout.ids_T, layout.positions_T, layout), layout.predictors_T)
        return _chunked_logprobs(model, hidden_TD, tokens_T, temperature, paths, with_entropy)

    ids_NT, predicts_NT = _padded(rollouts, model.device)
    if paths.linear_head:
        hidden_NTD = model.base_model(input_ids=ids_NT, use_cache=False).last_hidden_state
        return _chunked_logprobs(model, hidden_NTD[predicts_NT], tokens_T, temperature, paths, with_entropy)

    # No logits are needed before the shortest prompt's last token.
    shortest_prompt = min(len(rollout.prompt_ids) for rollout in rollouts)
    wanted = ids_NT.shape[1] - (shortest_prompt - 1)
    logits_NTV = model(input_ids=ids_NT, use_cache=False, **only_last_logits(model, wanted)).logits[:, -wanted:]
    return _token_logprobs(logits_NTV[predicts_NT[:, -wanted:]], tokens_T, temperature, with_entropy)


def head_logits(model: PreTrainedModel, hidden_TD: Tensor) -> Tensor:
    """Return the output layer's result, with Granite 4's scaling. `FastPaths.linear_head` says if that is all."""
    logits_TV: Tensor = model.get_output_embeddings()(hidden_TD)
    scaling = getattr(model, "logits_scaling", 1)
    return logits_TV if scaling == 1 else logits_TV / scaling


def accepts(model: PreTrainedModel, *arguments: str) -> bool:
    """Return whether the model's forward pass takes all of these arguments by name."""
    parameters = inspect.signature(model.forward).parameters
    return all(argument in parameters for argument in arguments)


def only_last_logits(model: PreTrainedModel, count: int) -> dict[str, int]:
    """Return the arguments that make a model compute only its last `count` logits, if it supports that."""
    return {"logits_to_keep": count} if accepts(model, "logits_to_keep") else {}


def _padded(rollouts: Sequence[Rollout], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the input ids, padded on the right so as to need no mask, and which of them predict a sampled token."""
    width = max(map(len, rollouts))
    padded = [[*rollout.prompt_ids, *rollout.response_ids] + [0] * (width - len(rollout)) for rollout in rollouts]
    ids_NT = torch.tensor(padded, device=device)

    sampled_NT = np.zeros(ids_NT.shape, dtype=bool)
    for row, rollout in enumerate(rollouts):
        sampled_NT[row, len(rollout.prompt_ids) : len(rollout)] = rollout.sampled
    return ids_NT[:, :-1], torch.from_numpy(sampled_NT[:, 1:]).to(device)


def _chunked_logprobs(
    model: PreTrainedModel,
    hidden_TD: Tensor,
    tokens_T: Tensor,
    temperature: float,
    paths: FastPaths,
    with_entropy: bool,
) -> Tensor:
    """Compute log-probabilities in chunks, as the logits of 4,096 tokens can take 2.5 GB.

    The backward pass recomputes the logits of every chunk but the last.
    """
    # Without a gradient, or for one token, it would compile again and gain nothing.
    compiled = paths.compiled and torch.is_grad_enabled() and len(tokens_T) > 1 and not with_entropy

    def chunk_logprobs(hidden: Tensor, tokens: Tensor) -> Tensor:
        # The logits get no name, or they would stay in memory beside their copy in float32.
        if compiled:
            log_softmax_at = _compiled_token_logprobs()
            return log_softmax_at(head_logits(model, hidden), tokens, torch.full((), temperature, device=tokens.device))
        return _token_logprobs(head_logits(model, hidden), tokens, temperature, with_entropy)

    logits_per_chunk = COMPILED_LOGITS_PER_CHUNK if compiled else LOGITS_PER_CHUNK
    size = max(1, logits_per_chunk // len(model.get_output_embeddings().weight))
    *earlier, last = zip(hidden_TD.split(size), tokens_T.split(size), strict=True)
    pieces = [checkpoint(chunk_logprobs, hidden, tokens, use_reentrant=False) for hidden, tokens in earlier]
    pieces.append(chunk_logprobs(*last))
    return torch.cat(pieces)


def _token_logprobs(logits_TV: Tensor, tokens_T: Tensor, temperature: float, with_entropy: bool) -> Tensor:
    logits_TV = logits_TV.to(torch.promote_types(logits_TV.dtype, torch.float32))
    if with_entropy:
        logprobs_TV = (logits_TV / temperature).log_softmax(dim=1)
        entropies_T1 = -(logprobs_TV.exp() * logprobs_TV).sum(dim=1, keepdim=True)
        return torch.cat([logprobs_TV.gather(1, tokens_T[:, None]), entropies_T1], dim=1)
    log_softmax_at: Callable[..., Tensor] = _LogSoftmaxAt.apply
    return log_softmax_at(logits_TV if temperature == 1 else logits_TV / temperature, tokens_T)


@functools.cache
def _compiled_token_logprobs() -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """Compile the log-softmax. It then saves only bfloat16 logits for backward, so one chunk can be far larger."""

    def token_logprobs(logits_TV: Tensor, tokens_T: Tensor, temperature: Tensor) -> Tensor:
        return -torch.nn.functional.cross_entropy(logits_TV.float() / temperature, tokens_T, reduction="none")

    return torch.compile(token_logprobs, dynamic=True)


class _LogSoftmaxAt(torch.autograd.Function):
    """The log-softmax at each row's token. It allocates one tensor of the logits' size, and `cross_entropy` three.

    The backward pass overwrites that tensor, so it can run only once.
    """

    @staticmethod
    def forward(context: Any, logits_TV: Tensor, tokens_T: Tensor) -> Tensor:
        shifted_TV = logits_TV - logits_TV.amax(dim=1, keepdim=True)
        chosen_T1 = shifted_TV.gather(1, tokens_T[:, None])
        exp_TV = shifted_TV.exp_()  # In place.
        total_T1 = exp_TV.sum(dim=1, keepdim=True)
        context.save_for_backward(exp_TV, total_T1, tokens_T)
        return (chosen_T1 - total_T1.log())[:, 0]

    @staticmethod
    def backward(context: Any, gradient_T: Tensor) -> tuple[Tensor, None]:
        exp_TV, total_T1, tokens_T = context.saved_tensors
        gradient_T1 = gradient_T[:, None]
        # The derivative is 1 at the row's token, minus the softmax.
        gradient_TV = exp_TV.mul_(-gradient_T1 / total_T1)
        return gradient_TV.scatter_add_(1, tokens_T[:, None], gradient_T1), None
