"""A step on a CPU, beside TRL's: python benchmarks/step_time.py [short] [long]

Both trainers get the same model, threads, prompts, sampling, loss and reward, each in a process of its own.
TRL needs over 20 GB on long prompts, so run nothing beside it. The exit status is 1 if a target is missed.
"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import threading
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psutil

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = 2
GROUP = 8
RESPONSE_TOKENS = 32
LR = 1e-6
PLACES = ("a lighthouse", "a glacier", "a night market", "an orchard")
MOST_GB = 5

Chat = list[dict[str, str]]
AnyCase = TypeVar("AnyCase")


@dataclass(frozen=True)
class Case:
    prompt_tokens: int
    steps: int
    target: float
    """The least that our speed should be, as a multiple of TRL's."""


CASES = {"short": Case(prompt_tokens=55, steps=5, target=2.5), "long": Case(prompt_tokens=500, steps=3, target=6)}


def luck(completions: list[Any], **_: Any) -> list[float]:
    """Return arbitrary rewards that vary in every group, so that no rollout can be skipped."""
    return [random.random() for _ in completions]


def chats(tokens: int) -> list[Chat]:
    """Return requests for long answers, each `tokens` long once in the chat template."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    rng = random.Random(0)
    found = []
    for place in PLACES:
        chat = [{"role": "user", "content": f"Write a long story about {place}. Use these words:"}]
        while len(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]) < tokens:
            chat[0]["content"] += rng.choice([" rain", " stone", " light", " bread", " river", " door"])
        found.append(chat)
    return found


def with_samrpo(case: Case, folder: Path) -> list[float]:
    """Return the seconds of each step of a real `samrpo run`."""
    settings = [f"train={{steps:{case.steps},prompts_per_step:{PROMPTS},max_response_tokens:{RESPONSE_TOKENS}}}"]
    metrics = run_samrpo(MODEL, "step_time.luck", chats(case.prompt_tokens), folder, settings)
    return metrics["time/step"].tolist()


def with_trl(case: Case, folder: Path) -> list[float]:
    """Return the seconds of each step of TRL's GRPOTrainer."""
    settings = {
        "max_steps": case.steps,
        "per_device_train_batch_size": PROMPTS * GROUP,
        "max_completion_length": RESPONSE_TOKENS,
    }
    return time_steps(trl_trainer(MODEL, luck, chats(case.prompt_tokens), folder, settings))


def run_samrpo(model: str, reward: str, prompts: list[Chat], folder: Path, settings: list[str]) -> Any:
    """Launch a run whose only objective is this reward, and return its metrics."""
    from samrpo.analysis import load_metrics
    from samrpo.experiments.cli import main

    lines = [json.dumps({"prompt": chat}) + "\n" for chat in prompts]
    (folder / "train.jsonl").write_text("".join(lines))
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # For the run to import the reward.
    shared = [
        f"model.path={model}",
        "method=grpo",
        f"train.group_size={GROUP}",
        f"optim.lr={LR}",
        f"data.train={folder}/train.jsonl",
        "data.eval=[]",
        f"results_dir={folder}",
        *(f"~task.objectives.{name}" for name in ("correctness", "length", "format")),
        f"+task.objectives.luck.reward={reward}",
    ]
    status = main(["run", *shared, *settings])
    assert status == 0

    metrics = load_metrics(folder)
    assert not metrics["share/groups_without_signal"].any()
    return metrics


def trl_trainer(
    model: str, reward: Callable[..., Any], prompts: list[Chat], folder: Path, settings: dict[str, Any], **more: Any
) -> Any:
    """Return a GRPOTrainer that is set up as `run_samrpo` sets up a run."""
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    config = GRPOConfig(
        output_dir=str(folder),
        num_generations=GROUP,
        learning_rate=LR,
        loss_type="grpo",
        gradient_checkpointing=False,
        bf16=False,
        use_cpu=True,
        model_init_kwargs={"dtype": "float32"},
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        **settings,
    )
    return GRPOTrainer(model, reward, config, Dataset.from_dict({"prompt": prompts}), **more)


def time_steps(trainer: Any) -> list[float]:
    """Train with TRL, and return the seconds of each step."""
    from transformers import TrainerCallback

    seconds: list[float] = []

    class Clock(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            self.started = time.perf_counter()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            seconds.append(time.perf_counter() - self.started)

    trainer.add_callback(Clock())
    trainer.train()
    return seconds


def measure(train: Callable[[AnyCase, Path], list[float]], case: AnyCase) -> tuple[list[float], float]:
    """Return the seconds of each step, and the peak GB of this process or of any that it started."""
    done = threading.Event()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as pool:
        childrens_peak = pool.submit(watch_children, done)
        try:
            seconds = train(case, Path(folder))
        finally:
            done.set()
    own_peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, max(own_peak, childrens_peak.result()) / 1e9


def watch_children(done: threading.Event) -> int:
    """Return the most bytes that any descendant held. `getrusage` would miss a run, whose parent outlives it."""
    peak = 0
    while not done.wait(0.25):
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, child.memory_info().rss)
    return peak


def needed_flops(case: Case) -> int:
    """Return the FLOPs that a step's linear layers cannot avoid."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    body = sum(layer.weight.numel() for layer in model.base_model.modules() if isinstance(layer, torch.nn.Linear))
    sampled = PROMPTS * GROUP * RESPONSE_TOKENS
    read = PROMPTS * case.prompt_tokens + sampled - PROMPTS * GROUP
    # Two operations a weight and token to sample, two more in the forward pass, and four in the backward pass.
    return 8 * (body * read + model.lm_head.weight.numel() * sampled)


def matrix_multiply_rate() -> float:
    """Return this machine's best FLOP/s on large matrices."""
    import torch

    from samrpo.backends.local.onednn import OneDnnLinear

    width = 2048
    rows = torch.randn(width, width)
    seconds = []
    with torch.no_grad():
        for kind in (torch.nn.Linear, OneDnnLinear):
            layer = kind(width, width, bias=False)
            seconds += timeit.repeat(partial(layer, rows), number=1, repeat=10)
    return 2 * width**3 / min(seconds)


def in_a_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_steps(label: str, seconds: list[float], peak_gb: float) -> None:
    steps = ", ".join(f"{value:.1f}" for value in seconds)
    print(f"{label}: steps of {steps} s; {peak_gb:.1f} GB", flush=True)


def compare(case: Case) -> bool:
    """Print the case's figures, and return whether they meet its targets."""
    trl_seconds, trl_gb = in_a_process(measure, with_trl, case)
    our_seconds, our_gb = in_a_process(measure, with_samrpo, case)
    needed = in_a_process(needed_flops, case)
    rate = in_a_process(matrix_multiply_rate)

    print_steps(f"{case.prompt_tokens}-token prompts, TRL", trl_seconds, trl_gb)
    print_steps(f"{case.prompt_tokens}-token prompts, samrpo", our_seconds, our_gb)
    speedup = min(trl_seconds) / min(our_seconds)
    print(f"  fastest step against fastest step: {speedup:.1f} times TRL's speed (target: {case.target})")
    print(f"  memory: {our_gb:.1f} GB (target: at most {MOST_GB})")
    print(f"  {needed / min(our_seconds) / rate:.0%} of the matrix-multiply rate, {rate / 1e9:.0f} GFLOP/s", flush=True)
    return speedup >= case.target and our_gb <= MOST_GB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="short | long", default=list(CASES))
    names = parser.parse_args().names
    if any(name not in CASES for name in names):
        parser.error("choose from short and long")

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    print(f"{MODEL}, {PROMPTS} prompts x {GROUP} rollouts of up to {RESPONSE_TOKENS} tokens", flush=True)
    status = 0
    for name in names:
        if not compare(CASES[name]):
            print("  MISSED")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
