"""How a launch's options reach methods, users' own included."""

import sys
from unittest.mock import ANY

import pytest
from support import StopAt, configure

from samrpo import Method, Objective, compute_advantages
from samrpo.advantages import gd2po
from samrpo.analysis import load_runs
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.cli import main
from samrpo.experiments.launch.plan import plan_run
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.pretrained import ModelSource

METHODS = """
from dataclasses import dataclass
from functools import partial
from samrpo import Method
from samrpo.advantages.gd2po import snr_filter

def by_quantile(batch, saturation_K, memory, *, quantile=0.05): return batch.weights_K
def by_gammas(batch, saturation_K, memory, *, gammas=None): return batch.weights_K
def by_gamma(batch, saturation_K, memory, *, gamma=2.0): return batch.weights_K

@dataclass
class Scale:
    factor: float
    def __call__(self, batch, saturation_K, memory, *, more=1): return self.factor * more * batch.weights_K

tail, own_gammas, steep = (Method(weigh, bounds=("low", "high")) for weigh in (by_quantile, by_gammas, by_gamma))
loose = Method(filter=partial(snr_filter, tau=0.3))
scaled = Method(Scale(2))
"""


@pytest.fixture
def mine(workspace):
    (workspace.path / "mine.py").write_text(METHODS)
    return workspace


@pytest.mark.parametrize(
    ("method", "setting", "counts"),
    [
        ("mine.tail", "method.quantile=0.3", True),
        ("sa_mrpo", "method.quantile=0.3", False),
        ("mine.own_gammas", "method.gamma_schedule=[0,1]", True),
        ("mine.tail", "method.gamma_schedule=[0,1]", False),
    ],
)
def test_a_setting_makes_a_new_run_exactly_if_the_method_reads_it(mine, method, setting, counts):
    assert (mine.plan(f"method={method}").id != mine.plan(f"method={method}", setting).id) == counts


@pytest.mark.parametrize(("method", "message"), [("steep", "gamma the default 2.0"), ("loose", "from method.tau")])
def test_a_default_that_a_run_would_override_is_refused(mine, method, message):
    with pytest.raises(UserError, match=message):
        configure(f"method=mine.{method}")


def test_a_stage_can_be_an_object(mine):
    result = compute_advantages([[0], [1]], [0, 0], [Objective("a")], method="mine.scaled", more=3)
    assert result.weights.tolist() == [6]


def test_a_memory_key_that_would_not_survive_a_checkpoint_is_refused():
    method = Method(lambda batch, saturation_K, memory: memory.average(0.9, batch.weights_K, 0.9))
    with pytest.raises(UserError, match=r"must be text, not 0\.9"):
        compute_advantages([[0], [1]], [0, 0], [Objective("a")], method=method)


@pytest.mark.parametrize(("methods", "warns"), [("sa_mrpo,gdpo", True), ("sa_mrpo,sa_guarded", False)])
def test_a_setting_that_no_method_reads_is_reported(capsys, methods, warns):
    compose_sweep([f"method={methods}", "method.floors.correctness=0.8,0.9", "method.smoothing=0.5"], multirun=True)
    assert capsys.readouterr().err == "warning: method.floors has no effect, as no method here reads it.\n" * warns


@pytest.mark.parametrize(
    ("overrides", "warns"),
    [
        ("method=sa_guarded", True),
        ("method=saw method.guard=true", True),
        ("method=sa_guarded method.floors.length=null", False),
        ("method=sa_fallback", False),
        ("method=saw method.guard=fallback", False),
    ],
)
def test_default_floors_that_can_fight_are_warned_of(capsys, overrides, warns):
    compose_sweep(overrides.split())
    assert ("can fight. sa_fallback" in capsys.readouterr().err) == warns


def test_all_leaves_out_the_methods_that_refuse_a_change_of_stage():
    names = {config.method.name for config in compose_sweep(["method=all", "method.guard=true"], multirun=True)}
    assert {"grpo", "gdpo", "dapo"} <= names
    assert names.isdisjoint({"gdpo_matched", "ppo"})


@pytest.mark.slow
def test_the_runs_of_a_method_that_imports_a_moved_module_can_go_on(workspace, monkeypatch):
    """The changelog's step: give the module its old name from outside the method's file."""
    (workspace.path / "older.py").write_text(
        "from samrpo import Method\n"
        "from samrpo.advantages.conflict import hard_filter\n"
        "mine = Method(filter=hard_filter)\n"
    )
    with monkeypatch.context() as before_the_move:
        before_the_move.setitem(sys.modules, "samrpo.advantages.conflict", gd2po)
        folder = workspace.plan("method=older.mine").folder
        workspace.train("method=older.mine", stop=StopAt(folder, 2))
    workspace.forget_modules()

    with pytest.raises(UserError, match=r"'samrpo.advantages.conflict'.* CHANGELOG.md says what has moved"):
        workspace.plan("method=older.mine")
    assert load_runs("outputs")["status"].tolist() == ["interrupted"]

    (workspace.path / "shim").mkdir()
    (workspace.path / "shim/sitecustomize.py").write_text(
        "import sys\nfrom samrpo.advantages import gd2po\nsys.modules['samrpo.advantages.conflict'] = gd2po\n"
    )
    with monkeypatch.context() as with_shim:
        with_shim.setenv("PYTHONPATH", str(workspace.path / "shim"))
        status, output = workspace.launch("method=older.mine")
    assert status == 0, output
    assert [run.path for run in workspace.runs()] == [folder.path]
    assert folder.is_complete()

    later = workspace.plan(f"init_from={folder.path}")  # Its model needs no method.
    assert later.identity["model"] == ModelSource(str(folder.checkpoints.final)).fingerprint()
    assert main(["eval", str(folder.path), "--dry-run"]) == 0


@pytest.fixture
def namesakes(workspace):
    """A method whose options have the names of keys, and other defaults."""
    (workspace.path / "older.py").write_text(
        "from samrpo import Method\n"
        "def weigh(batch, saturation_K, memory, *, dual_rate=0.5, targets=(1, 2)): return batch.weights_K\n"
        "mine = Method(weigh=weigh)\n"
    )
    return workspace


def test_an_option_with_a_keys_name_and_another_default_must_be_given(namesakes):
    with pytest.raises(UserError, match=r"dual_rate the default 0\.5.* Set method\.options\.dual_rate"):
        namesakes.plan("method=older.mine", "method.options.targets=[3]")
    plan = namesakes.plan("method=older.mine", "method.options={dual_rate:0.01,targets:[3]}")
    assert plan.config.method_options == {"dual_rate": 0.01, "targets": [3]}


@pytest.mark.parametrize(
    ("stored", "options", "in_id"),
    [
        ({}, "{dual_rate:0.5,targets:[1,2]}", {}),
        ({"dual_rate": 0.2}, "{dual_rate:0.2,targets:[1,2]}", {"dual_rate": 0.2}),
        ({"options": {"targets": [3]}}, "{dual_rate:0.5,targets:[3]}", {"targets": [3]}),
    ],
)
def test_giving_such_options_finds_the_run_that_was_stored_without_them(namesakes, stored, options, in_id):
    plan = namesakes.plan("method=older.mine", f"method.options={options}")
    settings = plan.record()["config"] | {"method": {"name": "older.mine", **stored}}
    assert plan_run(Config.model_validate(settings)).id == plan.id
    assert plan.identity["method"] == {"name": "older.mine", "fingerprint": ANY, **in_id}


def test_a_built_in_methods_option_is_set_by_its_key_but_a_stored_config_still_loads(workspace):
    with pytest.raises(UserError, match=r"Set method\.dual_rate"):
        workspace.plan("method=lagrangian", "method.options.dual_rate=1")
    plan = workspace.plan("method=lagrangian", "method.dual_rate=1")
    settings = plan.record()["config"] | {"method": {"name": "lagrangian", "options": {"dual_rate": 1}}}
    assert plan_run(Config.model_validate(settings)).id == plan.id
