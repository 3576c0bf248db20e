"""The cache around Hydra's `compose` changes no config, and so no run id."""

import os

import pytest
from hydra import compose as hydra_compose
from omegaconf import OmegaConf
from support import configure, default_config

from samrpo.errors import UserError
from samrpo.experiments.settings import compose, composer

pytestmark = pytest.mark.slow

HEADER = "# @package _global_\nexperiment: mine\n"
OWN_FILES = {
    "sweep": "hydra: {sweeper: {params: {method: 'grpo,gdpo', +seed: '1,2'}}}",
    "override": "defaults: [{override /method: dapo}, {override /task: word_problems}, _self_]\ngamma: 1",
    "self_first": "defaults: [_self_, smollm]\ngamma: 1\ntrain: {steps: 3}",
    "interpolated_default": "defaults: [{optional /extras: '${experiment}'}, _self_]",
    "missing": "gamma: ???\ntrain: {group_size: '???'}",
    "interpolation": "seed: ${train.group_size}\neval: {samples: '${..seed}'}\ntask: {instruction: '\\${x}'}",
    "hydras_own": "hydra: {job: {name: mine}, sweeper: {params: {seed: '1,2'}}}",
    "hydras_launcher": "defaults: [{override /hydra/launcher: submitit_slurm}]",
    "hydra_mistyped": "hydra: {sweper: 1}",
    "not_yaml": "gamma: [",
}
INVALID = {"hydras_launcher", "hydra_mistyped", "not_yaml"}


class PlainComposer:
    """Calls Hydra's own `compose` for every config."""

    def __init__(self, name="config", config_dir=None):
        self._name = name
        self._search = [f"hydra.searchpath=['file://{config_dir}']"] if config_dir else []

    def compose(self, overrides, from_file=None):
        assert not from_file
        config = hydra_compose(self._name, [*self._search, *overrides], return_hydra_config=True)
        OmegaConf.set_struct(config, None)
        return config, config.hydra.runtime.choices


def both(monkeypatch, *arguments, **keywords):
    """Return the configs, or the error's message, from our composer and from Hydra's."""
    outcomes = []
    for chosen in (compose.Composer, PlainComposer):
        with monkeypatch.context() as patch:
            patch.setattr(compose, "Composer", chosen)
            try:
                outcomes.append([config.model_dump_json() for config in compose.compose_sweep(*arguments, **keywords)])
            except UserError as error:
                outcomes.append(str(error))
    return outcomes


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
    assert isinstance(ours, list) == (name not in INVALID), ours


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


def test_conf_is_merged_once_until_a_file_is_edited(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        composer, "compose", lambda *given, **more: calls.append(given) or hydra_compose(*given, **more)
    )
    monkeypatch.setattr(composer, "CONF", tmp_path)  # Only to be watched: Hydra still reads the real one.
    (tmp_path / "config.yaml").touch()
    assert [configure(*overrides).seed for overrides in (["seed=1"], ["seed=2"], [])] == [1, 2, 0]
    assert len(calls) == 1
    os.utime(tmp_path / "config.yaml", (0, 0))
    configure()
    assert len(calls) == 2
