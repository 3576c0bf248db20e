"""A goal chooses the checkpoint that a run keeps, and is no part of its id."""

import pytest
from support import command

from samrpo.config import Config
from samrpo.experiments.launch.notices import say_if_models_were_not_kept
from samrpo.runs.checkpoints import why_best

BY_STEP = """
def right(completions, trainer_state): return [trainer_state.global_step / 10] * len(completions)
def short(completions, trainer_state): return [1 - trainer_state.global_step / 10] * len(completions)
"""
SETTINGS = (
    "task.objectives.right.reward=by_step.right",
    "task.metrics.short.reward=by_step.short",
    "train.steps=4",
    "eval.every=1",
)


@pytest.fixture(autouse=True)
def rewards(workspace):
    (workspace.path / "by_step.py").write_text(BY_STEP)


@pytest.mark.parametrize("keeping", [("train.keep_best=right",), ("train.keep_best=true", "goal.maximize=right")])
def test_the_best_checkpoint_meets_the_floors(workspace, keeping):
    run = workspace.train(*SETTINGS, *keeping, "goal.floors.short=0.8")
    best = why_best(run.checkpoints.best)
    assert (best["step"], best["score"], best["floors"]) == (2, 0.2, {"short": 0.8})
    assert run == workspace.plan(*SETTINGS).folder


def test_no_checkpoint_is_kept_if_none_meets_them(workspace, capsys):
    run = workspace.train(*SETTINGS, "train.keep_best=right", "goal.floors.short=0.95")
    assert not run.checkpoints.best.exists()
    assert "no evaluated step met the floors" in " ".join(run.record()["warnings"])
    say_if_models_were_not_kept(run, Config.model_validate(run.record()["config"]))
    assert capsys.readouterr().err.endswith("as no evaluated step met the floors.\n")


def test_a_launch_gives_its_goal_to_runs_that_have_finished(workspace, monkeypatch):
    monkeypatch.setattr("samrpo.analysis.figures.draw_curves", lambda *_: [])
    monkeypatch.setattr("samrpo.analysis.write.figures_of", lambda _: [])
    workspace.train(*SETTINGS, "train.keep_best=right")
    status, output = workspace.launch_here(*SETTINGS, "train.keep_best=right", "goal.floors.short=0.8")
    said = "ended under goal.floors.short=0.8 (held): 0.600."
    assert (status, "1 already finished" in output, said in output) == (0, True, True), output
    assert "without keeping its model of the highest right with short at least 0.8" in output
    assert said in command("report")[1]

    assert "Goal" not in workspace.launch_here(*SETTINGS)[1]
