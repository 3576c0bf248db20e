"""Sampling with vLLM in the trainer's process. Between batches vLLM sleeps, which frees the GPU for the update."""

import asyncio
import json
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Sequence, Set
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from vllm import LLM, SamplingParams
from vllm.inputs import tokens_input
from vllm.sampling_params import RequestOutputKind
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from samrpo.backends.base import RunContext
from samrpo.backends.footprint import CONTEXT_BYTES
from samrpo.backends.local import memory, precision
from samrpo.backends.local.policy import Policy
from samrpo.backends.probe import BFLOAT16_TOLERANCE, tolerance_at
from samrpo.backends.sampler import POLL_SECONDS, OnTokens, Request, Sampler, sample_groups
from samrpo.backends.sampling import Sampling
from samrpo.backends.stops import Stops
from samrpo.records import Rollout
from samrpo.seeds import derive

HEADROOM = 0.08
"""The fraction of the GPU that stays free while vLLM is awake, for copying weights to it."""
TEXT_ONLY_PARENTS = {
    "qwen3_5_text": {"model_type": "qwen3_5", "architectures": ["Qwen3_5ForConditionalGeneration"]},
    "qwen3_5_moe_text": {"model_type": "qwen3_5_moe", "architectures": ["Qwen3_5MoeForConditionalGeneration"]},
}
"""Models that transformers saves without their vision tower, and that vLLM knows only with it."""


class VllmSampler:
    def __init__(self, policy: Policy, weights: Callable[[], Iterator[tuple[str, Tensor]]], run: RunContext) -> None:
        """Start vLLM, which a process can do once. It reads only a config, as `weights` gives the newest weights."""
        self._policy = policy
        self._weights = weights
        self._device = policy.model.device
        self._config_folder = tempfile.TemporaryDirectory()
        try:
            self._engine = LLM(
                str(run.model.as_folder()),
                hf_config_path=config_for_vllm(run.model.as_folder(), Path(self._config_folder.name)),
                distributed_executor_backend=_executor_on(self._device),
                dtype="bfloat16" if precision.has_bfloat16(self._device) else "float32",
                load_format="dummy",
                language_model_only=True,
                skip_tokenizer_init=not run.config.train.stop,  # Only stop strings need text.
                trust_remote_code=run.model.trust_remote_code,
                logprobs_mode="processed_logprobs",  # After the temperature, as in the loss.
                generation_config="vllm",
                enable_sleep_mode=True,
                max_model_len=run.longest_rollout,
                **_memory_settings(policy.model, run.config.backend.rollout_memory),
            ).llm_engine
        except Exception:
            allocator = memory.vllm_allocator()
            if allocator:  # It would keep the memory that the built-in sampler needs.
                allocator.sleep(offload_tags=())
            raise
        self._engine.sleep(level=2)

    @torch.no_grad()
    def check_against_policy(self, prompt: Sequence[int], sampling: Sampling) -> None:
        """Sample the prompt with vLLM, and raise unless its log-probabilities agree with the policy's."""
        (rollouts,) = sample_groups(self.open, [prompt], [0], sampling)
        found_T = torch.tensor([value for rollout in rollouts for value in rollout.sampler_logprobs or ()])
        with precision.mixed_precision(self._device):
            expected_T = self._policy.logprobs(rollouts, sampling.temperature).cpu()
        gap = float((found_T - expected_T).abs().mean())
        if not gap <= tolerance_at(sampling.temperature, BFLOAT16_TOLERANCE):  # NaN fails too.
            raise ValueError(f"its log-probabilities differ from the model's by {gap:.2f}")

    def can_wake(self) -> bool:
        """Return whether vLLM's memory is still free. It cannot shrink, nor recover from waking with too little."""
        now = memory.gpu_memory(self._device)
        if now is None:
            return True
        margin = now.total * HEADROOM / 4
        return now.free > memory.vllm_bytes() + margin

    @asynccontextmanager
    async def open(self, sampling: Sampling) -> AsyncIterator[Sampler]:
        try:
            self._wake()
            yield _Requests(self._engine, Stops(self._policy.tokenizer, self._policy.end_ids, sampling))
        finally:
            self._engine.sleep(level=2)  # Also drops unfinished requests, and the old weights' cached prefixes.

    @torch.no_grad()
    def _wake(self) -> None:
        """Give vLLM its memory back, and the newest weights."""
        memory.gpu_memory(self._device)  # This empties torch's cache, which vLLM's allocator cannot use.
        self._engine.wake_up(["weights"])
        try:
            self._engine.apply_model(lambda model: model.load_weights(self._weights()))
        finally:  # vLLM cannot go back to sleep with only its weights awake.
            memory.gpu_memory(self._device)
            self._engine.wake_up(["kv_cache"])


class _Requests:
    """The `Sampler` of one batch of episodes. A request joins vLLM's running batch as soon as it is made."""

    def __init__(self, engine: Any, stops: Stops) -> None:
        self._engine = engine
        self._stops = stops
        self._turns: dict[int, asyncio.Future[Rollout]] = {}
        """By row, for the requests that vLLM is working on."""
        self._is_seeded = False

    async def __call__(self, request: Request) -> Rollout:
        if not self._is_seeded:
            torch.manual_seed(request.seed)  # One stream for the batch, as a seed for each request slows vLLM.
            self._is_seeded = True
        return await self._stops.sample_with_vllm(self._generate, request)

    async def advance(self, playing: Set[int], on_tokens: OnTokens) -> None:
        if not self._turns:
            await asyncio.sleep(POLL_SECONDS)
            return
        for output in self._engine.step():
            turn = _rollout(output)
            self._turns.pop(int(output.request_id)).set_result(turn)
            on_tokens(len(turn.response_ids))

    async def _generate(self, request: Request, sampling: Sampling) -> Rollout:
        # Log-probabilities slow vLLM, and one rollout of each group is enough to estimate the entropy.
        needs_logprobs = sampling.logprobs or (sampling.trains and request.member == 0)
        parameters = SamplingParams(
            max_tokens=request.max_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            # With the batch's one stream, what a turn drew would depend on how soon other episodes' tools answered.
            seed=derive(request.seed, request.member) if sampling.several_turns else None,
            stop_token_ids=sorted(self._stops.end_ids),
            detokenize=bool(sampling.stop),
            output_kind=RequestOutputKind.FINAL_ONLY,
            logprobs=0 if needs_logprobs else None,
            **sampling.vllm_stop,
        )
        self._engine.add_request(str(request.row), tokens_input(list(request.prompt_ids)), parameters)
        self._turns[request.row] = asyncio.Future()
        return await self._turns[request.row]


def config_for_vllm(model: Path, scratch: Path) -> str:
    """Return a folder with a config that vLLM can build the model from: its own, or one written to `scratch`."""
    config = json.loads((model / "config.json").read_bytes())
    parent = TEXT_ONLY_PARENTS.get(config["model_type"])
    if not parent:
        return str(model)
    whole = parent | {"text_config": config, "tie_word_embeddings": config.get("tie_word_embeddings", False)}
    (scratch / "config.json").write_text(json.dumps(whole))
    return str(scratch)


def _memory_settings(model: PreTrainedModel, most: float) -> dict[str, Any]:
    """Give vLLM what training leaves of this run's share of the GPU, up to the fraction `most` of that share."""
    own = memory.gpu_memory(model.device)
    if not own:
        return {"gpu_memory_utilization": most}
    budget = min(most * own.total, own.free - HEADROOM * own.total)
    weights_bytes = 2 * model.num_parameters()  # In bfloat16.
    cache = int(budget) - weights_bytes - CONTEXT_BYTES
    if cache <= 0:
        raise MemoryError("training leaves no memory for its copy of the weights")
    # vLLM sizes its cache by watching the whole GPU's free memory, which another run would be changing.
    fixed_cache = cache if memory.gpu_share() < 1 else None
    of_whole_gpu = memory.gpu_share() * budget / own.total
    return {"gpu_memory_utilization": of_whole_gpu, "kv_cache_memory_bytes": fixed_cache}


def _rollout(output: Any) -> Rollout:
    (response,) = output.outputs
    if response.finish_reason not in ("stop", "length"):
        raise RuntimeError(f"vLLM gave up on a request ({response.finish_reason}).")
    logprobs = None
    if response.logprobs:
        pairs = zip(response.logprobs, response.token_ids, strict=False)
        logprobs = [by_token[token].logprob for by_token, token in pairs]
    return Rollout(output.prompt_token_ids, list(response.token_ids), logprobs)


def _executor_on(device: torch.device) -> type:
    class Executor(UniProcExecutor):  # type: ignore[misc]
        """Uses a file for torch.distributed's rendezvous, where vLLM's own executor would open a network port."""

        def _distributed_args(self) -> tuple[str, int, int]:
            self._store_folder = tempfile.TemporaryDirectory()
            return Path(self._store_folder.name, "store").as_uri(), 0, device.index or 0

    return Executor
