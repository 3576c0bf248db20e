"""A launch finds a stored run whatever its versions, and a report keeps runs of different versions apart."""

import json
import shutil

import pandas as pd
import pytest
from support import ROOT, StopAt, configure, snapshot

import samrpo
from samrpo.analysis import load_evaluations, load_runs
from samrpo.analysis.export import write_export
from samrpo.analysis.report import build_report
from samrpo.analysis.results import load_results
from samrpo.config import Config
from samrpo.experiments.cli import main
from samrpo.experiments.launch.finding import differing_keys
from samrpo.experiments.launch.plan import plan_run
from samrpo.records import Problem, Response
from samrpo.rewards.builtin import BUILTIN
from samrpo.tasks.datasets import GENERATED
from samrpo.tasks.sources import SOURCES
from samrpo.versions import LATER, REST, VERSIONS, upgraded

pytestmark = pytest.mark.slow

FORMATS = ROOT / "tests/formats"
SHORT = "task.objectives.length.options.max_tokens=3"
SETTINGS = {
    "1": ("model.path=model", SHORT),
    "older_grader": ("model.path=model", "task.objectives.correctness.reward=math_correctness"),
    "66b46f4": (
        "model.path=dated_model",
        "data.train=worked.jsonl",
        "+task.objectives.lower_case.reward=stored_reward.lower_case",
        SHORT,
    ),
}
NEW = "sa_mrpo gamma=0.5"


def stored(workspace, name):
    """Runs of an earlier release: seed 0 is complete, and seed 1 was interrupted after two steps."""
    shutil.copytree(FORMATS / "1", workspace.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("outputs"))
    shutil.copytree(FORMATS / name, workspace.path, dirs_exist_ok=True)
    workspace.overrides += ["~task.objectives.letters", "train.steps=3", *SETTINGS[name]]
    for record in workspace.path.glob("*/runs/*/run.json"):
        record.write_text(record.read_text().replace("/project", str(workspace.path)))
    return workspace.runs()


def states(output):
    return [line.split()[-1] for line in output.splitlines() if line.startswith("quickstart")]


def test_every_built_in_reward_has_a_version():
    assert VERSIONS.keys() == {REST, *BUILTIN}


@pytest.mark.parametrize("part", [REST, "exact_answer"])
def test_a_correction_changes_no_id(monkeypatch, part):
    before = plan_run(configure())
    versions = before.versions
    monkeypatch.setitem(VERSIONS, part, VERSIONS[part] + 1)
    after = plan_run(configure())
    assert (after.id, after.versions) == (before.id, versions | {part: versions[part] + 1})


@pytest.mark.parametrize("export", sorted(ROOT.glob("results/**/export.json")), ids=lambda path: path.parent.name)
def test_a_launch_would_find_the_studies_runs(export, monkeypatch):
    # IFEval needs a download. An identity holds only its hash, so other prompts stand in, under today's pinned hash.
    prompts = GENERATED["instructions_test"]()
    monkeypatch.setattr("samrpo.tasks.datasets.open_source", lambda name, _: (prompts, SOURCES[name].sha256))
    records = map(upgraded, json.loads(export.read_text())["runs"])
    one_of_each = {(each["config"]["task"]["name"], each["config"]["method"]["name"]): each for each in records}
    for record in one_of_each.values():
        assert differing_keys(record, plan_run(Config.model_validate(record["config"])).identity) == []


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


@pytest.mark.parametrize("release", SETTINGS)
def test_a_launch_skips_the_finished_run_and_resumes_the_other(workspace, launch, release):
    finished, unfinished = stored(workspace, release)
    before, logged, first = snapshot(finished.path), unfinished.metrics.read(), unfinished.record()
    assert states(launch("-m", "seed=0,1", "--dry-run")[1]) == ["complete", "interrupted"]
    status, output = launch("-m", "seed=0,1")
    assert (status, workspace.runs(), snapshot(finished.path)) == (0, [finished, unfinished], before), output
    assert f"{finished.path.name} predates a correction" in output and "--retrain" in output
    assert unfinished.is_complete() and unfinished.metrics.read()[:-1] == logged
    record = unfinished.record()
    assert (record["id"], record["versions"], record[LATER]) == (
        first["id"],
        first["versions"],
        workspace.plan().versions,
    )
    assert "2 already finished" in launch("-m", "seed=0,1")[1]


def test_the_last_releases_versions_of_the_data_and_model_are_read(workspace):
    finished, _ = stored(workspace, "66b46f4")
    assert json.loads((finished.path / "run.json").read_text())["identity"]["versions"] == {"data.train": 2, "model": 2}
    assert finished.record()["versions"] == {REST: 2, "exact_answer": 1, "length_budget": 1, "math_format": 1}


def test_a_resumed_run_is_scored_again_and_keeps_its_first_scores(workspace, launch):
    _, unfinished = stored(workspace, "66b46f4")
    file = unfinished.eval_file(0, 0)
    right = pd.read_parquet(file)
    right.assign(**{"reward/lower_case": -1.0}).to_parquet(file)  # As a faulty grader would have left it.
    assert launch("seed=1")[0] == 0
    pd.testing.assert_frame_equal(pd.read_parquet(file)[right.columns], right)
    assert set(pd.read_parquet(unfinished.path / "eval-version-2" / file.name)["reward/lower_case"]) == {-1}
    assert load_evaluations(unfinished.path)["step"].tolist() == [0] * 4 + [3] * 4


def test_a_corrected_prompt_does_not_show_as_a_gain(workspace, launch):
    _, unfinished = stored(workspace, "66b46f4")
    file = unfinished.eval_file(0, 0)
    right = pd.read_parquet(file)
    right.assign(response_ids=[[1]] * len(right)).to_parquet(file)  # As a faulty prompt might have left it.
    assert launch("seed=1")[0] == 0
    assert pd.read_parquet(file)["response"].tolist() == right["response"].tolist()


def test_evaluations_whose_models_are_gone_are_scored_again_or_set_aside(workspace, monkeypatch):
    run = workspace.train("eval.every=1", stop=StopAt(workspace.plan("eval.every=1").folder, 4))
    right = pd.read_parquet(run.eval_file(1, 0))
    right.assign(**{"reward/letters": -1.0}).to_parquet(run.eval_file(1, 0))
    right.assign(prompt="Another.").to_parquet(run.eval_file(2, 0))
    monkeypatch.setitem(VERSIONS, REST, VERSIONS[REST] + 1)
    assert workspace.train("eval.every=1").is_complete()
    pd.testing.assert_frame_equal(pd.read_parquet(run.eval_file(1, 0)), right)
    assert set(load_evaluations(run.path)["step"]) == {0, 1, 3, 4, 5, 6}


def test_a_run_that_saved_nothing_starts_afresh_at_todays_versions(workspace, launch):
    _, unfinished = stored(workspace, "older_grader")
    shutil.rmtree(unfinished.checkpoints.path)
    status, _ = launch("seed=1")
    assert (status, unfinished.record()["versions"]) == (0, workspace.plan().versions)
    assert "predates" not in launch("seed=1")[1]


@pytest.fixture(params=["66b46f4", "today"])
def corrected(request, workspace, monkeypatch):
    """A finished run and an interrupted one, from before a correction."""
    if request.param != "today":
        return stored(workspace, request.param)
    workspace.overrides.append("train.steps=3")
    runs = [workspace.train(), workspace.train("seed=1", stop=StopAt(workspace.plan("seed=1").folder, 2))]
    monkeypatch.setitem(VERSIONS, "exact_answer", VERSIONS["exact_answer"] + 1)
    return runs


def test_retrain_trains_again_once_and_keeps_the_old_folders(workspace, launch, corrected):
    before = [snapshot(run.path) for run in corrected]
    sweep = "-m", "seed=0,1"
    assert states(launch(*sweep, "--retrain", "--dry-run")[1]) == ["new", "new"]
    status, output = launch(*sweep, "--retrain")
    assert (status, "0 already finished" in output, "version" in output) == (0, True, False), output
    assert [snapshot(run.path) for run in corrected] == before
    successors = set(workspace.runs()) - set(corrected)
    assert [("trained_by" in run.record(), run.is_complete()) for run in successors] == [(False, True)] * 2
    for flags in ((), ("--retrain",)):
        output = launch(*sweep, *flags)[1]
        assert "2 already finished" in output and "predates" not in output
    assert states(launch(*sweep, "--dry-run")[1]) == ["complete"] * 2


def test_a_script_retrains_only_when_asked(workspace, launch, monkeypatch, small_model):
    sizes = {"steps": 1, "prompts_per_step": 2, "group_size": 2, "max_response_tokens": 4}
    settings = {"model": {"path": str(small_model)}, "train": sizes, "data": {"eval": []}}
    first = samrpo.train(settings).folder
    monkeypatch.setitem(VERSIONS, REST, VERSIONS[REST] + 1)
    assert samrpo.train(settings).folder == first != samrpo.train(settings, retrain=True).folder


def test_versions_are_never_averaged_and_are_labelled_only_where_they_meet(workspace, launch, corrected, capsys):
    assert set(load_runs("outputs")["label"]) == {NEW}
    assert main(["status"]) == 0
    assert capsys.readouterr().out.count("predates a correction") == 2
    output = launch("-m", "seed=0,1,2,3")[1]
    expected = {f"{NEW} (older version)": [0], f"{NEW} (mixed versions)": [1], NEW: [2, 3]}
    assert all(label in output for label in expected), output
    write_export(load_results("outputs").runs, workspace.path / "exported")
    for folder in ("outputs", "exported"):
        settings = [one for section in build_report(load_results(folder)).sections for one in section.sweep.settings]
        assert {setting.label: [run.seed for run in setting.runs] for setting in settings} == expected


def test_a_new_evaluation_trains_no_older_run_again(workspace, launch, corrected):
    output = launch("eval.samples=3")[1]
    (run,) = set(workspace.runs()) - set(corrected)
    assert f"{corrected[0].path.name} predates" in output
    assert (run.record()["trained_by"], run.record()["versions"]) == (
        corrected[0].record()["id"],
        corrected[0].record()["versions"],
    )


def test_a_control_takes_its_weights_from_the_twin_that_the_launch_uses(workspace, launch):
    finished, _ = stored(workspace, "older_grader")
    assert workspace.plan("method=gdpo_matched").twin == finished
    assert launch("method=gdpo_matched", "--retrain")[0] == 0
    twin = workspace.plan("method=gdpo_matched").twin
    assert twin != finished and twin.is_complete()


def test_changed_data_is_not_taken_for_an_older_version(workspace):
    stored(workspace, "older_grader")
    (workspace.path / "other.jsonl").write_text('{"problem": "2", "answer": "2"}\n')
    assert not workspace.plan("data.train=other.jsonl").folder.exists()


def test_a_judged_run_of_the_last_release_is_found_by_its_server(workspace):
    stored(workspace, "66b46f4")
    (run,) = workspace.runs("judged")
    first = run.record()["config"]["task"]["objectives"]["kind"]["options"]["url"]

    def found(**options):
        listed = "".join(f",{name}:'{value}'" for name, value in options.items())
        judge = f"task.objectives.kind={{reward:judge,options:{{model:judge,criterion:Kind{listed}}}}}"
        return workspace.plan("results_dir=judged", "data.eval=[]", judge).folder == run

    other = "http://127.0.0.1:1/v1"
    assert (found(url=first), found(url=other), found(url=other, moved_from=first)) == (True, False, True)
