"""Held-out scores from TRL's trainer: the same number of completions for every problem, whatever its batches were.

TRL's own evaluation shuffles its rows, and may repeat some to fill a batch, or drop the last ones. So its completions
are matched to problems by their rows' content, and those that it did not sample are sampled here.
"""

import copy
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from transformers import set_seed

from samrpo.errors import UserError
from samrpo.integrations.fingerprints import row_digest
from samrpo.integrations.trl_batch import Row
from samrpo.seeds import derive

UNNAMED = "eval"


def benchmarks_of(trainer: Any) -> dict[str, Any]:
    """Return each held-out data set, in order of name."""
    given = trainer.eval_dataset
    if given is None:
        return {}
    named = given if isinstance(given, Mapping) else {UNNAMED: given}
    return {str(name): named[name] for name in sorted(named, key=str)}


class HeldOut:
    """The problems of each benchmark, and the completions that the present weights have given."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._samples: int = trainer.num_generations_eval
        self._problems = {name: list(data) for name, data in benchmarks_of(trainer).items()}
        self._completions: dict[str, list[Row]] = defaultdict(list)
        """By the hash of the row that they answer."""
        self._latest: Sequence[Row] = ()
        for name, problems in self._problems.items():
            if not problems:
                raise UserError(f"The eval_dataset {name!r} has no rows.")

    def add(self, rows: Sequence[Row]) -> None:
        self._latest = rows
        for row in rows:
            self._completions[row["inputs"]].append(row)

    def clear(self) -> None:
        self._completions.clear()

    def tables(self, step: int) -> list[list[Row]]:
        """Return the rows of each benchmark's file under eval/. Every process must call it."""
        # All take theirs first, as sampling adds the completions that only fill a batch.
        groups = {name: [self._take(problem) for problem in problems] for name, problems in self._problems.items()}
        tables = []
        for name, problems in self._problems.items():
            lacking = [number for number, group in enumerate(groups[name]) if not group]
            with _leaving_training_alone(self._trainer, name):
                sampled = self._sample([problems[number] for number in lacking])
            for number, group in zip(lacking, sampled, strict=True):
                groups[name][number] = group
            tables.append(self._table(step, name, groups[name]))
        self.clear()
        return tables

    def _take(self, problem: Row) -> Sequence[Row]:
        """Return a problem's completions, which no other then gets. Empty if there are too few."""
        waiting = self._completions[row_digest(problem)]
        if len(waiting) < self._samples:
            return []
        return [waiting.pop(0) for _ in range(self._samples)]

    def _sample(self, problems: Sequence[Row]) -> list[Sequence[Row]]:
        """Return each problem's completions, from batches of whole groups that divide evenly among the processes."""
        accelerator = self._trainer.accelerator
        processes = accelerator.num_processes
        least = processes // math.gcd(processes, self._samples)  # The fewest problems that divide evenly.
        fitting = self._trainer.args.eval_batch_size * processes // self._samples
        size = max(least, fitting - fitting % least)

        groups: list[Sequence[Row]] = []
        for first in range(0, len(problems), size):
            batch = list(problems[first : first + size])
            filler = batch[:1] * (-len(batch) % least)
            inputs = [problem for problem in batch + filler for _ in range(self._samples)]
            share = len(inputs) // processes
            start = accelerator.process_index * share
            self._trainer._generate_and_score_completions([copy.deepcopy(row) for row in inputs[start : start + share]])
            for number in range(len(batch)):
                groups.append(self._latest[number * self._samples : (number + 1) * self._samples])
        return groups

    def _table(self, step: int, benchmark: str, groups: Sequence[Sequence[Row]]) -> list[Row]:
        rows = []
        for problem, group in enumerate(groups):
            for sample, completion in enumerate(group):
                row = {"step": step, "benchmark": benchmark, "problem": problem, "sample": sample, **completion}
                if self._trainer.environment_factories:  # `reset` may make a problem of its own from equal rows.
                    row["inputs"] = str(problem)
                rows.append(row)
        return rows


@contextmanager
def random_state_kept(device: torch.device) -> Iterator[None]:
    """Restore every global random state afterwards, so that training draws what it would have drawn."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def _leaving_training_alone(trainer: Any, benchmark: str) -> Iterator[None]:
    """Sample from a seed that is the same at every step. Then restore the model's mode and TRL's logs."""
    was_training = trainer.model.training
    logs = {name: copy.deepcopy(getattr(trainer, name)) for name in ("_logs", "_metrics")}
    seed = derive(trainer.args.seed, "eval", benchmark, trainer.accelerator.process_index)
    try:
        with random_state_kept(trainer.accelerator.device), torch.no_grad():
            set_seed(seed % 2**32)
            trainer.model.eval()
            yield
    finally:
        trainer.model.train(was_training)
        vars(trainer).update(logs)
