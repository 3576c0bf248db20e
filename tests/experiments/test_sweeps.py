"""An experiment's own sweep, its length in epochs, scale=smoke, and Hydra's own overrides."""

import pytest
from support import configure

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.commands.evaluate import compose_evaluations
from samrpo.experiments.launch.plan import plan_run, plan_sweep
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.experiments.settings.scales import SMOKE_MODEL


@pytest.fixture
def mine(tmp_path):
    """The runs of a user's own experiment file."""

    def compose(text, *overrides):
        (tmp_path / "experiment").mkdir(exist_ok=True)
        (tmp_path / "experiment/mine.yaml").write_text(f"# @package _global_\nexperiment: mine\n{text}\n")
        return compose_sweep(["experiment=mine", *overrides], multirun=True, config_dir=tmp_path)

    return compose


def test_an_experiments_sweep_applies_only_under_multirun():
    runs = compose_sweep(["experiment=math_2obj_3b"], multirun=True)
    assert [(c.method.name, c.seed) for c in runs] == [(m, s) for m in ("gdpo", "sa_mrpo") for s in range(3)]
    alone = configure("experiment=math_2obj_3b")
    assert (alone.method.name, alone.seed) == ("sa_mrpo", 0)


@pytest.mark.parametrize(
    ("overrides", "runs"),
    [
        ("seed=7", [("gdpo", 7), ("sa_mrpo", 7)]),
        ("+seed=7,8 method=grpo", [("grpo", 7), ("grpo", 8)]),
        ("seed=7 method.name=grpo", [("grpo", 7)]),
        ("scale=smoke", [("gdpo", 0), ("sa_mrpo", 0)]),
        ("scale=smoke seed=1,2 method.name=gdpo", [("gdpo", 1), ("gdpo", 2)]),
    ],
)
def test_the_command_line_replaces_its_values(overrides, runs):
    configs = compose_sweep(["experiment=math_2obj_3b", *overrides.split()], multirun=True)
    assert [(config.method.name, config.seed) for config in configs] == runs


def test_each_of_several_experiments_brings_its_own_sweep():
    configs = compose_sweep(["experiment=quickstart,gamma_ablation", "seed=0"], multirun=True)
    assert [config.gamma for config in configs] == [0.5, 0, 0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize(
    ("epochs", "batch", "steps"), [(1, 100, 20), (3, 100, 60), (0.5, 100, 10), (0.001, 100, 1), (2, 4096, 2)]
)
def test_epochs_count_whole_batches(epochs, batch, steps):
    size = f"train.prompts_per_step={batch}"  # Of 2,048 problems.
    plan = plan_run(configure(f"train.epochs={epochs}", size))
    assert (plan.record()["config"]["train"]["steps"], plan.config.train.epochs) == (steps, epochs)
    assert plan.id == plan_run(configure(f"train.steps={steps}", size)).id
    assert plan.id == plan_run(Config.model_validate(plan.record()["config"])).id


@pytest.mark.parametrize(
    "steps", ["train.steps=5", "++train.steps=5", "train={steps:5}", "train={steps:5,epochs:null}"]
)
def test_steps_on_the_command_line_replace_epochs(steps):
    train = configure("experiment=gamma_ablation", steps).train
    assert (train.steps, train.epochs) == (5, None)


def test_a_run_in_epochs_trains_that_long_and_can_be_evaluated_anywhere(workspace):
    workspace.overrides = [override.replace("steps:6", "epochs:1") for override in workspace.overrides]
    run = workspace.train()
    assert (run.status(), run.metrics.steps()) == ("complete", 3)
    (config,) = compose_evaluations(str(run.path), ["cluster=slurm"], False, None)
    assert (config.trains, config.cluster.name, "letters" in config.task.objectives) == (False, "slurm", True)


def test_files_cannot_set_both_steps_and_epochs(mine):
    with pytest.raises(UserError, match=r"both train\.steps=100 and train\.epochs=1"):
        mine("defaults: [gamma_ablation, _self_]\ntrain: {steps: 100}")
    sweep = "hydra: {sweeper: {params: {train.steps: '1,2'}}}"
    assert [config.train.epochs for config in mine(sweep, "train.epochs=2")] == [2]


@pytest.mark.parametrize(
    ("override", "key", "value"),
    [
        ("train.steps=9", "train.steps", 9),
        ("train.epochs=2", "train.epochs", 2),
        ("train={group_size:16}", "train.group_size", 16),
        ("eval.limit=null", "eval.limit", None),
        ("model=qwen2_5_3b", "model.path", "Qwen/Qwen2.5-3B-Instruct"),
        ("model.path=org/name", "model.path", "org/name"),
        ("backend=verl", "backend.name", "verl"),
        ("cluster=slurm", "cluster.name", "slurm"),
    ],
)
def test_the_command_line_wins_over_smoke(override, key, value):
    config = configure("experiment=math_2obj_7b", override, "scale=smoke")
    section, name = key.split(".")
    assert (config.model_dump()[section][name], config.train.prompts_per_step) == (value, 2)


def test_smoke_keeps_a_users_reward_model_and_scales_the_length_budget():
    safety = configure("experiment=safety", "scale=smoke", "task.objectives.safety.options.model=org/mine").task
    assert safety.objectives["safety"].options == {"model": "org/mine", "device": "auto"}
    math = configure("experiment=gamma_ablation", "scale=smoke").task
    assert math.objectives["length"].options == {"max_tokens": 62}


def test_smoke_shrinks_a_users_own_experiment(mine):
    text = "model: {path: org/70B}\nbackend: {name: verl}\nverl: {a: 1}\nhydra: {sweeper: {params: {seed: '1,2'}}}"
    (config,) = mine(text, "scale=smoke")
    assert (config.model.path, config.backend.name, config.verl, config.optim.lr) == (SMOKE_MODEL, "local", {}, 1e-6)


def test_a_smoke_run_is_never_the_real_one():
    smoke = configure("scale=smoke")
    assert plan_run(smoke).id != plan_run(smoke.model_copy(update={"scale": "full"})).id


def test_hydras_spelling_of_the_slurm_launcher(mine):
    cluster = configure("hydra/launcher=submitit_slurm", "hydra.launcher.partition=p", "+hydra.launcher.qos=q").cluster
    assert (cluster.name, cluster.launcher) == ("slurm", {"partition": "p", "qos": "q"})
    with pytest.raises(UserError, match="no effect"):
        mine("defaults:\n  - override /hydra/launcher: submitit_slurm")


def test_a_launch_checks_verls_version_before_it_reads_data(monkeypatch):
    monkeypatch.setattr("samrpo.backends.verl.checks.VERL_VERSION", "0.0")
    with pytest.raises(UserError, match=r"needs verl 0\.0"):
        plan_sweep([configure("experiment=gamma_ablation")])
