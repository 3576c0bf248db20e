"""Files of a run that are missing or cut short, as after a copy that stopped halfway, and what to do about each."""

from pathlib import Path

from samrpo.errors import UserError
from samrpo.runs.checkpoints import RESTORE, fault_of, is_whole
from samrpo.runs.folder import RunFolder

DAMAGED = "damaged"
"""Shown in place of a run's status. It is never recorded."""


def find_damage(folder: RunFolder) -> list[str]:
    """Return a message for each file that keeps the run from resuming, or its results from being read."""
    if not folder.exists() or (not folder.is_complete() and folder.lock.is_held()):
        return []
    lost = _lost_evaluations(folder)
    fault = _why_not_resumable(folder) if lost or not folder.is_complete() else _fault_of_metrics(folder)
    way_out = "Restore it." if fault else "Repeat the launch to evaluate again."
    messages = [*filter(None, [fault]), *(f"{fault_of(file)} {way_out}" for file in lost)]
    if folder.is_complete():
        optional = [*folder.tables("eval"), *folder.tables("samples")]
        optional += [] if fault else sorted(folder.checkpoints.final.glob("*.safetensors"))
        cut = [file for file in optional if file not in lost and not is_whole(file)]
        messages += [f"{fault_of(file)} Restore it, or delete it to go on without it." for file in cut]
    return messages


def reopen_to_evaluate(folder: RunFolder) -> list[Path]:
    """Mark a complete run as interrupted, if resuming it would make its lost evaluations again. Returns those."""
    if not _lost_evaluations(folder) or _why_not_resumable(folder) or not (lock := folder.lock.try_acquire()):
        return []
    with lock:
        if lost := _lost_evaluations(folder):
            folder.update(status="interrupted", job=None)
    return lost


def _lost_evaluations(folder: RunFolder) -> list[Path]:
    """A complete run's first and last. The models that the others scored are not kept."""
    if not folder.is_complete():
        return []
    record = folder.record()
    steps, benchmarks = sorted({0, record["config"]["train"]["steps"]}), len(record["config"]["data"]["eval"])
    files = (folder.eval_file(step, number) for step in steps for number in range(benchmarks))
    return [file for file in files if not is_whole(file)]


def _why_not_resumable(folder: RunFolder) -> str:
    try:
        step, _ = folder.resume_point()
    except UserError as error:
        return str(error)
    if folder.is_complete() and step < folder.record()["config"]["train"]["steps"]:
        return f"{fault_of(folder.checkpoints.final)} {RESTORE}"
    return ""


def _fault_of_metrics(folder: RunFolder) -> str:
    try:
        folder.metrics.check(folder.record()["config"]["train"]["steps"])
    except UserError as error:
        return str(error)
    return ""
