"""Submitting, watching and cancelling, with the real commands and a real Slurm."""

import json
import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from slurm_support import DETACHED, HELD, ONE_JOB, SlurmCluster, await_job, samrpo, shown_statuses
from support import ROOT, snapshot, wait_until

from samrpo.experiments.slurm.snapshot import take_snapshot
from samrpo.runs.folder import RunFolder
from samrpo.runs.lock import RunLock
from samrpo.runs.provenance import ORIGIN_FILE, code_origin

pytestmark = pytest.mark.slow


def test_two_launches_of_a_sweep_make_one_array_whose_failures_show(workspace, slurm):
    sweep = [
        *("-m", "task.objectives.letters.reward=my_rewards.broken,my_rewards.fatal,my_rewards.letters"),
        *("cluster=slurm", "resources={gpus:2,cpus:3,memory_gb:5,hours:9}", "cluster.max_hours=1.5"),
        *("cluster.partition=gentle", "cluster.workers=2", "cluster.launcher.comment=mine"),
    ]
    # sbatch lets the environment win, and srun takes the sizes of an allocation that the launch sits in.
    prefix = [*slurm.prefix, "env", "SBATCH_PARTITION=main", "SBATCH_JOB_NAME=x", "SLURM_JOB_ID=9", "SLURM_GPUS=99"]
    launches = [workspace.start(*sweep, prefix=prefix) for _ in range(2)]
    outputs = [process.communicate(timeout=600)[0] for process in launches]
    assert [process.returncode for process in launches] == [1, 1], outputs
    assert sorted("Submitted 3 run(s)" in output for output in outputs) == [False, True], outputs
    for output in outputs:
        assert "Held out" in output
        assert "Reward letters raised ZeroDivisionError" in output
        assert "Killed" in output
        assert "Traceback" not in output
    assert workspace.reward_calls() == 6 + 2

    broken, killed, good = runs = sorted(workspace.runs(), key=lambda run: run.job().index)
    assert [run.status() for run in runs] == ["failed", "failed", "complete"]
    assert "1 / 0" in broken.error_file.read_text()
    assert "Killed" in killed.error_file.read_text()
    await_job(slurm, broken.job().id, JobState="FAILED")
    await_job(slurm, killed.job().id, JobState="FAILED")
    job = await_job(slurm, good.job().id, JobState="COMPLETED")
    asked = {"CPUs/Task": "3", "MinMemoryNode": "5G", "TimeLimit": "01:30:00", "Partition": "gentle"}
    assert job.items() >= (asked | {"ArrayTaskThrottle": "2", "Comment": "mine"}).items()
    assert job["TresPerNode"].endswith("gpu:2")
    assert good.record()["provenance"]["job_ids"] == [good.job().id]

    before = snapshot(good.path)
    status, output = workspace.launch(*sweep, *DETACHED, HELD, prefix=slurm.prefix)
    assert (status, "Submitted 2 run(s)" in output) == (0, True), output
    assert sorted(shown_statuses(slurm)) == ["complete", "queued", "queued"]
    assert snapshot(good.path) == before


def test_a_job_gets_a_wckey_that_is_asked_for(workspace, slurm):
    """The cluster refuses every key, so the other tests show that a job otherwise has none."""
    status, output = samrpo(slurm, "run", *DETACHED, HELD, "cluster.launcher.additional_parameters.wckey=mine")
    assert (status, "unknown wckey mine" in output) == (2, True), output


def test_runs_that_a_site_has_no_room_for_wait_and_are_submitted_once(workspace):
    with SlurmCluster(limits="MaxArraySize=3\nMaxJobCount=6\n") as slurm:  # That allows 5 jobs.

        def launch(*overrides):
            status, output = samrpo(slurm, "run", "-m", "seed=range(7)", *DETACHED, HELD, *overrides)
            assert status == 0, output
            return output

        def submitted():
            return [run.job().id for run in workspace.runs() if run.job().id]

        output = launch("cluster.workers=3")
        assert "4 run(s) wait for room" in output
        assert (slurm.live_jobs(), shown_statuses(slurm)) == (submitted(), ["queued"] * 7)
        assert len(submitted()) == 3
        assert samrpo(slurm, "cancel", workspace.runs()[3].path, submitted()[0])[0] == 0
        wait_until(lambda: len(submitted()) == 4)
        assert shown_statuses(slurm) == ["interrupted", "queued", "queued", "interrupted", *["queued"] * 3]
        assert [bool(run.job().id) for run in workspace.runs()[3:]] == [False, True, False, False]

        os.kill(int(re.search(r"Process (\d+)", output)[1]), signal.SIGKILL)
        wait_until(lambda: shown_statuses(slurm)[5:] == ["interrupted"] * 2)
        output = launch()
        assert all(part in output for part in ("3 already queued", "Submitted 2 run(s)", "2 run(s) wait")), output
        assert "7 already queued" in launch()
        assert samrpo(slurm, "status")[1].count("waiting for room") == 2
        assert sorted(slurm.live_jobs()) == sorted(submitted())

        assert samrpo(slurm, "cancel")[0] == 0
        assert (slurm.live_jobs(), shown_statuses(slurm)) == ([], ["interrupted"] * 7)
        wait_until(lambda: not any(RunLock(file).is_held() for file in Path("outputs").glob(".slurm/*/backlog.lock")))


def test_queued_runs_are_left_to_slurm_until_they_are_cancelled(workspace, slurm):
    stranger = slurm.run("sbatch", "--parsable", "--hold", "--wrap=true").strip()
    sweep = "-m", "train.steps=0,6", "resources.gpus=1", "cluster.gpu_type=fake", HELD
    assert workspace.launch(*sweep, *DETACHED, prefix=slurm.prefix)[0] == 0
    prefix = [*slurm.prefix, "env", "--default-signal=INT"]  # A shell's background jobs inherit it as ignored.
    waiting = workspace.start(*sweep, "seed=0,1", "resources.gpus=${seed}", "cluster=slurm", prefix=prefix)
    local = workspace.start(prefix=prefix)
    for process in (waiting, local):
        next(line for line in process.stdout if "queued (JobHeldUser)" in line)
        os.killpg(process.pid, signal.SIGINT)
    assert "samrpo cancel" in waiting.communicate(timeout=60)[0]
    assert (waiting.returncode, local.wait(60)) == (130, 130)
    assert shown_statuses(slurm, environment=["SQUEUE_PARTITION=urgent"]) == ["queued"] * 4
    assert (len(slurm.live_jobs()), workspace.reward_calls()) == (5, 0)

    evaluation, _, training, _ = workspace.runs()
    assert slurm.job(training.job().id)["TresPerNode"].endswith("gpu:fake:1")
    status, output = samrpo(slurm, "cancel", stranger)
    assert (status, "not a run or a run's job" in output) == (2, True)
    assert samrpo(slurm, "cancel", evaluation.record()["id"], training.job().id)[0] == 0
    assert shown_statuses(slurm) == ["interrupted", "queued"] * 2
    assert samrpo(slurm, "cancel")[0] == 0
    assert shown_statuses(slurm) == ["interrupted"] * 4
    assert slurm.live_jobs() == [stranger]


def test_each_distinct_request_has_an_array_and_a_refusal_is_explained(workspace, slurm):
    sweep = "-m", "gamma=0,1", "resources.gpus=${seed}", *DETACHED
    status, output = workspace.launch(*sweep, "seed=0,1", HELD, prefix=slurm.prefix)
    assert (status, output.count("Submitted 2 run(s)")) == (0, 2), output
    status, output = workspace.launch(*sweep, "seed=99", prefix=slurm.prefix)
    assert (status, "Traceback" in output) == (2, False), output
    assert "Slurm refused the request (nodes=1 gpus_per_node=99" in output
    assert shown_statuses(slurm) == ["queued", "queued", "failed"] * 2
    none, one = (slurm.job(run.job().id) for run in workspace.runs()[:2])
    assert ("TresPerNode" in none, "TresPerNode" in one) == (False, True)
    assert samrpo(slurm, "cancel", one["ArrayJobId"])[0] == 0
    assert shown_statuses(slurm) == ["queued", "interrupted", "failed"] * 2


def test_a_control_is_submitted_only_once_its_twin_has_finished(workspace, slurm):
    control = "method=gdpo_matched", "train.steps=2"
    status, output = workspace.launch(*control, *DETACHED, HELD, prefix=slurm.prefix)
    assert (status, "1 control run(s) wait" in output) == (0, True), output
    (twin,) = workspace.runs()
    slurm.run("scontrol", "release", twin.job().id)
    status, output = workspace.launch(*control, "cluster=slurm", prefix=slurm.prefix)
    assert (status, shown_statuses(slurm)) == (0, ["complete"] * 2), output


def test_the_snapshot_holds_a_users_method(workspace):
    (workspace.path / "mine.py").write_text("from samrpo import Method\nplain = Method()\n")
    take_snapshot(workspace.path / "code", [workspace.plan("method=mine.plain").config])
    assert not (workspace.path / "code/mine.py").is_symlink()
    assert (workspace.path / "code/mine.py").read_text() == (workspace.path / "mine.py").read_text()


PACKAGED_REWARD = """
import os, pathlib, samrpo

def score(prompts):
    from .parts import VALUE
    beside, here = pathlib.Path(__file__).with_name("beside.txt"), pathlib.Path("here.txt")
    pathlib.Path("seen").write_text(f"{samrpo.__file__} {beside.read_text()} {here.read_text()} {os.environ['SITE']}")
    return [VALUE] * len(prompts)
"""


def test_a_job_that_waited_for_room_runs_the_code_as_it_was_at_launch(workspace, slurm):
    files = {
        "mine/__init__.py": "",
        "mine/reward.py": PACKAGED_REWARD,
        "mine/parts.py": "VALUE = 0.25",
        "mine/beside.txt": "beside",
        "here.txt": "here",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    overrides = "+task.objectives.mine.reward=mine.reward.score", "train.steps=1", "cluster.setup=['export SITE=ours']"
    in_the_way = slurm.run("sbatch", "--parsable", "--hold", "--account=one_job", "--wrap=true").strip()
    status, output = workspace.launch(*overrides, *DETACHED, ONE_JOB, prefix=slurm.prefix)
    assert (status, "1 run(s) wait for room" in output, "AssocMaxSubmitJobLimit" in output) == (0, True, True), output
    (run,), (code,) = workspace.runs(), workspace.path.glob("outputs/.slurm/*/code")
    origin = json.loads((code / ORIGIN_FILE).read_text())
    assert origin["commit"] == code_origin()["commit"]
    assert (code / "samrpo/conf/config.yaml").read_text() == (ROOT / "conf/config.yaml").read_text()

    for name in ("mine/parts.py", "my_rewards.py", "samrpo.py", "queue.py"):
        Path(name).write_text("raise RuntimeError('edited while the job waited')")
    slurm.run("scancel", in_the_way)
    slurm.recount()
    wait_until(lambda: run.job().id)
    await_job(slurm, run.job().id, JobState="COMPLETED")
    assert run.metrics.read()[0]["reward/mine"] == 0.25
    assert Path("seen").read_text() == f"{code}/samrpo/__init__.py beside here ours"
    assert run.record()["provenance"].items() >= origin.items()


def test_a_job_that_dies_unrecorded_ends_the_wait(workspace, slurm):
    setup = "cluster.setup=['echo no such module; exit 3']"
    slurm.recount()
    launch = workspace.start("-m", "gamma=0,1", "cluster=slurm", setup, HELD, ONE_JOB, prefix=slurm.prefix)
    assert "waiting for room" in next(line for line in launch.stdout if "gamma=1" in line and "queued" in line)
    failing, cancelled = workspace.runs()
    slurm.run("scontrol", "release", failing.job().id)
    wait_until(lambda: failing.status() == "failed")
    slurm.recount()
    wait_until(lambda: cancelled.job().id)
    slurm.run("scancel", cancelled.job().id)
    output = launch.communicate(timeout=180)[0]
    assert (launch.returncode, "ended as FAILED" in output, "ended as CANCELLED" in output) == (1, True, True), output
    assert os.path.relpath(failing.job().log) in output
    assert "no such module" in Path(failing.job().log).read_text()
    assert [run.status() for run in (failing, cancelled)] == ["failed", "interrupted"]  # Known without Slurm.


def test_status_where_slurm_is_missing_failing_or_another_cluster(workspace, slurm):
    assert workspace.launch(*DETACHED, HELD, prefix=slurm.prefix)[0] == 0
    (run,) = workspace.runs()
    job = run.job()
    for number in range(100):
        shutil.copytree(run.path, f"many/{number}")
    RunFolder(Path("many/0")).update(job=vars(job) | {"name": "an-older-job-with-the-same-id"})
    Path("bin").mkdir()
    Path("bin/squeue").write_text(f'#!/bin/sh\necho >> asked\nexec {shutil.which("squeue")} "$@"\n')
    Path("bin/squeue").chmod(0o755)
    counting = [f"PATH={Path('bin').absolute()}:{os.environ['PATH']}"]
    assert shown_statuses(slurm, "--results=many", environment=counting) == ["interrupted", *["queued"] * 99]
    assert Path("asked").read_text() == "\n"
    assert samrpo(slurm, "cancel", "many/0") == (0, "No job to cancel.\n")

    status, output = samrpo(slurm, "status", environment=["PATH=/nowhere"])
    assert (status, "queued" in output, "has no squeue" in output) == (0, True, True)

    Path("empty.conf").touch()
    status, output = samrpo(slurm, "status", environment=["SLURM_CONF=empty.conf"])
    assert (status, "queued" in output, "not checked" in output) == (0, True, True)
    status, output = workspace.launch(prefix=[*slurm.prefix, "env", "SLURM_CONF=empty.conf"])
    assert (status, "may still have a job" in output) == (2, True)

    Path("bin/squeue").write_text("#!/bin/sh\nexec sleep 600\n")
    hurried = "from samrpo.runs import slurm; slurm.TIMEOUT_SECONDS = 0.5; from samrpo.experiments.cli import main"
    started = time.monotonic()
    output = slurm.run("env", *counting, sys.executable, "-c", f"{hurried}; main(['status', '--results=many'])")
    assert output.count("squeue gave no answer") == 100
    assert time.monotonic() - started < 40  # It waited once, and not for each run.

    with SlurmCluster("other", gpus=0) as other:
        assert "on the cluster test" in samrpo(other, "status")[1]
        status, output = workspace.launch(*DETACHED, HELD, prefix=other.prefix)
        assert (status, "Taking" in output, "has no GPUs" in output) == (0, True, True), output
        assert "TresPerNode" not in other.job(run.job().id)
        slurm.run("scontrol", "release", job.id)
        await_job(slurm, job.id, JobState="COMPLETED")
        assert "leaves it alone" in Path(job.log).read_text()
        assert (shown_statuses(other), workspace.reward_calls()) == (["queued"], 0)


def test_without_slurm_nothing_is_queued(workspace):
    status, output = workspace.launch("cluster=slurm", prefix=["env", "PATH=/nowhere"])
    assert (status, "needs sbatch" in output) == (2, True)
    assert not Path("outputs").exists()
