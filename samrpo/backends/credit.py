"""The middle of a training step, the same on every backend: from scores to advantages."""

from dataclasses import dataclass, replace

import numpy as np

from samrpo.advantages import AdvantageResult, Objective
from samrpo.advantages.agreement import gradient_metrics
from samrpo.advantages.arrays import Floats
from samrpo.advantages.batch import Batch, GradientProducts
from samrpo.advantages.diagnostics import reward_shares
from samrpo.advantages.overlong import OVERLONG, overlong_penalty
from samrpo.advantages.running import RunningEstimator
from samrpo.backends.rounds import Sampled
from samrpo.config import Config
from samrpo.seeds import derive


@dataclass(frozen=True)
class Credit:
    result: AdvantageResult
    metrics: dict[str, float]
    has_signal: bool = True
    """Whether the method gave any rollout an advantage other than 0."""


def assign_credit(
    config: Config, step: int, estimator: RunningEstimator, sampled: Sampled, gradients: GradientProducts | None = None
) -> Credit:
    """Statistics of rewards cover all that was sampled. `gradients` knows only the rollouts that are trained on."""
    method, lengths = estimator.method, [len(response.token_ids) for response in sampled.responses]
    products = (lambda advantages_NM: gradients(advantages_NM[sampled.used_N])) if gradients else None

    def batch_of(rewards_NK: Floats, objectives: list[Objective]) -> Batch:
        convention = config.method.convention
        return Batch.checked(rewards_NK, sampled.groups, objectives, convention, lengths, products, sampled.used_N)

    batch = of_task = batch_of(sampled.rewards_NK, config.objectives_at(step))
    if method.overlong:
        penalty_N = overlong_penalty(lengths, config.train.max_response_tokens, method.overlong)
        batch = batch_of(np.column_stack([of_task.rewards_NK, penalty_N]), [*of_task.objectives, OVERLONG])
    result, metrics = estimator.step(batch, config.method_options_at(step))

    if method.overlong:
        metrics |= reward_shares(of_task)  # So that they compare with other methods'.
    metrics["share/truncated"] = float(np.mean([response.truncated for response in sampled.responses]))
    metrics["tokens/mean"] = float(np.mean(lengths))
    if method.rounds > 1:
        metrics["rounds"] = sampled.rounds
    if method.critic:
        del metrics["share/reversed"]  # Its advantages are not known here.
    if config.log.wants_gradients(step):
        metrics |= gradient_metrics(of_task, result)
    has_signal = bool(result.advantages.any())
    if config.scale == "smoke":
        metrics["smoke/random_advantages"] = float(not has_signal)
        if not has_signal:  # The update would skip every rollout, and the run would show nothing of it.
            noise_N = np.random.default_rng(derive(config.seed, "smoke", step)).normal(size=len(lengths))
            result = replace(result, advantages=noise_N * sampled.used_N)
    return Credit(result, metrics, has_signal)
