"""When a run saves: by steps, by elapsed time, or both."""

from types import SimpleNamespace

import pytest
from support import StopAt

from samrpo.runs.checkpoints import Checkpoints
from samrpo.training import trainer

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("every", "minutes", "expected"),
    [("null", 25, [3, 6]), (4, 25, [3, 4, 7]), (4, "null", [4]), ("null", "null", [])],
)
def test_whichever_comes_first_saves(workspace, monkeypatch, every, minutes, expected):
    overrides = "train.steps=8", "data.eval=[]", f"train.save_every={every}", f"train.save_minutes={minutes}"
    metrics, saved, writing = workspace.plan(*overrides).folder.metrics, [], Checkpoints.writing
    ten_minutes_a_step = SimpleNamespace(**vars(trainer.time) | {"monotonic": lambda: 600 * metrics.steps()})
    monkeypatch.setattr(trainer, "time", ten_minutes_a_step)
    monkeypatch.setattr(Checkpoints, "writing", lambda *given: saved.append(metrics.steps()) or writing(*given))
    assert workspace.train(*overrides).status() == "complete"
    assert saved == [*expected, 8]


def test_a_stop_saves_at_once_and_the_run_resumes_under_other_intervals(workspace):
    by_time = "train.save_every=null", "train.save_minutes=120"
    folder = workspace.train(*by_time, stop=StopAt(workspace.plan().folder, 3))
    assert (folder.status(), folder.checkpoints.steps()) == ("interrupted", [3])
    assert (workspace.train(), folder.status()) == (folder, "complete")
