"""What samrpo's own code adds to a verl step: python benchmarks/verl_overhead.py

It trains SmolLM2 with verl on the CPU, as the tests do, then times the same code alone on a batch of the paper's size.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from samrpo.advantages.running import RunningEstimator
from samrpo.analysis import load_metrics
from samrpo.backends.chat import ChatFormat
from samrpo.backends.verl.batch import as_fields
from samrpo.config import Config
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.pretrained import ModelSource
from samrpo.records import Problem, Rollout
from samrpo.training.rollouts import ScoredBatch, sample_dynamically, step_advantages

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from verl_support import LOOPBACK_ONLY, on_cpu

TARGET = 0.02
OVERRIDES = [
    "experiment=smollm",
    "backend=verl",
    "backend.micro_batch_tokens=1024",
    "train={steps:3,prompts_per_step:2}",
    "data.eval=[]",
    # bfloat16 is slow on a CPU, which would flatter the ratio.
    "verl.actor_rollout_ref.actor.fsdp_config.mixed_precision={param_dtype:fp32}",
]


def share_of_a_step() -> float:
    """Return samrpo's fraction of a step: all but sampling and verl's stages, plus verl's advantage stage."""
    with tempfile.TemporaryDirectory() as folder:
        run = [sys.executable, "-m", "samrpo.experiments.run", *OVERRIDES, f"results_dir={folder}"]
        subprocess.run([*LOOPBACK_ONLY, *on_cpu(Path(folder, "notes")), "HF_HUB_OFFLINE=1", *run], check=True)
        means = load_metrics(folder).mean(numeric_only=True)
    sampling, learning, advantages = (means[f"verl/timing_s/{stage}"] for stage in ("sample", "learn", "adv"))
    ours = means["time/step"] - sampling - learning + advantages
    print(f"SmolLM2, 16 rollouts: {ours:.2f} s of a {means['time/step']:.1f} s step")
    return float(ours / means["time/step"])


def seconds_at_the_papers_size(config: Config, chat: ChatFormat, tokens: int) -> float:
    """Time the way from token ids to verl's tensors, without the graders themselves."""
    problems = [Problem(f"Problem {number}. " * 30) for number in range(256)]
    ids = random.Random(0).choices(range(100, len(chat.tokenizer)), k=tokens)
    rewards = np.random.default_rng(0).integers(2, size=(2048, len(config.objectives))).astype(float)
    started = time.perf_counter()
    rollouts = [Rollout(prompt, ids, [-1.0] * tokens) for prompt in map(chat.encode, problems) for _ in range(8)]
    responses = [response for problem in problems for response in chat.decode(problem, [ids] * 8)]
    sampled = sample_dynamically(lambda _: ScoredBatch(responses, rollouts, rewards), 1, config.objectives, 8)
    advantages = step_advantages(config, 1, RunningEstimator(config.method.chosen), sampled)
    as_fields(rollouts, advantages.result.advantages.tolist(), list(map(str, range(2048))))
    return time.perf_counter() - started


def main() -> int:
    (config,) = compose_sweep(OVERRIDES)
    model, _ = ModelSource(config.model.path).pin()
    model.as_folder()  # The run itself has no network.
    share = share_of_a_step()
    print(f"Share of a step: {share:.1%} (target: at most {TARGET:.0%})")
    for tokens in (1024, 4096):
        seconds = seconds_at_the_papers_size(config, ChatFormat.load(model, config), tokens)
        print(f"2,048 rollouts of {tokens} tokens: {seconds:.1f} s, which is 2% of a {seconds / TARGET:.0f} s step")
    return int(share > TARGET)


if __name__ == "__main__":
    sys.exit(main())
