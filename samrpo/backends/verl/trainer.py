"""verl's synchronous trainer, given rollouts that are already sampled and have their advantages.

verl runs its own step: balancing, old and reference log-probabilities, rollout correction and the update. With a
critic, the scores are rewards, and the step also computes values and GAE, and updates the critic.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from pathlib import Path
from typing import Any

import ray
import torch
import transfer_queue as tq
from omegaconf import DictConfig
from torch import Tensor
from verl.trainer.ppo.core_algos import register_adv_est
from verl.trainer.ppo.utils import Role
from verl.trainer.ppo.v1 import PPOTrainerSync, register_trainer, trainer_base
from verl.utils.profiler import simple_timer
from verl.utils.seqlen_balancing import calculate_workload, get_seqlen_balanced_partitions, log_seqlen_unbalance
from verl.workers.rollout.llm_server import LLMServerManager
from verl.workers.utils.padding import response_from_nested

from samrpo.backends.verl.batch import SingleBatchBuffer
from samrpo.backends.verl.routing import ReplicasWithoutBalancer
from samrpo.backends.verl.workers import ActorWorker, CriticWorker
from samrpo.records import Rollout
from samrpo.runs.checkpoints import SHARDS

NAME = "samrpo_rollouts"
CRITIC_SHARDS = "critic"


@register_adv_est(NAME)
def spread_over_tokens(token_level_rewards: Tensor, response_mask: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    """Copy each rollout's score, which is already its advantage, to each of its tokens."""
    advantages_NT = token_level_rewards.sum(dim=-1, keepdim=True) * response_mask
    return advantages_NT, advantages_NT


def can_skip_zero_advantages(config: DictConfig) -> bool:
    """Return whether a rollout whose advantage is 0 affects only the loss's denominator."""
    actor = config.actor_rollout_ref.actor
    if config.critic.enable or actor.use_kl_loss or actor.entropy_coeff:  # These terms need every rollout.
        return False
    if actor.policy_loss.loss_mode not in ("vanilla", "gspo", "cispo", "sapo"):
        return False
    if config.algorithm.rollout_correction.rollout_is_batch_normalize:
        return False
    # The denominator must not depend on the length to which a batch is padded.
    return actor.loss_agg_mode in ("token-mean", "seq-mean-token-mean") or bool(actor.loss_scale_factor)


def value_metrics(batch: tq.KVBatchMeta) -> dict[str, float]:
    """Return the critic's metrics over sampled tokens, from before the update.

    They are named as in verl's own loop, whose code for them needs fields that we do not store.
    """
    names = ["values", "returns", "response_mask"]
    fields = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=names)
    sampled_T = torch.cat(fields["response_mask"].unbind()).bool()
    values_T = torch.cat(fields["values"].unbind())[sampled_T].double()
    returns_T = torch.cat(fields["returns"].unbind())[sampled_T].double()
    return {
        "critic/values/mean": values_T.mean().item(),
        "critic/returns/mean": returns_T.mean().item(),
        "critic/vf_explained_var": 1 - ((returns_T - values_T).var() / (returns_T.var() + 1e-5)).item(),
    }


@register_trainer(NAME)
class RolloutTrainer(PPOTrainerSync):
    def __init__(self, config: DictConfig, step: int, checkpoint: Path | None) -> None:
        config.trainer.v1.trainer_mode = "sync"  # The base class compares this name.
        super().__init__(config)
        self._checkpoint = checkpoint
        self.global_steps = step
        self.total_training_steps = config.trainer.total_training_steps
        self.timing_raw: dict[str, float] = {}
        self.prev_step_profile = False

    def init(self) -> None:
        """Start the queue while the model loads, as it spends seconds on imports."""
        has_own_router = self.config.actor_rollout_ref.rollout.get("router_config_path")
        trainer_base.LLMServerManager = LLMServerManager if has_own_router else ReplicasWithoutBalancer
        with ThreadPoolExecutor() as threads:
            queue = threads.submit(tq.init, self.config.transfer_queue)
            super().init()
            queue.result()

    def train_on(self, rollouts: Sequence[Rollout], scores: Sequence[float]) -> dict[str, float]:
        """Run one of verl's steps on these rollouts, and return verl's metrics. It leaves vLLM asleep."""
        self.global_steps += 1
        self.curr_step_profile = self.global_steps in (self.config.global_profiler.steps or ())
        can_skip_zeros = can_skip_zero_advantages(self.config)
        skipped = [
            rollout.masked or (can_skip_zeros and score == 0) for rollout, score in zip(rollouts, scores, strict=True)
        ]
        self.replay_buffer.put(rollouts, scores, self.global_steps, skipped)

        metrics: dict[str, float] = {}
        batch = self._step_on_buffer(metrics, is_all_skipped=all(skipped))
        if self.use_critic:
            metrics |= value_metrics(batch)
        tq.kv_clear(keys=batch.keys, partition_id=batch.partition_id)

        lengths = [rollout.sampled_tokens for rollout in rollouts]
        metrics["share/skipped_tokens"] = sum(compress(lengths, skipped)) / sum(lengths)
        return metrics | self._take_timings()

    def _step_on_buffer(self, metrics: dict[str, float], is_all_skipped: bool) -> tq.KVBatchMeta:
        """Run verl's step on the batch in the replay buffer, add to `metrics`, and return the batch."""
        self._start_profiling()
        correction = self.config.algorithm.rollout_correction
        if is_all_skipped:  # verl's rollout correction raises on a batch with no token in its loss.
            self.config.algorithm.rollout_correction = None
        with simple_timer("learn", self.timing_raw):
            batch = self.step(metrics, self.timing_raw)
        self.config.algorithm.rollout_correction = correction
        self._stop_profiling()
        return batch

    def _take_timings(self) -> dict[str, float]:
        """Return the seconds that each stage of this step took, and start counting anew."""
        timings = self.timing_raw
        self.timing_raw = {}
        timings["sleep"] = timings.pop("gen")  # Sampling is done earlier, so that stage only puts vLLM to sleep.
        return {f"timing_s/{stage}": seconds for stage, seconds in timings.items()}

    def logprobs(self, rollouts: Sequence[Rollout], temperature: float) -> list[float]:
        """Return the actor's log-probability of each sampled token. Rollouts are repeated to divide among ranks."""
        repeated = list(rollouts) * self.actor_rollout_wg.world_size
        count = len(repeated)
        self.replay_buffer.put(repeated, scores=[0.0] * count, step=self.global_steps, skipped=[False] * count)
        batch = self.replay_buffer.batch
        batch.extra_info.update(calculate_entropy=True, compute_loss=False, temperature=temperature)
        self.actor_rollout_wg.compute_log_prob(batch)

        found = tq.kv_batch_get(batch.keys, batch.partition_id, select_fields=["log_probs", "response_mask"])
        tq.kv_clear(keys=batch.keys, partition_id=batch.partition_id)
        rows = response_from_nested(found["log_probs"], found["response_mask"]).unbind()
        return torch.cat([row[rollout.sampled] for row, rollout in zip(rows, rollouts, strict=False)]).tolist()

    def save_shards(self, shards: Path, model_only: bool) -> None:
        """Save the actor's export, under huggingface/, and unless `model_only` the shards that a resume needs."""
        contents = ["hf_model"] if model_only else self.config.actor_rollout_ref.actor.checkpoint.save_contents
        self.actor_rollout_wg.set_save_contents(list(contents))
        self.actor_rollout_wg.save_checkpoint(str(shards), None, self.global_steps)
        if self.use_critic and not model_only:
            self.critic_wg.save_checkpoint(str(shards / CRITIC_SHARDS), None, self.global_steps)

    def prepare_step(self) -> dict[str, float]:
        """Send no prompts to be sampled: the rollouts are already in the buffer."""
        return {}

    def _balance_batch(self, batch: tq.KVBatchMeta, metrics: dict[str, float], **_: Any) -> tq.KVBatchMeta:
        """Share each mini-batch evenly among the ranks. verl would balance only the whole batch, and mix them."""
        actor = self.config.actor_rollout_ref.actor
        mini_batch_rows = actor.ppo_mini_batch_size * self.config.actor_rollout_ref.rollout.n
        ranks = self.actor_rollout_wg.world_size // actor.fsdp_config.ulysses_sequence_parallel_size
        if len(batch) % self._get_required_batch_multiple(ranks):  # A user's own sizes, which verl pads to.
            return super()._balance_batch(batch, metrics)

        lengths = [tag["seq_len"] for tag in batch.tags]
        rows_by_rank: list[list[int]] = [[] for _ in range(ranks)]
        for first in range(0, len(batch), mini_batch_rows):
            work = calculate_workload(torch.tensor(lengths[first : first + mini_batch_rows]))
            shares = get_seqlen_balanced_partitions(work, ranks, equal_size=True)
            for rows, share in zip(rows_by_rank, shares, strict=True):
                rows.extend(first + row for row in share)

        metrics |= log_seqlen_unbalance(lengths, rows_by_rank, "global_seqlen")
        batch.reorder([row for rows in rows_by_rank for row in rows])
        return batch

    def _build_replay_buffer(self) -> SingleBatchBuffer:
        return SingleBatchBuffer()

    def _init_dataloader(self) -> None:
        """Build no data loader: the order of the data is a function of the seed and the step."""

    def _init_resource_pool_mgr(self) -> None:
        """Put our workers in the place of verl's."""
        super()._init_resource_pool_mgr()
        for role in (Role.ActorRollout, Role.ActorRolloutRef):
            if role in self.role_worker_mapping:
                self.role_worker_mapping[role] = ray.remote(ActorWorker)
        if self.use_critic:
            self.role_worker_mapping[Role.Critic] = ray.remote(CriticWorker)

    def _load_checkpoint(self) -> None:
        """Resume from the checkpoint's shards, or if it has none, from its weights alone."""
        if not self._checkpoint:
            return
        shards = self._checkpoint / SHARDS
        if not shards.exists():
            self.actor_rollout_wg.load_weights(str(self._checkpoint))
            return
        self.actor_rollout_wg.load_checkpoint(local_path=str(shards), del_local_after_load=False)
        if self.use_critic:
            self.critic_wg.load_checkpoint(local_path=str(shards / CRITIC_SHARDS), del_local_after_load=False)
