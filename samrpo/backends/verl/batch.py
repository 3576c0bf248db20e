"""Put a step's rollouts in verl's TransferQueue, in the form that its trainer reads."""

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
        keys = [f"{step}-{row}_0_0" for row in range(len(rollouts))]
        fields = as_fields(rollouts, scores, keys, skipped)
        tags = [{"seq_len": length} for length in fields["input_ids"].offsets().diff().tolist()]
        tq.kv_batch_put(keys=keys, partition_id=PARTITION, fields=fields, tags=tags)
        self.batch = tq.KVBatchMeta(partition_id=PARTITION, keys=keys, tags=tags)

    def sample(self, **_: Any) -> tuple[tq.KVBatchMeta, dict[str, float]]:
        return self.batch, {}


def as_fields(
    rollouts: Sequence[Rollout], scores: Sequence[float], keys: Sequence[str], skipped: Sequence[bool] = ()
) -> Any:
    """Return the fields that verl's agent loop would have stored for these rollouts.

    A skipped rollout is cut to two masked tokens. It keeps its row, and its length in `loss_mask`, as verl takes the
    loss's denominators from those. So the gradient is that of the whole batch.
    """
    skipped = skipped or [False] * len(rollouts)
    cuts = [(rollout, slice(1 if skip else None)) for rollout, skip in zip(rollouts, skipped, strict=True)]
    prompts = [np.array(rollout.prompt_ids[cut]) for rollout, cut in cuts]
    responses = [np.array(rollout.response_ids[cut]) for rollout, cut in cuts]
    masks = _nested([np.full_like(response, not skip) for response, skip in zip(responses, skipped, strict=True)])
    scores_T = torch.zeros(len(masks.values())).index_put((masks.offsets()[1:] - 1,), torch.tensor(scores))
    wholes = [np.concatenate(pair) for pair in zip(prompts, responses, strict=True)]
    fields = {
        "uid": list(keys),
        "prompts": _nested(prompts),
        "responses": _nested(responses),
        "input_ids": _nested(wholes),
        "position_ids": _nested([np.arange(len(whole)) for whole in wholes]),
        "response_mask": masks,
        "loss_mask": _nested(
            [np.full(len(one.response_ids), NEXT_TO_NOTHING if one.masked else 1.0) for one in rollouts]
        ),
        "rm_scores": torch.nested.nested_tensor_from_jagged(scores_T, masks.offsets()),
    }
    if rollouts[0].sampler_logprobs is not None:
        logprobs = [np.array(rollout.sampler_logprobs, dtype=np.float32)[cut] for rollout, cut in cuts]
        fields["rollout_log_probs"] = _nested(logprobs)
    return get_tensordict(fields)


def _nested(rows: Sequence[np.ndarray]) -> Any:
    """Build a nested tensor. The rows come as arrays, since numpy reads lists several times faster than torch."""
    offsets = torch.from_numpy(np.cumsum([0, *map(len, rows)]))
    return torch.nested.nested_tensor_from_jagged(torch.from_numpy(np.concatenate(rows)), offsets)
