"""The built-in sampler. It samples the policy itself, and ignores the model's generation settings, such as top-k.

Each turn has its own stream of random numbers, so how turns are batched matters only to rounding. Even that does not
depend on the clock: turns are sampled in rounds, and a round waits for every episode that has not ended.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence, Set
from contextlib import asynccontextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from samrpo.backends.base import DivergedError
from samrpo.backends.local import memory
from samrpo.backends.local.attention import distinct_prompts
from samrpo.backends.local.decoding import Decoder, start_decoding
from samrpo.backends.local.kv_cache import Past
from samrpo.backends.local.packing import pack
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.precision import mixed_precision
from samrpo.backends.sampler import POLL_SECONDS, OnTokens, Request, Sampler
from samrpo.backends.sampling import Sampling
from samrpo.backends.stops import Stops
from samrpo.records import Rollout


class BuiltinSampler:
    """Samples in batches as large as the memory allows."""

    def __init__(self, policy: Policy, batch_tokens: int | None) -> None:
        self._policy = policy
        self._batch_tokens = batch_tokens
        self._backoff = memory.Backoff("sampling")

    @asynccontextmanager
    async def open(self, sampling: Sampling) -> AsyncIterator[Sampler]:
        device = self._policy.model.device
        # One autocast around all the rounds casts the weights once. Inference mode is faster, but would undo that.
        with mixed_precision(device), torch.inference_mode(device.type == "cpu"), torch.no_grad():
            yield _Rounds(self._policy, sampling, self._batch_tokens, self._backoff)


class _Rounds:
    """The `Sampler` of one batch of episodes. An episode goes on as soon as its turn ends, while the round does."""

    def __init__(self, policy: Policy, sampling: Sampling, batch_tokens: int | None, backoff: memory.Backoff) -> None:
        self._policy = policy
        self._sampling = sampling
        self._batch_tokens = batch_tokens
        self._backoff = backoff
        self._stops = Stops(policy.tokenizer, policy.end_ids, sampling)
        self._waiting: dict[int, tuple[Request, asyncio.Future[Rollout]]] = {}
        """The next round's requests, by row."""
        self._turns: dict[int, asyncio.Future[Rollout]] = {}
        """This round's turns, by row."""
        self._pasts: dict[int, Past] = {}
        """What the decoder has read of each episode, for the next round. Together they are no larger than a batch."""
        self._kept_prompts = set[tuple[int, ...]]()
        self._room_for_pasts = 0

    async def __call__(self, request: Request) -> Rollout:
        turn = asyncio.Future[Rollout]()
        self._waiting[request.row] = request, turn
        return await turn

    async def advance(self, playing: Set[int], on_tokens: OnTokens) -> None:
        if len(self._waiting) < len(playing):
            await asyncio.sleep(POLL_SECONDS)
            return

        requests = [self._waiting[row][0] for row in sorted(playing)]
        self._turns = {row: turn for row, (_, turn) in self._waiting.items()}
        self._waiting = {}
        pasts = {row: past for row, past in self._pasts.items() if row in playing}
        self._pasts = {}
        shortest = min(map(_most_tokens, requests))
        planned = self._batch_tokens or memory.sample_batch_tokens(self._policy.model, shortest)
        for tokens in self._backoff.iterate(partial(self._sample_round, requests, pasts), planned, least=shortest):
            await asyncio.sleep(0)
            on_tokens(tokens)

    def _sample_round(self, requests: Sequence[Request], pasts: dict[int, Past], batch_tokens: int) -> Iterator[int]:
        """Sample the unfinished turns in batches. A retry, after memory has run out, has none taken by pasts."""
        self._pasts = {}
        self._kept_prompts = set()
        self._room_for_pasts = batch_tokens if self._sampling.several_turns else 0
        unfinished = [request for request in requests if not self._turns[request.row].done()]
        resumed = [request for request in unfinished if request.row in pasts]
        fresh = [request for request in unfinished if request.row not in pasts]
        try:
            for alike in (resumed, fresh):
                for indices in pack([_most_tokens(request) for request in alike], batch_tokens):
                    yield from self._sample_batch([alike[index] for index in indices], pasts)
        finally:
            pasts.clear()

    def _sample_batch(self, requests: Sequence[Request], pasts: dict[int, Past]) -> Iterator[int]:
        """Sample a token of each unfinished turn at a time, and yield how many that was."""
        device = self._policy.model.device
        end_ids = self._stops.end_ids
        longest = max(request.max_tokens for request in requests)
        generators = [np.random.default_rng([request.seed, request.member]) for request in requests]
        draws_NT = torch.from_numpy(np.stack([generator.random(longest) for generator in generators])).to(device)
        responses: list[list[int]] = [[] for _ in requests]
        logprobs: list[list[float]] = [[] for _ in requests]
        entropies = [0.0] * len(requests)

        # Each unfinished turn has a place in the batch and a row in the decoder, which reads each prompt only once.
        decoder, rows_N = self._start_decoder(requests, pasts)
        places_N = torch.arange(len(requests), device=device)

        for position in range(longest):
            logits_NV = decoder.logits()[rows_N].float()
            tokens_N, logprobs_N, entropies_N = choose_tokens(logits_NV, draws_NT[places_N, position], self._sampling)

            continuing = []
            chosen = zip(places_N.tolist(), tokens_N.tolist(), logprobs_N.tolist(), entropies_N.tolist(), strict=True)
            for index, (place, token, logprob, entropy) in enumerate(chosen):
                responses[place].append(token)
                logprobs[place].append(logprob)
                entropies[place] += entropy
                request = requests[place]
                is_last = token in end_ids or position + 1 == request.max_tokens
                if is_last or self._stops.has_just_stopped(request, responses[place]):
                    self._finish(request, responses[place], logprobs[place], entropies[place])
                    if self._room_for_pasts > 0:
                        self._keep_past(request, decoder.past(int(rows_N[index])))
                else:
                    continuing.append(index)
            del logits_NV  # Or it would be held while the next are made.
            yield len(places_N)
            if not continuing:
                break

            kept = torch.tensor(continuing, device=device)
            decoder.advance(rows_N[kept], tokens_N[kept])
            places_N = places_N[kept]
            rows_N = torch.arange(len(places_N), device=device)

    def _start_decoder(self, requests: Sequence[Request], pasts: dict[int, Past]) -> tuple[Decoder, Tensor]:
        """Return a decoder of the distinct prompts, and each request's row in it."""
        distinct, rows = distinct_prompts([request.prompt_ids for request in requests])
        pairs = zip(rows, requests, strict=True)
        by_row = {row: pasts.pop(request.row) for row, request in pairs if request.row in pasts}
        decoder = start_decoding(self._policy.model, distinct, self._policy.paths, list(by_row.values()))
        return decoder, torch.tensor(rows, device=self._policy.model.device)

    def _keep_past(self, request: Request, past: Past | None) -> None:
        if not past:
            return
        self._pasts[request.row] = past
        self._room_for_pasts -= past.tokens
        prompt = tuple(request.prompt_ids[: past.prompt_tokens])
        if prompt in self._kept_prompts:  # It takes room only once.
            self._room_for_pasts += past.prompt_tokens
        self._kept_prompts.add(prompt)

    def _finish(self, request: Request, ids: list[int], logprobs: list[float], entropy: float) -> None:
        keeps_logprobs = self._sampling.logprobs or self._sampling.trains
        turn = Rollout(request.prompt_ids, ids, logprobs if keeps_logprobs else None, entropy)
        self._turns[request.row].set_result(turn)


def _most_tokens(request: Request) -> int:
    return len(request.prompt_ids) + request.max_tokens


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
