"""Patches that `import verl` applies in each of a run's Ray workers, through VERL_USE_EXTERNAL_MODULES."""

import os

import torch
from ray.runtime_context import RuntimeContext
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from verl.utils import torch_functional

from samrpo.backends.verl import children, ports  # noqa: F401 (importing children applies it)

ROWS_PER_CHUNK = 1024


def job_id(context: RuntimeContext) -> str:
    """Return Ray's job id with a folder before it.

    verl puts the id in the paths of its sockets for weights. This moves them from /tmp itself to a private folder.
    """
    return f"{os.environ['SAMRPO_WEIGHT_SOCKETS']}/{_original_job_id(context)}"


def logprobs_in_chunks(logits: Tensor, labels: Tensor) -> Tensor:
    """Compute log-probabilities in float32 chunks. Without flash-attn, verl would go token by token, in bfloat16."""
    logit_chunks = logits.flatten(0, -2).split(ROWS_PER_CHUNK)
    label_chunks = labels.reshape(-1, 1).split(ROWS_PER_CHUNK)
    logprobs = [
        checkpoint(_logprobs, logits_TV, labels_T1, use_reentrant=False)
        for logits_TV, labels_T1 in zip(logit_chunks, label_chunks, strict=True)
    ]
    return torch.cat(logprobs).view(labels.shape)


def _logprobs(logits_TV: Tensor, labels_T1: Tensor) -> Tensor:
    return logits_TV.log_softmax(dim=-1, dtype=torch.float32).gather(1, labels_T1)


_original_job_id = RuntimeContext.get_job_id
RuntimeContext.get_job_id = job_id
torch_functional.logprobs_from_logits_v2 = logprobs_in_chunks
torch.backends.cuda.enable_cudnn_sdp(False)  # It builds a plan for each shape.
ports.serve_only_metrics()
if ports.SOCKETS in os.environ:
    ports.keep_queue_private()
