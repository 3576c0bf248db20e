"""Chooses the stored groups that the page shows. Their number is capped, so the page stays small for any study."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from samrpo.advantages import Objective
from samrpo.analysis.episodes import Row, passages_of, shared_observation
from samrpo.analysis.page.advantages import GroupAdvantages, advantages_of, objectives_at
from samrpo.analysis.run import Run
from samrpo.analysis.sweeps import Sweep
from samrpo.runs.checkpoints import step_of
from samrpo.text import without_middle

MOST_RUNS = 24
MOST_STEPS = 3
MOST_RESPONSES = 16
MOST_OBJECTIVES = 5
MOST_PARTS = 8
MOST_CHARACTERS = 1200
MOST_IN_AN_EPISODE = 2400
COLUMNS_SHOWN = ("tokens", "calls", "errors", "truncated", "advantage", "kept")
READ_ERRORS = (OSError, KeyError, TypeError, ValueError)

Item = TypeVar("Item")


@dataclass(frozen=True)
class Shown:
    """An objective's columns in one group's table: its score and, if it has parts, those that apply to the prompt."""

    name: str
    keys: Sequence[str]
    more: int
    """How many other parts apply."""


@dataclass(frozen=True)
class Group:
    step: int
    prompt: str
    observation: str
    """What `reset` added to the prompt, if that is the same for the whole group."""
    reference: str
    size: int
    responses: Sequence[Mapping[str, Any]]
    """The first rows of the group, as stored, but with long text cut, and with an episode's `passages`."""
    objectives: Sequence[Shown]
    advantages: Mapping[str, GroupAdvantages]

    @property
    def reversals(self) -> int:
        return sum(int(method.reversed_N.sum()) for method in self.advantages.values())

    @property
    def disagreement(self) -> tuple[int, int, bool]:
        """A sort key for how much the methods differ: signs reversed, rollouts dropped, and any advantage at all."""
        dropped = sum(int((~method.keep_N).sum()) for method in self.advantages.values())
        has_advantage = bool(self.advantages["gdpo"].raw_N.any())
        return self.reversals, dropped, has_advantage


@dataclass(frozen=True)
class RunGroups:
    title: str
    run: Run
    groups: Sequence[Group]

    @property
    def reversals(self) -> int:
        return sum(group.reversals for group in self.groups)


@dataclass(frozen=True)
class Samples:
    shown: Sequence[RunGroups]
    stored: int
    """How many settings have a complete run with samples."""
    damaged: Sequence[str]


def samples_of(sweeps: Sequence[Sweep]) -> Samples:
    """Choose one seed of each setting, a few of its steps, and each step's group on which the methods differ most."""
    damaged: list[str] = []
    candidates = []
    for sweep in sweeps:
        for setting in sweep.settings:
            for run in setting.complete:
                files = list(_readable_files(run, damaged))
                if files:
                    candidates.append((f"{sweep.title}: {setting.label} seed={run.seed}", run, files))
                    break
    shown = []
    for title, run, files in _evenly_spaced(candidates, MOST_RUNS):
        groups = []
        for path in _evenly_spaced(files, MOST_STEPS):
            try:
                groups.append(_most_disputed(run, path))
            except READ_ERRORS as error:
                damaged.append(_damage_message(path, error))
        if groups:
            shown.append(RunGroups(title, run, groups))
    return Samples(shown, len(candidates), damaged)


def newest_group(run: Run) -> Group | None:
    """Return a group from the last step of which an unfinished run has both samples and metrics."""
    files = [path for path in _readable_files(run, damaged=[]) if step_of(path) in run.metrics.index]
    try:
        return _most_disputed(run, files[-1]) if files else None
    except READ_ERRORS:  # A run that resumes deletes the files of the steps that it will repeat.
        return None


def _readable_files(run: Run, damaged: list[str]) -> Iterator[Path]:
    """Yield a run's non-empty sample files. Reading only the footer is quick, and detects a partial copy."""
    if not run.folder:
        return
    for path in run.folder.tables("samples"):
        try:
            if pq.read_metadata(path).num_rows:
                yield path
        except READ_ERRORS as error:
            damaged.append(_damage_message(path, error))


def _most_disputed(run: Run, path: Path) -> Group:
    return max(_groups(run, path), key=lambda group: group.disagreement)


def _groups(run: Run, path: Path) -> Iterator[Group]:
    table = pq.ParquetFile(path).read().to_pandas().astype({"advantage": float, "kept": bool})
    step = int(table["step"].iloc[0])
    objectives = objectives_at(run, step, table.columns)
    of_step = advantages_of(run, step, table)
    for number, rows in table.groupby("group"):
        first = rows.iloc[0]
        prompt = _truncate(first["prompt"])
        reference = _truncate(first["reference"])

        records = rows.to_dict("records")
        observation = shared_observation(records)
        responses = [_shown(row, with_observation=not observation) for row in records[:MOST_RESPONSES]]
        shown = _objectives_shown(objectives, rows)
        advantages = {name: own.of_rows(table["group"].to_numpy() == number) for name, own in of_step.items()}
        yield Group(step, prompt, _truncate(observation), reference, len(rows), responses, shown, advantages)


def _objectives_shown(objectives: Sequence[Objective], rows: pd.DataFrame) -> list[Shown]:
    """Of many objectives, choose those that apply. Of many parts, prefer those that vary, and so give an advantage."""
    values = rows.filter(like="reward/").nunique()
    if len(objectives) > MOST_OBJECTIVES:
        objectives = [objective for objective in objectives if values[f"reward/{objective.name}"]] or objectives[:1]

    shown = []
    for objective in objectives:
        counts = {key: values[f"reward/{objective.name}/{key}"] for key in objective.parts}
        varying = [key for key, count in counts.items() if count > 1]
        constant = [key for key, count in counts.items() if count == 1]
        keys = varying + constant
        shown.append(Shown(objective.name, sorted(keys[:MOST_PARTS]), len(keys[MOST_PARTS:])))
    return shown


def _shown(row: Row, with_observation: bool) -> dict[str, Any]:
    numbers = {name: value for name, value in row.items() if name in COLUMNS_SHOWN or name.startswith("reward/")}
    if "messages" in row:
        return numbers | {"passages": passages_of(row, with_observation, MOST_IN_AN_EPISODE)}
    return numbers | {"response": _truncate(row["response"])}


def _truncate(text: Any) -> str:
    return without_middle(text, MOST_CHARACTERS) if isinstance(text, str) else ""


def _evenly_spaced(items: Sequence[Item], most: int) -> list[Item]:
    """Return at most `most` items, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(most, len(items)))
    return [items[round(place)] for place in places]


def _damage_message(path: Path, error: Exception) -> str:
    return f"{path} is damaged ({type(error).__name__}: {error})."
