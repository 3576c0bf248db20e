"""A correction gives new ids to the runs that it reaches, and to no others. The runs from before it stay usable."""

import json
import shutil
from dataclasses import replace

import pytest
from support import ROOT, StopAt, configure, snapshot

from samrpo.analysis import load_runs
from samrpo.analysis.report import build_report
from samrpo.analysis.results import load_results
from samrpo.analysis.summary import summary_table
from samrpo.config import Config
from samrpo.experiments.cli import main
from samrpo.experiments.launch import corrections
from samrpo.experiments.launch.plan import plan_run, plan_sweep
from samrpo.experiments.launch.worker import execute
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.records import Problem, Response
from samrpo.runs.process import StopRequest
from samrpo.tasks.datasets import load_dataset
from samrpo.versions import LOSS_VERSIONS, STAGE_VERSIONS, older_parts, versions_in

pytestmark = pytest.mark.slow

SETTINGS = {
    "older_grader": ("task.objectives.correctness.reward=math_correctness",),
    "1": ("task.objectives.length.options.max_tokens=3",),
}


def stored(workspace, name):
    """Runs of release 0.1: seed 0 is complete, and seed 1 was interrupted after two steps."""
    formats = ROOT / "tests/formats"
    shutil.copytree(formats / "1", workspace.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("outputs"))
    shutil.copytree(formats / name / "outputs", workspace.path / "outputs")
    workspace.overrides += ["model.path=model", "~task.objectives.letters", "train.steps=3", *SETTINGS[name]]
    for record in workspace.path.glob("outputs/runs/*/run.json"):
        record.write_text(record.read_text().replace("/project", str(workspace.path)))
    return workspace.runs()


@pytest.fixture(params=["math_correctness", "model", "data.eval and data.train", "method", "loss", "trainer"])
def corrected(request, workspace, monkeypatch):
    """What has been corrected since the workspace's runs were made."""
    stored(workspace, "older_grader" if request.param == "math_correctness" else "1")
    if request.param == "model":
        monkeypatch.setattr(corrections, "model_version", lambda config: 2)
    elif request.param == "method":
        monkeypatch.setitem(STAGE_VERSIONS, "saturation_weights", 2)
    elif request.param == "loss":
        monkeypatch.setitem(LOSS_VERSIONS, "local", 2)
    elif request.param == "trainer":
        monkeypatch.setattr(corrections, "TRAINER_VERSION", 2)
    elif request.param.startswith("data"):
        for module in ("samrpo.tasks.task", "samrpo.tasks.mixture", "samrpo.experiments.launch.corrections"):
            monkeypatch.setattr(f"{module}.load_dataset", lambda *source: replace(load_dataset(*source), version=2))
    return request.param


def planned(workspace, *overrides):
    return plan_sweep(compose_sweep([*workspace.overrides, *overrides], multirun=True))


def finish(plans):
    for plan in plans:
        with plan.folder.lock.try_acquire():
            plan.queue()
            assert execute(plan.folder, StopRequest()), plan.folder.explain()


@pytest.mark.parametrize("export", sorted(ROOT.glob("results/**/export.json")), ids=lambda path: path.parent.name)
def test_the_studies_runs_keep_their_ids(export):
    records = json.loads(export.read_text())["runs"]
    assert older_parts(records) == [[]] * len(records)
    for record in {
        (each["config"]["task"]["name"], each["config"]["method"]["name"]): each for each in records
    }.values():
        assert plan_run(Config.model_validate(record["config"])).id == record["id"]


@pytest.mark.parametrize(
    ("reward", "prompt", "reference", "override", "version"),
    [
        ("exact_answer", "6+6", "12", "seed=0", 1),
        ("exact_answer", "6+6", "12.5", "seed=0", 1),
        ("exact_answer", "6+6", "12.0", "seed=0", 2),
        ("exact_answer", "End with Answer: $Answer. 6+6", "12", "seed=0", 2),
        ("exact_answer", "6+6", "12", "task.instruction='End with \"Answer: N\".'", 2),
        ("exact_answer", "6+6", "12", "task.instruction='Answer briefly.'", 1),
        ("last_number", "End with Answer: $Answer. 6+6", "12", "seed=0", 1),
        ("last_number", "6+6", "12.0", "seed=0", 2),
        ("math_correctness", "6+6", "12", "seed=0", 2),
    ],
)
def test_a_reward_has_a_new_version_only_on_data_that_it_grades_otherwise(
    tmp_path, reward, prompt, reference, override, version
):
    (data := tmp_path / "data.jsonl").write_text(json.dumps({"problem": prompt, "answer": reference}))
    plan = plan_run(configure(f"data.eval=[{data}]", f"task.objectives.correctness.reward={reward}", override))
    assert versions_in(plan.identity) == {reward: version, "length_budget": 1, "math_format": 1}


@pytest.mark.parametrize("reward", ["exact_answer", "math_correctness"])
@pytest.mark.parametrize(
    ("override", "scores"),
    [
        ("task.instruction='End with Answer: N.'", [1, 0]),
        ("task.system_prompt='Give the answer after ####.'", [0, 1]),
        ("+task.objectives.correctness.options.answer_after='####'", [0, 1]),
        ("task.instruction='Answer briefly.'", [0, 0]),
    ],
)
def test_the_task_may_ask_for_an_answer_on_the_last_line(reward, override, scores):
    grader = plan_run(configure(f"task.objectives.correctness.reward={reward}", override)).task.rewards[0]
    assert grader.score([Response(Problem("29+29", "58"), text) for text in ("Answer: 58", "#### 58")]) == scores


def test_require_closed_think_changes_the_id_only_when_it_is_on():
    key = "+task.objectives.correctness.options.require_closed_think"
    off, on = (plan_run(configure(f"{key}={value}")).id for value in ("false", "true"))
    assert off == "767a5df6a388" != on


def test_a_finished_run_is_marked_and_kept_apart_from_its_successor(workspace, corrected, capsys):
    finished, unfinished = workspace.runs()
    shutil.rmtree(unfinished.path)
    before, plans = snapshot(finished.path), planned(workspace, "seed=0,2")
    assert (
        f"{finished.path.name} finished, but was made with an older version of {corrected}." in capsys.readouterr().err
    )
    finish(plans)
    assert snapshot(finished.path) == before

    new = "sa_mrpo gamma=0.5"
    old = f"{new} (older version of {corrected})"
    assert sorted(load_runs("outputs")["label"]) == [new, new, old]
    assert old in summary_table("outputs")
    (section,) = build_report(load_results("outputs")).sections
    assert {s.label: [run.seed for run in s.runs] for s in section.sweep.settings} == {old: [0], new: [0, 2]}
    assert old in {record["setting"] for record in section.tables[0].records}
    is_graded_alike = corrected in ("model", "method", "loss", "trainer")
    assert any(found.measure.name == "correctness" for found in section.differences) == is_graded_alike


def test_an_unfinished_run_resumes_under_its_own_id_and_only_once(workspace, corrected, capsys):
    _, unfinished = workspace.runs()
    record, logged, plans = unfinished.record(), unfinished.metrics.read(), planned(workspace, "seed=1")
    assert f"{unfinished.path.name} was partly made with an older version of {corrected}." in capsys.readouterr().err
    finish(plans)
    assert unfinished.is_complete() and unfinished.metrics.read()[:-1] == logged
    assert (unfinished.record()["id"], unfinished.record()["identity"]) == (record["id"], record["identity"])
    assert any("results mix the two" in warning for warning in unfinished.record()["warnings"])
    assert [plan.folder for plan in planned(workspace, "seed=1")] == [unfinished]


def test_a_dry_run_says_what_the_launch_does(workspace, corrected, capsys):
    assert main(["run", "-m", "--dry-run", *workspace.overrides, "seed=0,1"]) == 0
    out, err = capsys.readouterr()
    assert [line.split()[-1] for line in out.splitlines()[1:]] == ["new", "interrupted"]
    assert err.count(f"made with an older version of {corrected}.") == 2


def test_a_run_that_saved_nothing_starts_again_with_the_new_id(workspace):
    _, unfinished = stored(workspace, "older_grader")
    for part in ("checkpoints", "eval"):
        shutil.rmtree(unfinished.path / part)
    assert not planned(workspace, "seed=1")[0].folder.exists()
    with unfinished.lock.try_acquire():
        unfinished.update(status="running")
        assert planned(workspace, "seed=1")[0].folder == unfinished


def test_a_control_waits_for_the_twin_that_resumes(workspace):
    _, unfinished = stored(workspace, "older_grader")
    twin, control = planned(workspace, "seed=1", "method=gdpo_matched")
    assert twin.folder == control.twin == unfinished


def test_changed_data_is_not_taken_for_an_older_version(workspace):
    stored(workspace, "older_grader")
    (plan,) = planned(workspace, "seed=1")
    (workspace.path / "held.jsonl").write_text('{"problem": "2", "answer": "2"}\n')
    load_dataset.cache_clear()
    with pytest.raises(AssertionError, match="changed after launch"):
        finish([plan])


def test_a_report_and_its_export_mark_a_run_with_no_newer_one_beside_it(workspace, corrected):
    assert main(["report", "--export", "export"]) == 0
    mark = f"(older version of {corrected})"
    assert mark in (workspace.path / "outputs/report/report.html").read_text()
    (section,) = build_report(load_results("export")).sections
    assert section.sweep.settings[0].label.endswith(mark)


@pytest.mark.parametrize(("name", "marks"), [("older_grader", 2), ("1", 0)])
def test_status_marks_only_the_runs_of_an_older_grader(workspace, capsys, name, marks):
    stored(workspace, name)
    assert main(["status"]) == 0
    assert capsys.readouterr().out.count("made with an older version of math_correctness") == marks


def test_a_correction_is_not_told_from_a_file_that_has_changed_since(workspace):
    finished, _ = stored(workspace, "1")
    (workspace.path / "held.jsonl").write_text('{"problem": "2", "answer": "2.0"}\n')
    assert corrections.newer_versions(finished.record()) == {}


@pytest.mark.parametrize(
    ("function", "reached"),
    [
        ("saturation_weights", {"sa_mrpo", "sa_guarded", "gdpo_matched", "gdpo method.weighting=saturation"}),
        ("hard_filter", {"gd2po_hard"}),
        ("weighted_total", {"grpo", "dapo"}),
        ("overlong_penalty", {"dapo"}),
        ("projection_factors", {"pcgrad"}),
    ],
)
def test_a_corrected_stage_gives_new_ids_to_the_methods_that_run_it(monkeypatch, function, reached):
    others = {"grpo", "gdpo", "sa_mrpo", "gd2po_hard", "dapo", "pcgrad"}
    configs = {method: configure(*f"method={method}".split()) for method in reached | others}
    before = {method: plan_run(config).id for method, config in configs.items()}
    monkeypatch.setitem(STAGE_VERSIONS, function, 2)
    assert {method for method, config in configs.items() if plan_run(config).id != before[method]} == reached


def test_a_corrected_method_is_still_compared_with_its_baseline(workspace, monkeypatch):
    monkeypatch.setitem(STAGE_VERSIONS, "saturation_weights", 2)
    finish(planned(workspace, "method=gdpo,sa_mrpo", "train.steps=1"))
    assert sorted(load_runs("outputs")["label"]) == ["gdpo", "sa_mrpo gamma=0.5"]
    assert len({run.conditions for run in load_results("outputs").runs}) == 1


def test_a_run_from_between_two_corrections_resumes(workspace, monkeypatch):
    monkeypatch.setitem(LOSS_VERSIONS, "local", 2)
    interrupted = workspace.train(stop=StopAt(workspace.plan().folder, 2))
    monkeypatch.setitem(LOSS_VERSIONS, "local", 3)
    monkeypatch.setitem(STAGE_VERSIONS, "estimate", 2)
    assert workspace.plan().folder != interrupted
    finish(planned(workspace))
    assert workspace.runs() == [interrupted] and interrupted.is_complete()
