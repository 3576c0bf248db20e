"""A multi-reward TRL script. with_samrpo.py is its port: `python with_trl.py [MODEL] [STEPS]`."""

import re
import sys

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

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


config = GRPOConfig(
    output_dir="trl_output",
    max_steps=steps,
    per_device_train_batch_size=16,
    num_generations=8,
    max_completion_length=32,
    learning_rate=1e-5,
    lr_scheduler_type="cosine",
    reward_weights=[1.0, 0.5],
    multi_objective_aggregation="normalize_then_sum",
    bf16=False,
    report_to="none",
)
trainer = GRPOTrainer(model, reward_funcs=[correct, brief], args=config, train_dataset=rows)
trainer.train()
trainer.save_model()
