"""Writes and reads exports: runs' settings, main curves and per-problem scores, without checkpoints or responses."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from samrpo.analysis.paths import without_folders
from samrpo.analysis.run import KEYS, Run, unique_ids
from samrpo.errors import UserError
from samrpo.runs.columns import part_metrics
from samrpo.secrets import masked_record
from samrpo.storage import atomic, discard
from samrpo.versions import LATER, Record, upgraded

EXPORT_FORMAT = 2
INDEX_FILE = "export.json"
METRICS_FILE = "metrics.parquet"
SCORES_FILE = "scores.parquet"
MAIN_CURVES = (
    r"^(reward|saturation|density|weight|share|tokens|turns|tools|floor|boost|margin|cosine|low|high|source|time)/"
    r"|^(rounds|entropy|lr)$"
)
"""Matches the metrics that an export keeps, such as `reward/length` and `lr`."""
RECORD_KEYS = (
    *("format", "id", "created", "config", "method_options", "problems", "error", "warnings"),
    *("best", "trained_by", "extends", "versions", LATER, "commits"),
)
SITE_KEYS = ("cluster", "results_dir", "code_dir")


def is_export(folder: Path) -> bool:
    return (folder / INDEX_FILE).exists()


def write_export(runs: Sequence[Run], folder: Path) -> None:
    """Write the runs as an export in `folder`, replacing any export that is there."""
    check_replaceable(folder)
    ids = unique_ids([run.record for run in runs])
    records = [shareable(run.record) | {"status": run.status, "run": name} for name, run in zip(ids, runs, strict=True)]
    index = json.dumps({"format": EXPORT_FORMAT, "runs": records})
    # Put each record on a line of its own, to keep diffs readable. Each starts with the key `format`.
    index = index.replace('{"format"', '\n{"format"').lstrip()

    with atomic(folder) as draft:
        draft.mkdir()
        (draft / INDEX_FILE).write_text(index + "\n")
        _write_table(draft / METRICS_FILE, ids, [_main_curves(run) for run in runs])
        _write_table(draft / SCORES_FILE, ids, [run.scores for run in runs])
        if folder.exists():
            discard(folder)


def check_replaceable(folder: Path) -> None:
    """Raise if `folder` exists and holds anything but an export, since writing one replaces the whole folder."""
    if not folder.exists():
        return
    own = (INDEX_FILE, METRICS_FILE, SCORES_FILE)
    if not folder.is_dir() or any(path.name not in own for path in folder.iterdir()):
        raise UserError(f"{folder} holds more than an export, and would be replaced. Name a new folder.")


def read_export(folder: Path) -> list[Run]:
    index = json.loads((folder / INDEX_FILE).read_bytes())
    if index["format"] > EXPORT_FORMAT:
        raise UserError(f"{folder} is an export in format {index['format']}, which needs a newer samrpo.")

    metrics = pd.read_parquet(folder / METRICS_FILE)
    scores = pd.read_parquet(folder / SCORES_FILE)
    if scores.empty:
        scores = pd.DataFrame(columns=["run", *KEYS])
    metrics_rows = metrics.groupby("run").indices
    scores_rows = scores.groupby("run").indices

    runs = []
    for stored in index["runs"]:
        name = stored.pop("run", stored["id"])
        curves = _own_curves(metrics.iloc[metrics_rows.get(name, [])])
        problems = _own_scores(scores.iloc[scores_rows.get(name, [])])
        record = masked_record(upgraded(stored))
        runs.append(Run(record, record["status"], curves, problems, export=folder.resolve().name))
    return runs


def _own_curves(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one run's rows as `Run.metrics`, without the columns that only other runs fill."""
    curves = rows.drop(columns="run").set_index("step").astype(float)
    return curves.dropna(axis="columns", how="all")


def _own_scores(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one run's rows as `Run.scores`, without the columns that only other runs fill."""
    scores = rows.drop(columns="run")
    empty = [column for column in scores.columns.difference(KEYS) if scores[column].isna().all()]
    return scores.drop(columns=empty).reset_index(drop=True)


def _write_table(path: Path, ids: Sequence[str], frames: Sequence[pd.DataFrame]) -> None:
    """Write the runs' frames as one table, with each run's id in the column `run`."""
    # A copy joins the columns into one block. Without that, pandas warns where there are over 100.
    filled = [frame.copy().assign(run=name) for name, frame in zip(ids, frames, strict=True) if len(frame)]
    table = pd.concat(filled, ignore_index=True) if filled else pd.DataFrame({"run": [], "step": []})
    table.to_parquet(path, index=False, compression="zstd")


def _main_curves(run: Run) -> pd.DataFrame:
    curves = run.metrics.filter(regex=MAIN_CURVES)
    densities_of_parts = part_metrics(curves.filter(regex="^density/").columns, run.config)
    kept = curves.drop(columns=list(densities_of_parts))
    return pd.DataFrame(kept.to_numpy("float32"), kept.index, kept.columns).reset_index()


def shareable(record: Record) -> dict[str, Any]:
    """Return a run's record without the site's settings, the code's diff, or the folders of absolute paths."""
    shared = {key: record[key] for key in RECORD_KEYS if key in record}
    shared["config"] = {key: value for key, value in record["config"].items() if key not in SITE_KEYS}
    if record.get("provenance"):
        shared["provenance"] = _without_diff(record["provenance"])
    if record.get("resumes"):
        shared["resumes"] = [_without_diff(resume) for resume in record["resumes"]]
    return {**without_folders(shared), "identity": without_folders(record["identity"], distinct=True)}


def _without_diff(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the uncommitted changes, of samrpo's repository and of the user's."""
    shared = {**provenance, "diff": "(left out)" if provenance.get("diff") else ""}
    if "project" in provenance:
        shared["project"] = _without_diff(provenance["project"])
    return shared
