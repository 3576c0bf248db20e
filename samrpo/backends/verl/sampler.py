"""Sample with verl's rollout engine. Prompts are sent as token ids, so they are the same as on the local backend."""

import asyncio
import uuid
from collections.abc import Set
from typing import Any, Self

from omegaconf import DictConfig

from samrpo.backends.sampler import POLL_SECONDS, OnTokens, Request
from samrpo.backends.sampling import Sampling
from samrpo.backends.stops import Stops
from samrpo.records import Rollout
from samrpo.seeds import derive

QUEUE_DEPTH = 2
"""Requests in flight, as a multiple of what the engines can decode at once. The rest can still be cancelled."""


class VerlSampler:
    """The `Sampler` of one batch of episodes. It raises if a request fails, where verl's agent loop would carry on.

    `client` is verl's `LLMServerClient`, which balances the load, and `settings` is `actor_rollout_ref.rollout`.
    """

    def __init__(self, client: Any, replicas: int, settings: DictConfig, stops: Stops) -> None:
        self._client = client
        self._settings = settings
        self._stops = stops
        self._batch_id = uuid.uuid4().hex
        self._room = asyncio.Semaphore(QUEUE_DEPTH * replicas * settings.max_num_seqs)
        self._in_flight: set[asyncio.Task[Any]] = set()
        self._new_tokens = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """After an error, let the requests in flight finish, as vLLM cannot sleep until they have."""
        await asyncio.gather(*self._in_flight, return_exceptions=True)

    async def __call__(self, request: Request) -> Rollout:
        async with self._room:
            turn = await self._stops.sample_with_vllm(self._generate, request)
        self._new_tokens += len(turn.response_ids)
        return turn

    async def advance(self, playing: Set[int], on_tokens: OnTokens) -> None:
        """Only report progress, as vLLM works in processes of its own."""
        await asyncio.sleep(POLL_SECONDS)
        on_tokens(self._new_tokens)
        self._new_tokens = 0

    def parameters(self, request: Request, sampling: Sampling) -> dict[str, Any]:
        """Return vLLM's sampling parameters. verl's top-p and top-k, off by default, apply to training only."""
        parameters = {
            "max_tokens": request.max_tokens,
            "temperature": sampling.temperature,
            "stop_token_ids": sorted(self._stops.end_ids),
            **sampling.vllm_stop,
            "logprobs": sampling.logprobs or (sampling.trains and self._settings.calculate_log_probs),
        }
        if sampling.trains:
            parameters |= {"top_p": float(self._settings.top_p), "top_k": self._settings.top_k}
        else:
            parameters |= {"top_p": sampling.top_p, "top_k": -1, "repetition_penalty": 1.0}
        # A seed for each request slows vLLM. But under this option, verl would give a whole group the same one.
        if self._settings.full_determinism:
            parameters["seed"] = derive(request.seed, request.member)
        return parameters

    async def _generate(self, request: Request, sampling: Sampling) -> Rollout:
        episode_id = f"{self._batch_id}-{request.row}"  # Requests with one id go to one replica, which has their cache.
        parameters = self.parameters(request, sampling)
        sending = self._client.generate(episode_id, prompt_ids=list(request.prompt_ids), sampling_params=parameters)
        sent = asyncio.create_task(sending)
        self._in_flight.add(sent)
        output = await asyncio.shield(sent)
        self._in_flight.remove(sent)

        if output.stop_reason != "completed" or not output.token_ids:
            raise RuntimeError(f"The rollout engine gave up on a request ({output.stop_reason}).")
        return Rollout(request.prompt_ids, output.token_ids, output.log_probs)
