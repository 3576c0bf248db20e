"""The built-in sampler. It samples the policy itself, and ignores the model's generation settings, such as top-k.

Each response has its own stream of random numbers, so how responses are batched does not matter.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from samrpo.backends.base import DivergedError
from samrpo.backends.local import memory
from samrpo.backends.local.decoding import start_decoding
from samrpo.backends.local.packing import pack
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.precision import mixed_precision
from samrpo.backends.sampling import OnRollout, OnTokens, Prompts, Sampling, ignore, in_groups
from samrpo.backends.stops import Stops
from samrpo.records import Rollout


class BuiltinSampler:
    """Samples in batches as large as the memory allows."""

    def __init__(self, policy: Policy, batch_tokens: int | None) -> None:
        self._policy = policy
        self._batch_tokens = batch_tokens
        self._backoff = memory.Backoff("sampling")

    def sample(
        self,
        prompts: Prompts,
        seeds: Sequence[int],
        sampling: Sampling,
        on_tokens: OnTokens,
        on_rollout: OnRollout = ignore,
    ) -> list[list[Rollout]]:
        shortest = min(map(len, prompts)) + sampling.max_tokens
        rollouts: dict[int, Rollout] = {}

        def keep_first(row: int, rollout: Rollout) -> None:
            if rollouts.setdefault(row, rollout) is rollout:  # A retry samples the finished rows again.
                on_rollout(row, rollout)

        self._backoff.run(
            lambda tokens: sample(self._policy, prompts, seeds, sampling, tokens, on_tokens, keep_first),
            planned=self._batch_tokens or memory.sample_batch_tokens(self._policy.model, shortest),
            least=shortest,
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
    stops = Stops(policy.tokenizer, policy.end_ids, sampling)
    for batch in pack([len(prompts[prompt]) + sampling.max_tokens for prompt, _ in requests], batch_tokens):
        chosen = [requests[index] for index in batch]
        draws = [np.random.default_rng([seeds[p], member]).random(sampling.max_tokens) for p, member in chosen]
        own_prompts = [tuple(prompts[prompt]) for prompt, _ in chosen]
        has_stopped = [partial(stops.has_just_stopped, prompt) for prompt, _ in chosen]
        # One autocast around the whole batch casts the weights once. Inference mode is faster, but would undo that.
        with mixed_precision(policy.model.device), torch.inference_mode(policy.model.device.type == "cpu"):
            for place, rollout in _sample_batch(policy, own_prompts, np.stack(draws), has_stopped, sampling, on_tokens):
                prompt, member = chosen[place]
                groups[prompt][member] = list(rollout.response_ids)
                on_rollout(batch[place], replace(rollout, prompt_ids=prompts[prompt]))
    return groups


@torch.no_grad()
def _sample_batch(
    policy: Policy,
    prompts: Sequence[tuple[int, ...]],
    draws: np.ndarray,
    has_stopped: Sequence[Callable[[Sequence[int]], bool]],
    sampling: Sampling,
    on_tokens: OnTokens,
) -> Iterator[tuple[int, Rollout]]:
    """Yield each rollout as it ends, with its place in the batch."""
    device, ends = policy.model.device, policy.end_ids
    draws_NT = torch.from_numpy(draws).to(device)
    responses: list[list[int]] = [[] for _ in prompts]
    logprobs: list[list[float]] = [[] for _ in prompts]
    entropies = [0.0] * len(prompts)

    # Each distinct prompt is read once. `rows` holds the decoder's row for each unfinished response.
    distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
    decoder = start_decoding(policy.model, list(distinct))
    rows = torch.tensor([distinct[prompt] for prompt in prompts], device=device)
    unfinished = torch.arange(len(prompts), device=device)
    for place in range(sampling.max_tokens):
        on_tokens(len(unfinished))
        tokens_N, logprobs_N, entropies_N = choose_tokens(
            decoder.logits()[rows].float(), draws_NT[unfinished, place], sampling
        )
        continuing = []
        chosen = zip(unfinished.tolist(), tokens_N.tolist(), logprobs_N.tolist(), entropies_N.tolist(), strict=True)
        for row, (own, token, logprob, entropy) in enumerate(chosen):
            responses[own].append(token)
            logprobs[own].append(logprob)
            entropies[own] += entropy
            is_last = token in ends or place + 1 == sampling.max_tokens
            if is_last or has_stopped[own](responses[own]):
                wanted = logprobs[own] if sampling.logprobs or sampling.trains else None
                yield own, Rollout(prompts[own], responses[own], wanted, entropies[own])
            else:
                continuing.append(row)
        if not continuing:
            break
        kept = torch.tensor(continuing, device=device)
        decoder.advance(rows[kept], tokens_N[kept])
        unfinished = unfinished[kept]
        rows = torch.arange(len(unfinished), device=device)


def choose_tokens(logits_NV: Tensor, draws_N: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor, Tensor]:
    """Return each row's next token, its log-probability, and the row's entropy, all after the temperature and top-p."""
    highest_N = logits_NV.amax(dim=-1)
    if not highest_N.isfinite().all():
        raise DivergedError("logit")
    if sampling.temperature == 0:
        return logits_NV.argmax(dim=-1), torch.zeros_like(highest_N), torch.zeros_like(highest_N)
    scaled_NV = logits_NV if sampling.temperature == 1 else logits_NV / sampling.temperature
    probabilities_NV = scaled_NV.softmax(dim=-1)
    if sampling.top_p < 1:
        return _choose_in_nucleus(probabilities_NV, draws_N, sampling.top_p)
    tokens_N1 = _inverse_cdf(probabilities_NV, draws_N)
    logprobs_N = probabilities_NV.gather(1, tokens_N1)[:, 0].log()
    # H = log Z - E[logit], and the chosen token gives log Z. This takes no logarithm of the whole vocabulary.
    entropies_N = scaled_NV.gather(1, tokens_N1)[:, 0] - logprobs_N - probabilities_NV.mul_(scaled_NV).nansum(dim=-1)
    return tokens_N1[:, 0], logprobs_N, entropies_N


def _choose_in_nucleus(probabilities_NV: Tensor, draws_N: Tensor, top_p: float) -> tuple[Tensor, Tensor, Tensor]:
    # Tokens under this floor together hold less than 1 - top_p, so none of them needs sorting.
    floor = (1 - top_p) / probabilities_NV.shape[-1]
    ranked, tokens = probabilities_NV.topk(max(1, int((probabilities_NV >= floor).sum(dim=-1).max())))
    nucleus = ranked * (ranked.cumsum(dim=-1) - ranked < top_p)
    ranks_N1 = _inverse_cdf(nucleus, draws_N)
    nucleus /= nucleus.sum(dim=-1, keepdim=True)
    entropies_N = torch.special.entr(nucleus).sum(dim=-1)
    return tokens.gather(1, ranks_N1)[:, 0], nucleus.gather(1, ranks_N1)[:, 0].log(), entropies_N


def _inverse_cdf(masses_NV: Tensor, draws_N: Tensor) -> Tensor:
    """Choose each row's column, by inverting its cumulative distribution at its uniform draw."""
    cumulative_NV = masses_NV.cumsum(dim=-1, dtype=torch.float64)
    return torch.searchsorted(cumulative_NV, draws_N[:, None] * cumulative_NV[:, -1:], right=True)
