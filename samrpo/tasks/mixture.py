"""Join the training sources into one data set, and choose each step's rows from it."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from samrpo.config import SourceConfig
from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.seeds import derive
from samrpo.tasks.datasets import Dataset, label_of, load_dataset
from samrpo.tasks.deferred import DeferredProblems


def load_mixture(sources: Sequence[SourceConfig], mirror: str | None, needs_prompt: bool = True) -> Dataset:
    unweighted = [source.model_copy(update={"weight": None}) for source in sources]  # So that sweeps share the cache.
    parts = [load_dataset(source, mirror, False, needs_prompt) for source in unweighted]
    if len(parts) == 1:
        return parts[0]
    labels = [label_of(source) for source in sources]
    sha256 = digest([labels, [part.sha256 for part in parts], shares_of(sources)], length=64)
    pins = [pin for part in parts for pin in part.pins]
    return Dataset("+".join(labels), _joined(*parts), sha256, pins)


def shares_of(sources: Sequence[SourceConfig]) -> dict[str, float]:
    """Return each source's share of the prompts, by label. Empty if the sources count by their size."""
    if len(sources) == 1 or all(source.weight is None for source in sources):
        return {}
    weights = {label_of(source): source.weight or 1.0 for source in sources}
    total = sum(weights.values())
    # Rounded, so that weights in the same proportions give the same run id.
    return {label: float(f"{weight / total:.12g}") for label, weight in weights.items()}


class DataOrder:
    """Gives each step's rows. They depend only on the seed and the step, so a resumed run keeps the order."""

    def __init__(self, problems: Sequence[Problem], shares: Mapping[str, float], per_step: int, seed: int) -> None:
        self._total = len(problems)
        self._shares = shares
        self._per_step = per_step
        self._seed = seed
        self._rows = {label: _rows_of(label, problems) for label in shares}

    def rows(self, step: int) -> list[int]:
        """Return the rows to train on at `step`, counted from 1."""
        end = step * self._per_step
        start = end - self._per_step
        if not self._shares:
            return shuffled(range(start, end), self._total, self._seed)

        # A source's nth prompt is due at time n / share. Taken in order of time, every batch has close to those shares.
        times = np.concatenate([(np.arange(end) + 0.5) / share for share in self._shares.values()])
        due_P = np.argsort(times, kind="stable")[start:end]
        sources_P, draws_P = np.divmod(due_P, end)  # `times` has `end` entries for each source.

        chosen_P = np.zeros(self._per_step, dtype=int)
        for number, (label, rows) in enumerate(self._rows.items()):
            is_own_P = sources_P == number
            places = shuffled(draws_P[is_own_P].tolist(), len(rows), derive(self._seed, label))
            chosen_P[is_own_P] = [rows[place] for place in places]
        return [int(row) for row in chosen_P]


def shuffled(positions: Sequence[int], total: int, seed: int) -> list[int]:
    """Return the rows at these positions of an endless stream, in which each epoch is a new shuffle of `total` rows."""
    places = [divmod(position, total) for position in positions]
    epochs = {epoch for epoch, _ in places}
    shuffles = {epoch: np.random.default_rng(derive(seed, "order", epoch)).permutation(total) for epoch in epochs}
    return [int(shuffles[epoch][offset]) for epoch, offset in places]


def _rows_of(label: str, problems: Sequence[Problem]) -> list[int]:
    rows = [row for row, problem in enumerate(problems) if problem.source == label]
    if not rows:
        raise UserError(f"No problem of {label} can be used, so it cannot have its weight's share of the prompts.")
    return rows


@functools.cache
def _joined(*parts: Dataset) -> DeferredProblems:
    """Join data sets, once for all the runs of a sweep, without reading their large columns."""
    preview = [problem for part in parts for problem in part.preview]
    return DeferredProblems(preview, None, lambda: [problem for part in parts for problem in part.problems])
