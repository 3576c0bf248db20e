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
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = 2
GROUP = 8
RESPONSE_TOKENS = 32
LR = 1e-6
PLACES = ("a lighthouse", "a glacier", "a night market", "an orchard")
MOST_GB = 5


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


def chats(tokens: int) -> list[list[dict[str, str]]]:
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
    from samrpo.analysis import load_metrics
    from samrpo.experiments.cli import main

    lines = [json.dumps({"prompt": chat}) + "\n" for chat in chats(case.prompt_tokens)]
    (folder / "train.jsonl").write_text("".join(lines))
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # For the run to import `luck`.
    sizes = f"steps:{case.steps},prompts_per_step:{PROMPTS},group_size:{GROUP},max_response_tokens:{RESPONSE_TOKENS}"
    settings = [
        f"model.path={MODEL}",
        "method=grpo",
        f"train={{{sizes}}}",
        f"optim.lr={LR}",
        f"data.train={folder}/train.jsonl",
        "data.eval=[]",
        f"results_dir={folder}",
        *(f"~task.objectives.{name}" for name in ("correctness", "length", "format")),
        "+task.objectives.luck.reward=step_time.luck",
    ]
    status = main(["run", *settings])
    assert status == 0

    metrics = load_metrics(folder)
    assert not metrics["share/groups_without_signal"].any()
    return metrics["time/step"].tolist()


def with_trl(case: Case, folder: Path) -> list[float]:
    """Return the seconds of each step of TRL's GRPOTrainer."""
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    seconds: list[float] = []

    class Clock(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            self.started = time.perf_counter()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            seconds.append(time.perf_counter() - self.started)

    settings = GRPOConfig(
        output_dir=str(folder),
        max_steps=case.steps,
        per_device_train_batch_size=PROMPTS * GROUP,
        num_generations=GROUP,
        max_completion_length=RESPONSE_TOKENS,
        learning_rate=LR,
        loss_type="grpo",
        gradient_checkpointing=False,
        bf16=False,
        use_cpu=True,
        model_init_kwargs={"dtype": "float32"},
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    data = Dataset.from_dict({"prompt": chats(case.prompt_tokens)})
    trainer = GRPOTrainer(MODEL, luck, settings, data, callbacks=[Clock()])
    trainer.train()
    return seconds


def measure(train: Callable[[Case, Path], list[float]], case: Case) -> tuple[list[float], float]:
    """Return the seconds of each step, and the peak GB of this process or of any that it started."""
    with tempfile.TemporaryDirectory() as folder:
        seconds = train(case, Path(folder))
    peak_kib = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return seconds, 1024 * peak_kib / 1e9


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


def compare(case: Case) -> bool:
    """Print the case's figures, and return whether they meet its targets."""
    trl_seconds, trl_gb = in_a_process(measure, with_trl, case)
    our_seconds, our_gb = in_a_process(measure, with_samrpo, case)
    needed = in_a_process(needed_flops, case)
    rate = in_a_process(matrix_multiply_rate)

    for name, seconds, peak_gb in (("TRL", trl_seconds, trl_gb), ("samrpo", our_seconds, our_gb)):
        steps = ", ".join(f"{value:.1f}" for value in seconds)
        print(f"{case.prompt_tokens}-token prompts, {name}: steps of {steps} s; {peak_gb:.1f} GB")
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
