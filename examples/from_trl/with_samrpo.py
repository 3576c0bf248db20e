"""The port of with_trl.py. Only the settings and the last lines differ: `python with_samrpo.py [MODEL] [STEPS]`."""

import re
import sys

from datasets import Dataset

import samrpo

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 20

pairs = [(a, b) for a in range(2, 20) for b in range(2, 20)]
rows = Dataset.from_list(
    [{"prompt": [{"role": "user", "content": f"What is {a} + {b}?"}], "total": a + b} for a, b in pairs]
)


def correct(completions, total, **kwargs):
    numbers = [re.findall(r"\d+", chat[0]["content"]) for chat in completions]
    return [float(found[-1:] == [str(expected)]) for found, expected in zip(numbers, total, strict=True)]


def brief(completion_ids, **kwargs):
    return [1 - len(ids) / 32 for ids in completion_ids]


settings = {
    "method": {"name": "gdpo", "convention": "trl"},  # TRL's normalize_then_sum. Try sa_mrpo or gd2po_snr here.
    "model": {"path": model},
    "task": {"objectives": {"brief": {"weight": 0.5}}},
    "train": {"steps": steps, "prompts_per_step": 2, "group_size": 8, "max_response_tokens": 32},
    "loss": {"aggregation": "token_mean"},  # TRL's default.
    "optim": {"lr": 1e-5, "schedule": "cosine"},
}
run = samrpo.train(settings, rewards={"correct": correct, "brief": brief}, data=rows)
print(run.metrics[["step", "reward/correct", "reward/brief", "lr"]].to_string(index=False))
print("The model is in", run.model)
