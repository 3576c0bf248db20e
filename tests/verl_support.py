"""Running verl's real trainer without a GPU, in a network namespace that has only loopback."""

import json
import os
import subprocess
import sys
from importlib import util
from itertools import groupby
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from needs import require
from support import ROOT

from samrpo import compute_advantages
from samrpo.analysis import load_samples
from samrpo.backends.chat import ChatFormat
from samrpo.backends.local.policy import Policy
from samrpo.backends.local.update import Learner
from samrpo.pretrained import ModelSource
from samrpo.records import Problem, Rollout

# Ray takes 127.0.0.1 to mean the address of the default route, so loopback gets a second one.
LOOPBACK_UP = "ip link set lo up && ip address add 127.0.0.2/8 dev lo"
LOOPBACK_ONLY = ["unshare", "--net", "--map-root-user", "sh", "-c", f'{LOOPBACK_UP} && exec "$@"', "-"]
IMPORT_PATH = f"{ROOT / 'tests'}{os.pathsep}{ROOT / 'tests/quick_start'}"
HAS_GPU = torch.cuda.is_available()
RANKS = min(2, torch.cuda.device_count()) if HAS_GPU else 2
WIDE_HEADS = {"hidden_size": 256, "num_attention_heads": 4, "initializer_range": 0.05}
"""For `save_small_model`, whose own heads are too narrow for a GPU's attention kernels."""
MODEL_SIZES = WIDE_HEADS if HAS_GPU else {}
only_on_cpu = pytest.mark.skipif(HAS_GPU, reason="needs float32, two ranks, or the notes that they take on a CPU")
FLOAT32 = "fsdp_config.mixed_precision={param_dtype:fp32}"
OVERRIDES = (
    "backend=verl",
    "+task.objectives.lower_case.reward=my_rewards.lower_case",
    "task.objectives.letters.weight=0.2",
    "log={samples_every:1,sample_groups:99}",
)
GAME = """
class Game:
    def reset(self, answer, **_):
        return f" IS YOUR ANSWER REALLY {answer}?"

    def on_reply(self, text):
        return [None, "?", "NO", "NO!"][len(text) % 4]
"""
"""With its text, a prompt fills one block of vLLM's prefix cache, and most first turns fill a second."""
EPISODES = "task.environment=game.Game", "task.max_turns=3", "task.instruction=null", "data.max_prompt_tokens=33"
END_IDS = [1, *range(200, 230)]
"""So many that a random model soon ends its turn."""


def set_up_episodes(workspace, model, **generation):
    """Write what `EPISODES` needs: the environment, and the model's end tokens."""
    (workspace.path / "game.py").write_text(GAME)
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": END_IDS, **generation}))


def require_verl():
    require(util.find_spec("verl"), "verl is not installed: make install EXTRAS=dev,verl")


def require_namespace():
    works = subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode == 0
    require(works, "Ray is only started in a network namespace, which needs unshare and ip")


def on_cpu(folder):
    """Return a command prefix that runs verl on the CPU. `folder` holds the ranks' rendezvous and their notes."""
    folder.mkdir(exist_ok=True)
    variables = {
        "VERL_PLATFORM": "cpu",
        "VERL_USE_EXTERNAL_MODULES": "verl_on_cpu",
        "VERL_ON_CPU_FOLDER": folder,
        "PYTHONPATH": IMPORT_PATH,
        "RAY_worker_register_timeout_seconds": 600,  # The first worker imports the libraries before it registers.
        "SAMRPO_RAY_INTERFACE": "lo",
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCHDYNAMO_DISABLE": 1,
    }
    return ["env", *(f"{name}={value}" for name, value in variables.items())]


def with_vllm():
    """Return a command prefix that runs the real vLLM on the CPU. It goes after that of `on_cpu`."""
    apart = Path(sys.prefix, "vllm")
    require(apart.is_dir() or util.find_spec("vllm"), "vLLM is not installed: make vllm EXTRAS=dev,verl")
    path = f"{IMPORT_PATH}{os.pathsep}{apart}"
    return ["env", f"PYTHONPATH={path}", "VLLM_PLUGINS=vllm_on_cpu", "TORCHDYNAMO_DISABLE=1"]


def on_this_device(folder, needs_vllm=True):
    """Return a command prefix for a story that runs on the GPU if there is one, and otherwise on the CPU."""
    require_namespace()
    if HAS_GPU:
        return [*LOOPBACK_ONLY, "env", f"VERL_ON_CPU_FOLDER={folder}"]  # For `left_running`.
    return [*LOOPBACK_ONLY, *on_cpu(folder), *(with_vllm() if needs_vllm else ())]


def left_running(folder):
    """Return the command lines of live processes that were started with `on_cpu(folder)`."""
    processes = psutil.process_iter(["environ", "cmdline"])
    return [p.info["cmdline"] for p in processes if (p.info["environ"] or {}).get("VERL_ON_CPU_FOLDER") == str(folder)]


def noted(folder, pattern):
    """Return the rows that the ranks wrote to files matching `pattern`, one rank after another."""
    return [json.loads(line) for file in sorted(folder.glob(pattern)) for line in file.read_text().splitlines()]


def assert_the_loss_saw_our_advantages(folder, run, config):
    """Check each token's advantage in some rank's loss against an uninterrupted estimator on the whole batch."""
    seen, state = {}, None
    for uid, ids, advantages in noted(folder, "loss-*"):
        seen.setdefault(uid.removesuffix("_0_0"), []).append((ids, advantages))
    samples = load_samples(run.path)
    assert len(seen) == len(samples) == config.train.steps * config.train.prompts_per_step * config.train.group_size
    for step, batch in samples.groupby("step"):
        rewards = batch[[f"reward/{objective.name}" for objective in config.objectives]].to_numpy()
        method = config.method.chosen, config.method.convention, batch["tokens"], state
        expected = compute_advantages(rewards, batch["group"], config.objectives, *method, **config.method_options)
        state = expected.state
        assert expected.advantages.any()
        for row, (sample, advantage) in enumerate(zip(batch.to_dict("records"), expected.advantages, strict=True)):
            read = slice(None if advantage or config.loss.kl else 1)  # A skipped rollout is cut short.
            by_token = [float(np.float32(advantage)) * is_sampled for is_sampled in sampled_in(sample)]
            assert (list(sample["response_ids"][read]), by_token[read]) in seen[f"{step}-{row}"]


def sampled_in(sample):
    return list(map(bool, sample.get("sampled", [True] * len(sample["response_ids"]))))


def stored_rollout(chat, sample):
    sampled = sampled_in(sample)
    stretches = [list(places) for is_own, places in groupby(range(len(sampled)), sampled.__getitem__) if not is_own]
    prompt = chat.prompt(Problem(sample["prompt"]), sample.get("observation", ""))
    unsampled = tuple(range(places[0], places[-1] + 1) for places in stretches)
    return Rollout(prompt.ids, sample["response_ids"].tolist(), unsampled=unsampled)


def logged_batches(run, config, model):
    """Yield each step's rollouts, their advantages, and its metrics."""
    chat = ChatFormat.load(ModelSource(str(model)), config)
    for (_, batch), metrics in zip(load_samples(run.path).groupby("step"), run.metrics.read(), strict=True):
        rollouts = [stored_rollout(chat, sample) for sample in batch.to_dict("records")]
        yield rollouts, batch["advantage"].tolist(), metrics


def assert_later_turns_hit_the_prefix_cache(events):
    """Check that vLLM kept every whole block of the turn before. `events` are one worker's notes."""
    hits = 0
    earlier = set()
    for event, *request in events:
        if event == "sleep":
            earlier.clear()
        if event == "request":
            prompt, cached, block_size = request
            assert earlier or not cached, "A prefix outlived the weights that computed it."
            known = max((length for length in range(len(prompt)) if tuple(prompt[:length]) in earlier), default=0)
            assert cached >= known // block_size * block_size
            hits += cached > known > 0  # It reaches into what was sampled.
            earlier.add(tuple(prompt))
    assert hits


def assert_the_local_backend_takes_the_same_steps(run, config, model, steps):
    learner = Learner(Policy.load(ModelSource(str(model)), torch.device("cpu")), None, config)
    for rollouts, advantages, logged in list(logged_batches(run, config, model))[:steps]:
        metrics = learner.update(rollouts, advantages)
        for name in ("loss", "grad_norm"):
            assert logged[name] == pytest.approx(metrics[name], rel=1e-3, abs=1e-5)
