"""GD2PO, with stages that keep state, on verl across two Slurm nodes, through a time limit's warning to its end."""

import pytest
from slurm_support import SlurmCluster
from support import wait_until
from verl_support import OVERRIDES, assert_the_loss_saw_our_advantages, left_running, on_cpu, require_verl

from samrpo.analysis import load_evaluations, load_metrics

pytestmark = pytest.mark.slow

SETTINGS = (
    *OVERRIDES,
    "cluster=slurm",
    "resources={nodes:2,gpus:1,cpus:1}",
    "method=gd2po_snr",
    "method.convention=verl",
    "method.weighting=saturation",
    "method.smoothing=0.5",
    "method.guard=true",
    "method.floors={letters:0.99,lower_case:0.99}",
    "task.objectives.letters.weight=1",
    "loss={aggregation:token_mean,dual_clip:3}",
    "train={steps:4,prompts_per_step:4,mini_batch:2,group_size:8,max_response_tokens:6,save_every:99}",
)


def test_a_two_node_job_saves_requeues_and_resumes(workspace):
    require_verl()
    notes, pause = workspace.path / "notes", workspace.path / "wait-at-3"
    pause.touch()  # In the second step.
    with SlurmCluster() as slurm:
        launch = workspace.start(*SETTINGS, prefix=[*slurm.prefix, *on_cpu(notes)])
        wait_until(lambda: workspace.reward_calls() == 3 or launch.poll() is not None, seconds=600)
        assert launch.poll() is None, launch.stdout.read()
        (job,), (run,) = slurm.live_jobs(), workspace.runs()
        slurm.run("scancel", "--signal=USR2", job)
        wait_until(lambda: "stop" in run.log_file.read_text().rpartition(" samrpo: ")[2])
        pause.unlink()
        output = launch.communicate(timeout=900)[0]
        assert (launch.returncode, run.status()) == (0, "complete"), output + run.log_file.read_text()
        wait_until(lambda: not slurm.live_jobs())
        assert slurm.job(job).items() >= {("JobState", "COMPLETED"), ("Restarts", "1"), ("NumNodes", "2")}
        assert left_running(notes) == []

    assert run.log_file.read_text().count("Ray is up on 2 node(s)") == 2
    assert workspace.reward_calls() == 4 + 2  # No step and no evaluation was done twice.
    metrics = load_metrics(run.path)
    assert metrics["step"].tolist() == [1, 2, 3, 4]
    assert metrics["share/kept"].max() < 1
    # Out of its floor's reach, an objective gains weight at every step, before the requeue and after it.
    boosts = metrics["weight/letters"] - (1 - metrics["saturation/letters"]) ** 0.5
    assert boosts.tolist() == pytest.approx([0.25, 0.5, 0.75, 1.0])
    assert sorted(set(load_evaluations(run.path)["step"])) == [0, 4]
    assert_the_loss_saw_our_advantages(notes, run, workspace.plan(*SETTINGS).config)
