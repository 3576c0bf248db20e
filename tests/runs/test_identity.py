import json
import shutil
import sys
from importlib.util import spec_from_file_location

import pytest
from support import configure

from samrpo.config import Config
from samrpo.experiments.launch.plan import plan_run
from samrpo.experiments.launch.worker import execute
from samrpo.runs.labels import flatten
from samrpo.runs.process import StopRequest
from samrpo.tasks.datasets import load_dataset

DEFAULTS = {
    "gamma": 0.5,
    "seed": 0,
    "method.convention": "paper",
    "method.tau": 0.8,
    "method.drop": True,
    "method.reweight": True,
    "method.smoothing": 0.0,
    "method.online_bounds": False,
    "method.quantile": 0.05,
    "method.floor_margin": 0.05,
    "method.guard_rate": 0.25,
    "method.guard_smoothing": 0.8,
    "method.drw_rate": 0.1,
    "model.revision": None,
    "task.system_prompt": None,
    "task.instruction": None,
    "task.tools": [],
    "task.environment": None,
    "task.max_turns": None,
    "task.max_result_tokens": None,
    "task.tool_seconds": 60.0,
    "task.objectives.o.weight": 1.0,
    "task.objectives.o.low": 0.0,
    "task.objectives.o.high": 1.0,
    "data.eval": [],
    "data.max_prompt_tokens": None,
    "train.steps": 100,
    "train.prompts_per_step": 16,
    "train.group_size": 8,
    "train.mini_batch": None,
    "train.max_response_tokens": 512,
    "train.temperature": 1.0,
    "loss.aggregation": "sequence_mean",
    "loss.clip_low": 0.2,
    "loss.clip_high": 0.2,
    "loss.dual_clip": None,
    "loss.kl": 0.0,
    "optim.lr": 1e-06,
    "optim.weight_decay": 0.0,
    "optim.max_grad_norm": 1.0,
    "eval.every": None,
    "eval.samples": 16,
    "eval.temperature": 0.6,
    "eval.top_p": 0.95,
    "eval.max_response_tokens": None,
    "eval.limit": None,
    "backend.name": "local",
}
CHANGES = """
gamma=0.3 seed=1 method=gdpo method.convention=trl model.path=org/name ~task.objectives.length
task.system_prompt=Hello task.instruction=Go task.objectives.length.weight=2 task.objectives.length.low=-1
task.objectives.length.options.max_tokens=9 data.train=sums_test data.eval=[] data.max_prompt_tokens=9
train.steps=1 train.prompts_per_step=2 train.group_size=2 train.mini_batch=1 train.max_response_tokens=9
train.temperature=0.5 loss.aggregation=token_mean loss.clip_low=0.1 loss.clip_high=0.3 loss.dual_clip=3
loss.kl=0.1 optim.lr=0.1 optim.weight_decay=0.1 optim.max_grad_norm=null eval.every=2 eval.samples=1
eval.temperature=0 eval.top_p=1 eval.max_response_tokens=9 eval.limit=1
method.smoothing=0.5 method.online_bounds=true method.gammas.length=1 method.gamma_schedule=[0,1]
task.objectives.length.schedule=[0,1] method.weighting=fixed method.normalise=weighted_total method.filter=hard
method.guard=true method.pcgrad=true method.batch_step=false method.rounds=2 method.overlong=0.1
"""


def run_id(overrides=""):
    return plan_run(configure(*overrides.split())).id


@pytest.mark.parametrize(
    ("overrides", "pinned"),
    [
        ("", "94901a98e755"),
        ("gamma=0 seed=1", "ff7ee3b085c9"),
        ("method=gd2po_snr method.tau=0.5 loss.kl=0.1", "e20053f00769"),
        ("experiment=smollm", "b3b35bbac1e3"),
    ],
)
def test_identities_never_change(overrides, pinned):
    assert run_id(overrides) == pinned


def test_defaults_never_change():
    """An identity leaves defaults out, so a new default would give other results the same name."""
    required = {
        "experiment": "e",
        "method": {"name": "gdpo"},
        "model": {"path": "m"},
        "task": {"name": "t", "objectives": {"o": {"reward": "a.b"}}},
        "data": {"train": "d"},
    }
    assert dict(flatten(Config.model_validate(required).model_dump())).items() >= DEFAULTS.items()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("gamma=0", "gamma=0.0"),
        ("gamma=0", "gamma=-0.0"),
        ("", "method.weighting=saturation method.filter=none method.guard=false method.rounds=1 method.overlong=0"),
        ("", "method.gammas={} method.quantile=0.1"),
        ("", "method.floors.length=0.5 method.guard_rate=1 method.drw_rate=1 log.gradients_every=1"),
        ("method=gdpo", "method=gdpo method.smoothing=0.5 method.online_bounds=true"),
        ("method=gdpo", "method=gdpo method.gammas.length=1 method.gamma_schedule=[2]"),
        ("method=dapo", "method=dapo loss.clip_high=0.28 method.rounds=10"),
        ("method=dapo", "method.name=dapo"),
        ("task.objectives.length.weight=2", "task.objectives.length.weight=2.0"),
        ("", "task.objectives.length.weight=1 task.objectives.length.high=1"),
        ("", "results_dir=elsewhere cluster.workers=3 train.save_every=1 log.samples_every=2"),
        ("", "backend.device=cpu backend.micro_batch_tokens=7"),
        ("", "train.mini_batch=16 eval.every=0 eval.max_response_tokens=40"),
        ("", "method.tau=0.1 method.drop=false"),
        ("method=gdpo gamma=0", "method=gdpo gamma=1"),
        ("method=gd2po_hard", "method=gd2po_hard method.tau=0.1"),
        ("", "task.tools=[] task.max_turns=3 task.max_result_tokens=9 task.tool_seconds=1"),
        ("data.eval=[]", "data.eval=[] eval.samples=3"),
    ],
)
def test_one_run(first, second):
    assert plan_run(configure(*first.split())).folder.path.name == plan_run(configure(*second.split())).folder.path.name


def test_every_setting_that_matters_makes_another_run():
    changes = CHANGES.split()
    changes += ["", "model.path=org/name model.revision=v2"]
    changes += [
        f"method=gd2po_snr {more}" for more in ("", "method.tau=0.1", "method.drop=false", "method.reweight=false")
    ]
    assert len(set(map(run_id, changes))) == len(changes)


def test_the_experiments_name_is_no_part_of_it():
    assert plan_run(configure().model_copy(update={"experiment": "renamed"})).id == run_id()


def test_a_hub_id_makes_no_nested_folder(tmp_path):
    assert plan_run(configure("model.path=org/name", f"results_dir={tmp_path}")).folder.path.parent == tmp_path / "runs"


def test_data_and_models_count_by_content_and_not_by_place(workspace, small_model):
    shutil.copy("train.jsonl", "moved.jsonl")
    shutil.copytree(small_model, "moved")
    original = workspace.plan().id
    assert workspace.plan("data.train=moved.jsonl", "model.path=moved").id == original

    (workspace.path / "edited.jsonl").write_text(json.dumps({"problem": "1", "answer": "1"}))
    shutil.copytree(small_model, "edited")
    (workspace.path / "edited/chat_template.jinja").write_text("{{ messages[0].content }}")
    assert len({original, workspace.plan("data.train=edited.jsonl").id, workspace.plan("model.path=edited").id}) == 3


@pytest.mark.parametrize("corrected", ["graders/main.py", "graders/near.py", "far.py"])
def test_correcting_a_reward_or_its_helpers_makes_a_new_run(workspace, corrected):
    files = {
        "graders/__init__.py": "",
        "graders/main.py": "import json\nfrom .near import LIMIT\ndef score(completions): return [LIMIT]\n",
        "graders/near.py": "from far import BASE\nLIMIT = BASE\n",
        "far.py": "BASE = 1\n",
        "unrelated.py": "",
    }
    (workspace.path / "graders").mkdir()
    for name, source in files.items():
        (workspace.path / name).write_text(source)

    def after_editing(name):
        (workspace.path / name).write_text(files[name] + "FIXED = True\n")
        return workspace.plan("+task.objectives.mine.reward=graders.main.score").id

    before = workspace.plan("+task.objectives.mine.reward=graders.main.score").id
    assert after_editing("unrelated.py") == before
    assert after_editing(corrected) != before


def test_correcting_a_helper_that_was_installed_in_place_makes_a_new_run(workspace, monkeypatch):
    class EditableFinder:  # As setuptools adds for `pip install -e`.
        @staticmethod
        def find_spec(name, path, target=None):
            return spec_from_file_location(name, helper) if name == "far" else None

    helper = workspace.path / "elsewhere/far.py"
    helper.parent.mkdir()
    helper.write_text("BASE = 1\n")
    (workspace.path / "mine.py").write_text("import sys, far\ndef score(completions): return [far.BASE]\n")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, EditableFinder])

    before = workspace.plan("+task.objectives.mine.reward=mine.score").id
    helper.write_text("BASE = 2\n")
    assert workspace.plan("+task.objectives.mine.reward=mine.score").id != before


@pytest.mark.parametrize("file", ["train.jsonl", "my_rewards.py"])
def test_a_dry_run_sees_an_edited_file_as_a_launch_does(workspace, launch, file):
    workspace.plan().queue()
    assert launch("--dry-run")[1].splitlines()[1].endswith("interrupted")
    (workspace.path / file).write_text((workspace.path / file).read_text() + "\n")
    load_dataset.cache_clear()
    assert launch("--dry-run")[1].splitlines()[1].endswith("new")


def test_what_a_reward_writes_makes_no_new_run_even_after_the_project_has_moved(
    workspace, monkeypatch, tmp_path_factory
):
    (workspace.path / "logs.py").write_text(
        "import sqlite3\n"
        "def score(prompts, db, log):\n"
        "    with sqlite3.connect(db) as connection, open(log, 'a') as file:\n"
        "        connection.executescript('create table if not exists t (n); insert into t values (1);')\n"
        "        file.write('.')\n"
        "    return [0] * len(prompts)\n"
    )
    settings = "task.objectives.logs={reward:logs.score,options:{db:scores.db,log:calls.log}}", "train.steps=1"
    run = workspace.train(*settings)
    assert (run.status(), workspace.plan(*settings).folder) == ("complete", run)
    monkeypatch.chdir(shutil.copytree(workspace.path, tmp_path_factory.mktemp("moved"), dirs_exist_ok=True))
    assert workspace.plan(*settings).folder.is_complete()


def test_data_edited_while_a_run_waits_is_not_trained_on_under_the_old_name(workspace):
    plan = workspace.plan()
    plan.queue()
    (workspace.path / "train.jsonl").write_text(json.dumps({"problem": "1", "answer": "1"}))
    load_dataset.cache_clear()
    assert not execute(plan.folder, StopRequest())
    assert "changed after launch" in plan.folder.record()["error"]
