"""vLLM's CPU worker with a GPU worker's rules: one to a process, and sleep destroys the cache and weights.

It notes down when it wakes and sleeps, and how much of each prompt was cached.
"""

import json  # noqa: I001
import os
from pathlib import Path

from vllm.v1.worker.cpu_worker import CPUWorker  # Before the others: it stubs out CUDA's streams.

import torch
from vllm.utils.cpu_triton_utils import compute_slot_mapping_kernel


def map_slots(count, _most, bounds, positions, blocks, _stride, block_size, slots, PAD_ID, **_):
    """Write where in the cache each new token goes."""
    slots.fill_(PAD_ID)
    request = torch.bucketize(torch.arange(count), bounds[1:], right=True)
    block, offset = positions[:count] // block_size, positions[:count] % block_size
    slots[:count] = block_size * blocks[request, block] + offset


compute_slot_mapping_kernel.func = map_slots
torch.ops._C.init_cpu_memory_env = lambda *_: None


class SleepingWorker(CPUWorker):
    lacking = ()
    has_loaded = False

    def load_model(self, *arguments, **keywords):
        assert not SleepingWorker.has_loaded, "CuMem allocator can only be used for one instance per process."
        SleepingWorker.has_loaded = True
        super().load_model(*arguments, **keywords)

    def determine_available_memory(self):
        return self.cache_config.kv_cache_memory_bytes

    def note(self, *event):
        folder = os.environ.get("VERL_ON_CPU_FOLDER")
        if folder:
            with Path(folder, f"vllm-{os.getpid()}.jsonl").open("a") as notes:
                print(json.dumps(event), file=notes)

    def sleep(self, level=1):
        self.note("sleep")
        self.lacking = "weights", "kv_cache"
        lost = [(cache, 99.0) for cache in self.model_runner.kv_caches]
        lost += [(weight.data, torch.nan) for weight in self.model_runner.model.parameters() if level > 1]
        for tensor, junk in lost:
            tensor.fill_(junk)

    def wake_up(self, tags=None):
        self.note("wake", tags)
        self.lacking = [tag for tag in self.lacking if tags and tag not in tags]

    def execute_model(self, scheduler_output):
        if scheduler_output.total_num_scheduled_tokens:
            assert not self.lacking, f"vLLM was asked to sample without its {self.lacking}"
        for request in scheduler_output.scheduled_new_reqs:
            self.note("request", request.prompt_token_ids, request.num_computed_tokens, self.cache_config.block_size)
        return super().execute_model(scheduler_output)
