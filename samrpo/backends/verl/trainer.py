"""verl's synchronous trainer, fed with rollouts that are already sampled, scored and credited.

verl keeps its own step: balancing, old and reference log-probabilities, rollout correction and the update.
With a critic, the scores are rewards, and its step also has the values, GAE and the critic's update.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
import transfer_queue as tq
from omegaconf import DictConfig
from torch import Tensor
from verl.trainer.ppo.core_algos import register_adv_est
from verl.trainer.ppo.utils import Role
from verl.trainer.ppo.v1 import PPOTrainerSync, register_trainer
from verl.utils.profiler import simple_timer
from verl.utils.tensordict_utils import get_tensordict

from samrpo.backends.verl.critic import CriticWorker
from samrpo.records import Rollout

NAME = "samrpo_rollouts"
PARTITION = "train"
CRITIC_SHARDS = "critic"


@register_adv_est(NAME)
def spread_over_tokens(token_level_rewards: Tensor, response_mask: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    """Each rollout's one score is already its advantage."""
    advantages_NT = token_level_rewards.sum(dim=-1, keepdim=True) * response_mask
    return advantages_NT, advantages_NT


class OneBatch:
    """In the place of verl's replay buffer, which would wait for rollouts, and pad over any that failed."""

    batch: tq.KVBatchMeta

    def put(self, rollouts: Sequence[Rollout], scores: Sequence[float], step: int) -> None:
        keys = [f"{step}-{row}_0_0" for row in range(len(rollouts))]
        tags = [{"seq_len": len(rollout)} for rollout in rollouts]
        tq.kv_batch_put(keys=keys, partition_id=PARTITION, fields=as_fields(rollouts, scores, keys), tags=tags)
        self.batch = tq.KVBatchMeta(partition_id=PARTITION, keys=keys, tags=tags)

    def sample(self, **_: Any) -> tuple[tq.KVBatchMeta, dict[str, float]]:
        return self.batch, {}


def as_fields(rollouts: Sequence[Rollout], scores: Sequence[float], keys: Sequence[str]) -> Any:
    """What verl's agent loop would have stored."""
    prompts = [np.array(rollout.prompt_ids) for rollout in rollouts]
    responses = [np.array(rollout.response_ids) for rollout in rollouts]
    masks = _nested([np.ones_like(response) for response in responses])
    scores_T = torch.zeros(len(masks.values())).index_put((masks.offsets()[1:] - 1,), torch.tensor(scores))
    fields = {
        "uid": list(keys),
        "prompts": _nested(prompts),
        "responses": _nested(responses),
        "input_ids": _nested([np.concatenate(pair) for pair in zip(prompts, responses, strict=True)]),
        "position_ids": _nested([np.arange(len(rollout)) for rollout in rollouts]),
        "response_mask": masks,
        "loss_mask": masks,
        "rm_scores": torch.nested.nested_tensor_from_jagged(scores_T, masks.offsets()),
    }
    if rollouts[0].sampler_logprobs is not None:
        fields["rollout_log_probs"] = _nested([np.array(r.sampler_logprobs, dtype=np.float32) for r in rollouts])
    return get_tensordict(fields)


def _nested(rows: Sequence[np.ndarray]) -> Any:
    """Through numpy, which reads lists several times faster than torch does."""
    offsets = torch.from_numpy(np.cumsum([0, *map(len, rows)]))
    return torch.nested.nested_tensor_from_jagged(torch.from_numpy(np.concatenate(rows)), offsets)


def value_metrics(batch: tq.KVBatchMeta) -> dict[str, float]:
    """Over tokens, before the update. Named as in verl's own loop, which needs fields that we do not store."""
    fields = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=["values", "returns"])
    values_T, returns_T = (torch.cat(fields[name].unbind()).double() for name in ("values", "returns"))
    return {
        "critic/values/mean": values_T.mean().item(),
        "critic/returns/mean": returns_T.mean().item(),
        "critic/vf_explained_var": 1 - ((returns_T - values_T).var() / (returns_T.var() + 1e-5)).item(),
    }


@register_trainer(NAME)
class RolloutTrainer(PPOTrainerSync):
    def __init__(self, config: DictConfig, step: int, shards: Path | None) -> None:
        config.trainer.v1.trainer_mode = "sync"  # The base class compares this name.
        super().__init__(config)
        self.global_steps, self._shards = step, shards
        self.total_training_steps = config.trainer.total_training_steps
        self.timing_raw: dict[str, float] = {}
        self.prev_step_profile = False

    def train_on(self, rollouts: Sequence[Rollout], scores: Sequence[float]) -> dict[str, float]:
        """One of verl's steps. It leaves vLLM asleep, and returns verl's metrics."""
        self.global_steps += 1
        self.curr_step_profile = self.global_steps in (self.config.global_profiler.steps or ())
        self.replay_buffer.put(rollouts, scores, self.global_steps)
        metrics: dict[str, float] = {}
        self._start_profiling()
        with simple_timer("learn", self.timing_raw):
            batch = self.step(metrics, self.timing_raw)
        self._stop_profiling()
        if self.use_critic:
            metrics |= value_metrics(batch)
        tq.kv_clear(keys=batch.keys, partition_id=batch.partition_id)
        timings, self.timing_raw = self.timing_raw, {}
        timings["sleep"] = timings.pop("gen")  # All that is left of that stage.
        return metrics | {f"timing_s/{stage}": seconds for stage, seconds in timings.items()}

    def save_shards(self, shards: Path, final: bool) -> None:
        """The actor's come with its export, under huggingface/. The critic's serve only to resume."""
        self.actor_rollout_wg.save_checkpoint(str(shards), None, self.global_steps)
        if self.use_critic and not final:
            self.critic_wg.save_checkpoint(str(shards / CRITIC_SHARDS), None, self.global_steps)

    def prepare_step(self) -> dict[str, float]:
        return {}

    def _build_replay_buffer(self) -> OneBatch:
        return OneBatch()

    def _init_dataloader(self) -> None:
        """The order of the data is a function of seed and step, so there is no loader to keep."""

    def _init_resource_pool_mgr(self) -> None:
        super()._init_resource_pool_mgr()
        if self.use_critic:
            self.role_worker_mapping[Role.Critic] = ray.remote(CriticWorker)

    def _load_checkpoint(self) -> None:
        if self._shards:
            self.actor_rollout_wg.load_checkpoint(local_path=str(self._shards), del_local_after_load=False)
            if self.use_critic:
                self.critic_wg.load_checkpoint(local_path=str(self._shards / CRITIC_SHARDS), del_local_after_load=False)
