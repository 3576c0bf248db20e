"""The built-in sampler. It samples the policy itself, and ignores the model's generation settings, such as top-k.

Each response has its own stream of random numbers, so how responses are batched does not matter.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from samrpo.backends.base import DivergedError
from samrpo.backends.local import memory
from samrpo.backends.local.attention import distinct_prompts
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
            if row not in rollouts:  # A retry samples the finished rows again.
                rollouts[row] = rollout
                on_rollout(row, rollout)

        def attempt(batch_tokens: int) -> None:
            sample(self._policy, prompts, seeds, sampling, batch_tokens, on_tokens, keep_first)

        planned = self._batch_tokens or memory.sample_batch_tokens(self._policy.model, shortest)
        self._backoff.run(attempt, planned, least=shortest)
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
    device = policy.model.device
    lengths = [len(prompts[prompt]) + sampling.max_tokens for prompt, _ in requests]

    for batch in pack(lengths, batch_tokens):
        chosen = [requests[row] for row in batch]
        generators = [np.random.default_rng([seeds[prompt], member]) for prompt, member in chosen]
        draws_NT = np.stack([generator.random(sampling.max_tokens) for generator in generators])
        own_prompts = [prompts[prompt] for prompt, _ in chosen]
        has_stopped = [partial(stops.has_just_stopped, prompt) for prompt, _ in chosen]
        # One autocast around the whole batch casts the weights once. Inference mode is faster, but would undo that.
        with mixed_precision(device), torch.inference_mode(device.type == "cpu"):
            for place, rollout in _sample_batch(policy, own_prompts, draws_NT, has_stopped, sampling, on_tokens):
                prompt, member = chosen[place]
                groups[prompt][member] = list(rollout.response_ids)
                on_rollout(batch[place], rollout)
    return groups


@torch.no_grad()
def _sample_batch(
    policy: Policy,
    prompts: Prompts,
    draws: np.ndarray,
    has_stopped: Sequence[Callable[[Sequence[int]], bool]],
    sampling: Sampling,
    on_tokens: OnTokens,
) -> Iterator[tuple[int, Rollout]]:
    """Yield each rollout as it ends, with its place in the batch. `draws` has a uniform number for each token."""
    device = policy.model.device
    end_ids = policy.end_ids
    keeps_logprobs = sampling.logprobs or sampling.trains
    draws_NT = torch.from_numpy(draws).to(device)
    responses: list[list[int]] = [[] for _ in prompts]
    logprobs: list[list[float]] = [[] for _ in prompts]
    entropies = [0.0] * len(prompts)

    # Each unfinished response has a place in the batch and a row in the decoder, which reads each prompt only once.
    distinct, first_rows = distinct_prompts(prompts)
    decoder = start_decoding(policy.model, distinct, policy.paths)
    rows_N = torch.tensor(first_rows, device=device)
    places_N = torch.arange(len(prompts), device=device)

    for position in range(sampling.max_tokens):
        on_tokens(len(places_N))
        draws_N = draws_NT[places_N, position]
        tokens_N, logprobs_N, entropies_N = choose_tokens(decoder.logits()[rows_N].float(), draws_N, sampling)

        continuing = []
        chosen = zip(places_N.tolist(), tokens_N.tolist(), logprobs_N.tolist(), entropies_N.tolist(), strict=True)
        for index, (place, token, logprob, entropy) in enumerate(chosen):
            responses[place].append(token)
            logprobs[place].append(logprob)
            entropies[place] += entropy
            is_last = token in end_ids or position + 1 == sampling.max_tokens
            if is_last or has_stopped[place](responses[place]):
                own_logprobs = logprobs[place] if keeps_logprobs else None
                yield place, Rollout(prompts[place], responses[place], own_logprobs, entropies[place])
            else:
                continuing.append(index)
        if not continuing:
            break

        kept = torch.tensor(continuing, device=device)
        decoder.advance(rows_N[kept], tokens_N[kept])
        places_N = places_N[kept]
        rows_N = torch.arange(len(places_N), device=device)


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
    log_z_N = scaled_NV.gather(1, tokens_N1)[:, 0] - logprobs_N
    mean_logit_N = probabilities_NV.mul_(scaled_NV).nansum(dim=-1)
    return tokens_N1[:, 0], logprobs_N, log_z_N - mean_logit_N


def _choose_in_nucleus(probabilities_NV: Tensor, draws_N: Tensor, top_p: float) -> tuple[Tensor, Tensor, Tensor]:
    """`choose_tokens` among the fewest tokens whose probabilities add up to `top_p`."""
    # Tokens under this floor together hold less than 1 - top_p, so none of them needs sorting.
    floor = (1 - top_p) / probabilities_NV.shape[-1]
    above_floor_N = (probabilities_NV >= floor).sum(dim=-1)
    candidates = max(1, int(above_floor_N.max()))
    ranked, tokens = probabilities_NV.topk(candidates)

    # A token is in the nucleus if the likelier ones hold less than top_p.
    nucleus = ranked * (ranked.cumsum(dim=-1) - ranked < top_p)
    ranks_N1 = _inverse_cdf(nucleus, draws_N)
    nucleus /= nucleus.sum(dim=-1, keepdim=True)

    tokens_N = tokens.gather(1, ranks_N1)[:, 0]
    logprobs_N = nucleus.gather(1, ranks_N1)[:, 0].log()
    entropies_N = torch.special.entr(nucleus).sum(dim=-1)
    return tokens_N, logprobs_N, entropies_N


def _inverse_cdf(masses_NV: Tensor, draws_N: Tensor) -> Tensor:
    """Choose each row's column, by inverting its cumulative distribution at its uniform draw."""
    cumulative_NV = masses_NV.cumsum(dim=-1, dtype=torch.float64)
    return torch.searchsorted(cumulative_NV, draws_N[:, None] * cumulative_NV[:, -1:], right=True)
