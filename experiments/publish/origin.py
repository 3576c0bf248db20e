"""Where a model to publish comes from, and its scores: one of a run's checkpoints, or what `samrpo pick` wrote."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from samrpo.analysis.export import shareable
from samrpo.analysis.goal import shortfall_notes
from samrpo.analysis.measures import measures_by_name, scores_of
from samrpo.analysis.results import load_results
from samrpo.analysis.run import Run
from samrpo.analysis.statistics import mean_of
from samrpo.analysis.sweeps import sweeps_of
from samrpo.analysis.tables.table import interval_text
from samrpo.backends.model_files import PICK_FILE
from samrpo.errors import UserError
from samrpo.experiments.commands.common import find_readable
from samrpo.experiments.launch.stored import require_finished
from samrpo.experiments.pick.record import PICK_FORMAT, score_text
from samrpo.runs.checkpoints import step_of, why_best
from samrpo.runs.folder import RunFolder
from samrpo.runs.goal import Goal
from samrpo.versions import Record

SETTINGS_FILE = "experiment.yaml"
ONE_RUN = "Intervals are at 95%, and count the choice of problems. They leave out how training varies with the seed."


@dataclass(frozen=True)
class Ingredient:
    """A stored model that is all or part of the published one."""

    record: Record
    step: int
    share: float = 1.0


@dataclass(frozen=True)
class Origin:
    folder: Path
    ingredients: Sequence[Ingredient]
    records: Sequence[Record]
    """Of every run that `commands` must train again. Like the ingredients', they are fit to be shared."""
    commands: Sequence[str]
    scores: Sequence[Sequence[str]]
    """A table, with its header."""
    notes: Sequence[str]


def origin_of(target: str, results: Path | None) -> Origin:
    path = Path(target).resolve()
    if (path / PICK_FILE).is_file():
        return _of_pick(path)
    owner = RunFolder(path.parent.parent)
    if path.parent == owner.checkpoints.path and path.is_dir() and owner.exists():
        return _of_checkpoint(owner, path)
    if (path / "config.json").is_file():
        raise UserError(f"{target} is a model without a record of its training. Name its run, or what pick wrote.")
    run = find_readable(target, results)
    return _of_checkpoint(run, run.checkpoints.final)


def _of_checkpoint(folder: RunFolder, checkpoint: Path) -> Origin:
    require_finished(folder)
    found = load_results(folder.path)
    if found.skipped:
        raise UserError(found.skipped[0])
    (run,) = found.runs
    step = _step_of(checkpoint, run)
    scores = _scores_at(run, step)

    notes = [ONE_RUN] if scores else ["This model has no held-out scores. `samrpo eval` gives them."]
    best = why_best(checkpoint)
    if best:
        notes.append(f"{best['benchmark']} chose this checkpoint, so it is not held out for it.")
    if step == run.steps:
        (sweep,) = sweeps_of([run])
        notes += shortfall_notes(sweep, sweep.settings[0])

    record = shareable(run.record)
    return Origin(checkpoint, [Ingredient(record, step)], [record], [f"samrpo run {SETTINGS_FILE}"], scores, notes)


def _step_of(checkpoint: Path, run: Run) -> int:
    assert run.folder
    checkpoints = run.folder.checkpoints
    if checkpoint == checkpoints.final:
        return run.steps
    if checkpoint == checkpoints.best:
        return int(why_best(checkpoint)["step"])
    if checkpoint in checkpoints.kept().values():
        return step_of(checkpoint)
    raise UserError(f"{checkpoint} is not a model that its run kept. Name final, best or kept-N.")


def _scores_at(run: Run, step: int) -> list[list[str]]:
    """Return a table of each held-out score before training and at `step`. It is empty if that was not evaluated."""
    rows = []
    for benchmark in run.benchmarks:
        for name, measure in measures_by_name(run).items():
            before, after = (scores_of([run], measure, [benchmark], at) for at in (0, step))
            if after:
                start = interval_text(mean_of(before), measure) if before else "-"
                estimate = mean_of(after)
                rows.append([benchmark, name, str(sum(estimate.problems)), start, interval_text(estimate, measure)])
    return [["Benchmark", "Score", "Problems", "Before training", "This model"], *rows] if rows else []


def _of_pick(folder: Path) -> Origin:
    file = folder / PICK_FILE
    try:
        pick = json.loads(file.read_bytes())
        if pick["format"] <= PICK_FORMAT:
            return _read_pick(folder, pick)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{file} is damaged. Pick again, into a new folder.") from error
    raise UserError(f"{file} is in format {pick['format']}, which needs a newer samrpo.")


def _read_pick(folder: Path, pick: Mapping[str, Any]) -> Origin:
    records = {record["id"]: record for record in pick["runs"]}
    ingredients = [
        Ingredient(records[model["run"]], model["step"], share)
        for model, share in zip(pick["models"], pick["shares"], strict=True)
        if share
    ]

    goal = Goal(**pick["goal"])
    floors = [f"goal.floors.{name}={floor!r}" for name, floor in goal.floors.items()]
    words = ["samrpo", "pick", "outputs", f"goal.maximize={goal.maximize}", *floors, *pick["overrides"]]
    commands = [f"samrpo run {SETTINGS_FILE}", shlex.join([*words, "--out", "picked"])]

    sizes = {half: sum(map(len, problems.values())) for half, problems in pick["problems"].items()}
    scores = [["Score", "This model"], *([name, score_text(**score)] for name, score in pick["scores"].items())]
    how = (
        f"It was picked for {goal}, on {sizes['choosing']} problems of {', '.join(pick['problems']['choosing'])}. "
        f"These scores are from the other {sizes['reporting']}."
    )
    return Origin(folder, ingredients, pick["runs"], commands, scores, [how, ONE_RUN, *pick["notes"]])
