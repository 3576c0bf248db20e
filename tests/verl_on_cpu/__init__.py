"""What differs from a GPU run: the device layer and, unless vLLM has a CPU platform too, a sampler in its place.

`import verl` loads this in every process, through VERL_USE_EXTERNAL_MODULES.
"""

import os

from verl_on_cpu import device, fsdp  # noqa: F401 (device first: verl's modules read the platform as they load)

if not os.environ.get("VLLM_PLUGINS"):
    from verl_on_cpu import sampler  # noqa: F401
