"""Sample with verl's rollout engine. Prompts are sent as token ids, so they are the same as on the local backend."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from omegaconf import DictConfig
from transformers import PreTrainedTokenizerBase

from samrpo.backends.sampling import OnRollout, OnTokens, Prompts, Sampling, ignore, in_groups
from samrpo.backends.stops import Stops
from samrpo.records import Rollout
from samrpo.seeds import derive

QUEUE_DEPTH = 2
"""Requests in flight, as a multiple of what the engines can decode at once. The rest can still be cancelled."""


@dataclass(frozen=True)
class Sampler:
    client: Any
    """verl's `LLMServerClient`, which balances the load."""
    replicas: int
    settings: DictConfig
    """`actor_rollout_ref.rollout`."""
    end_ids: Collection[int]
    tokenizer: PreTrainedTokenizerBase

    def sample(
        self,
        prompts: Prompts,
        seeds: Sequence[int],
        sampling: Sampling,
        on_tokens: OnTokens,
        on_rollout: OnRollout = ignore,
    ) -> list[list[Rollout]]:
        """Return every rollout, or raise. verl's own agent loop would drop one that failed, and carry on."""
        stops = Stops(self.tokenizer, self.end_ids, sampling)

        async def generate(row: int) -> Rollout:
            prompt, member = divmod(row, sampling.n)
            seed = derive(seeds[prompt], member)
            rollout = await self._generate(prompts[prompt], self.parameters(sampling, seed))
            left = stops.tokens_left(prompt, rollout.response_ids)
            if not left:
                return rollout
            # vLLM stopped at a stop string inside the thinking, where it does not count. Sample the rest.
            parameters = self.parameters(replace(sampling, max_tokens=left, stop=()), derive(seed, 1))
            rest = await self._generate([*rollout.prompt_ids, *rollout.response_ids], parameters)
            return stops.join(prompt, rollout, rest)

        rollouts = asyncio.run(self._generate_all(generate, len(prompts) * sampling.n, on_tokens, on_rollout))
        return in_groups(rollouts, sampling.n)

    def parameters(self, sampling: Sampling, seed: int) -> dict[str, Any]:
        """Return vLLM's sampling parameters. verl's top-p and top-k, off by default, apply to training only."""
        parameters = {
            "max_tokens": sampling.max_tokens,
            "temperature": sampling.temperature,
            "stop_token_ids": sorted(self.end_ids),
            **sampling.vllm_stop,
            "logprobs": sampling.logprobs or (sampling.trains and self.settings.calculate_log_probs),
        }
        if sampling.trains:
            parameters |= {"top_p": float(self.settings.top_p), "top_k": self.settings.top_k}
        else:
            parameters |= {"top_p": sampling.top_p, "top_k": -1, "repetition_penalty": 1.0}
        # A seed for each request slows vLLM. But under this option, verl would give a whole group the same one.
        if self.settings.full_determinism:
            parameters["seed"] = seed
        return parameters

    async def _generate_all(
        self, generate: Callable[[int], Awaitable[Rollout]], rows: int, on_tokens: OnTokens, on_rollout: OnRollout
    ) -> dict[int, Rollout]:
        """Generate each row, a bounded number at a time. After an error, start no more, and raise it at the end."""
        waiting = iter(range(rows))  # All the workers draw from it.
        done: dict[int, Rollout] = {}
        errors: list[Exception] = []

        async def worker() -> None:
            try:
                for row in waiting:
                    if errors:
                        break
                    done[row] = await generate(row)
                    on_rollout(row, done[row])
                    on_tokens(len(done[row].response_ids))
            except Exception as error:
                errors.append(error)  # Requests in flight finish first, as vLLM cannot sleep until they have.

        workers = QUEUE_DEPTH * self.replicas * self.settings.max_num_seqs
        await asyncio.gather(*(worker() for _ in range(workers)))
        if errors:
            raise errors[0]
        return done

    async def _generate(self, prompt: Sequence[int], parameters: dict[str, Any]) -> Rollout:
        output = await self.client.generate(uuid.uuid4().hex, prompt_ids=list(prompt), sampling_params=parameters)
        if output.stop_reason != "completed" or not output.token_ids:
            raise RuntimeError(f"The rollout engine gave up on a request ({output.stop_reason}).")
        return Rollout(prompt, output.token_ids, output.log_probs)
