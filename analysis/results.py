"""Everything that a report is made from: run folders and compact exports, with any that cannot be read named."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from samrpo.analysis.export import is_export, read_export
from samrpo.analysis.load import Where, read_table, roots_of
from samrpo.analysis.measures import SOLVING, own_measures, rewards_of
from samrpo.analysis.run import KEYS, Run
from samrpo.errors import UserError
from samrpo.runs.folder import RECORD_FILE, RunFolder
from samrpo.runs.labels import label_runs

RUN_PARTS = ("metrics.jsonl", "checkpoints")


@dataclass(frozen=True)
class Results:
    runs: list[Run]
    """Of any status, each once, in order of id."""
    skipped: list[str]
    """For each folder that could not be read, why."""


def load_results(where: Where) -> Results:
    """Of two copies of a run, a complete one is preferred, and then a folder to an export."""
    found: list[Run] = []
    skipped: list[str] = []
    for path in dict.fromkeys(path for root in roots_of(where) for path in _sources(root, skipped)):
        try:
            found += [_checked(run) for run in (read_export(path) if is_export(path) else [_read_run(RunFolder(path))])]
        except (UserError, OSError) as error:
            skipped.append(str(error))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            skipped.append(f"{path} is damaged ({type(error).__name__}: {error}).")
    ranked = sorted(found, key=lambda run: (run.id, run.status == "complete", run.folder is not None))
    return Results(list({run.id: run for run in ranked}.values()), skipped)


def _sources(path: Path, skipped: list[str]) -> Iterator[Path]:
    try:
        if is_export(path) or (path / RECORD_FILE).exists():
            yield path
        elif path.parent.name == "runs" and any((path / part).exists() for part in RUN_PARTS):
            skipped.append(f"{path} has lost its {RECORD_FILE}.")
        else:
            for child in sorted(path.iterdir()):
                if child.is_dir() and not child.name.startswith("."):
                    yield from _sources(child, skipped)
    except OSError as error:
        skipped.append(str(error))


def _read_run(folder: RunFolder) -> Run:
    record, status = folder.record(), folder.status()
    metrics = pd.DataFrame(folder.metrics.read() or {"step": []}, dtype=float).astype({"step": int}).set_index("step")
    solving = next((column for column, entry in rewards_of(record["config"]) if entry["reward"] in SOLVING), None)
    # An unfinished run is only named, and its files may be changing.
    tables = [read_table(file, text=False) for file in folder.tables("eval")] if status == "complete" else []
    scores = _by_problem(pa.concat_tables(tables).to_pandas(), solving) if tables else pd.DataFrame(columns=KEYS)
    run = Run(record, status, metrics, scores, folder)
    if status == "complete":
        _check_whole(run, folder)
    return run


def _by_problem(samples: pd.DataFrame, solving: str | None) -> pd.DataFrame:
    how = {column: (column, "mean") for column in ("tokens", *samples.filter(regex="^(reward|metric)/").columns)}
    samples["unscored"] = samples[list(how)].isna().any(axis="columns")
    how["unscored"] = "unscored", "sum"
    if solving:
        samples["solved"] = samples[solving] == 1
        how |= {"samples": (solving, "count"), "solved": ("solved", "sum")}
    return samples.groupby(KEYS, sort=False).agg(**how).reset_index()


def _check_whole(run: Run, folder: RunFolder) -> None:
    """A copy that was cut short must not pass for the run."""
    if run.metrics.index.tolist() != list(range(1, run.steps + 1)):
        raise UserError(f"{folder.metrics.path} is damaged: it holds {len(run.metrics)} of {run.steps} steps.")
    for number in range(len(run.record["identity"]["content"]["eval"])):
        for step in (0, run.steps):
            if not (file := folder.eval_file(step, number)).exists():
                raise UserError(f"{folder.path} is damaged: eval/{file.name} is missing.")


def _checked(run: Run) -> Run:
    """Reads what the report will, so that a damaged record is met while it can still be skipped."""
    _ = (
        run.seed,
        run.gamma,
        run.is_small,
        run.starts_trained,
        run.conditions,
        run.twin,
        own_measures(run),
        label_runs([run.record]),
    )
    _ = run.config["eval"]["samples"], run.config["data"]["eval"], run.record["identity"]["model"]
    return run
