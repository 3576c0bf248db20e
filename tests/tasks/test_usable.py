"""Data that is missing, or in which nothing can be graded, stops a launch and a dry run before anything starts."""

import pandas as pd
import pytest
from support import configure

from samrpo.experiments.cli import main
from samrpo.experiments.launch.plan import plan_sweep
from samrpo.tasks import deferred


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data.train=absent.csv", "There is no data file"),
        ("data.eval=[absent.csv]", "There is no data file"),
        ("data.train=absent/*.parquet", "no such file"),
        ("data.train=prompts.csv", "prompts has no reference answers"),
        ("data.train=words.csv task=word_problems", "The first is 'many': 'many' is not a number"),
        ("data.eval=[words.csv] task=word_problems", "words has no reference that the objective correctness can use"),
    ],
)
def test_nothing_starts(workspace, capsys, overrides, message, flags):
    (workspace.path / "prompts.csv").write_text("question,answer\nHow many?,\n")
    (workspace.path / "words.csv").write_text("question,answer\nWhy?,\nHow many?,many\n")
    assert main(["run", *flags, *workspace.overrides, *overrides.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (workspace.path / "outputs").exists()


@pytest.mark.parametrize("large", [10**9, 10])
def test_one_usable_reference_is_enough(workspace, monkeypatch, large):
    monkeypatch.setattr(deferred, "LARGE_COLUMN_BYTES", large)
    answers = ["few"] * 250 + [str(large)]
    pd.DataFrame({"question": "How many?", "answer": answers}).to_parquet(workspace.path / "late.parquet")
    [plan] = plan_sweep([configure(*workspace.overrides, "task=word_problems", "data.train=*.parquet")])
    assert list(plan.task.train.references()) == answers
