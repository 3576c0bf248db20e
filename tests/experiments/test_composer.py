"""Configs, and so run ids, are those that Hydra's own `compose` gives."""

import pytest
from plain_hydra import PlainComposer
from support import ROOT, default_config

from samrpo.errors import UserError
from samrpo.experiments.launch.plan import plan_run
from samrpo.experiments.settings import compose

pytestmark = pytest.mark.slow

EXPERIMENTS = sorted(path.stem for path in ROOT.glob("conf/experiment/*.yaml"))
HEADER = "# @package _global_\nexperiment: mine\n"
OWN_FILES = {
    "sweep": "hydra: {sweeper: {params: {method: 'grpo,gdpo', +seed: '1,2'}}}",
    "override": "defaults: [{override /method: dapo}, {override /task: word_problems}, _self_]\ngamma: 1",
    "self_first": "defaults: [_self_, smollm]\ngamma: 1\ntrain: {steps: 3}",
    "interpolated_default": "defaults: [{optional /extras: '${experiment}'}, _self_]",
    "missing": "gamma: ???\ntrain: {group_size: '???'}",
    "missing_and_new": "cluster: {launcher: {name: '???'}}",
    "null_section": "task: {objectives: {length: null}}",
    "list_over_section": "train: [1]",
    "over_interpolation": "task: {objectives: {length: {options: {max_tokens: [1]}}}}",
    "interpolation": "seed: ${train.group_size}\neval: {samples: '${..seed}'}\ntask: {instruction: '\\${x}'}",
    "hydras_own": "hydra: {job: {name: mine}, sweeper: {params: {seed: '1,2'}}}",
    "hydras_launcher": "defaults: [{override /hydra/launcher: submitit_slurm}]",
    "hydra_mistyped": "hydra: {sweper: 1}",
    "not_yaml": "gamma: [",
}
VALID = {
    "sweep",
    "override",
    "self_first",
    "interpolated_default",
    "missing",
    "interpolation",
    "over_interpolation",
    "hydras_own",
}


def both(monkeypatch, *arguments, **keywords):
    """Return the configs, or the error's message, from our composer and from Hydra's."""
    outcomes = []
    for composer in (compose.Composer, PlainComposer):
        with monkeypatch.context() as patch:
            patch.setattr(compose, "Composer", composer)
            try:
                outcomes.append([config.model_dump_json() for config in compose.compose_sweep(*arguments, **keywords)])
            except UserError as error:
                outcomes.append(str(error))
    return outcomes


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_every_experiment(experiment, monkeypatch):
    ours, hydras = both(monkeypatch, [f"experiment={experiment}"])
    assert ours == hydras


@pytest.mark.parametrize(
    "overrides",
    [
        "experiment=gamma_ablation gamma=0,1 scale=smoke",
        "experiment=tools_2obj scale=one_gpu",
        "method=dapo,sa_mrpo task=math,sums model.path=some/model",
        "~task.objectives.length train={steps:2,group_size:4} train={steps:3} seed=0,1",
        "task.objectives.length.weight=1,2 resources.gpus=${train.group_size} cluster=slurm,local",
        "backend=verl verl.trainer.logger=[] train.max_response_tokens=8,16",
    ],
)
def test_sweeps(overrides, monkeypatch):
    ours, hydras = both(monkeypatch, overrides.split(), multirun=True)
    assert isinstance(ours, list), ours
    assert ours == hydras


@pytest.mark.parametrize("overrides", ["method=sa_mpro", "~method", "~experiment", "~seed=4", "task@x=sums", "a/b=c"])
def test_odd_overrides(overrides, monkeypatch):
    ours, hydras = both(monkeypatch, [overrides])
    assert ours == hydras


@pytest.mark.parametrize("name", OWN_FILES)
def test_a_users_own_files(name, tmp_path, monkeypatch):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(HEADER + OWN_FILES[name])
    ours, hydras = both(monkeypatch, ["experiment=mine"], multirun=True, config_dir=tmp_path)
    assert ours == hydras
    assert isinstance(ours, list) == (name in VALID), ours


def test_an_edited_file_is_read_again(tmp_path):
    (tmp_path / "experiment").mkdir()
    for seed in (1, 2):
        (tmp_path / "experiment/mine.yaml").write_text(f"{HEADER}seed: {seed}")
        assert compose.compose_sweep(["experiment=mine"], config_dir=tmp_path)[0].seed == seed


def test_a_stored_config(monkeypatch):
    stored = default_config().model_dump()
    stored["task"]["instruction"] = "Write ${x}$."
    ours, hydras = both(monkeypatch, ["eval.samples=1,2", "cluster=slurm"], multirun=True, base=stored)
    assert ours == hydras
    assert ["Write ${x}$." in config for config in ours] == [True, True]


def test_run_ids(monkeypatch):
    def ids():
        return [plan_run(config).id for config in compose.compose_sweep(["method=sa_mrpo,dapo", "seed=0,1"], True)]

    ours = ids()
    monkeypatch.setattr(compose, "Composer", PlainComposer)
    assert ids() == ours
    assert len(set(ours)) == 4
