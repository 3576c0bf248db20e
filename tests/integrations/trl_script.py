"""A TRL user's small script. Run as a program, it trains one step in two processes, and each notes what it saw."""

import json
import multiprocessing
import os
import sys
from pathlib import Path

import trl
from datasets import Dataset

from samrpo.integrations.trl import GRPOTrainer

BOUNDS = {"correct": (0, 1), "brief": (0, 1)}
WITH_PARTS = {"bounds": BOUNDS | {"kinds": (0, 1)}, "parts": {"kinds": {"a", "b"}}}
DATASET = Dataset.from_dict({"prompt": ["1+1", "2+5", "3+9", "4+4"]})


def correct(completion_ids, **_):
    return [sum(ids) % 5 / 4 for ids in completion_ids]


def brief(completion_ids, **_):
    return [0.5 + ids[0] % 7 / 16 for ids in completion_ids]


def kinds(completion_ids, **_):
    """Some completions lack a part, and some both."""
    return [
        {key: sum(ids) % size / size for key, size in (("b", 3), ("a", 4)) if ids[0] % size} for ids in completion_ids
    ]


def make_args(folder, **settings):
    sizes = {"per_device_train_batch_size": 12, "num_generations": 4, "max_completion_length": 4, "max_steps": 1}
    plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none", "disable_tqdm": True}
    return trl.GRPOConfig(str(folder), **sizes | plain | {"logging_steps": 1, "save_strategy": "no"} | settings)


def make_trainer(model, folder, rewards=(correct, brief), settings=None, kind=GRPOTrainer, **arguments):
    arguments.setdefault("train_dataset", DATASET)
    return kind(str(model), list(rewards), make_args(folder, **settings or {}), **arguments)


def watch_the_loss(trainer):
    """A list that gains (prompt, completion, advantage) for each row that reaches the loss."""
    seen, compute_loss = [], trainer._compute_loss

    def noting(model, inputs):
        completions = [
            ids[mask.bool()].tolist()
            for ids, mask in zip(inputs["completion_ids"], inputs["completion_mask"], strict=True)
        ]
        prompts = map(str, inputs["prompt_ids"].tolist())
        seen.extend(zip(prompts, completions, inputs["advantages"].tolist(), strict=True))
        return compute_loss(model, inputs)

    trainer._compute_loss = noting
    return seen


def one_of_two(rank, model, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    # Three groups of four, so that the middle one is split between the processes.
    settings = {"per_device_train_batch_size": 6, "ddp_backend": "gloo"}
    # TRL fills its last batch of these three problems with repeats, and samrpo its own at step 0.
    settings |= {"eval_strategy": "steps", "per_device_eval_batch_size": 3, "num_generations_eval": 3}
    recorded = {"results_dir": Path(folder, "results"), "eval_dataset": DATASET.select(range(3))}
    rewards = correct, kinds, brief
    trainer = make_trainer(model, folder, rewards, settings, **WITH_PARTS, **recorded, convention="verl", gamma=1)
    seen = watch_the_loss(trainer)
    trainer.train()
    Path(folder, f"seen-{rank}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    fork = multiprocessing.get_context("fork")  # So that TRL is imported once.
    processes = [fork.Process(target=one_of_two, args=(rank, *sys.argv[1:]), daemon=True) for rank in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(timeout=200)
    sys.exit(any(process.exitcode != 0 for process in processes))
