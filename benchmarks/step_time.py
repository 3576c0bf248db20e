"""One trainer's step on one case, in a process of its own: python benchmarks/step_time.py TRAINER PROMPT_TOKENS STEPS

Both trainers get the same model, threads, prompts, sampling, loss and reward. speed.py sets them side by side.
"""

import json
import os
import random
import resource
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, GROUP, RESPONSE_TOKENS, LR = 2, 8, 32, 1e-6
PLACES = ("a lighthouse", "a glacier", "a night market", "an orchard")


def luck(completions: list[Any], **_: Any) -> list[float]:
    """Return arbitrary rewards that vary in every group, so that no rollout can be skipped."""
    return [random.random() for _ in completions]


def chats(tokens: int) -> list[list[dict[str, str]]]:
    """Return requests for long answers, each `tokens` long once in the chat template."""
    from transformers import AutoTokenizer

    tokenizer, rng, found = AutoTokenizer.from_pretrained(MODEL), random.Random(0), []
    for place in PLACES:
        chat = [{"role": "user", "content": f"Write a long story about {place}. Use these words:"}]
        while len(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]) < tokens:
            chat[0]["content"] += rng.choice([" rain", " stone", " light", " bread", " river", " door"])
        found.append(chat)
    return found


def with_samrpo(tokens: int, steps: int, folder: Path) -> dict[str, list[float]]:
    """Time the steps of a real `samrpo run`."""
    from samrpo.analysis import load_metrics
    from samrpo.experiments.cli import main

    (folder / "train.jsonl").write_text("".join(f"{json.dumps({'prompt': chat})}\n" for chat in chats(tokens)))
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    sizes = f"steps:{steps},prompts_per_step:{PROMPTS},group_size:{GROUP},max_response_tokens:{RESPONSE_TOKENS}"
    data = [f"data.train={folder}/train.jsonl", "data.eval=[]", f"results_dir={folder}"]
    rewards = [f"~task.objectives.{name}" for name in ("correctness", "length", "format")]
    rewards.append("+task.objectives.luck.reward=step_time.luck")
    assert (
        main(["run", f"model.path={MODEL}", "method=grpo", f"train={{{sizes}}}", f"optim.lr={LR}", *data, *rewards])
        == 0
    )
    metrics = load_metrics(folder)
    assert not metrics["share/groups_without_signal"].any()
    return {"seconds": metrics["time/step"].tolist(), "response_tokens": metrics["tokens/mean"].tolist()}


def with_trl(tokens: int, steps: int, folder: Path) -> dict[str, list[float]]:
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
        max_steps=steps,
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
    data = Dataset.from_dict({"prompt": chats(tokens)})
    trainer = GRPOTrainer(MODEL, luck, settings, data, callbacks=[Clock()])
    trainer.train()
    lengths = [line["completions/mean_length"] for line in trainer.state.log_history[:steps]]
    return {"seconds": seconds, "response_tokens": lengths}


def arithmetic(tokens: int) -> tuple[float, float]:
    """Return the FLOPs that a step's linear layers cannot avoid, and this machine's best rate on large matrices."""
    import torch
    from graders import timed
    from transformers import AutoModelForCausalLM

    from samrpo.backends.local.onednn import OneDnnLinear

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    body = sum(layer.weight.numel() for layer in model.base_model.modules() if isinstance(layer, torch.nn.Linear))
    sampled = PROMPTS * GROUP * RESPONSE_TOKENS
    read = PROMPTS * tokens + sampled - PROMPTS * GROUP
    # Two operations a weight and token to sample, two more in the forward pass, and four in the backward pass.
    needed = 8 * (body * read + model.lm_head.weight.numel() * sampled)
    rows, layers = torch.randn(2048, 2048), [kind(2048, 2048, bias=False) for kind in (torch.nn.Linear, OneDnnLinear)]
    with torch.no_grad():
        return needed, 2 * 2048**3 / min(timed(partial(layer, rows))[0] for layer in layers for _ in range(10))


if __name__ == "__main__":
    if sys.argv[1] == "arithmetic":
        print(json.dumps(arithmetic(int(sys.argv[2]))))
        sys.exit()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    train = {"samrpo": with_samrpo, "trl": with_trl}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch:
        measured = train(int(sys.argv[2]), int(sys.argv[3]), Path(scratch))
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(f"\n{json.dumps({**measured, 'peak_gb': 1024 * peak / 1e9})}")
