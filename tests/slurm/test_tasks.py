"""What a job's tasks do on two nodes of a real Slurm, when the processes that they supervise end in each way.

Those processes are small scripts, put into the jobs' snapshot, so that one can hang or fail on cue.
"""

import os
import re
import signal
import subprocess
import sys

import pytest
from slurm_support import HELD, await_job, shown_statuses
from support import wait_until

pytestmark = pytest.mark.slow

SUBMIT = """
import sys
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.experiments.launch.plan import plan_run
from samrpo.experiments.slurm.submission import submit_runs
submit_runs([plan_run(config) for config in compose_sweep(sys.argv[1:], multirun=True)])
"""
PREAMBLE = """
import os, pathlib, sys, time
from samrpo.runs.folder import RunFolder

folder, start = RunFolder(pathlib.Path(sys.argv[1])), os.environ.get("SLURM_RESTART_COUNT", "0")

def note(event):
    with open(folder.path / "events", "a") as file:
        print(f"{start}: {event}", file=file)

def await_cue(name):
    while not (folder.path / name).exists():
        time.sleep(0.05)
"""
WORKER = """
folder.update(status="running", task=os.getppid())
note("worker started")
if (folder.path / f"finish-{start}").exists():
    folder.metrics.append({"step": 1})
    sys.exit(folder.update(status="complete"))
sys.stdin.read()
note("worker asked to stop")
await_cue("save")
note("worker saved")
folder.update(status="interrupted")
"""
NODE = """
note(f"node started on {os.environ['SLURMD_NODENAME']}")
if (folder.path / "break").exists():
    raise RuntimeError("no GPU on this node")
sys.stdin.read()
time.sleep(1)
note("node cleaned up")
"""


def submit(workspace, slurm, *overrides, cues):
    """One two-node run for each list of cues."""
    seeds = f"seed=range({len(cues)})"
    verl = "backend=verl", "cluster=slurm", "resources={nodes:2,gpus:1}", "train.steps=1", "data.eval=[]"
    python = "env", "SUBMITIT_PREEMPT_SIGNAL=KILL", sys.executable  # No job could handle it, so it must be ignored.
    slurm.run(*python, "-c", SUBMIT, *workspace.overrides, *verl, seeds, HELD, *overrides)
    (code,) = workspace.path.glob("outputs/.slurm/*/code/samrpo")
    (code / "experiments/launch/worker.py").write_text(PREAMBLE + WORKER)
    (code / "backends/verl/node.py").write_text(PREAMBLE + NODE)
    for run, names in zip(workspace.runs(), cues, strict=True):
        for name in ("events", *names):
            (run.path / name).touch()
        slurm.run("scontrol", "release", run.job().id)
    return workspace.runs()


def events(run):
    return (run.path / "events").read_text().splitlines()


def await_start(run, start=0):
    wait_until(lambda: {f"{start}: worker started", f"{start}: node started on n2"} <= set(events(run)))


def warn(slurm, run, start=0):
    """Send the signal that the job has asked for before its time limit."""
    await_start(run, start)
    (asked,) = re.findall(r"--signal=(\w+)@", slurm.run("scontrol", "write", "batch_script", run.job().id, "-"))
    slurm.run("scancel", f"--signal={asked}", run.job().id)


def test_the_other_node_serves_until_the_worker_has_saved_and_any_rank_can_fail_the_job(workspace, slurm):
    requeued, broken, killed, timed_out = submit(
        workspace, slurm, cues=[["finish-1"], ["break", "save"], ["save"], ["save"]]
    )
    warn(slurm, requeued)
    wait_until(lambda: "0: worker asked to stop" in events(requeued))

    await_job(slurm, broken.job().id, JobState="FAILED")
    assert "Node 1 ended with status 1" in broken.record()["error"]
    assert "RuntimeError: no GPU on this node" in broken.error_file.read_text()
    assert "Traceback" in broken.node_log_file(1).read_text()

    await_start(killed)
    os.kill(killed.record()["task"], signal.SIGKILL)
    await_job(slurm, killed.job().id, JobState="FAILED")
    (requeued.path / "save").touch()
    # The array's last job has the array's own id, yet its requeueing must not bring the others back.
    warn(slurm, timed_out)
    await_job(slurm, requeued.job().id, JobState="COMPLETED", Restarts="1", NumNodes="2")
    assert events(requeued)[2:5] == ["0: worker asked to stop", "0: worker saved", "0: node cleaned up"]
    assert events(requeued)[-1] == "1: node cleaned up"

    await_job(slurm, timed_out.job().id, Restarts="1")
    wait_until(lambda: slurm.live_jobs() == [timed_out.job().id])
    assert slurm.job(broken.job().id)["Restarts"] == "0"
    assert shown_statuses(slurm)[:3] == ["complete", "failed", "failed"]
    assert events(killed)[-1] == "0: node cleaned up"


def test_a_job_whose_node_fails_starts_again(workspace, slurm):
    (run,) = submit(workspace, slurm, cues=[["save", "finish-1"]])
    await_start(run)
    slurm.run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
    try:
        await_job(slurm, run.job().id, JobState="PENDING", Restarts="1")
        slurm.run("scontrol", "hold", run.job().id)
        assert shown_statuses(slurm) == ["queued"]
    finally:  # Refused if the node has come back by itself.
        subprocess.run([*slurm.prefix, "scontrol", "update", "NodeName=n2", "State=RESUME"], capture_output=True)
    slurm.run("scontrol", "release", run.job().id)
    await_job(slurm, run.job().id, JobState="COMPLETED")
    assert run.status() == "complete"


def test_requeues_end_when_nothing_is_saved_or_at_their_bound(workspace, slurm):
    overrides = "cluster.signal_seconds=2", "cluster.max_requeues=${seed}"
    bounded, _, stuck = submit(workspace, slurm, *overrides, cues=[["save"], ["finish-0"], []])
    warn(slurm, bounded)
    warn(slurm, stuck)  # Its worker never stops, so it is killed in time to requeue.
    warn(slurm, stuck, start=1)
    await_job(slurm, bounded.job().id, JobState="FAILED", Restarts="0")
    await_job(slurm, stuck.job().id, JobState="FAILED", Restarts="1")
    assert "cluster.max_requeues=0" in bounded.record()["error"]
    assert "2 times in a row with nothing new saved" in stuck.record()["error"]
    assert shown_statuses(slurm) == ["failed", "complete", "failed"]
