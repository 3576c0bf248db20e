"""Put a step's rollouts in verl's TransferQueue, in the form that its trainer reads.

verl sums the loss over `response_mask`, and takes its denominators from `loss_mask` and the number of rows.

A rollout is skipped if it adds nothing to that sum: it is cut to two tokens, so that the model need not read it. It
keeps its row, and its whole length in `loss_mask`. A rollout is masked by `loss.mask_truncated`, and then its tokens
leave the denominators too.

    Rollout                                     Skipped    response_mask    loss_mask
    Ordinary                                    no         1                1
    Advantage 0, and no other term needs it     yes        0                1
    Masked                                      yes        0                NEXT_TO_NOTHING

The tokens between an episode's turns have 0 in both masks.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transfer_queue as tq
from verl.utils.tensordict_utils import get_tensordict

from samrpo.records import Rollout

PARTITION = "train"
NEXT_TO_NOTHING = 1e-12
"""What a masked token adds to the loss's denominator. With 0, a mini-batch that is all masked would give 0 / 0."""


class SingleBatchBuffer:
    """Replaces verl's replay buffer, which would wait for rollouts, and put padding in place of any that failed."""

    batch: tq.KVBatchMeta

    def put(self, rollouts: Sequence[Rollout], scores: Sequence[float], step: int, skipped: Sequence[bool]) -> None:
        keys = [f"{step}-{row}_0_0" for row in range(len(rollouts))]  # verl reads a key as UID_ROLLOUT_OUTPUT.
        fields = as_fields(rollouts, scores, keys, skipped)
        lengths = fields["input_ids"].offsets().diff().tolist()
        tags = [{"seq_len": length} for length in lengths]
        tq.kv_batch_put(keys=keys, partition_id=PARTITION, fields=fields, tags=tags)
        self.batch = tq.KVBatchMeta(partition_id=PARTITION, keys=keys, tags=tags)

    def sample(self, **_: Any) -> tuple[tq.KVBatchMeta, dict[str, float]]:
        return self.batch, {}


def as_fields(
    rollouts: Sequence[Rollout], scores: Sequence[float], keys: Sequence[str], skipped: Sequence[bool]
) -> Any:
    """Return the fields that verl's agent loop would have stored for these rollouts."""
    rows = [_row(rollout, is_skipped) for rollout, is_skipped in zip(rollouts, skipped, strict=True)]
    fields = {name: _nested([row[name] for row in rows]) for name in rows[0]}

    # A rollout's score goes on its last token, which is always one that the model sampled.
    offsets = fields["response_mask"].offsets()
    scores_T = torch.zeros(int(offsets[-1]))
    scores_T[offsets[1:] - 1] = torch.tensor(scores)
    fields["rm_scores"] = torch.nested.nested_tensor_from_jagged(scores_T, offsets)
    return get_tensordict({"uid": list(keys), **fields})


def _row(rollout: Rollout, is_skipped: bool) -> dict[str, np.ndarray]:
    """Return one rollout's fields that have a value for each token."""
    kept = slice(1) if is_skipped else slice(None)
    prompt = np.array(rollout.prompt_ids[kept])
    response = np.array(rollout.response_ids[kept])
    sampled = np.array(rollout.sampled)
    row = {
        "prompts": prompt,
        "responses": response,
        "input_ids": np.concatenate([prompt, response]),
        "position_ids": np.arange(len(prompt) + len(response)),
        "response_mask": np.zeros_like(response) if is_skipped else sampled.astype(response.dtype),
        "loss_mask": sampled * (NEXT_TO_NOTHING if rollout.masked else 1.0),
    }
    if rollout.sampler_logprobs is not None:
        logprobs = np.zeros(len(sampled), dtype=np.float32)
        logprobs[sampled] = rollout.sampler_logprobs
        row["rollout_log_probs"] = logprobs[kept]
    return row


def _nested(rows: Sequence[np.ndarray]) -> Any:
    """Build a nested tensor. The rows come as arrays, since numpy reads lists several times faster than torch."""
    lengths = [len(row) for row in rows]
    offsets = torch.from_numpy(np.cumsum([0, *lengths]))
    return torch.nested.nested_tensor_from_jagged(torch.from_numpy(np.concatenate(rows)), offsets)
