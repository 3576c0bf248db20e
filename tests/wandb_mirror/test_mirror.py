"""Live runs, with the real client: offline, and online against the mock."""

import json
import subprocess
import sys
import time
from importlib import util

import pytest
from support import configure, wait_until

from samrpo.analysis import load_evaluations
from samrpo.errors import UserError
from samrpo.experiments.cli import main
from samrpo.experiments.tracking import wandb_follower
from samrpo.runs.lock import RunLock
from samrpo.runs.process import StopRequest

pytestmark = pytest.mark.slow


class StopAfter(StopRequest):
    def __init__(self, workspace, reward_calls):
        super().__init__()
        self.is_set = lambda: workspace.reward_calls() >= reward_calls


def test_a_run_that_fails_and_resumes_is_one_run_with_each_step_once(workspace, read_offline):
    (workspace.path / "raise-at-5").touch()
    folder = workspace.train("wandb.mode=offline")
    failed = read_offline(folder)
    assert [row["step"] for row in failed.history] == [0, 1, 2, 3]
    assert (failed.exit_code, failed.summary["status"]) == (1, "failed")
    assert "asked to" in failed.summary["error"]

    copy = read_offline(workspace.train("wandb.mode=offline"))
    assert (copy.run.run_id, copy.exit_code, copy.summary["status"]) == (failed.run.run_id, 0, "complete")
    assert (copy.run.display_name, copy.axes) == ("sums sa_mrpo gamma=0.5 seed=0", {"*": "step"})
    assert (copy.config["optim"]["lr"], "cluster" in copy.config) == (0.01, False)
    for row, line in zip(copy.history[1:], folder.metrics.read(), strict=True):
        assert {name: value for name, value in line.items() if value is not None}.items() <= row.items()
    means = load_evaluations(folder.path).groupby("step")["reward/letters"].mean().to_dict()
    (key,) = (name for name in copy.history[0] if name.startswith("eval/") and name.endswith("letters"))
    assert {row["step"]: row[key] for row in copy.history if key in row} == pytest.approx(means)
    table = json.loads(next(copy.files.rglob("*.table.json")).read_text())
    assert [row[table["columns"].index("reference")] for row in table["data"]] == ["18", "1"]
    assert not [warning for warning in folder.record().get("warnings", []) if "W&B" in warning]
    assert workspace.runs() == [folder]


def test_a_stopped_run_is_preempted_and_does_not_wait(workspace, read_offline):
    folder = workspace.plan().folder
    with RunLock(folder.path / "wandb/.lock").try_acquire():  # The mirror cannot even begin.
        started = time.monotonic()
        workspace.train("wandb.mode=offline", "wandb.wait_seconds=120", stop=StopAfter(workspace, 3))
        assert (folder.status(), time.monotonic() - started < 60) == ("interrupted", True)
    wait_until(lambda: list(folder.path.glob("wandb/offline-run-*")))
    wait_until(lambda: not RunLock(folder.path / "wandb/.lock").is_held())
    copy = read_offline(folder)
    assert (copy.preempted, copy.exit_code, copy.summary["status"]) == (True, 143, "interrupted")
    assert [row["step"] for row in copy.history] == [0, 1, 2]


def test_online_a_killed_run_is_failed_and_its_resume_repeats_no_step(workspace, service):
    with (workspace.path / "my_rewards.py").open("a") as rewards:
        rewards.write("\ndef once(completions, **_):\n    if pathlib.Path('calls').stat().st_size == 5:\n")
        rewards.write("        os.kill(os.getpid(), 9)\n    return [0.0 for _ in completions]\n")
    overrides = "wandb.mode=online", "wandb.project=mine", "+task.objectives.once.reward=my_rewards.once"
    # The mock must outlast the mirror, which outlasts a worker that is killed.
    ended = (
        "until grep -qs http outputs/runs/*/wandb/log.txt; do sleep 0.1; done; flock outputs/runs/*/wandb/.lock true"
    )
    assert workspace.launch(*overrides, prefix=[*service.prefix, "sh", "-c", f'! "$@" && {{ {ended}; }}', "-"])[0] == 0
    (remote,) = service.state["runs"].values()
    assert ([row["step"] for row in remote["history"]], remote["summary"]["status"]) == ([0, 1, 2, 3], "failed")

    status, output = workspace.launch(*overrides, prefix=service.prefix)
    assert (status, "W&B" in output) == (0, False), output
    (remote,) = service.state["runs"].values()
    assert [row["step"] for row in remote["history"]] == [0, 1, 2, 3, 4, 5, 6]
    assert (remote["project"], remote["endings"], remote["summary"]["status"]) == ("mine", [1, 0], "complete")


def test_a_silent_service_costs_only_the_wait(workspace, service):
    service.set(ignore=["UpsertBucket"])
    status, output = workspace.launch("wandb.mode=online", "wandb.wait_seconds=1", prefix=service.prefix)
    (folder,) = workspace.runs()
    assert (status, folder.status()) == (0, "complete"), output
    assert "W&B does not have all of this run" in folder.record()["warnings"][-1]


def test_a_mirror_that_dies_is_a_warning(workspace, monkeypatch):
    monkeypatch.setattr(wandb_follower, "MIRROR", "no_such_mirror")
    record = workspace.train("wandb.mode=offline").record()
    assert (record["status"], "no_such_mirror" in record["warnings"][-1]) == ("complete", True)


def test_off_starts_nothing_and_imports_nothing(workspace):
    assert not (workspace.train().path / "wandb").exists()
    code = "import sys; from samrpo.experiments.launch import sweep, worker; sys.exit('wandb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_settings(workspace, monkeypatch):
    assert {configure(f"wandb.mode={word}").wandb.mode for word in ("off", "false", "disabled")} == {"off"}
    assert workspace.plan("wandb={mode:online,project:p,table_problems:0}").id == workspace.plan().id
    for bad, message in (("wandb.mode=true", "'offline' or 'online'"), ("wandb.project=a/b", "cannot name")):
        with pytest.raises(UserError, match=message):
            configure(bad)
    (workspace.path / "site.yaml").write_text("wandb: {mode: off, project: lab}")
    monkeypatch.setenv("SAMRPO_SITE", "site.yaml")
    assert (configure().wandb.mode, configure().wandb.project) == ("off", "lab")


@pytest.mark.parametrize("command", ["run wandb.mode=offline", "upload", "report --wandb"])
def test_without_the_extra_nothing_starts(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(util, "find_spec", lambda name, real=util.find_spec: None if name == "wandb" else real(name))
    assert (main(command.split()), (tmp_path / "outputs").exists()) == (2, False)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith("pip install '.[wandb]'")
