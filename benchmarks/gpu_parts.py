"""The measurements of benchmarks/gpu.py, each in a process of its own: gpu_parts.py PART FOLDER SIZE

Each writes FOLDER/figures.json. Times are sums over the steps after the first, which compiles and warms up.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from gpu_workload import GRADER_SECONDS, GROUP, LR, SIZES, STEPS, Size, build, luck

CARD_BYTES = 79 * 2**30
"""What an 80 GB card has to give."""
VLLM_SHARE = 0.3
"""For TRL and verl, which do not work out what training leaves."""
HAS_GPU = torch.cuda.is_available()


def wait_for_gpu() -> None:
    if HAS_GPU and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds that the work takes, and its result."""
    started = time.perf_counter()
    result = work()
    wait_for_gpu()
    return time.perf_counter() - started, result


def card(folder: Path, size: Size) -> dict[str, float]:
    """Build the workload, and find the best rate of multiplying large matrices."""
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) if HAS_GPU else torch.randn(256, 256)
    products = 10

    def multiply() -> None:
        for _ in range(products):
            torch.matmul(matrix, matrix)

    seconds = min(timed(multiply)[0] for _ in range(5))
    flops = products * 2 * len(matrix) ** 3
    return {"flops": flops / seconds} | build(folder, size)


def train(folder: Path, size: Size, *overrides: str) -> dict[str, Any]:
    """Train an ordinary run, and return the times that it logs."""
    from samrpo.experiments.launch.plan import plan_run
    from samrpo.experiments.launch.worker import execute
    from samrpo.experiments.settings.compose import compose_sweep
    from samrpo.runs.process import StopRequest

    sizes = f"steps:{STEPS},prompts_per_step:{size.prompts},group_size:{GROUP},max_response_tokens:{size.cap}"
    settings = [
        f"model.path={folder}/model",
        f"data.train={folder}/train.jsonl",
        "data.eval=[]",
        f"train={{{sizes}}}",
        "task=custom",
        "+task.objectives.luck.reward=gpu_workload.luck",
        "method=grpo",
        f"optim.lr={LR}",
    ]
    with tempfile.TemporaryDirectory(dir=folder) as results:  # The final model takes 4 bytes a parameter.
        (config,) = compose_sweep([*settings, f"results_dir={results}", *overrides])
        plan = plan_run(config)
        with plan.folder.lock.try_acquire():
            plan.queue()
            if not execute(plan.folder, StopRequest()):
                sys.exit(plan.folder.explain())
        steps = plan.folder.metrics.read()[1:]
        warnings = plan.folder.record().get("warnings", [])

    seconds = {stage: sum(step[f"time/{stage}"] for step in steps) for stage in ("step", "sample", "update")}
    tokens = size.prompts * GROUP * sum(step["tokens/mean"] for step in steps)
    return seconds | {"tokens": tokens, "warnings": warnings}


def local(folder: Path, size: Size) -> dict[str, Any]:
    """Time the local backend, with no more memory than an 80 GB card has."""
    spare = 0
    if HAS_GPU:
        _, total = torch.cuda.mem_get_info()
        spare = max(0, total - CARD_BYTES)
    taken = torch.empty(spare, dtype=torch.uint8, device="cuda" if HAS_GPU else "cpu")
    return train(folder, size, "backend.sampler=vllm") | {"bytes_withheld": len(taken)}


def verl(folder: Path, size: Size) -> dict[str, Any]:
    return train(folder, size, "backend=verl", f"backend.rollout_memory={VLLM_SHARE}")


def overlap(folder: Path, size: Size) -> dict[str, float]:
    """Time steps with no grader, then with one as slow as sampling, run after sampling and during it."""

    def seconds_before_update(reward: str) -> float:
        # In one batch, as on a GPU. Several would end at different times, and overlap more easily.
        sampler = "backend.sampler=builtin", "backend.sample_batch_tokens=1000000"
        figures = train(folder, size, *sampler, f"task.objectives.luck.reward=gpu_workload.{reward}")
        return figures["step"] - figures["update"]

    build(folder, size)
    alone = seconds_before_update("luck")
    timed_responses = (STEPS - 1) * size.prompts * GROUP
    os.environ[GRADER_SECONDS] = str(alone / timed_responses)
    return {
        "grading": alone,
        "after": seconds_before_update("slow"),
        "during": seconds_before_update("slow_per_response"),
    }


def chats(folder: Path) -> list[Any]:
    return [json.loads(line)["prompt"] for line in (folder / "train.jsonl").read_text().splitlines()]


def bare_vllm(folder: Path, size: Size) -> dict[str, float]:
    from vllm import LLM, SamplingParams

    engine = LLM(str(folder / "model"), max_model_len=size.context, gpu_memory_utilization=0.8)
    settings = SamplingParams(n=GROUP, max_tokens=size.cap, detokenize=False)
    seconds = []
    tokens = []
    for step in range(STEPS):
        prompts = chats(folder)[step::STEPS]
        took, outputs = timed(partial(engine.chat, prompts, settings, use_tqdm=False))
        seconds.append(took)
        tokens.append(sum(len(response.token_ids) for output in outputs for response in output.outputs))
    return {"sample": sum(seconds[1:]), "tokens": sum(tokens[1:])}


def trl(folder: Path, size: Size) -> dict[str, float]:
    """Time TRL with vLLM colocated and asleep in updates, and float32 weights under bfloat16, as ours are."""
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    ends: list[float] = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            wait_for_gpu()
            ends.append(time.perf_counter())

    settings = GRPOConfig(
        output_dir=str(folder / "trl"),
        max_steps=STEPS,
        per_device_train_batch_size=GROUP,
        gradient_accumulation_steps=size.prompts,
        num_generations=GROUP,
        max_completion_length=size.cap,
        learning_rate=LR,
        loss_type="grpo",
        bf16=HAS_GPU,
        use_cpu=not HAS_GPU,
        model_init_kwargs={"dtype": "float32"},
        use_vllm=True,
        vllm_mode="colocate",
        vllm_enable_sleep_mode=True,
        vllm_gpu_memory_utilization=VLLM_SHARE,
        vllm_max_model_length=size.context,
        vllm_importance_sampling_correction=False,  # It costs a forward pass that ours does not make.
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = GRPOTrainer(str(folder / "model"), luck, settings, Dataset.from_dict({"prompt": chats(folder)}))
    trainer.add_callback(Clock())
    trainer.train()
    lengths = [line["completions/mean_length"] for line in trainer.state.log_history[1:STEPS]]
    return {"step": ends[-1] - ends[0], "tokens": size.prompts * GROUP * sum(lengths)}


if __name__ == "__main__":
    part, folder, size = sys.argv[1:]
    parts = {function.__name__: function for function in (card, local, bare_vllm, trl, verl, overlap)}
    figures = parts[part](Path(folder), SIZES[size])
    Path(folder, "figures.json").write_text(json.dumps(figures))
