"""Mends that `import verl` applies in each of a run's Ray workers, through VERL_USE_EXTERNAL_MODULES."""

import os

import torch
from ray.runtime_context import RuntimeContext
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from verl.utils import torch_functional

from samrpo.backends.verl import children, ports  # noqa: F401 (importing children applies it)

ROWS_AT_ONCE = 1024


def job_id(context: RuntimeContext) -> str:
    """verl names its sockets in /tmp after Ray's job id, which is the same in every fresh cluster on a node."""
    return f"{_rays_job_id(context)}-{os.environ['SAMRPO_RAY_CLUSTER']}"


def logprobs_in_chunks(logits: Tensor, labels: Tensor) -> Tensor:
    """Without flash-attn, verl would take a packed batch's tokens one at a time, and in bfloat16."""
    chunks = zip(logits.flatten(0, -2).split(ROWS_AT_ONCE), labels.reshape(-1, 1).split(ROWS_AT_ONCE), strict=True)
    found = [checkpoint(_logprobs, rows, own, use_reentrant=False) for rows, own in chunks]
    return torch.cat(found).view(labels.shape)


def _logprobs(logits_TV: Tensor, labels_T1: Tensor) -> Tensor:
    return logits_TV.log_softmax(dim=-1, dtype=torch.float32).gather(1, labels_T1)


_rays_job_id, RuntimeContext.get_job_id = RuntimeContext.get_job_id, job_id
torch_functional.logprobs_from_logits_v2 = logprobs_in_chunks
torch.backends.cuda.enable_cudnn_sdp(False)  # It plans anew for each shape.
ports.serve_only_metrics()
if ports.SOCKETS in os.environ:
    ports.keep_queue_private()
