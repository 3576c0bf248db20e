"""GD2PO, with stages that keep state, on verl across two Slurm nodes, through a time limit's warning to its end.

The run is then extended on one node, until a reward fails.
"""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from slurm_support import SlurmCluster
from support import wait_until, workspace_in
from transformers import AutoModelForCausalLM
from verl_support import (
    FLOAT32,
    LOOPBACK_ONLY,
    OVERRIDES,
    assert_the_loss_saw_our_advantages,
    left_running,
    logged_batches,
    noted,
    on_cpu,
    require_namespace,
    require_verl,
)

from samrpo.analysis import load_evaluations, load_metrics
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.update import Learner
from samrpo.pretrained import ModelSource

pytestmark = pytest.mark.slow

TRAINING = (
    *OVERRIDES[1:],
    "method=gd2po_snr",
    "method.convention=verl",
    "method.weighting=saturation",
    "method.smoothing=0.5",
    "method.guard=true",
    "method.floors={lower_case:0.99}",
    "train={steps:14,prompts_per_step:4,group_size:8,max_response_tokens:12,save_every:3,temperature:0.9}",
    "train.keep_steps=[7]",
    "eval={every:9,samples:16}",
    "loss={kl:0.02,dual_clip:3}",
    "optim={lr:0.03,weight_decay:0.1,max_grad_norm:0.5,betas:[0.8,0.99]}",
)
SETTINGS = (
    *TRAINING,
    "backend=verl",
    "cluster=slurm",
    "resources={nodes:2,gpus:1,cpus:1}",
    "backend.micro_batch_tokens=128",
    f"verl.actor_rollout_ref.actor.{FLOAT32}",
    f"verl.actor_rollout_ref.ref.{FLOAT32}",
)
GREEDY = "eval={temperature:0,samples:1,every:7}", "data.eval=[train.jsonl]"


def send_requests_without_a_key(slurm, notes):
    """Return what came of the keyless client's requests to the job's queue."""
    addresses = noted(notes, "queue-0.jsonl")[-1]
    slurm.run(sys.executable, Path(__file__).with_name("keyless_client.py"), notes / "markers", *addresses)
    return json.loads((notes / "markers/outcomes.json").read_text())


def look_for_secrets(notes, workspace):
    """Return the job's token, and the command lines and files that hold it or the queue's key."""
    from samrpo.backends.verl.queue_lock import key_pair

    environments, places = [], {}
    for process in psutil.process_iter(["environ", "cmdline"]):
        places[f"the command of {process.pid}"] = " ".join(process.info["cmdline"] or ()).encode()
        if (process.info["environ"] or {}).get("VERL_ON_CPU_FOLDER") == str(notes):
            environments.append(process.info["environ"])
    (token,) = {variables["RAY_AUTH_TOKEN"] for variables in environments if "RAY_AUTH_TOKEN" in variables}
    ray_folders = {Path(variables["HOME"]) for variables in environments if "VLLM_RPC_BASE_PATH" in variables}
    ray_logs = [log for folder in ray_folders for log in folder.glob("session_*/logs/**/*")]
    assert ray_logs
    for file in [*workspace.path.rglob("*"), *ray_logs]:
        with suppress(OSError):  # A folder, or a draft that has gone.
            places[file] = file.read_bytes()
    secrets = token.encode(), *key_pair(token)
    return token, [place for place, text in places.items() if any(secret in text for secret in secrets)]


@pytest.fixture(scope="module")
def story(tmp_path_factory, small_model):
    require_verl()
    with workspace_in(tmp_path_factory.mktemp("verl"), small_model) as workspace:
        notes = workspace.path / "notes"
        with SlurmCluster() as slurm:
            prefix = [*slurm.prefix, *on_cpu(notes)]
            (notes / "weights").mkdir()
            in_step_2, in_step_3 = workspace.path / "wait-at-3", workspace.path / "wait-at-4"
            in_step_2.touch()
            in_step_3.touch()
            launch = workspace.start(*SETTINGS, prefix=prefix)

            def wait_for_reward_call(number):
                wait_until(lambda: workspace.reward_calls() == number or launch.poll() is not None, seconds=900)
                assert launch.poll() is None, launch.stdout.read()

            wait_for_reward_call(3)
            (job,), (run,) = slurm.live_jobs(), workspace.runs()
            outcomes = send_requests_without_a_key(slurm, notes)
            first_token, leaks = look_for_secrets(notes, workspace)
            logged_before = run.metrics.read()
            slurm.run("scancel", "--signal=USR2", job)
            wait_until(lambda: "stopping at the next point" in run.log_file.read_text())
            in_step_2.unlink()

            wait_for_reward_call(4)
            second_token, later_leaks = look_for_secrets(notes, workspace)
            in_step_3.unlink()
            output = launch.communicate(timeout=900)[0]
            assert (launch.returncode, run.status()) == (0, "complete"), output + run.log_file.read_text()
            wait_until(lambda: not slurm.live_jobs())
            shown, left, reward_calls = slurm.job(job), left_running(notes), workspace.reward_calls()
        yield SimpleNamespace(**locals(), plan=workspace.plan(*SETTINGS))


@pytest.fixture(scope="module")
def extension(story):
    """It evaluates three stored models anew, takes seven steps and evaluates. The reward fails in the next step."""
    require_namespace()
    notes = story.workspace.path / "extension"
    (story.workspace.path / f"raise-at-{story.workspace.reward_calls() + 3 + 7 + 1 + 1}").touch()
    command = [*LOOPBACK_ONLY, *on_cpu(notes), Path(sys.executable).with_name("samrpo"), "extend", story.run.path]
    command += ["train={steps:22,save_every:99}", *GREEDY]
    command += ["cluster=local", "resources.nodes=1", "backend.tensor_parallel=2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    failed = subprocess.run([*command, "resources.gpus=2"], **pipes)
    assert "Reward letters raised KeyError" in failed.stdout, failed.stdout
    (run,) = [run for run in story.workspace.runs() if "extends" in run.record()]
    status, left = run.status(), left_running(notes)
    on_four_gpus = subprocess.run([*command, "resources.gpus=4"], **pipes)
    return SimpleNamespace(**locals())


def test_the_job_saves_requeues_and_resumes(story):
    assert story.shown.items() >= {("JobState", "COMPLETED"), ("Restarts", "1"), ("NumNodes", "2")}
    assert story.run.log_file.read_text().count("Ray is up on 2 node(s)") == 2
    assert story.reward_calls == 14 + 3  # No step and no evaluation was done twice.
    logged = story.run.metrics.read()
    assert [line["step"] for line in logged] == list(range(1, 15))
    assert logged[:1] == story.logged_before


def test_the_estimators_state_survives_the_requeue(story):
    metrics = load_metrics(story.run.path)
    assert metrics["share/kept"][:4].max() < 1
    # Out of its floor's reach, an objective gains weight at every step, before the requeue and after it.
    boosts = metrics["weight/lower_case"] - (1 - metrics["saturation/lower_case"]) ** 0.5
    assert boosts[:4].tolist() == pytest.approx([0.25, 0.5, 0.75, 1.0])


def test_the_queue_neither_answers_nor_unpickles_a_client_without_its_key(story):
    assert story.outcomes["control"] == [{"answered": True, "unpickled": True}] * 3
    assert story.outcomes["no key"] == story.outcomes["wrong key"] == [{"answered": False, "unpickled": False}] * 3
    assert len([path for path in (story.notes / "markers").iterdir() if path.is_dir()]) == 3  # Nor did it later.


def test_each_start_has_its_own_token_which_is_in_no_file_or_command_line(story):
    assert story.first_token != story.second_token
    assert story.leaks == story.later_leaks == []


def test_a_failed_reward_saves_and_fails_the_run(extension):
    assert (extension.failed.returncode, extension.status) == (1, "failed")
    assert extension.run.checkpoints.steps() == [21]


def test_it_does_not_resume_on_another_number_of_gpus(extension):
    assert extension.on_four_gpus.returncode == 1
    assert "sharded over 2 GPUs" in extension.on_four_gpus.stdout


def test_the_model_learns(story):
    training = load_metrics(story.run.path)["reward/lower_case"]
    held_out = load_evaluations(story.run.path).groupby("step")["reward/lower_case"].agg(["mean", "size"])
    assert held_out["size"].to_dict() == {0: 32, 9: 32, 14: 32}
    assert training[-3:].mean() > training[:3].mean() + 0.3
    assert held_out["mean"][14] > held_out["mean"][0] + 0.3


def test_both_ranks_train_on_the_whole_batchs_advantages(story):
    assert sorted(file.name for file in story.notes.glob("loss-*")) == ["loss-0.jsonl", "loss-1.jsonl"]
    assert_the_loss_saw_our_advantages(story.notes, story.run, story.plan.config)


def test_the_sampler_has_the_newest_weights(story):
    metrics = load_metrics(story.run.path)
    assert (metrics["sampler_gap"] <= metrics["verl/training/rollout_probs_diff_max"]).all()
    assert metrics["verl/training/rollout_probs_diff_max"].max() < 1e-3


def test_the_local_backend_makes_the_same_model_of_the_same_rollouts(story, small_model):
    """So the loss, the KL term, the optimiser, its state across the resume, and the export all agree.

    Each step starts from verl's weights: at this learning rate, rounding alone can grow fourfold a step.
    """
    config, start, cpu = story.plan.config, ModelSource(str(small_model)), torch.device("cpu")
    policy, theirs = Policy.load(start, cpu), Policy.load(start, cpu).model
    learner = Learner(policy, Policy.load(start, cpu), config)
    for step, (rollouts, advantages, logged) in enumerate(logged_batches(story.run, config, small_model), start=1):
        policy.model.load_state_dict(theirs.state_dict())
        metrics = learner.update(rollouts, advantages)
        del metrics["sampler_gap"]  # Logged rollouts lack the sampler's probabilities.
        assert metrics == pytest.approx({name: logged[name] for name in metrics}, rel=1e-3, abs=1e-5)
        theirs.load_state_dict(torch.load(story.notes / f"weights/{step}.pt"))
        ids = torch.tensor([rollouts[0].prompt_ids])
        torch.testing.assert_close(theirs(ids).logits, policy.model(ids).logits, rtol=0, atol=2e-3)
    exported = AutoModelForCausalLM.from_pretrained(story.run.checkpoints.final)
    torch.testing.assert_close(exported(ids).logits, policy.model(ids).logits, rtol=0, atol=2e-3)


def test_its_checkpoints_load_without_samrpo(story):
    load = "import sys, transformers; [transformers.AutoModelForCausalLM.from_pretrained(p) for p in sys.argv[1:]]"
    subprocess.run([sys.executable, "-c", load, *story.run.checkpoints.path.iterdir()], check=True)


def test_its_folder_is_like_a_local_runs(story):
    local = story.workspace.train(*TRAINING, "train={steps:1,keep_optimizer:false,keep_steps:[]}")
    shared = {name for name in story.run.metrics.read()[0] if not name.startswith("verl/")}
    assert shared == local.metrics.read()[0].keys()
    assert list(load_evaluations(story.run.path)) == list(load_evaluations(local.path))
    assert sorted(path.name for path in story.run.checkpoints.path.iterdir()) == ["final", "kept-000007"]
    assert sorted(p.name for p in story.run.checkpoints.final.iterdir()) == sorted(
        p.name for p in local.checkpoints.final.iterdir()
    )


def test_a_base_model_is_evaluated_through_the_rollout_engine(story):
    """Here it is a checkpoint, decoded greedily, so the local backend has to write the very same responses."""
    require_namespace()
    settings = f"model.path={story.run.checkpoints.kept_at(7)}", "train.steps=0", *GREEDY, "eval.samples=2"
    prefix = [*LOOPBACK_ONLY, *on_cpu(story.workspace.path / "base-notes")]
    status, output = story.workspace.launch("backend=verl", "results_dir=base", *settings, prefix=prefix)
    assert status == 0, output
    on_verl, locally = (load_evaluations(path) for path in ("base", story.workspace.train(*settings).path))
    assert len(on_verl) == 12
    assert list(map(list, on_verl["response_ids"])) == list(map(list, locally["response_ids"]))


def test_a_run_is_extended_without_its_optimiser_and_evaluated_anew_in_one_start(story, extension):
    """Decoding is greedy, so the local backend has to write the very same responses with each stored model."""
    assert "the optimiser restarts after step 14" in extension.failed.stdout
    assert extension.run.metrics.read()[14]["grad_norm"] > 0
    on_verl = load_evaluations(extension.run.path).groupby("step")["response_ids"]
    models = {0: story.small_model, 7: story.run.checkpoints.kept_at(7), 14: story.run.checkpoints.final}
    models[21] = extension.run.checkpoints.at(21)
    for step, model in models.items():
        local = story.workspace.train(f"model.path={model}", "train={steps:0,max_response_tokens:12}", *GREEDY)
        assert list(map(list, on_verl.get_group(step))) == list(map(list, load_evaluations(local.path)["response_ids"]))


def test_each_engine_has_its_own_private_sockets_and_blocks_slurms_stop_signals(story):
    folders, modes, masks = zip(*noted(story.notes, "servers.jsonl"), strict=True)
    assert len(set(folders)) == 4  # Two nodes, started twice.
    assert set(modes) == {"drwx------"}
    assert not any(Path(folder).exists() for folder in folders)
    assert all({signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2} <= set(mask) for mask in masks)


def test_nothing_is_left_running(story, extension):
    assert story.left == extension.left == []
