"""A real run through time limits, preemption and cancellation."""

from pathlib import Path

import pytest
from code_support import working_sandbox  # noqa: F401
from slurm_support import DETACHED, await_job, shown_statuses
from support import logged, wait_until

pytestmark = pytest.mark.slow

# While a step is held, a right program is always being tested, so a signal is sure to meet one.
GRADING = """
import json, pathlib, time
from samrpo.records import Problem, Response
from samrpo.rewards.code import pass_rate

def score(prompts, trainer_state):
    tests = json.dumps({"inputs": [""] * 3, "outputs": ["ok"] * 3})
    is_training = len(prompts) == 8
    while is_training and pathlib.Path(f"hold-{trainer_state.global_step + 1}").exists():
        program = f"import time; time.sleep(0.3); print('ok')  # {time.time()}"
        with open("grades", "a") as grades:
            print(trainer_state.global_step + 1, *pass_rate([Response(Problem("", tests), program)]), file=grades)
    return [0.0] * len(prompts)
"""


def grades():
    return [line.split() for line in Path("grades").read_text().splitlines()]


def interrupt(step, action):
    """Act while the run is in the reward of that step, and let it go on when two more programs have been graded."""
    wait_until(lambda: [str(step), "1.0"] in grades(), seconds=300)
    action()
    count = len(grades())
    wait_until(lambda: len(grades()) >= count + 2)
    Path(f"hold-{step}").unlink()


def test_a_run_that_is_stopped_in_every_way_equals_one_that_never_was(workspace, slurm):
    Path("grading.py").write_text(GRADING)
    overrides = "+task.objectives.code.reward=grading.score", "train.save_every=100", "resources.gpus=8"
    straight = workspace.launch(*overrides, "results_dir=straight")
    assert straight[0] == 0, straight[1]
    for name in ("grades", "hold-1", "hold-2", "hold-3", "hold-4"):
        Path(name).touch()
    prefix = [*slurm.prefix, "env", "SUBMITIT_PREEMPT_SIGNAL=USR1"]
    assert workspace.launch(*overrides, *DETACHED, prefix=prefix)[0] == 0
    (run,) = workspace.runs()
    job = run.job().id

    def preempt():
        urgent = "--partition=urgent", "--nodes=2", "--gpus-per-node=8", "--output=/dev/null", "--wrap=true"
        slurm.run("sbatch", *urgent)
        wait_until(lambda: (shown := slurm.job(job))["JobState"] != "RUNNING" or shown["PreemptTime"] != "None")

    interrupt(1, lambda: slurm.run("scancel", "--signal=USR1", job))
    await_job(slurm, job, JobState="PENDING", Restarts="1")
    slurm.run("scontrol", "hold", job)
    assert (shown_statuses(slurm), run.checkpoints.steps()) == (["queued"], [1])
    slurm.run("scontrol", "release", job)

    interrupt(2, preempt)
    await_job(slurm, job, JobState="PENDING", Restarts="2")
    assert run.checkpoints.steps() == [2]
    slurm.run("scontrol", "update", f"JobId={job}", "Partition=gentle")

    interrupt(3, preempt)  # Now with a grace time, after which Slurm would not requeue a job that has ended.
    await_job(slurm, job, JobState="PENDING", Restarts="3")
    assert run.checkpoints.steps() == [3]

    def warn_then_cancel():
        assert shown_statuses(slurm) == ["running"]
        slurm.run("scancel", "--signal=USR2", job)
        slurm.run("scancel", job)

    interrupt(4, warn_then_cancel)
    await_job(slurm, job, JobState="CANCELLED", Restarts="3")
    assert (shown_statuses(slurm), run.checkpoints.steps()) == (["interrupted"], [4])

    status, output = workspace.launch(*overrides, "cluster=slurm", prefix=slurm.prefix)
    assert status == 0, output
    assert {score for _, score in grades()} == {"1.0"}
    assert logged(run) == logged(workspace.runs("straight")[0])
    assert [start["job_ids"] for start in run.record()["resumes"]] == [[job]] * 3 + [[run.job().id]]
