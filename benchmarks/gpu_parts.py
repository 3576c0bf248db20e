"""The measurements of benchmarks/gpu.py, each in a process of its own: gpu_parts.py PART FOLDER SIZE [KEY=VALUE ...]

Each writes FOLDER/figures.json. Times are sums over the steps after the first, which compiles and warms up.
"""

import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from gpu_workload import GROUP, LR, PROMPTS, SIZES, STEPS, Size, build, luck

CARD_BYTES = 79 * 2**30
"""What an 80 GB card has to give."""
VLLM_SHARE = 0.3
"""For TRL and verl, which do not work out what training leaves."""
HAS_GPU = torch.cuda.is_available()


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started, result = time.perf_counter(), work()
    if HAS_GPU and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def card(folder: Path, size: Size) -> dict[str, float]:
    """Build the workload, and find the best rate of multiplying large matrices."""
    side, kind = (8192, {"device": "cuda", "dtype": torch.bfloat16}) if HAS_GPU else (1024, {})
    matrix = torch.randn(side, side, **kind)
    seconds = min(timed(lambda: [matrix @ matrix for _ in range(10)])[0] for _ in range(5))
    return {"flops": 10 * 2 * side**3 / seconds} | build(folder, size)


def ours(folder: Path, size: Size, *overrides: str) -> dict[str, Any]:
    """Time the engine's sampling and updates in a real run, without the check before step 1 or the final save."""
    from samrpo.experiments.launch.plan import plan_run
    from samrpo.experiments.launch.worker import execute
    from samrpo.experiments.settings.compose import compose_sweep
    from samrpo.runs.process import StopRequest
    from samrpo.training import trainer

    open_engine, seconds = trainer.open_engine, defaultdict(list)

    def clocked(name: str, method: Callable[..., Any], *arguments: Any) -> Any:
        took, result = timed(partial(method, *arguments))
        seconds[name].append(took)
        return result

    @contextmanager
    def open_with_clock(start: Any) -> Iterator[Any]:
        with open_engine(start) as engine:
            engine.sample, engine.update = (partial(clocked, n, getattr(engine, n)) for n in ("sample", "update"))
            engine.save = lambda *_: None
            yield engine

    trainer.open_engine, trainer.check_engine = open_with_clock, lambda *_: None
    sizes = f"steps:{STEPS},prompts_per_step:{PROMPTS},group_size:{GROUP},max_response_tokens:{size.cap}"
    settings = [f"model.path={folder}/model", f"data.train={folder}/train.jsonl", "data.eval=[]", f"train={{{sizes}}}"]
    settings += [f"~task.objectives.{name}" for name in ("correctness", "length", "format")]
    settings += ["+task.objectives.luck.reward=gpu_workload.luck", "method=grpo", f"optim.lr={LR}"]
    plan = plan_run(*compose_sweep([*settings, f"results_dir={folder}/{os.getpid()}", *overrides]))
    with plan.folder.lock.try_acquire():
        plan.queue()
        assert execute(plan.folder, StopRequest()), plan.folder.explain()
    steps = plan.folder.metrics.read()[1:]
    return {
        "step": sum(step["time/step"] for step in steps),
        "tokens": PROMPTS * GROUP * sum(step["tokens/mean"] for step in steps),
        "warnings": plan.folder.record().get("warnings", []),
    } | {name: sum(each[1:]) for name, each in seconds.items()}


def local(folder: Path, size: Size) -> dict[str, Any]:
    """Time the local backend, with no more memory than an 80 GB card has."""
    spare = max(0, torch.cuda.mem_get_info()[1] - CARD_BYTES) if HAS_GPU else 0
    taken = torch.empty(spare, dtype=torch.uint8, device="cuda" if HAS_GPU else "cpu")
    return ours(folder, size, "backend.sampler=vllm") | {"bytes_withheld": len(taken)}


def verl(folder: Path, size: Size) -> dict[str, Any]:
    return ours(folder, size, "backend=verl", f"backend.rollout_memory={VLLM_SHARE}")


def chats(folder: Path) -> list[Any]:
    return [json.loads(line)["prompt"] for line in (folder / "train.jsonl").read_text().splitlines()]


def bare_vllm(folder: Path, size: Size) -> dict[str, float]:
    from vllm import LLM, SamplingParams

    engine = LLM(str(folder / "model"), max_model_len=2 * size.cap, gpu_memory_utilization=0.8)
    settings, seconds, tokens = SamplingParams(n=GROUP, max_tokens=size.cap, detokenize=False), [], []
    for step in range(STEPS):
        took, outputs = timed(partial(engine.chat, chats(folder)[step::STEPS], settings, use_tqdm=False))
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
            timed(lambda: None)
            ends.append(time.perf_counter())

    settings = GRPOConfig(
        output_dir=str(folder / "trl"),
        max_steps=STEPS,
        per_device_train_batch_size=GROUP,
        gradient_accumulation_steps=PROMPTS,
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
        vllm_max_model_length=2 * size.cap,
        vllm_importance_sampling_correction=False,  # It costs a forward pass that ours does not make.
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = GRPOTrainer(str(folder / "model"), luck, settings, Dataset.from_dict({"prompt": chats(folder)}))
    trainer.add_callback(Clock())
    trainer.train()
    lengths = [line["completions/mean_length"] for line in trainer.state.log_history[1:STEPS]]
    return {"step": ends[-1] - ends[0], "tokens": PROMPTS * GROUP * sum(lengths)}


if __name__ == "__main__":
    part, folder, size, *overrides = sys.argv[1:]
    parts = {function.__name__: function for function in (card, ours, local, verl, bare_vllm, trl)}
    Path(folder, "figures.json").write_text(json.dumps(parts[part](Path(folder), SIZES[size], *overrides)))
