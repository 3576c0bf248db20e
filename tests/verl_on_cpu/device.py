"""A verl platform that presents the CPU as eight GPUs."""

import os
from contextlib import nullcontext

import torch
from verl.plugin.platform.platform_base import PlatformBase
from verl.plugin.platform.platform_manager import PlatformRegistry


def returning(value):
    return staticmethod(lambda *_, **__: value)


class CpuAsCuda:
    """`torch.cpu`, with the parts of `torch.cuda` that verl calls."""

    empty_cache = returning(None)
    get_device_name = returning("CPU")
    mem_get_info = returning((1, 1))
    memory_allocated = memory_reserved = max_memory_allocated = max_memory_reserved = returning(0)
    get_rng_state, set_rng_state = staticmethod(torch.get_rng_state), staticmethod(torch.set_rng_state)

    def __getattr__(self, name):
        return getattr(torch.cpu, name)


@PlatformRegistry.register(platform="cpu")
class Cpu(PlatformBase):
    device_name, vendor_name, device_module = "cpu", "generic", CpuAsCuda()

    set_device = synchronize = set_allocator_settings = empty_cache = returning(None)
    profiler_start = profiler_stop = cudart = returning(None)
    manual_seed = manual_seed_all = staticmethod(torch.manual_seed)
    is_available = returning(True)
    is_ipc_supported = returning(False)
    device_count = returning(8)
    current_device = returning("cpu")
    get_device_capability = returning((None, None))
    visible_devices_envvar = returning("CUDA_VISIBLE_DEVICES")
    ray_resource_name = returning("GPU")
    ray_noset_envvars = returning([])
    nvtx_range = returning(nullcontext())

    def communication_backend_name(self):
        # From this answer verl would build "cpu:gloo,cpu:gloo", which torch refuses, unless a group already exists.
        if "RANK" in os.environ and not torch.distributed.is_initialized():
            meeting = f"file://{os.environ['VERL_ON_CPU_FOLDER']}/gloo-{os.environ['MASTER_PORT']}"
            rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
            torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=ranks)
        return "gloo"
