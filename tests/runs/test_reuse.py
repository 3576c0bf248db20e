"""No training is repeated: to evaluate in a new way, or to make a run longer. Finished runs stay as they are."""

import shutil

import pytest
from support import ROOT, StopAt, logged, snapshot

from samrpo.analysis import load_evaluations, load_runs
from samrpo.errors import UserError
from samrpo.experiments.cli import main
from samrpo.experiments.commands.evaluate import compose_evaluations
from samrpo.runs.process import StopRequest

pytestmark = pytest.mark.slow

MORE = "data.eval=[train.jsonl,held.jsonl]"


def newest(workspace, earlier):
    (run,) = set(workspace.runs()) - set(earlier)
    return run


@pytest.mark.parametrize(
    ("overrides", "evaluations"),
    [
        ([MORE], 2),
        (["eval.samples=3"], 2),
        (["task.metrics.lower.reward=my_rewards.lower_case"], 2),
        (["eval.every=3", "lora.rank=2"], 1),
        (["data.eval=[]"], 0),
    ],
)
def test_a_launch_that_differs_in_evaluation_equals_one_that_trained(workspace, launch, overrides, evaluations):
    shared = ["train.keep_steps=[3]", *(override for override in overrides if override.startswith("lora"))]
    first = workspace.train(*shared)
    before, calls = snapshot(first.path), workspace.reward_calls()
    assert launch(*shared, *overrides, "--dry-run")[1].splitlines()[1].endswith("trained")
    status, output = launch(*shared, *overrides)
    assert (status, workspace.reward_calls() - calls, snapshot(first.path)) == (0, evaluations, before), output
    run, straight = newest(workspace, [first]), workspace.train(*shared, *overrides, "results_dir=straight")
    assert (run.path.name, run.record()["trained_by"]) == (straight.path.name, first.record()["id"])
    shutil.rmtree(first.path)
    assert logged(run) == logged(straight)


def test_evaluations_of_models_that_were_not_kept_are_left_out_with_a_warning(workspace, launch):
    first = workspace.train()
    assert launch("eval.every=2")[0] == main(["report"]) == 0
    run = newest(workspace, [first])
    assert set(load_evaluations(run.path)["step"]) == {0, 6}
    assert "2 evaluation(s) from step 2 on are left out" in str(run.record()["warnings"])


def test_a_run_whose_model_is_damaged_or_gone_is_not_reused(workspace, launch):
    (workspace.train().checkpoints.final / "model.safetensors").write_text("cut")
    calls = workspace.reward_calls()
    assert (launch("eval.samples=3")[0], workspace.reward_calls() - calls) == (0, 6 + 2)


def test_eval_on_a_folder_pools_over_seeds_and_a_launch_finds_those_runs(workspace, launch, capsys):
    sweep = "-m", "seed=0,1", "method=gdpo_matched"
    assert launch(*sweep)[0] == 0
    calls = workspace.reward_calls()
    assert main(["eval", "outputs", MORE]) == 0
    assert workspace.reward_calls() - calls == 4 * 2
    table = capsys.readouterr().out.split("Held out: train\n")[1].splitlines()[1:3]
    assert [(line.split()[0], line.split()[2]) for line in table] == [("gdpo_matched", "2"), ("sa_mrpo", "2")]
    assert "4 already finished" in launch(*sweep, MORE)[1]


@pytest.mark.parametrize("words", ["eval outputs eval.samples=3", "extend outputs train.steps=9"])
@pytest.mark.parametrize("override", ["seed=0", "optim.schedule=linear"])
def test_eval_and_extend_of_a_folder_resume_and_then_skip(workspace, launch, monkeypatch, capsys, words, override):
    first = workspace.train(override)
    with monkeypatch.context() as patch:
        patch.setattr(StopRequest, "is_set", lambda _: True)
        main(words.split())
    run = newest(workspace, [first])
    assert run.status() == "interrupted"
    assert (main(words.split()), run.status()) == (0, "complete")
    before = snapshot(workspace.path / "outputs/runs")
    assert (main(words.split()), snapshot(workspace.path / "outputs/runs")) == (0, before)
    assert "1 already finished" in capsys.readouterr().out


def test_a_folder_that_was_extended_goes_on_from_its_longest_run(workspace, launch):
    workspace.train("optim.schedule=linear")
    assert main(["extend", "outputs", "train.steps=7"]) == 0
    earlier = workspace.runs()
    assert main(["extend", "outputs", "train.steps=8"]) == 0
    assert len(newest(workspace, earlier).record()["config"]["train"]["extended"]) == 2


def test_a_launch_says_which_models_a_finished_run_did_not_keep(workspace, launch):
    workspace.train("train.keep_steps=[2]", "eval.every=3")
    assert "without keeping" not in launch("train.keep_steps=[2]", "eval.every=3")[1]
    output = launch("train.keep_steps=[2,4]", "eval.every=3", "train.keep_best=letters")[1]
    assert "without keeping its model of step 4, the highest letters" in output


def test_a_reward_that_reads_the_runs_length_makes_an_extended_run_another_setting(workspace, launch, capsys):
    (workspace.path / "paced.py").write_text(
        "def score(prompts, trainer_state): return [trainer_state.global_step / trainer_state.max_steps] * len(prompts)"
    )
    workspace.train("task.objectives.pace.reward=paced.score", "train.steps=1")
    assert main(["extend", "outputs", "train.steps=2"]) == 0
    assert "a reward sees another max_steps after step 1" in capsys.readouterr().err


def test_a_run_that_is_evaluated_on_another_task_keeps_its_chat_settings(workspace):
    plan = workspace.plan("model.chat_template_kwargs={enable_thinking:false}")
    plan.queue()
    plan.folder.checkpoints.final.mkdir(parents=True)
    (config,) = compose_evaluations(str(plan.folder.path), ["task=word_problems"], False, None)
    assert (config.task.name, config.model.chat_template_kwargs) == ("word_problems", {"enable_thinking": False})
    with pytest.raises(UserError, match="method=dapo cannot replace a run's own settings"):
        compose_evaluations(str(plan.folder.path), ["method=dapo"], False, None)


def test_stored_weights_are_read_only_as_runs_share_them(workspace, launch):
    workspace.train("train.keep_steps=[2]")
    assert all(not file.stat().st_mode & 0o222 for file in workspace.path.glob("outputs/**/*.safetensors"))
    (weights,) = workspace.path.glob("outputs/**/final/*.safetensors")
    weights.chmod(0o644)  # As earlier releases left it.
    assert launch("train.keep_steps=[2]", "eval.samples=3")[0] == 0
    tensors = [file for file in workspace.path.glob("outputs/**/*") if file.suffix in (".safetensors", ".pt")]
    assert [file.stat().st_mode & 0o222 for file in tensors] == [0] * 6


def test_a_run_of_the_first_release_is_reused_and_extended(workspace, launch, capsys):
    shutil.copytree(ROOT / "tests/formats/1", workspace.path, dirs_exist_ok=True)
    (old,) = [run for run in workspace.runs("released") if run.is_complete()]
    old.path.joinpath("run.json").write_text(
        old.path.joinpath("run.json").read_text().replace("/project", str(workspace.path))
    )
    before = snapshot(old.path)
    (workspace.path / "alone").mkdir()
    shutil.move(next(run for run in workspace.runs("released") if run != old).path, "alone")
    assert main(["eval", "released", MORE]) == main(["extend", str(old.path), "train.steps=5"]) == 0
    assert "the optimiser restarts after step 3" in capsys.readouterr().err
    records = [run.record() for run in workspace.runs("released") if run != old]
    assert sorted((r.get("trained_by", ""), r.get("extends", "")) for r in records) == [
        ("", "00fe1755548c"),
        ("00fe1755548c", ""),
    ]
    assert snapshot(old.path) == before


@pytest.mark.parametrize(
    "overrides",
    [
        "eval.every=4",
        "method=sa_guarded method.smoothing=0.5 optim.warmup_steps=7 loss.kl=0.1",
        "method=dapo task.objectives.letters.reward=my_rewards.on_odd_prompts lora.rank=2",
    ],
)
def test_an_extended_run_is_the_longer_run(workspace, launch, capsys, overrides):
    first = workspace.train(*overrides.split())
    before = snapshot(first.path)
    assert main(["extend", first.record()["id"], "train.steps=9"]) == 0
    assert ("will not equal" in capsys.readouterr().err, snapshot(first.path)) == (False, before)
    run, straight = (
        newest(workspace, [first]),
        workspace.train(*overrides.split(), "train.steps=9", "results_dir=straight"),
    )
    assert (run.path.name, logged(run)) == (straight.path.name, logged(straight))
    assert run.metrics.read()[:6] == first.metrics.read()  # With their timings, so they were not repeated.
    assert "1 already finished" in launch(*overrides.split(), "train.steps=9")[1]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.keep_optimizer=false", "the optimiser restarts after step 6"),
        ("optim.schedule=cosine", "the learning rate joins the longer schedule after step 6"),
        ("optim.warmup_ratio=0.5", "the learning rate joins the longer schedule after step 6"),
        ("method.gamma_schedule=[0,1]", "gamma and the weights join the longer schedule"),
    ],
)
def test_otherwise_it_says_what_restarts_and_is_another_setting(workspace, launch, capsys, override, message):
    firsts = [workspace.train(override, f"seed={seed}") for seed in (0, 1)]
    assert main(["extend", "outputs", "train.steps=8"]) == 0
    assert capsys.readouterr().err.count(message) == 2
    workspace.train(override, "train.steps=8")
    labels = load_runs("outputs").query("`train.steps` == 8")["label"]
    assert (sorted(labels.value_counts()), "(extended)" in labels.mode()[0]) == ([1, 2], True)
    extended = next(run for run in workspace.runs() if run.record().get("extends") == firsts[0].record()["id"])
    assert main(["replay", str(extended.path)]) == 2
    assert launch(override, "seed=5", f"train.extended=['{message}']")[0] == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("extend RUN", "has 6 steps already"),
        ("extend RUN train.steps=9 optim.lr=0.5", "differs in optim.lr"),
        ("extend train.steps=9", "Name the runs"),
        ("extend nothing train.steps=9", "nothing is not a run"),
        ("extend RUN train.steps=9 data.train=held.jsonl", "differs in the training data"),
        ("eval outputs train.steps=3", "differs in train.steps"),
        ("run train.keep_steps=[99]", "beyond train.steps=60"),
        ("run train.keep_best=lenght eval.every=2", "Did you mean length?"),
        ("run train.keep_best=length", "needs data.eval and eval.every"),
    ],
)
def test_bad_input_changes_nothing(workspace, capsys, words, message):
    run = workspace.train()
    before = snapshot(workspace.path / "outputs")
    assert main(words.replace("RUN", str(run.path)).split()) == 2
    assert (message in capsys.readouterr().err, snapshot(workspace.path / "outputs")) == (True, before)


@pytest.mark.parametrize("words", ["extend RUN train.steps=9", "eval outputs eval.samples=1", "replay RUN"])
def test_a_run_that_is_unfinished_or_damaged_is_named_and_left(workspace, capsys, words):
    def refusal():
        before = snapshot(workspace.path / "outputs")
        assert main(words.replace("RUN", str(run.path)).split()) == 2
        assert snapshot(workspace.path / "outputs") == before
        return capsys.readouterr().err

    run = workspace.train(stop=StopAt(workspace.plan().folder, 2))
    assert "is interrupted" in refusal()
    with run.lock.try_acquire():
        run.update(status="running")
        assert "is running" in refusal()
    workspace.train().metrics.path.write_text("")
    assert "metrics.jsonl is cut short" in refusal()


def test_named_steps_and_the_best_are_kept_across_a_resume(workspace, launch, capsys):
    settings = "eval.every=1", "train.keep_best=letters", "train.keep_steps=[2,6]"
    workspace.train(*settings, stop=StopAt(workspace.plan(*settings).folder, 4))
    run = workspace.train(*settings)
    means = load_evaluations(run.path).query("step > 0").groupby("step")["reward/letters"].mean()
    best = run.record()["best"]
    assert (best["step"], best["score"], best["benchmark"]) == (means.idxmax(), pytest.approx(means.max()), "held")
    assert sorted(path.name for path in run.checkpoints.path.iterdir()) == [
        "best",
        "final",
        "kept-000002",
        "kept-000006",
    ]
    assert [path.parent.name for path in run.checkpoints.path.glob("*/optimizer.pt")] == ["final"]
    for step, model in ((2, run.checkpoints.kept_at(2)), (best["step"], run.checkpoints.best)):
        shorter = workspace.train(f"train.steps={step}", "results_dir=shorter")
        assert (model / "model.safetensors").read_bytes() == logged(shorter)[2]

    assert main(["eval", str(run.checkpoints.best), MORE]) == 0
    assert set(load_evaluations(newest(workspace, [run]).path)["benchmark"]) == {"train", "held (not held out)"}
