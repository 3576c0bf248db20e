"""Whole runs, in this process."""

import json
import re

import numpy as np
import pytest
from methods_support import OF_REWARDS_ALONE
from support import save_small_model
from transformers import AutoModelForCausalLM

from samrpo import compute_advantages
from samrpo.analysis import load_evaluations, load_samples
from samrpo.config import Config
from samrpo.training import trainer

pytestmark = pytest.mark.slow

SHARES = ("conflicts", "kept", "groups_without_signal", "truncated", "reversed")


@pytest.mark.parametrize("method", [name for name in OF_REWARDS_ALONE if name != "dapo"])
def test_every_method_trains_on_its_own_advantages(workspace, monkeypatch, method):
    monkeypatch.setattr(trainer, "check_engine", lambda *_: None)  # It is the same for every method.
    folder = workspace.train(f"method={method}", "method.convention=verl", "gamma=0.7", "train.steps=1", "data.eval=[]")
    config = Config.model_validate(folder.record()["config"])
    assert folder.status() == "complete"
    samples, (line,) = load_samples(folder.path), folder.metrics.read()
    names = [objective.name for objective in config.objectives]
    rewards = samples[[f"reward/{name}" for name in names]]
    expected = compute_advantages(
        rewards.to_numpy(), samples["group"], config.objectives, method, "verl", samples["tokens"], gamma=0.7
    )
    assert samples["advantage"].tolist() == expected.advantages.tolist()
    assert [line[f"reward/{name}"] for name in names] == pytest.approx(rewards.mean().tolist())
    assert [line[f"weight/{name}"] for name in names] == expected.weights.tolist()
    assert [line[f"saturation/{name}"] for name in names] == expected.saturation.tolist()
    assert all(0 <= line[f"share/{share}"] <= 1 for share in SHARES)
    assert line["grad_norm"] > 0


def test_evaluation_stores_each_sample_before_after_and_every_n_steps(workspace):
    rows = load_evaluations(workspace.train("eval.every=4", "data.eval=[held.jsonl,train.jsonl]", "eval.limit=3").path)
    assert rows.groupby(["step", "benchmark"]).size().to_dict() == {
        (step, name): size for step in (0, 4, 6) for name, size in (("held", 4), ("train", 6))
    }
    assert not rows.duplicated(["step", "benchmark", "problem", "sample"]).any()
    assert (rows["tokens"] == rows["response_ids"].map(len)).all()
    assert rows.filter(like="reward/").notna().all(axis=None)


def test_evaluating_does_not_disturb_training(workspace):
    often, never = workspace.train("eval.every=1"), workspace.train("data.eval=[]")
    assert [line["loss"] for line in often.metrics.read()] == [line["loss"] for line in never.metrics.read()]
    assert not never.tables("eval")


def test_the_seed_reaches_data_order_and_sampling(workspace):
    settings = [("seed=1",), ("seed=1", "results_dir=again"), ("seed=2",)]
    one, again, two = (workspace.train(*more, "log.samples_every=1").path for more in settings)
    for load in (load_samples, load_evaluations):
        assert load(one)["response"].tolist() == load(again)["response"].tolist() != load(two)["response"].tolist()
    assert load_samples(one)["prompt"].tolist() != load_samples(two)["prompt"].tolist()
    assert (load_samples(one).groupby(["step", "group"])["response"].nunique() > 1).all()


def test_init_from_starts_where_another_run_ended(workspace):
    first = workspace.train()
    second = workspace.train(f"init_from={first.path}", "train.steps=0")
    before, after = (load_evaluations(first.path).query(f"step == {step}")["response"].tolist() for step in (0, 6))
    assert load_evaluations(second.path)["response"].tolist() == after != before
    assert workspace.plan(f"init_from={first.path.name}", "train.steps=0").folder == second


@pytest.mark.parametrize("save_every", [1, 100])
def test_divergence_stops_the_run_and_no_bad_weights_are_saved(workspace, save_every):
    # Weight decay this strong multiplies each weight by about -10,000 a step.
    folder = workspace.train("optim.weight_decay=1e6", "train.steps=30", f"train.save_every={save_every}")
    assert folder.status() == "failed"
    assert "non-finite" in folder.record()["error"]
    assert len(folder.checkpoints.steps()) == (save_every == 1)
    for step in folder.checkpoints.steps():
        model = AutoModelForCausalLM.from_pretrained(folder.checkpoints.at(step))
        assert all(np.isfinite(parameter.detach().numpy()).all() for parameter in model.parameters())


def test_a_cap_that_cuts_everything_off_is_a_warning(workspace):
    folder = workspace.train("~task.objectives.letters", "train.max_response_tokens=1")
    truncation, silence = folder.record()["warnings"]
    assert "100% of a step's responses were truncated, and 100% of its groups had no signal" in truncation
    assert "nothing was learned" in silence


def test_rewards_that_always_cancel_are_a_warning(workspace):
    (workspace.path / "opposed.py").write_text(
        "def odd(completions): return [row % 2 for row in range(len(completions))]\n"
        "def even(completions): return [1 - score for score in odd(completions)]"
    )
    rewards = "task.objectives.letters.reward=opposed.odd", "+task.objectives.even.reward=opposed.even"
    assert "100% of rollouts had conflicting rewards" in workspace.train(*rewards).record()["warnings"][-1]


def test_warnings_about_single_rows_do_not_crowd_out_the_others(workspace):
    (workspace.path / "noisy.py").write_text(
        "import logging\n"
        "def score(completions):\n"
        "    for row in range(50): logging.getLogger('samrpo').warning('Row %d', row)\n"
        "    return [0] * len(completions)"
    )
    warnings = workspace.train("+task.objectives.noisy.reward=noisy.score").record()["warnings"]
    assert warnings[:3] == ["Row 0", "Row 1", "Row 2"]
    assert "truncated" in warnings[3]


def test_unusable_problems_are_counted_and_named(workspace, tmp_path):
    rows = [{"problem": "1+1", "answer": "2"}, {"problem": "1" * 40, "answer": "1"}, {"problem": "2+2"}]
    (tmp_path / "mixed.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model = save_small_model(tmp_path / "short", architecture="gpt2", n_positions=32)
    folder = workspace.train(f"model.path={model}", "data.train=mixed.jsonl", "data.eval=[mixed.jsonl]")
    record = folder.record()
    assert record["problems"]["train"].items() >= {"used": 1, "over_long_prompts": 1, "unusable_references": 1}.items()
    assert "mixed.jsonl, line 2" in record["warnings"][0]
    assert set(load_evaluations(folder.path)["problem"]) == {0, 2}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.max_prompt_tokens=1", "No problem remains"),
        ("train.max_response_tokens=40000", "no room for a prompt"),
        ("backend.device=cuda:99", "device=auto"),
        ("task.objectives.letters.high=0.01", "letters.*beyond its high bound"),
    ],
)
def test_faults_that_need_the_model_say_what_to_change(workspace, override, message):
    assert re.search(message, workspace.train(override).record()["error"])


def test_code_needs_a_sandbox_or_a_recorded_opt_out(workspace, monkeypatch):
    row = {"problem": "Echo.", "answer": {"inputs": ["1"], "outputs": ["1"]}}
    (workspace.path / "echo.jsonl").write_text(json.dumps(row))
    task = (
        "task=code",
        "data.train=echo.jsonl",
        "data.eval=[echo.jsonl]",
        "train.steps=1",
        "train.max_response_tokens=1",
    )
    monkeypatch.setenv("PATH", str(workspace.path))
    status, output = workspace.launch_here(*task)
    assert (status, "sandbox.enabled=false" in output, (workspace.path / "outputs").exists()) == (2, True, False)

    record = workspace.train(*task, "sandbox.enabled=false").record()
    assert (record["status"], record["config"]["sandbox"]["enabled"]) == ("complete", False)
    assert record["identity"]["objectives"]["pass_rate"]["options"] == {"sandbox": False}
    assert "sandbox is off" in record["warnings"][0]
