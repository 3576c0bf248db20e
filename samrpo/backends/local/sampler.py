"""The built-in sampler. It samples the policy itself, and ignores the model's generation settings, such as top-k.

Each response has its own stream of random numbers, so how responses are batched does not matter.
"""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from samrpo.backends.base import DivergedError
from samrpo.backends.local import memory
from samrpo.backends.local.decoding import start_decoding
from samrpo.backends.local.memory import pack
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.precision import mixed_precision
from samrpo.records import Rollout
from samrpo.sampling import OnRollout, OnTokens, Prompts, Sampling, ignore, in_groups

log = logging.getLogger(__name__)


class BuiltinSampler:
    """Samples in batches as large as the memory allows."""

    def __init__(self, policy: Policy, batch_tokens: int | None) -> None:
        self._policy, self._batch_tokens = policy, batch_tokens or 0

    def sample(
        self,
        prompts: Prompts,
        seeds: Sequence[int],
        sampling: Sampling,
        on_tokens: OnTokens,
        on_rollout: OnRollout = ignore,
    ) -> list[list[Rollout]]:
        shortest, rollouts = min(map(len, prompts)) + sampling.max_tokens, dict[int, Rollout]()
        self._batch_tokens = self._batch_tokens or memory.sample_batch_tokens(self._policy.model, shortest)

        def keep_first(row: int, rollout: Rollout) -> None:
            if rollouts.setdefault(row, rollout) is rollout:  # A retry samples the finished rows again.
                on_rollout(row, rollout)

        def halve() -> bool:
            self._batch_tokens //= 2
            log.info("out of memory: sampling again in batches of %d tokens", self._batch_tokens)
            return self._batch_tokens >= shortest

        memory.retry_out_of_memory(
            lambda: sample(self._policy, prompts, seeds, sampling, self._batch_tokens, on_tokens, keep_first), halve
        )
        return in_groups(rollouts, sampling.n)


def sample(
    policy: Policy,
    prompts: Prompts,
    seeds: Sequence[int],
    sampling: Sampling,
    batch_tokens: int,
    on_tokens: OnTokens = ignore,
    on_rollout: OnRollout = ignore,
) -> list[list[list[int]]]:
    """Sample `sampling.n` responses to each prompt, from that prompt's seed, and return their token ids."""
    requests = [(prompt, member) for prompt in range(len(prompts)) for member in range(sampling.n)]
    groups: list[list[list[int]]] = [[[] for _ in range(sampling.n)] for _ in prompts]
    for batch in pack([len(prompts[prompt]) + sampling.max_tokens for prompt, _ in requests], batch_tokens):
        chosen = [requests[index] for index in batch]
        draws = [np.random.default_rng([seeds[p], member]).random(sampling.max_tokens) for p, member in chosen]
        own_prompts = [tuple(prompts[prompt]) for prompt, _ in chosen]
        # One autocast around the whole batch casts the weights once. Inference mode is faster, but would undo that.
        with mixed_precision(policy.model.device), torch.inference_mode(policy.model.device.type == "cpu"):
            for place, response, logprobs in _sample_batch(policy, own_prompts, np.stack(draws), sampling, on_tokens):
                prompt, member = chosen[place]
                groups[prompt][member] = response
                on_rollout(batch[place], Rollout(prompts[prompt], response, logprobs or None))
    return groups


@torch.no_grad()
def _sample_batch(
    policy: Policy,
    prompts: Sequence[tuple[int, ...]],
    draws: np.ndarray,
    sampling: Sampling,
    on_tokens: OnTokens,
) -> Iterator[tuple[int, list[int], list[float]]]:
    """Yield each response as it ends, with its place in the batch and, if asked for, its log-probabilities."""
    device, ends = policy.model.device, policy.end_ids
    draws_NT = torch.from_numpy(draws).to(device)
    end_ids = torch.tensor(sorted(ends), dtype=torch.long, device=device)
    responses: list[list[int]] = [[] for _ in prompts]
    logprobs: list[list[float]] = [[] for _ in prompts]

    # Each distinct prompt is read once. `rows` holds the decoder's row for each unfinished response.
    distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
    decoder = start_decoding(policy.model, list(distinct))
    rows = torch.tensor([distinct[prompt] for prompt in prompts], device=device)
    unfinished = torch.arange(len(prompts), device=device)
    for place in range(sampling.max_tokens):
        on_tokens(len(unfinished))
        logits_NV = decoder.logits()[rows].float()
        tokens = choose_tokens(logits_NV, draws_NT[unfinished, place], sampling)
        for row, (response, token) in enumerate(zip(unfinished.tolist(), tokens.tolist(), strict=True)):
            responses[response].append(token)
            if sampling.logprobs:
                logprobs[response].append(float(logits_NV[row].log_softmax(dim=-1)[token]))
            if token in ends or place + 1 == sampling.max_tokens:
                yield response, responses[response], logprobs[response]
        continues = ~torch.isin(tokens, end_ids)
        if not continues.any():
            break
        decoder.advance(rows[continues], tokens[continues])
        unfinished = unfinished[continues]
        rows = torch.arange(len(unfinished), device=device)


def choose_tokens(logits_NV: Tensor, draws_N: Tensor, sampling: Sampling) -> Tensor:
    """Choose each row's next token, by inverting its cumulative distribution at its uniform draw."""
    if not logits_NV.amax(dim=-1).isfinite().all():
        raise DivergedError("logit")
    if sampling.temperature == 0:
        return logits_NV.argmax(dim=-1)
    probabilities_NV = (logits_NV / sampling.temperature).softmax(dim=-1)
    if sampling.top_p == 1:
        return _inverse_cdf(probabilities_NV, draws_N)[:, 0]
    # Tokens under this floor together hold less than 1 - top_p, so none of them needs sorting.
    floor = (1 - sampling.top_p) / logits_NV.shape[-1]
    ranked, tokens = probabilities_NV.topk(max(1, int((probabilities_NV >= floor).sum(dim=-1).max())))
    nucleus = ranked * (ranked.cumsum(dim=-1) - ranked < sampling.top_p)
    return tokens.gather(1, _inverse_cdf(nucleus, draws_N))[:, 0]


def _inverse_cdf(masses_NV: Tensor, draws_N: Tensor) -> Tensor:
    cumulative_NV = masses_NV.cumsum(dim=-1, dtype=torch.float64)
    return torch.searchsorted(cumulative_NV, draws_N[:, None] * cumulative_NV[:, -1:], right=True)
