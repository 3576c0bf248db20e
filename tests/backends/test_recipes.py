"""What the trainer adds to a method: schedules, DAPO's recipe, and the control's weights."""

import numpy as np
import pytest
from support import StopAt, configure

from samrpo import Objective
from samrpo.analysis import load_metrics, load_samples
from samrpo.experiments.cli import main
from samrpo.records import Episode
from samrpo.tasks.mixture import shuffled
from samrpo.training.rollouts import ScoredBatch, sample_dynamically

pytestmark = pytest.mark.slow

HALF_SILENT = "method=dapo", "task.objectives.letters.reward=my_rewards.on_odd_prompts", "log.samples_every=1"


def test_schedules_scale_gammas_and_weights_from_the_first_step_to_the_last(workspace):
    schedules = "method.gamma_schedule=[0,1]", "task.objectives.letters.schedule=[1,0,0.5]"
    more = "+task.objectives.lower.reward=my_rewards.lower_case", "task.objectives.letters.weight=4"
    metrics = load_metrics(workspace.train(*schedules, *more, "gamma=2", "method.gammas.lower=8", "train.steps=5").path)
    headroom = 1 - metrics[["saturation/letters", "saturation/lower"]].to_numpy().T
    assert metrics["weight/letters"].tolist() == pytest.approx([4, 2, 0, 1, 2] * headroom[0] ** [0, 0.5, 1, 1.5, 2])
    assert metrics["weight/lower"].tolist() == pytest.approx(headroom[1] ** [0, 2, 4, 6, 8])


def test_dapos_loss_is_a_default_that_can_be_overridden():
    recipe = {"aggregation": "token_mean", "clip_low": 0.2, "clip_high": 0.28, "dual_clip": None, "kl": 0}
    recipe |= {"type": "clip", "entropy": 0, "mask_truncated": False, "importance_cap": None, "kl_correction": False}
    assert configure("method=dapo").loss.model_dump() == recipe
    assert configure("method=dapo", "loss.clip_high=0.2").loss.model_dump() == recipe | {"clip_high": 0.2}


def test_resampling_judges_signal_by_each_trained_objective():
    tied, silent, logged_only = [[2, 0, 0, 0], [0, 1, 1, 0]], [[1, 1, 1, 1]] * 2, [[1, 1, 1, 0], [1, 1, 1, 1]]
    rounds = [[*silent, *tied], [*logged_only, *silent], [*tied, *tied], [*tied, *tied]]
    objectives = [*map(Objective, "abc"), Objective("logged", weight=0)]

    def draw(number):
        episodes = [Episode(row, row) for row in range(4 * number - 4, 4 * number)]
        return ScoredBatch(episodes, np.array(rounds[number - 1], dtype=float))

    assert sample_dynamically(draw, 10, objectives, 2).used_rollouts == [2, 3, 8, 9]
    assert sample_dynamically(draw, 10, objectives, 2).rounds == 3
    assert sample_dynamically(draw, 2, objectives, 2).used_rollouts == [0, 1, 2, 3]


def test_dapo_trains_on_groups_with_signal_and_goes_on_through_the_data(workspace):
    folder = workspace.train(*HALF_SILENT, "~task.objectives.format")
    samples, drawn = load_samples(folder.path), 0
    for line in folder.metrics.read():
        rows = shuffled(range(2 * drawn, 2 * (drawn + int(line["rounds"]))), 6, seed=0)
        drawn += int(line["rounds"])
        batch = samples[samples["step"] == line["step"]]
        assert [int(prompt[0]) for prompt in batch["prompt"][::4]] == [row for row in rows if row % 2][:2]
        assert line["share/kept"] == pytest.approx(1 / line["rounds"])
        assert line["share/groups_without_signal"] == np.mean([row % 2 == 0 for row in rows])
        # With a cap of 6, the penalty starts at 4.8 tokens.
        total = batch["reward/letters"] - (batch["tokens"] - 4.8).clip(lower=0) / 1.2
        expected = total.groupby(batch["group"]).transform(lambda group: (group - group.mean()) / group.std(ddof=0))
        assert batch["advantage"].tolist() == pytest.approx(expected.tolist())
    assert drawn > 6
    assert load_metrics(folder.path)["reward/letters"].mean() < 0.8 * samples["reward/letters"].mean()


def test_dapo_out_of_rounds_warns_and_carries_on(workspace):
    folder = workspace.train("method=dapo", "task.objectives.letters.weight=0", "method.rounds=3", "train.steps=2")
    assert (folder.status(), [line["rounds"] for line in folder.metrics.read()]) == ("complete", [3, 3])
    assert any("ran out of method.rounds (3)" in warning for warning in folder.record()["warnings"])


def test_the_control_brings_its_twin_and_takes_its_mean_weights(workspace, capsys):
    command = ["run", *workspace.overrides, "method=gdpo_matched", "gamma=2", "seed=3"]
    assert main([*command, "--dry-run"]) == 0
    assert [line.split()[3] for line in capsys.readouterr().out.splitlines()[1:]] == ["sa_mrpo", "gdpo_matched"]
    assert main(command) == 0
    control, twin = workspace.runs()
    assert twin == workspace.plan("gamma=2", "seed=3").folder
    fixed, adapted = (load_metrics(run.path).filter(like="weight/") for run in (control, twin))
    assert adapted["weight/letters"].nunique() == 6
    assert fixed.to_numpy() == pytest.approx(np.tile(adapted.mean(), (6, 1)))


def test_the_control_needs_its_twin_finished_to_start_but_not_to_resume(workspace):
    twin = workspace.plan().folder
    workspace.train(stop=StopAt(twin, 2))
    control = workspace.train("method=gdpo_matched")
    assert f"{twin.path.name}, which has not finished" in control.record()["error"]
    workspace.train()
    workspace.train("method=gdpo_matched", stop=StopAt(control, 2))
    twin.path.rename(workspace.path / "moved")
    assert workspace.train("method=gdpo_matched").status() == "complete"
    assert load_metrics(control.path)["weight/letters"].nunique() == 1


def test_a_control_whose_twin_fails_does_not_start(workspace, capsys):
    (workspace.path / "broken.py").write_text("def score(prompts): raise KeyError")
    assert (
        main(["run", *workspace.overrides, "method=gdpo_matched", "task.objectives.letters.reward=broken.score"]) == 1
    )
    assert [(run.record()["config"]["method"]["name"], run.status()) for run in workspace.runs()] == [
        ("sa_mrpo", "failed")
    ]
    assert "1 control run(s) did not start" in capsys.readouterr().err
