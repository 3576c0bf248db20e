"""vLLM's CPU platform in eager PyTorch, with a sleep mode."""

import os

from vllm.platforms.cpu import CpuPlatform


class EagerCpu(CpuPlatform):
    import_kernels = classmethod(lambda cls: None)
    get_attn_backend_cls = classmethod(lambda cls, *_, **__: "vllm_on_cpu.attention.Paged")
    is_sleep_mode_available = is_cumem_allocator_available = staticmethod(lambda: True)

    @classmethod
    def check_and_update_config(cls, config):
        from vllm.config import CompilationMode, CUDAGraphMode

        os.environ["VLLM_CPU_OMP_THREADS_BIND"] = "nobind"
        config.parallel_config.worker_cls = "vllm_on_cpu.worker.SleepingWorker"
        config.scheduler_config.async_scheduling = False
        config.compilation_config.custom_ops = ["none"]
        config.compilation_config.mode = CompilationMode.NONE
        config.compilation_config.cudagraph_mode = CUDAGraphMode.NONE
        config.compilation_config.cudagraph_capture_sizes = []
        if config.model_config:
            config.model_config.disable_cascade_attn = True
        # The "GPU" has 128 MiB for a cache, so that too small a share of it fails as it does on a real one.
        cache = config.cache_config
        cache.kv_cache_memory_bytes = cache.kv_cache_memory_bytes or int(2**27 * cache.gpu_memory_utilization)
