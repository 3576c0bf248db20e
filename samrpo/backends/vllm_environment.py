"""The environment variables under which both backends run vLLM. A user's own values win."""

VLLM_DEFAULTS = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_LOGGING_LEVEL": "WARN",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # It is compiled on first use, which needs nvcc.
    "VLLM_USE_V2_MODEL_RUNNER": "0",  # One runner for every model, so that a smoke run tries the real one.
}
ON_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
"""For a run on one node, whose processes need not be reachable from the network."""
