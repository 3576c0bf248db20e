"""Which stored groups the page shows: few enough that its size has a bound, however large the study."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow.parquet as pq

from samrpo.analysis.page.advantages import Credit, credits_of
from samrpo.analysis.run import Run
from samrpo.analysis.sweeps import Sweep

MOST_RUNS = 24
MOST_STEPS = 3
MOST_RESPONSES = 16
MOST_CHARACTERS = 1200
DAMAGE = (OSError, KeyError, TypeError, ValueError)

Item = TypeVar("Item")


@dataclass(frozen=True)
class Group:
    step: int
    prompt: str
    reference: str
    size: int
    responses: Sequence[Mapping[str, Any]]
    """The first rows of the group, as stored, but with long text cut."""
    credits: Mapping[str, Credit]

    @property
    def reversals(self) -> int:
        return sum(int(credit.reversed_N.sum()) for credit in self.credits.values())

    @property
    def interest(self) -> tuple[int, int, bool]:
        dropped = sum(int((~credit.keep_N).sum()) for credit in self.credits.values())
        return self.reversals, dropped, bool(self.credits["gdpo"].raw_N.any())


@dataclass(frozen=True)
class Sampled:
    title: str
    run: Run
    groups: Sequence[Group]

    @property
    def reversals(self) -> int:
        return sum(group.reversals for group in self.groups)


@dataclass(frozen=True)
class Samples:
    shown: Sequence[Sampled]
    stored: int
    """How many complete runs have samples."""
    damaged: Sequence[str]


def samples_of(sweeps: Sequence[Sweep]) -> Samples:
    """From one seed of each setting, and a few steps of that: the group on which the methods differ most."""
    damaged: list[str] = []
    files = {run: list(_whole_files(run, damaged)) for sweep in sweeps for run in sweep.runs}
    candidates = [
        (f"{sweep.title}: {setting.label} seed={run.seed}", run)
        for sweep in sweeps
        for setting in sweep.settings
        for run in [run for run in setting.runs if files[run]][:1]
    ]
    shown = []
    for title, run in _spread(candidates, MOST_RUNS):
        groups = []
        for path in _spread(files[run], MOST_STEPS):
            try:
                groups.append(max(_groups(run, path), key=lambda group: group.interest))
            except DAMAGE as error:
                damaged.append(_describe(path, error))
        shown += [Sampled(title, run, groups)] if groups else []
    return Samples(shown, sum(map(bool, files.values())), damaged)


def _whole_files(run: Run, damaged: list[str]) -> Iterator[Path]:
    """Reading a file's footer is quick, and finds a copy that was cut short."""
    for path in run.folder.tables("samples") if run.folder and run.status == "complete" else ():
        try:
            if pq.read_metadata(path).num_rows:
                yield path
        except DAMAGE as error:
            damaged.append(_describe(path, error))


def _groups(run: Run, path: Path) -> Iterator[Group]:
    table = pq.ParquetFile(path).read().to_pandas().astype({"advantage": float, "kept": bool})
    for _, rows in table.groupby("group"):
        first, step = rows.iloc[0], int(rows["step"].iloc[0])
        shown = rows.head(MOST_RESPONSES).filter(regex="^(response$|tokens$|truncated$|advantage$|kept$|reward/)")
        responses = shown.assign(response=shown["response"].map(_cut)).to_dict("records")
        prompt, reference = _cut(first["prompt"]), _cut(first["reference"])
        yield Group(step, prompt, reference, len(rows), responses, credits_of(run, step, rows))


def _cut(text: Any) -> str:
    """From the middle, as the answer is at the end."""
    if not isinstance(text, str):
        return ""
    half, excess = MOST_CHARACTERS // 2, len(text) - MOST_CHARACTERS
    return f"{text[:half]}\n[{excess:,} characters left out]\n{text[-half:]}" if excess > 0 else text


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    """Evenly, from the first to the last."""
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(most, len(items)))]


def _describe(path: Path, error: Exception) -> str:
    return f"{path} is damaged ({type(error).__name__}: {error})."
