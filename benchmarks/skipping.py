"""What skipping rollouts gains: run an experiment, then time the update on some of its batches with and without it."""

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from graders import timed

from samrpo.analysis import load_samples
from samrpo.analysis.summary import summary_table
from samrpo.backends.chat import ChatFormat
from samrpo.backends.local.loss import loss_weights
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.update import Learner, WeightedRollout
from samrpo.experiments.launch.sweep import run_sweep
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.pretrained import ModelSource
from samrpo.records import Problem, Rollout


class Unmerged(Learner):
    """Leaves out zero advantages only if told to, and never merges identical rollouts."""

    skips_zeros = False

    def _deduplicate(
        self, rollouts: Sequence[Rollout], advantages: Sequence[float], keep_zeros: bool
    ) -> list[WeightedRollout]:
        weights = loss_weights(rollouts, self.config)
        items = map(WeightedRollout, rollouts, advantages, weights)
        return [item for item in items if item.advantage or not self.skips_zeros]


def main(experiment: str, folder: Path) -> None:
    (config,) = compose_sweep([f"experiment={experiment}", f"results_dir={folder}", "log.sample_groups=999"])
    seconds, status = timed(lambda: run_sweep([config]))
    assert status == 0
    torch.set_num_threads(config.cluster.threads or torch.get_num_threads())
    final = ModelSource(str(next(folder.glob("runs/*/checkpoints/final"))))
    model, chat = Policy.load(final, torch.device("cpu")).model, ChatFormat.load(final, config)
    learners = Unmerged(model, None, config), Unmerged(model, None, config), Learner(model, None, config)
    learners[1].skips_zeros = True
    for learner in learners[1:]:
        learner.optimizer = learners[0].optimizer

    batches = []
    for _, rows in load_samples(folder).groupby("step"):
        pairs = zip(rows["prompt"], rows["response_ids"], strict=True)
        rollouts = [Rollout(chat.encode(Problem(prompt)), ids.tolist()) for prompt, ids in pairs]
        batches.append((rollouts, rows["advantage"].tolist()))
    learners[2].update(*batches[0])  # Warms up.
    every, without_zeros, ours = (timed(lambda own=own: [own.update(*b) for b in batches])[0] for own in learners)
    gains = {"zero advantages": every / without_zeros, "those and duplicates": every / ours}
    print(f"\n{json.dumps({'seconds': seconds, 'summary': summary_table(folder), 'gains': gains})}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
