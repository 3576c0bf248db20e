"""A stand-in for vLLM. As vLLM does under verl, it needs the actor's weights at the start and after each sleep."""

import asyncio
import json
import os
import random
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import resource_tracker
from pathlib import Path

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from verl.workers.rollout.base import _ROLLOUT_REGISTRY, BaseRollout
from verl.workers.rollout.replica import RolloutReplica, RolloutReplicaRegistry, TokenOutput

from samrpo.backends.local.logprobs import response_logprobs
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.sampler import BuiltinSampler
from samrpo.backends.sampler import Request, run_batch
from samrpo.backends.sampling import Sampling
from samrpo.pretrained import ModelSource


def as_vllm_reads(
    *, max_tokens, temperature, top_p, top_k, stop_token_ids, logprobs, repetition_penalty=1.0, seed=None
):
    """Check the arguments as `SamplingParams._verify_args` does in vLLM 0.24.0, and return them as a `Sampling`."""
    assert max_tokens >= 1
    assert temperature >= 0
    assert 0 < top_p <= 1
    assert all(type(value) is int for value in (top_k, *stop_token_ids))
    assert (top_k, repetition_penalty, seed) == (-1, 1.0, None), "this sampler has no such feature"
    return Sampling(1, max_tokens, temperature, top_p, trains=logprobs)


@ray.remote(num_cpus=0)
class Server:
    def __init__(self, path, seed, max_model_len):
        self.policy = Policy.load(ModelSource(path), torch.device("cpu"))
        self.random, self.max_model_len = random.Random(seed), max_model_len
        self.awake, self.step, self.queue = False, None, []
        # As vLLM does, when it spawns its engine and names the socket that brings it weights.
        resource_tracker.ensure_running()
        self.socket = ray.get_runtime_context().get_job_id()
        folder = Path(f"/tmp/rl-colocate-zmq-{self.socket}-replica-0-rank-0.sock").parent
        blocked = sorted(signal.pthread_sigmask(signal.SIG_BLOCK, []))
        # Not with fsdp.note: unpickling this class would then import our package before verl, which must load it.
        with Path(os.environ["VERL_ON_CPU_FOLDER"], "servers.jsonl").open("a") as notes:
            print(json.dumps([str(folder), stat.filemode(folder.stat().st_mode), blocked]), file=notes)

    async def take_weights(self, weights, step, socket):
        assert socket == self.socket
        self.policy.model.load_state_dict(weights)
        if (kept := Path(os.environ["VERL_ON_CPU_FOLDER"], "weights")).is_dir():
            torch.save(weights, kept / f"{step}.pt")
        self.awake, self.step = True, step

    async def sleep(self):
        assert not self.queue
        self.awake = False

    async def generate(self, prompt_ids, sampling_params, **_):
        assert self.awake
        if not sampling_params.keys() & {"max_tokens", "stop_token_ids"}:  # As from verl's own agent loop.
            room = self.max_model_len - len(prompt_ids)
            sampling_params = sampling_params | {"max_tokens": room, "stop_token_ids": list(self.policy.end_ids)}
        assert len(prompt_ids) + sampling_params["max_tokens"] <= self.max_model_len
        assert set(sampling_params["stop_token_ids"]) == self.policy.end_ids
        sampling, request = (
            as_vllm_reads(**sampling_params),
            {"prompt": prompt_ids, "cap": sampling_params["max_tokens"]},
        )
        self.queue.append(request)
        await asyncio.sleep(0.05)  # The first request to wake serves all that are queued.
        if "output" not in request:
            requests, self.queue = self.queue, []
            self._serve(requests, sampling)
        return request["output"]

    @torch.no_grad()
    def _serve(self, requests, sampling):
        def play(sampler, row):
            return sampler(Request(row, requests[row]["prompt"], requests[row]["cap"], self.random.getrandbits(63), 0))

        with ThreadPoolExecutor() as threads:  # This thread has an event loop already.
            opening = BuiltinSampler(self.policy, 2**15).open(sampling)
            rollouts = threads.submit(run_batch, opening, play, len(requests)).result()
        logprobs = response_logprobs(self.policy.model, rollouts, sampling.temperature or 1.0)
        by_rollout = logprobs.split([len(rollout.response_ids) for rollout in rollouts])
        for request, rollout, own in zip(requests, rollouts, by_rollout, strict=True):
            request["output"] = TokenOutput(
                token_ids=rollout.response_ids,
                log_probs=own.tolist() if sampling.trains else None,
                stop_reason="completed",
                extra_fields={"global_steps": self.step},
            )


class Replica(RolloutReplica):
    async def launch_servers(self):
        self._server_address = f"sampler-{self.replica_rank}"
        seed = self.config.seed + self.replica_rank
        node = await self.workers[0].__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id())
        beside_its_rank = NodeAffinitySchedulingStrategy(node, soft=False)
        self._server_handle = Server.options(name=self._server_address, scheduling_strategy=beside_its_rank).remote(
            self.model_config.path, seed, self.config.max_model_len
        )
        self.servers = [self._server_handle]


class WeightSender(BaseRollout):
    async def update_weights(self, weights, global_steps=None, **_):
        gathered = {name: tensor.detach().clone() for name, tensor in weights}
        replica, place = divmod(torch.distributed.get_rank(), self.config.tensor_model_parallel_size)
        if place == 0:
            socket = ray.get_runtime_context().get_job_id()
            await ray.get_actor(f"sampler-{replica}").take_weights.remote(gathered, global_steps, socket)

    async def resume(self, tags):
        pass

    async def release(self):
        pass


RolloutReplicaRegistry.register("vllm", lambda: Replica)
_ROLLOUT_REGISTRY["vllm", "async"] = f"{__name__}.WeightSender"
