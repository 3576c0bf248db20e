"""Choose and open the folder of a run that TRL's trainer makes. Nothing that a finished run has stored is changed.

- A start from step 0 gets a new folder. A repeat has the same id, and `take2` in its name. Reports count one of them.
- A checkpoint names its run's folder, and a resume goes on there, without the steps after the checkpoint.
- If that would take steps from a finished run, or if TRL's arguments have changed, the resume goes on in a copy.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.runs.folder import TRL, RunFolder
from samrpo.runs.labels import flatten
from samrpo.storage import discard_drafts, write_text
from samrpo.versions import LATER

POINTER_FILE = "samrpo-run.txt"
"""In a checkpoint of TRL's: the name of its run's folder."""
Record = dict[str, Any]


def checked_results_dir(given: Any) -> Path | None:
    """Return the folder as an absolute path. Raise if runs cannot be written there."""
    if given is None:
        return None
    if not isinstance(given, str | os.PathLike) or given == "":
        raise UserError(f"results_dir must be a folder's path, not {given!r}.")
    results = Path(given).expanduser().absolute()
    existing = next(path for path in (results, *results.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UserError(f"results_dir={given} cannot hold runs, as {existing} is not a folder that you can write to.")
    return results


def point_to(folder: RunFolder, checkpoint: Path) -> None:
    write_text(checkpoint / POINTER_FILE, f"{folder.path.name}\n")


def open_new(results: Path, record: Record, held: ExitStack) -> RunFolder:
    """Make a folder for the run, and record it as running. `held` gets its lock."""
    run_id = digest(record["identity"])
    folder = _claim_name(results / "runs", record, run_id)
    _lock(folder, held)
    folder.update(**record | {"id": run_id, "status": "running"})
    return folder


def open_resumed(results: Path, record: Record, checkpoint: Path, step: int, held: ExitStack) -> RunFolder | None:
    """Return the folder in which the run goes on after `step`, recorded as running. None if it has no steps left."""
    source = _owner_of(checkpoint, results)
    stored = source.record()
    changed = _changed_arguments(stored, record, source)
    if source.is_complete() and not changed and step >= record["config"]["train"]["steps"]:
        return None
    source.metrics.check(step)
    fields = _continuing(stored, record, changed, step)

    has_later_results = source.is_complete() and step < source.metrics.steps()
    if changed or has_later_results:
        inherited = {key: stored[key] for key in ("provenance", "resumes") if key in stored}
        folder = open_new(results, fields | inherited, held)
        _copy_results(source, folder)
    else:
        folder = source
        _lock(folder, held)
        folder.update(**fields, status="running", error=None, warnings=[])
        folder.error_file.unlink(missing_ok=True)
    discard_drafts(folder.path)
    folder.discard_after(step)
    return folder


def _claim_name(runs: Path, record: Record, run_id: str) -> RunFolder:
    """Make the first folder of the run's that does not exist. Two scripts that start at once get one each."""
    config = record["config"]
    gamma = record["method_options"].get("gamma")
    method = config["method"]["name"] if gamma is None else f"{config['method']['name']}-gamma{gamma:g}"
    stem = f"{TRL}-{method}-seed{config['seed']}"
    for take in count(1):
        path = runs / (f"{stem}-{run_id}" if take == 1 else f"{stem}-take{take}-{run_id}")
        try:
            path.mkdir(parents=True)
            break
        except FileExistsError:
            continue
    return RunFolder(path)


def _lock(folder: RunFolder, held: ExitStack) -> None:
    lock = folder.lock.try_acquire()
    if not lock:
        raise UserError(f"Another process is training {folder.path}. Wait for it, or stop it.")
    held.enter_context(lock)
    held.enter_context(folder.lock.heartbeat())


def _owner_of(checkpoint: Path, results: Path) -> RunFolder:
    pointer = checkpoint / POINTER_FILE
    if not pointer.exists():
        raise UserError(
            f"{checkpoint} was saved without results_dir, so its steps were not recorded. "
            "Resume without results_dir, or give the checkpoint as the model of a new run."
        )
    folder = RunFolder(results / "runs" / pointer.read_text().strip())
    if not folder.exists():
        raise UserError(f"{checkpoint} continues {folder.path.name}, which is not in {results}. Give its results_dir.")
    return folder


def _changed_arguments(stored: Mapping[str, Any], record: Record, source: RunFolder) -> list[str]:
    """Return the names of TRL's arguments that differ from the stored run's. Raise if anything else does."""
    before = dict(flatten(stored["identity"]))
    after = dict(flatten(record["identity"]))
    keys = (before.keys() | after.keys()) - {"train.extended"}
    changed = sorted(key for key in keys if before.get(key) != after.get(key))
    others = [key for key in changed if not key.startswith("trl.")]
    if others:
        raise UserError(
            f"The checkpoint is of {source.path.name}, and this run differs from that in {', '.join(others)}. "
            "Resume with the same, or give the checkpoint as the model of a new run."
        )
    return [key.removeprefix("trl.") for key in changed]


def _continuing(stored: Mapping[str, Any], record: Record, changed: list[str], step: int) -> Record:
    """Return the record with the run's history, so that it is averaged only with runs that have the same one."""
    fields = record | {key: stored[key] for key in ("versions", LATER, "extends") if key in stored}
    if record["versions"] != stored["versions"]:
        fields[LATER] = record["versions"]

    notes = list(stored["config"]["train"].get("extended", []))
    if changed:
        before = dict(flatten(stored["config"]["trl"]))
        notes += [f"{name} was {before.get(name)} up to step {step}" for name in changed]
        fields["extends"] = stored["id"]
    if notes:
        fields["config"] = record["config"] | {"train": record["config"]["train"] | {"extended": notes}}
        fields["identity"] = record["identity"] | {"train": {"extended": notes}}
    return fields


def _copy_results(source: RunFolder, folder: RunFolder) -> None:
    for file in (source.metrics.path, *source.tables("eval"), *source.tables("samples")):
        copy = folder.path / file.relative_to(source.path)
        copy.parent.mkdir(exist_ok=True)
        if file.exists():  # A run has no metrics before its first step.
            shutil.copyfile(file, copy)
