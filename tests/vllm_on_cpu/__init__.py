"""A platform plugin that runs vLLM's official CUDA wheel on a CPU. vLLM finds it through the .dist-info beside it.

It replaces the compiled kernels, memory profiling and the sleep allocator. The engine, its processes, the scheduler,
the prefix cache, the models, their weight loading and the sampler are vLLM's own.
"""


def platform_class():
    return "vllm_on_cpu.platform.EagerCpu"
