"""Loaders. Each takes a results folder, a run's folder or a list of them, and gives a `run` column to join on."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from samrpo.analysis.export import INDEX_FILE
from samrpo.analysis.measures import Measure, papers_measures, pools_of
from samrpo.errors import UserError
from samrpo.runs.folder import RunFolder, find_runs
from samrpo.runs.labels import flatten, label_runs

Where = str | Path | Iterable[str | Path]


def load_runs(where: Where) -> pd.DataFrame:
    """One row for each run: its status, path and every setting. Runs that differ only by seed share a `label`."""
    folders = _folders(where)
    records = [folder.record() for folder in folders]
    rows = [
        {"run": record["id"], "label": label, "status": folder.status(), "path": folder.path}
        | dict(flatten(record["config"]))
        for folder, record, label in zip(folders, records, label_runs(records), strict=True)
    ]
    return pd.DataFrame(rows)


def load_metrics(where: Where) -> pd.DataFrame:
    """One row for each run and training step."""
    return _stack((folder, [pd.DataFrame(folder.metrics.read(), dtype=float)]) for folder in _folders(where))


def load_evaluations(where: Where, text: bool = True) -> pd.DataFrame:
    """One row for each run, step evaluated, benchmark, problem and sample. `text=False` loads far less."""
    return _load_tables(where, "eval", text)


def load_samples(where: Where, text: bool = True) -> pd.DataFrame:
    """The groups of training rollouts that each run kept, with their rewards and advantages."""
    return _load_tables(where, "samples", text)


def read_table(path: Path, text: bool) -> pa.Table:
    left_out = () if text else ("prompt", "reference", "response", "response_ids")
    try:
        file = pq.ParquetFile(path)
        return file.read([column for column in file.schema_arrow.names if column not in left_out], use_threads=False)
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is damaged: {error}") from error


def roots_of(where: Where) -> list[Path]:
    roots = [Path(root) for root in ([where] if isinstance(where, str | Path) else where)]
    for root in roots:
        if not root.is_dir():
            raise UserError(f"There is no folder {root}.")
    return roots


def _load_tables(where: Where, kind: Literal["eval", "samples"], text: bool) -> pd.DataFrame:
    tables = ((folder, [read_table(path, text) for path in folder.tables(kind)]) for folder in _folders(where))
    return _stack((folder, [table.to_pandas() for table in own]) for folder, own in tables)


def _stack(runs: Iterable[tuple[RunFolder, Sequence[pd.DataFrame]]]) -> pd.DataFrame:
    frames = [frame.assign(run=folder.record()["id"]) for folder, parts in runs for frame in parts if len(frame)]
    if not frames:
        return pd.DataFrame(columns=["run", "step"])
    stacked = pd.concat(frames, ignore_index=True).astype({"step": int})
    return stacked[["run", *stacked.columns.drop("run")]]


def _folders(where: Where) -> list[RunFolder]:
    """Copies of one run count once, and a complete copy is preferred."""
    roots = roots_of(where)
    by_id: dict[str, RunFolder] = {}
    for folder in (folder for root in roots for folder in find_runs(root)):
        record = folder.record()
        if record["id"] not in by_id or record["status"] == "complete":
            by_id[record["id"]] = folder
    if not by_id:
        raise UserError(_why_empty(roots))
    return list(by_id.values())


def _why_empty(roots: Sequence[Path]) -> str:
    if exports := sorted(index.parent for root in roots for index in root.rglob(INDEX_FILE)):
        return (
            f"{exports[0]} is an export, and this loader reads run folders. "
            "Use samrpo.analysis.results.load_results, or samrpo report."
        )
    return f"There are no runs in {', '.join(map(str, roots))}."


KEYS = ["run", "step", "benchmark"]


def load_scores(where: Where) -> pd.DataFrame:
    """One row for each run, step and benchmark: accuracy, EXCEED, PASS and BUG in percent, and LEN in tokens.

    Where all three levels of API-Bank were evaluated, the benchmark `api_bank` pools their problems.
    """
    frames = [
        _run_scores(papers_measures(RunFolder(path).record()["config"]), samples)
        for path in load_runs(where)["path"]
        if len(samples := load_evaluations(path, text=False))
    ]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=KEYS)


def _run_scores(measures: Mapping[str, Measure], samples: pd.DataFrame) -> pd.DataFrame:
    figures = samples[KEYS].copy()
    for name, measure in measures.items():
        if measure.column in samples:
            figures[name] = measure.in_units(samples[measure.column].to_numpy(dtype=float))
    for pool, parts in pools_of(set(figures["benchmark"])).items():
        figures = pd.concat([figures, figures[figures["benchmark"].isin(parts)].assign(benchmark=pool)])
    return figures.groupby(KEYS, sort=False).mean().reset_index()
