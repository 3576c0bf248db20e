"""Folders that earlier releases wrote, kept under tests/formats/, must always open and resume.

In tests/formats/1/:
- outputs/ was written at commit 3bf5263, before many of today's settings existed.
- released/ was written by release 0.1.0 (commit ae74694), with estimator state and a user's reward.
- export/ and export-table.csv are that release's `samrpo report --export` of the same two runs, uninterrupted.

tests/formats/66b46f4/ was written at that commit. Its ids hold a version of their data and of their model. judged/ has
a run with a judge, and export/ and export-table.csv are of the runs in outputs/, uninterrupted.

tests/formats/export-2/ is the export that release 0.2.0 makes of those runs.

Two edits were made to their records: the working folder became /project, and the platform plain Linux.
"""

import shutil

import pandas as pd
import pytest
from support import ROOT, snapshot

from samrpo.analysis import load_evaluations, load_metrics, load_runs, load_samples, load_scores
from samrpo.analysis.results import load_results
from samrpo.experiments.cli import main
from samrpo.runs.folder import FORMAT

pytestmark = pytest.mark.slow

OVERRIDES = (
    "model.path=model",
    "~task.objectives.letters",
    "train.steps=3",
    "task.objectives.length.options.max_tokens=3",
)
RELEASED = (
    *OVERRIDES,
    "method.smoothing=0.5",
    "+task.objectives.lower_case.reward=stored_reward.lower_case",
    "results_dir=released",
)
RELEASED_IDS = ["00fe1755548c", "7ea9ed2fbf78"]


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, workspace):
    """Seed 0 is complete, and seed 1 was interrupted after two steps."""
    shutil.copytree(ROOT / f"tests/formats/{request.param}", workspace.path, dirs_exist_ok=True)
    return workspace


@pytest.fixture
def released(workspace):
    shutil.copytree(ROOT / "tests/formats/1", workspace.path, dirs_exist_ok=True)
    return workspace


def test_they_open_whole(stored):
    assert load_runs("outputs")[["seed", "status"]].to_numpy().tolist() == [[0, "complete"], [1, "interrupted"]]
    assert load_metrics("outputs")["step"].tolist() == [1, 2, 3, 1, 2]
    assert load_evaluations("outputs")["step"].tolist() == [0] * 4 + [3] * 4 + [0] * 4
    assert load_samples("outputs")[["response", "advantage", "reward/length"]].count().tolist() == [16] * 3


def test_a_finished_run_is_skipped_and_an_unfinished_one_resumes(stored):
    finished, unfinished = stored.runs()
    before, logged = snapshot(finished.path), unfinished.metrics.read()
    status, output = stored.launch_here("-m", "seed=0,1", *OVERRIDES)
    assert (status, stored.runs()) == (0, [finished, unfinished]), output
    assert snapshot(finished.path) == before
    assert unfinished.metrics.read()[:-1] == logged
    assert stored.train(*OVERRIDES, f"init_from={finished.path}").status() == "complete"


def test_the_releases_folders_open_with_their_values(released):
    runs = load_runs("released")
    assert (runs["run"].tolist(), runs["status"].tolist()) == (RELEASED_IDS, ["complete", "interrupted"])
    assert load_metrics("released")["reward/lower_case"].tolist() == pytest.approx(
        [4 / 32, 9 / 32, 5 / 32, 1 / 3, 3 / 32]
    )
    scores = load_scores("released")[["step", "EXCEED", "LEN"]]
    assert scores.to_numpy().tolist() == [[0, 50, 3.5], [3, 50, 3.75], [0, 25, 3]]


def test_the_releases_runs_keep_their_ids_and_resume_to_the_result_that_it_reached(released):
    finished, unfinished = released.runs("released")
    assert released.plan(*RELEASED, "seed=0").folder == finished
    assert released.train(*RELEASED, "seed=1") == unfinished
    resumed, uninterrupted = (load_results(folder).runs[1] for folder in ("released", "export"))
    assert (resumed.status, len(resumed.record["resumes"])) == ("complete", 1)
    pd.testing.assert_frame_equal(resumed.metrics[uninterrupted.metrics.columns], uninterrupted.metrics)
    pd.testing.assert_frame_equal(resumed.scores[uninterrupted.scores.columns], uninterrupted.scores)


def test_the_last_releases_run_resumes_to_the_result_that_it_reached(workspace):
    for name in ("1/stored_reward.py", "1/held.jsonl"):
        shutil.copy(ROOT / "tests/formats" / name, workspace.path)
    shutil.copytree(ROOT / "tests/formats/66b46f4", workspace.path, dirs_exist_ok=True)
    _, unfinished = workspace.runs()
    settings = *RELEASED[1:4], RELEASED[5], "model.path=dated_model", "data.train=worked.jsonl", "seed=1"
    assert workspace.train(*settings) == unfinished
    for ours, theirs in zip(load_results("outputs").runs, load_results("export").runs, strict=True):
        assert (ours.id, ours.status, theirs.record["provenance"]["commit"][:7]) == (theirs.id, "complete", "66b46f4")
        pd.testing.assert_frame_equal(*(run.metrics.filter(regex="^(reward|weight)/") for run in (ours, theirs)))
        pd.testing.assert_frame_equal(*(run.scores.filter(regex="^(reward/|step|tokens)") for run in (ours, theirs)))


@pytest.mark.parametrize("export", ["66b46f4/export", "export-2"])
def test_a_report_of_either_format_of_export_has_the_last_releases_figures(tmp_path, export):
    stored = ROOT / "tests/formats/66b46f4"
    assert main(["report", "--results", str(ROOT / "tests/formats" / export), "--out", str(tmp_path)]) == 0
    expected = pd.read_csv(stored / "export-table.csv").drop(columns="note")
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "tables/sweep-sums-dated_model.csv")[expected.columns], expected
    )


def test_the_releases_export_opens_whole(released):
    results = load_results("export")
    assert ([run.id for run in results.runs], results.skipped) == (RELEASED_IDS, [])
    for seed, run in enumerate(results.runs):
        assert (run.status, run.seed, run.method, run.gamma, run.steps) == ("complete", seed, "sa_mrpo", 0.5, 3)
        assert (run.export, run.config["method"]["smoothing"]) == ("export", 0.5)
        assert run.record["provenance"]["commit"].startswith("ae74694")
        assert (run.metrics.shape, run.scores.shape) == ((3, 19), (4, 11))
    assert run.metrics["saturation/length"].to_dict() == pytest.approx({1: 0.5, 2: 0.5, 3: 9 / 14})
    scores = run.scores[["step", "problem", "tokens", "reward/length"]]
    assert scores.to_numpy().tolist() == [[0, 0, 2, 1], [0, 1, 4, 0.5], [3, 0, 3.5, 0.5], [3, 1, 4.5, 0.5]]


def test_a_report_of_the_export_has_the_releases_figures(released):
    assert main(["report", "--results", "export", "--out", "report"]) == 0
    expected = pd.read_csv("export-table.csv").drop(columns="note")
    expected["low"] = expected["low"].clip(lower=0)  # The release let an interval run below the reward's minimum.
    pd.testing.assert_frame_equal(pd.read_csv("report/tables/sweep-sums-model.csv")[expected.columns], expected)
