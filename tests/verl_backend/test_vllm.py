"""verl with the real vLLM: a run of episodes that learns, is stopped and resumes, and an engine that fails to start.

The first runs on the GPU if there is one. test_experiment.py has a run of single turns.
"""

import json
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from omegaconf import OmegaConf
from support import save_small_model, wait_until, workspace_in
from verl_support import (
    END_IDS,
    EPISODES,
    FLOAT32,
    HAS_GPU,
    LOOPBACK_ONLY,
    MODEL_SIZES,
    OVERRIDES,
    RANKS,
    assert_later_turns_hit_the_prefix_cache,
    assert_the_local_backend_takes_the_same_steps,
    assert_the_loss_saw_our_advantages,
    left_running,
    noted,
    on_cpu,
    on_this_device,
    only_on_cpu,
    require_namespace,
    require_verl,
    set_up_episodes,
    with_vllm,
)

from samrpo.analysis import load_evaluations, load_metrics, load_samples

pytestmark = pytest.mark.slow

IN_FLOAT32 = f"verl.actor_rollout_ref.actor.{FLOAT32}", "verl.actor_rollout_ref.rollout.dtype=float32"
STEPS = 30 if HAS_GPU else 22
SETTINGS = (
    "experiment=gpu_smoke",
    *OVERRIDES,
    *EPISODES,
    "method=gd2po_hard",  # It sets many advantages to 0.
    f"resources.gpus={RANKS}",
    f"train.steps={STEPS}",
    "train={prompts_per_step:4,mini_batch:2,group_size:8,max_response_tokens:16,save_every:99}",
    "loss.aggregation=token_mean",
    "eval.samples=16",
    *(["optim.lr=0.003"] if HAS_GPU else IN_FLOAT32),
)
SMALL_MICRO_BATCHES = "backend.micro_batch_tokens=160"
"""Only for the steps whose gradients are compared, as it makes an update several times slower."""
PORTS = """
import json, httpx, psutil

def status(method, port, path):
    try:
        return httpx.request(method, f"http://127.0.0.1:{port}{path}", json={"prompt": "1"}, timeout=2).status_code
    except httpx.HTTPError:
        return None

queue_pids = {socket.pid for socket in psutil.net_connections("unix") if "/queue-" in socket.laddr}
found = []
for socket in psutil.net_connections("tcp"):
    if socket.status == "LISTEN":
        owner, port = psutil.Process(socket.pid), socket.laddr.port
        asked = {"/metrics": "GET"} | dict.fromkeys(["/invocations", "/tokenize", "/v1/completions"], "POST")
        answers = {path: status(how, port, path) for path, how in asked.items()} if "vLLMHttp" in owner.name() else {}
        parents = [parent.pid for parent in owner.parents()]
        found.append({"pid": owner.pid, "parents": parents, "ip": socket.laddr.ip, "answers": answers})
print(json.dumps([found, sorted(queue_pids)]))
"""


def shared_memory_of(processes):
    return {Path(area.path) for process in processes for area in process.memory_maps() if "/psm_" in area.path}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its output layer is its own, as in the papers' 7B models, so FSDP shards that apart."""
    require_verl()
    require_namespace()
    return save_small_model(tmp_path_factory.mktemp("model"), tie_word_embeddings=False, **MODEL_SIZES)


@pytest.fixture(scope="module")
def story(tmp_path_factory, model):
    """First with one replica on all of its GPUs, then with one on each."""
    with workspace_in(tmp_path_factory.mktemp("vllm"), model) as workspace:
        notes, pause = workspace.path / "notes", workspace.path / "wait-at-4"  # In the third step.
        prefix = on_this_device(notes)
        # transformers reads a temperature without `do_sample`, and refuses to write it.
        set_up_episodes(workspace, model, temperature=0.6)
        pause.touch()
        launch = workspace.start(*SETTINGS, SMALL_MICRO_BATCHES, f"backend.tensor_parallel={RANKS}", prefix=prefix)
        wait_until(lambda: workspace.reward_calls() == 4 or launch.poll() is not None, seconds=900)
        (run,) = workspace.runs()
        assert launch.poll() is None, launch.stdout.read() + run.log_file.read_text()

        inside = ["nsenter", f"--target={launch.pid}", "--net", "--user", "--preserve-credentials"]
        ports, queue_pids = json.loads(subprocess.check_output([*inside, sys.executable, "-c", PORTS]))
        processes = [psutil.Process(launch.pid), *psutil.Process(launch.pid).children(recursive=True)]
        shared_memory = shared_memory_of(processes)
        for process in processes:  # As Slurm signals a job.
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGTERM)
        wait_until(lambda: "stopping at the next point" in run.log_file.read_text())
        pause.unlink()
        launch.communicate(timeout=300)
        stopped = launch.returncode, run.status(), run.checkpoints.steps()

        status, output = workspace.launch(*SETTINGS, prefix=prefix)
        assert status == 0, output + run.log_file.read_text()
        yield SimpleNamespace(**locals(), config=workspace.plan(*SETTINGS).config)


def test_sigterm_to_every_process_saves_the_step_and_the_run_resumes(story):
    assert story.stopped == (130, "interrupted", [3])
    assert load_metrics(story.run.path)["step"].tolist() == list(range(1, STEPS + 1))
    assert story.workspace.reward_calls() == STEPS + 2


def test_the_model_learns(story):
    held_out = load_evaluations(story.run.path).groupby("step")["reward/lower_case"].mean()
    assert held_out[STEPS] > held_out[0] + 0.3


def test_vllm_has_the_newest_weights(story):
    assert load_metrics(story.run.path)["verl/training/rollout_probs_diff_max"].max() < (0.1 if HAS_GPU else 1e-3)


def test_a_later_turn_may_start_beyond_verls_prompt_length_and_ends_only_at_our_cap(story):
    samples = load_samples(story.run.path)
    later = samples[~samples["sampled"].map(all)]
    assert set(later["step"]) >= {1, 2, 3}
    rollout = OmegaConf.load(story.run.path / "verl.yaml").actor_rollout_ref.rollout
    first_prompt = (later["prompt"] + later["observation"]).str.len()
    assert (first_prompt + later["sampled"].map(np.argmin) > rollout.prompt_length).any()
    assert {len(ids) for ids in later["response_ids"] if ids[-1] not in END_IDS} == {rollout.response_length}


@only_on_cpu
def test_later_turns_hit_the_prefix_cache_of_their_replica(story):
    workers = list(story.notes.glob("vllm-*"))
    assert len(workers) == 2 * RANKS
    for file in workers:
        assert_later_turns_hit_the_prefix_cache(noted(story.notes, file.name))


@only_on_cpu
def test_rollouts_without_advantage_are_skipped_and_the_gradient_is_the_same(story, model):
    assert load_metrics(story.run.path)["verl/share/skipped_tokens"][:3].min() > 0.1
    assert_the_loss_saw_our_advantages(story.notes, story.run, story.config)
    assert_the_local_backend_takes_the_same_steps(story.run, story.config, model, steps=3)


@only_on_cpu
def test_the_final_save_writes_only_the_model(story):
    trial, stopped, final = noted(story.notes, "saved-0.jsonl")
    assert any(name.startswith("optim") for name in stopped)
    assert trial == final == ["fsdp_config.json", "huggingface"]


def test_no_port_serves_the_policy(story):
    (server,) = [port["answers"] for port in story.ports if port["answers"].get("/metrics") == 200]
    assert server == {"/metrics": 200, "/invocations": 404, "/tokenize": 404, "/v1/completions": 404}


@only_on_cpu
def test_only_the_rendezvous_of_vllms_ranks_listens_beyond_loopback(story):
    (server,) = {port["pid"] for port in story.ports if port["answers"]}
    (open_port,) = [port for port in story.ports if not port["ip"].endswith("127.0.0.1")]
    assert server in open_port["parents"]


@only_on_cpu
def test_the_queue_has_no_port(story):
    owners = [port["pid"] for port in story.ports]
    # Its controller and its storage unit each have only the port that Ray gives every worker.
    assert [owners.count(pid) for pid in story.queue_pids] == [1, 1]


def test_nothing_is_left_behind(story):
    assert story.shared_memory or RANKS == 1  # One rank has no workers to share it with.
    wait_until(lambda: not left_running(story.notes) and not any(file.exists() for file in story.shared_memory))


def test_an_engine_that_fails_to_start_ends_the_run_with_its_own_error(workspace, model):
    """With workers of its own, which it has to end."""
    notes, workers = (
        workspace.path / "notes",
        "verl.actor_rollout_ref.rollout.engine_kwargs.vllm.distributed_executor_backend=mp",
    )
    prefix = [*LOOPBACK_ONLY, *on_cpu(notes), *with_vllm()]
    status, output = workspace.launch("backend=verl", "backend.rollout_memory=0.00001", workers, prefix=prefix)
    (run,) = workspace.runs()
    assert (status, run.status()) == (1, "failed")
    for text in (output, run.error_file.read_text()):
        assert "vLLM failed to start: ValueError:" in text
        assert "KV cache" in text and "backend.rollout_memory=1e-05" in text
    wait_until(lambda: not left_running(notes))
