"""Whatever a user's reward does, the run loses no step and says which reward it was."""

import pytest
import torch
from support import logged

from samrpo.errors import UserError

pytestmark = pytest.mark.slow

MINE = "+task.objectives.mine.reward=mine.score", "train.save_every=10", "method.smoothing=0.5", "eval.every=4"
SOURCE = """
import asyncio, pathlib, sys
torch = sys.modules["torch"]
{prelude}
def score(completions, trainer_state, **_):
    if trainer_state.global_step == {step} and pathlib.Path("faulty").exists():
        {fault}
    return [len(text) % 3 / 3 for text in completions]
score.per_response = {per_response}
"""


def write_reward(workspace, fault="pass", step=3, prelude="", per_response=False):
    source = SOURCE.format(fault=fault, step=step, prelude=prelude, per_response=per_response)
    (workspace.path / "mine.py").write_text(source)
    workspace.forget_modules()


@pytest.mark.parametrize(
    ("fault", "step", "per_response"),
    [
        ("raise ConnectionError", 3, False),
        ("raise asyncio.CancelledError", 3, True),
        ("raise ConnectionError", 4, False),  # In an evaluation.
        ("return []", 5, False),
        ("return [7.0] * len(completions)", 3, False),  # Beyond its bounds, which only the estimator sees.
    ],
)
def test_the_last_whole_step_is_saved_and_resumes_exactly(workspace, fault, step, per_response):
    write_reward(workspace, fault, step, per_response=per_response)
    expected = logged(workspace.train(*MINE, "results_dir=straight"))
    (workspace.path / "faulty").touch()
    folder = workspace.train(*MINE)
    assert (folder.status(), folder.checkpoints.steps()) == ("failed", [step])
    assert "mine" in folder.record()["error"]
    (workspace.path / "faulty").unlink()
    assert logged(workspace.train(*MINE)) == expected


def test_a_failure_to_save_does_not_hide_the_rewards(workspace, monkeypatch):
    write_reward(workspace, "raise ConnectionError")
    (workspace.path / "faulty").touch()
    monkeypatch.setattr(torch, "save", lambda *_: 1 / 0)
    record = workspace.train(*MINE).record()
    assert record["error"].startswith("Reward mine raised ConnectionError")
    assert "Step 3 could not be saved: division by zero" in record["warnings"]


def test_half_an_update_is_never_saved(workspace, monkeypatch):
    from samrpo.backends.local.engine import LocalEngine

    folder, update = workspace.plan().folder, LocalEngine.update

    def fail_in_step_4(*arguments):
        metrics = update(*arguments)
        if folder.metrics.steps() == 3:
            raise UserError("Midway.")
        return metrics

    monkeypatch.setattr(LocalEngine, "update", fail_in_step_4)
    assert (workspace.train().record()["error"], folder.checkpoints.steps()) == ("Midway.", [2])


@pytest.mark.parametrize(
    "how",
    [
        {"fault": "torch.set_grad_enabled(False)"},
        {"fault": "mode.__enter__()", "prelude": "mode = torch.inference_mode()"},
        {"prelude": "torch.set_grad_enabled(False)"},
    ],
    ids=["call", "inference_mode", "import"],
)
def test_turning_off_gradients_changes_nothing(workspace, how):
    write_reward(workspace)
    expected = logged(workspace.train(*MINE))[0]
    write_reward(workspace, **how)
    (workspace.path / "faulty").touch()
    with torch.enable_grad():  # So that a failure here spares the other tests.
        folder = workspace.train(*MINE)
    assert folder.status() == "complete", folder.record()["error"]
    assert logged(folder)[0] == expected


@pytest.mark.parametrize(
    ("scores", "step", "batches"),
    [
        ("[float('nan')] * len(completions)", 0, ["an evaluation", "a training step"]),
        ("[None] * len(completions)", 3, ["a training step"]),
        ("[1.0] + [float('nan')] * (len(completions) - 1)", 0, []),
    ],
)
def test_a_reward_that_scores_nothing_gets_a_warning(workspace, scores, step, batches):
    write_reward(workspace, f"return {scores}", step)
    (workspace.path / "faulty").touch()
    record = workspace.train(*MINE).record()
    start = "Reward mine returned NaN or None for every response of "
    found = [text.removeprefix(start) for text in record.get("warnings", []) if text.startswith(start)]
    assert (record["status"], [text.partition(",")[0].rstrip(".") for text in found]) == ("complete", batches)
