"""`samrpo pick`, on two short runs that pull a small model in opposite ways."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import command, save_small_model, snapshot, workspace_in
from transformers import AutoModelForCausalLM

from samrpo.backends.model_files import write_blend
from samrpo.errors import UserError
from samrpo.experiments.pick import evaluator
from samrpo.versions import REST, VERSIONS

pytestmark = pytest.mark.slow

SETTINGS = (
    "task=custom",
    "~task.objectives.letters",
    "task.objectives.lower.reward=my_rewards.lower_case",
    "task.objectives.other.reward=my_rewards.other_case",
    "train={steps:10,prompts_per_step:4,group_size:8}",
    "eval={samples:8,temperature:1,top_p:1}",
    "optim.lr=0.03",
    "method=gdpo",
)
GOAL = "goal.maximize=lower", "goal.floors.other=0.5"
PEAK_MEMORY = """
import re, sys, torch
from pathlib import Path
from samrpo.backends.model_files import write_blend

def peak(): return int(re.search(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
before = peak()
write_blend({Path("a"): 0.5, Path("b"): 0.5}, Path("blend"))
print(peak() - before)
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory, small_model):
    with workspace_in(tmp_path_factory.mktemp("trained"), small_model) as workspace:
        problems = [f"{n}*{n}" for n in range(40)] + ["1+1"]  # The last is in the training data too.
        (workspace.path / "held.jsonl").write_text("".join(f'{{"problem": "{one}"}}\n' for one in problems))
        (workspace.path / "train.jsonl").write_text('{"problem": "1+1"}\n{"problem": "2+2"}\n')
        for name in ("lower", "other"):
            assert workspace.train(*SETTINGS, f"task.objectives.{name}.weight=0").is_complete()
        return workspace.path


@pytest.fixture
def workspace(workspace, trained):
    """The runs have moved here, with their files."""
    shutil.copytree(trained, workspace.path, dirs_exist_ok=True)
    workspace.overrides += SETTINGS
    return workspace


def pick(workspace, out, *words):
    status, output = command("pick", *words, "--out", out)
    assert status == 0, output
    return json.loads((workspace.path / out / "pick.json").read_text()), output


def evaluations(workspace):
    return workspace.runs("outputs/.picks")


def test_a_blend_meets_a_goal_that_neither_run_does_well_and_a_stopped_pick_goes_on(workspace, monkeypatch):
    runs = workspace.runs()
    before = [snapshot(run.path) for run in runs]
    with monkeypatch.context() as patch:
        finish = evaluator.finish

        def stop_at_the_second(labels):
            if labels and (workspace.path / "outputs/.picks/runs").exists():
                raise KeyboardInterrupt
            finish(labels)

        patch.setattr(evaluator, "finish", stop_at_the_second)
        assert command("pick", "outputs", *GOAL, "--out", "picked")[0] == 130
    (first,) = evaluations(workspace)
    assert not (workspace.path / "picked").exists()

    picked, output = pick(workspace, "picked", "outputs", *GOAL)
    blends = len(picked["tried"]) - 2
    assert (len(evaluations(workspace)), first in evaluations(workspace)) == (blends, True)  # The runs' own are reused.
    assert f"after {blends - 1} new evaluation(s)" in output
    assert picked["scores"]["other"]["mean"] == pytest.approx(0.53, abs=0.08)
    assert picked["scores"]["lower"]["mean"] > 0.35 > min(tried["means"]["lower"] for tried in picked["tried"][:2])
    assert (workspace.runs(), [snapshot(run.path) for run in runs]) == (runs, before)
    assert list(workspace.path.glob("outputs/.picks/**/*.safetensors")) == []

    # The model is the average, and the scores are those of its evaluation on the problems that did not choose.
    stored = [load_file(run.checkpoints.final / "model.safetensors") for run in runs]
    average = {name: sum(s * own[name] for s, own in zip(picked["shares"], stored, strict=True)) for name in stored[0]}
    loaded = AutoModelForCausalLM.from_pretrained("picked").state_dict()
    torch.testing.assert_close({name: loaded[name] for name in average}, average)
    choosing, reporting = (picked["problems"][half]["held"] for half in ("choosing", "reporting"))
    assert (sorted(choosing + reporting), len(choosing)) == (list(range(40)), 20)
    tables = [pd.read_parquet(run.eval_file(0, 0)) for run in evaluations(workspace)]
    means = [table[table["problem"].isin(reporting)]["reward/other"].mean() for table in tables]
    assert pytest.approx(picked["scores"]["other"]["mean"]) in means
    assert (workspace.path / "picked/front.png").read_bytes().startswith(b"\x89PNG")

    # Whatever the other half scored, the choice is the same, and so is one that names the runs in another order.
    for run, table in zip(evaluations(workspace), tables, strict=True):
        table.loc[table["problem"].isin(reporting), "reward/other"] = 0.0
        table.to_parquet(run.eval_file(0, 0))
    again, output = pick(workspace, "again", *(run.path.name for run in runs[::-1]), *GOAL)
    assert (again["shares"], "after 0 new" in output) == (picked["shares"][::-1], True)
    assert "other is 0.000: under its floor of 0.5" in output
    assert (workspace.path / "again/model.safetensors").read_bytes() == (
        workspace.path / "picked/model.safetensors"
    ).read_bytes()

    status, output = command("publish", "picked", "--out", "published")
    card = (workspace.path / "published/README.md").read_text()
    assert (status, f"| other | {picked['scores']['other']['mean']:.3f} [" in card) == (0, True), output
    assert "samrpo pick outputs goal.maximize=lower goal.floors.other=0.5 --out picked" in card
    status, output = command("run", "published/experiment.yaml", "--cfg")
    assert (status, output.count("\nexperiment:") + output.startswith("experiment:")) == (0, 2), output


def test_kept_models_compete_and_other_settings_evaluate_them_again(workspace):
    run = workspace.train("task.objectives.other.weight=0", "seed=1", "train.keep_steps=[1,10]")
    status, output = command(
        "pick", run.path, "goal.floors.lower=0.6", "goal.floors.other=0.6", "eval.limit=8", "--out", "x"
    )
    assert (status, "No model clears the floors" in output, (workspace.path / "x").exists()) == (1, True, False), output
    assert ("A  gdpo seed=1 step 1\nB  gdpo seed=1\n" in output, "On the 4 held-out problems" in output) == (True, True)
    assert len(evaluations(workspace)) > 2


def test_a_correction_has_every_model_evaluated_again(workspace, monkeypatch):
    run, _ = workspace.runs()
    words = run.path, "goal.maximize=lower", "eval.limit=4"
    pick(workspace, "before", *words)
    monkeypatch.setitem(VERSIONS, REST, VERSIONS[REST] + 1)
    pick(workspace, "after", *words)
    assert len(evaluations(workspace)) == 2


def test_an_evaluation_that_fails_is_named(workspace):
    status, output = command("pick", "outputs", *GOAL, "task.metrics.x.reward=my_rewards.broken", "--out", "picked")
    assert (status, "error: Reward x raised ZeroDivisionError" in output) == (1, True), output


def test_bad_input_is_named_before_anything_is_evaluated(workspace):
    (workspace.path / "mine").mkdir()
    (workspace.path / "mine/notes.txt").write_text("Mine.")
    other_model = save_small_model(workspace.path / "other_model", initializer_range=0.2)
    stranger = workspace.train(f"model.path={other_model}", "train.steps=1", "results_dir=stranger", "data.eval=[]")
    few = workspace.train("train.steps=1", "results_dir=few", "eval.limit=3")
    for words, message in [
        (["outputs"], "These runs have no goal"),
        (GOAL, "Name the runs"),
        (["outputs", "goal.floors.uther=0.5"], "Did you mean other?"),
        (["outputs", stranger.path, *GOAL], "began from different models"),
        ([stranger.path, *GOAL], "has no held-out problems"),
        ([few.path, *GOAL], "held has 3 held-out problem(s)"),
        (["outputs", *GOAL, "--out", "mine"], "mine is not an empty folder"),
    ]:
        status, output = command("pick", "--out", "picked", *words)
        assert (status, message in output) == (2, True), output
    assert list(workspace.path.glob("*/.picks/runs")) == []


def save_shards(folder, shards):
    folder.mkdir()
    files = {name: f"part-{number}.safetensors" for number, shard in enumerate(shards) for name in shard}
    for number, shard in enumerate(shards):
        save_file(shard, folder / f"part-{number}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


def test_models_are_averaged_however_they_are_sharded(tmp_path):
    counts, half = torch.tensor([1, 2]), torch.ones((), dtype=torch.bfloat16)
    a = save_shards(tmp_path / "a", [{"x": torch.ones(2, 3), "n": counts, "tied": torch.ones(1)}, {"y": half}])
    b = save_shards(tmp_path / "b", [{"y": 5 * half, "x": torch.zeros(2, 3), "n": counts}])
    (blend := tmp_path / "blend").mkdir()
    write_blend({a: 0.75, b: 0.25}, blend)
    expected = {"x": torch.full((2, 3), 0.75), "n": counts, "y": 2 * half}
    torch.testing.assert_close(load_file(blend / "part-0.safetensors"), expected)

    other = save_shards(tmp_path / "other", [{"z": half}])
    with pytest.raises(UserError, match="has no tensor z"):
        write_blend({a: 0.5, other: 0.5}, blend)


def test_blending_holds_a_tensor_and_not_a_model(tmp_path):
    weights = {str(number): torch.ones(2**18) for number in range(64)}
    for name in "ab":
        save_shards(tmp_path / name, [weights])
    (tmp_path / "blend").mkdir()
    grown = subprocess.run([sys.executable, "-c", PEAK_MEMORY], cwd=tmp_path, capture_output=True, check=True).stdout
    assert int(grown) < (tmp_path / "blend/part-0.safetensors").stat().st_size / 2
