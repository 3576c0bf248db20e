"""Sampling with vLLM in the trainer's process. Between batches vLLM sleeps, which frees the GPU for the update."""

import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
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
from samrpo.backends.sampling import OnRollout, OnTokens, Prompts, Sampling, ignore, in_groups
from samrpo.backends.stops import Stops
from samrpo.records import Rollout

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
        (rollouts,) = self.sample([prompt], [0], sampling, ignore)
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

    def sample(
        self,
        prompts: Prompts,
        seeds: Sequence[int],
        sampling: Sampling,
        on_tokens: OnTokens,
        on_rollout: OnRollout = ignore,
    ) -> list[list[Rollout]]:
        try:
            self._wake()
            torch.manual_seed(seeds[0])  # One stream for the batch, as a seed for each request slows vLLM.
            rollouts = {}
            for row, rollout in self._generate(prompts, sampling, on_tokens):
                rollouts[row] = rollout
                on_rollout(row, rollout)
            return in_groups(rollouts, sampling.n)
        finally:
            self._engine.sleep(level=2)  # Also drops unfinished requests, and the old weights' cached prefixes.

    def _generate(self, prompts: Prompts, sampling: Sampling, on_tokens: OnTokens) -> Iterator[tuple[int, Rollout]]:
        """Yield each rollout as it ends, with its row. One that vLLM stops in its thinking gets a second request."""
        stops = Stops(self._policy.tokenizer, self._policy.end_ids, sampling)
        for row in range(len(prompts) * sampling.n):
            self._request(row, prompts[row // sampling.n], sampling, stops)

        stopped_in_thinking: dict[int, Rollout] = {}
        while self._engine.has_unfinished_requests():
            ended = {int(output.request_id): _rollout(output) for output in self._engine.step()}
            for row, rollout in ended.items():
                prompt = row // sampling.n
                if row in stopped_in_thinking:
                    yield row, stops.join(prompt, stopped_in_thinking[row], rollout)
                    continue
                tokens_left = stops.tokens_left(prompt, rollout.response_ids)
                if tokens_left:
                    stopped_in_thinking[row] = rollout
                    so_far = [*rollout.prompt_ids, *rollout.response_ids]
                    self._request(row, so_far, replace(sampling, max_tokens=tokens_left, stop=()), stops)
                else:
                    yield row, rollout
            on_tokens(sum(len(rollout.response_ids) for rollout in ended.values()))

    def _request(self, row: int, prompt: Sequence[int], sampling: Sampling, stops: Stops) -> None:
        # Log-probabilities slow vLLM, and one rollout of each group is enough to estimate the entropy.
        needs_logprobs = sampling.logprobs or (sampling.trains and row % sampling.n == 0)
        parameters = SamplingParams(
            max_tokens=sampling.max_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            stop_token_ids=sorted(stops.end_ids),
            detokenize=bool(sampling.stop),
            output_kind=RequestOutputKind.FINAL_ONLY,
            logprobs=0 if needs_logprobs else None,
            **sampling.vllm_stop,
        )
        self._engine.add_request(str(row), tokens_input(list(prompt)), parameters)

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
