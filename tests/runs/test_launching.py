"""The real command, with real processes, signals and a really full disk."""

import json
import os
import signal
import subprocess
import sys

import pytest
from needs import require
from support import logged, snapshot, wait_until

from samrpo.experiments.cli import main

pytestmark = pytest.mark.slow

SWEEP = "-m", "gamma=0,1", "cluster.workers=1"


def start_and_hold(workspace, *overrides):
    """Start a sweep, and return once its first run is held inside the reward of step 4."""
    call = workspace.reward_calls() + 5
    hold = workspace.path / f"wait-at-{call}"
    hold.touch()
    process = workspace.start(*overrides)
    wait_until(lambda: workspace.reward_calls() == call)
    return process, hold


def statuses(workspace):
    return [folder.status() for folder in workspace.runs()]


def test_ctrl_c_and_sigkill_lose_nothing(workspace, capsys):
    assert workspace.launch_here(*SWEEP, "results_dir=straight")[0] == 0

    process, hold = start_and_hold(workspace, *SWEEP, "train.save_every=100")
    assert statuses(workspace) == ["running", "queued"]
    os.killpg(process.pid, signal.SIGINT)
    next(line for line in process.stdout if "Saving and stopping" in line)
    hold.unlink()
    output = process.communicate()[0]
    assert (process.returncode, "Traceback" in output) == (130, False)
    assert [folder.record()["status"] for folder in workspace.runs()] == ["interrupted"] * 2
    assert workspace.runs()[0].checkpoints.steps() == [4]

    process, hold = start_and_hold(workspace, *SWEEP)  # Finishes the first run, and holds the second.
    os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: statuses(workspace) == ["complete", "interrupted"])
    assert main(["status"]) == 0
    assert [line.split()[1:3] for line in capsys.readouterr().out.splitlines()[1:]] == [
        ["complete", "6/6"],
        ["interrupted", "0/6"],
    ]

    assert workspace.launch_here(*SWEEP)[0] == 0
    assert list(map(logged, workspace.runs())) == list(map(logged, workspace.runs("straight")))


def test_a_second_ctrl_c_stops_a_run_that_is_stuck(workspace):
    process, _ = start_and_hold(workspace)
    os.killpg(process.pid, signal.SIGINT)
    next(line for line in process.stdout if "Saving and stopping" in line)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 130
    assert (statuses(workspace), workspace.runs()[0].checkpoints.steps()) == (["interrupted"], [2])


def test_a_worker_whose_launcher_is_killed_saves_and_ends(workspace):
    process, hold = start_and_hold(workspace, "train.save_every=100")
    process.kill()
    process.wait()
    hold.unlink()
    wait_until(lambda: not workspace.runs()[0].lock.is_held())
    assert (statuses(workspace), workspace.runs()[0].checkpoints.steps()) == (["interrupted"], [4])


def test_launching_twice_runs_nothing_twice_and_touches_nothing_finished(workspace):
    launches = [workspace.start("-m", "gamma=0,0.0,1") for _ in range(2)]
    outputs = [process.communicate()[0] for process in launches]
    assert [process.returncode for process in launches] == [0, 0], outputs
    assert all("Held out" in output for output in outputs)
    assert workspace.reward_calls() == 2 * (6 + 2)

    before = snapshot(workspace.path / "outputs/runs")
    status, output = workspace.launch_here("-m", "gamma=0,1", "train.save_every=3")
    assert (status, "2 already finished" in output) == (0, True)
    assert snapshot(workspace.path / "outputs/runs") == before


def test_failing_runs_leave_the_others_alone_and_are_named(workspace):
    rewards = "task.objectives.letters.reward=my_rewards.broken,my_rewards.fatal,my_rewards.letters"
    status, output = workspace.launch_here("-m", rewards, "seed=7")
    assert status == 1
    assert sorted(statuses(workspace)) == ["complete", "failed", "failed"]
    assert "Reward letters raised ZeroDivisionError" in output
    assert "Killed" in output
    assert output.count("seed=7 (failed)") == 2
    assert "Traceback" not in output
    (traceback,) = workspace.path.glob("outputs/runs/*/error.txt")
    assert "1 / 0" in traceback.read_text()


def test_a_reward_that_reads_standard_input_does_not_hang(workspace):
    (workspace.path / "curious.py").write_text(
        "def score(prompts): return [len(open(0, closefd=False).read())] * len(prompts)"
    )
    assert workspace.launch_here("+task.objectives.curious.reward=curious.score", "train.steps=1")[0] == 0


def test_a_full_disk_is_reported_and_the_run_resumes(workspace):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    mounted = subprocess.run([*private_mounts, "mount", "-t", "tmpfs", "tmpfs", "."], capture_output=True)
    require(mounted.returncode == 0, "this user cannot mount a small file system")
    # Room for one checkpoint, but not for its successor beside it. The copy keeps what the mount held.
    script = 'mkdir disk; mount -t tmpfs -o size=260k tmpfs disk; "$@"; status=$?; cp -r disk outputs; exit $status'
    status, output = workspace.launch("results_dir=disk", prefix=[*private_mounts, "sh", "-c", script, "sh"])
    assert (status, "Traceback" in output) == (1, False), output
    assert "disk is full" in output
    assert workspace.runs()[0].checkpoints.steps() == [2]

    assert workspace.launch_here()[0] == workspace.launch_here("results_dir=straight")[0] == 0
    assert logged(workspace.runs()[0]) == logged(workspace.runs("straight")[0])


def test_provenance(workspace, small_model):
    record = workspace.train().record()
    provenance = record["provenance"]
    assert (record["format"], record["config"]["train"]["steps"]) == (1, 6)
    assert provenance["packages"]["torch"] == sys.modules["torch"].__version__
    assert provenance["model"] == {"path": str(small_model), "revision": record["identity"]["model"]["sha256"]}
    assert provenance["data"]["train"]["train"] == record["identity"]["content"]["train"]
    assert provenance.keys() >= {"commit", "diff", "hardware", "job_ids"}


@pytest.mark.parametrize(("damage", "message"), [("{", "damaged"), (json.dumps({"format": 99}), "newer samrpo")])
def test_an_unreadable_run_is_named_and_never_overwritten(workspace, capsys, damage, message):
    good, bad = workspace.train(), workspace.train("seed=1")
    (bad.path / "run.json").write_text(damage)
    before = snapshot(bad.path)
    assert main(["status"]) == 1
    assert main(["run", *workspace.overrides, "seed=1"]) == 2
    shown = capsys.readouterr()
    assert good.path.name in shown.out
    assert shown.err.count(message) == shown.err.count(bad.path.name) == 2
    assert snapshot(bad.path) == before
