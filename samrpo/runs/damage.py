"""Find a run's missing or truncated files, such as an interrupted copy leaves, and say how to fix each."""

from pathlib import Path

from samrpo.errors import UserError
from samrpo.runs.checkpoints import RESTORE, describe_damage, is_intact
from samrpo.runs.folder import RunFolder

DAMAGED = "damaged"
"""Shown in place of a run's status. It is never recorded."""


def find_damage(folder: RunFolder) -> list[str]:
    """Return a message for each file that keeps the run from resuming, or its results from being read."""
    if not folder.exists() or (not folder.is_complete() and folder.lock.is_held()):
        return []
    lost = _lost_evaluations(folder)
    error = _resume_error(folder) if lost or not folder.is_complete() else _metrics_error(folder)
    remedy = "Restore it." if error else "Repeat the launch to evaluate again."
    messages = [*filter(None, [error]), *(f"{describe_damage(file)} {remedy}" for file in lost)]
    if folder.is_complete():
        optional = [*folder.tables("eval"), *folder.tables("samples")]
        optional += [] if error else sorted(folder.checkpoints.final.glob("*.safetensors"))
        truncated = [file for file in optional if file not in lost and not is_intact(file)]
        messages += [f"{describe_damage(file)} Restore it, or delete it to go on without it." for file in truncated]
    return messages


def reopen_to_evaluate(folder: RunFolder) -> list[Path]:
    """Mark a complete run as interrupted if resuming would redo its lost evaluations, and return their files."""
    if not _lost_evaluations(folder) or _resume_error(folder) or not (lock := folder.lock.try_acquire()):
        return []
    with lock:
        if lost := _lost_evaluations(folder):
            folder.update(status="interrupted", job=None)
    return lost


def _lost_evaluations(folder: RunFolder) -> list[Path]:
    """Return a complete run's damaged evaluations at its first and last steps. Only those can be redone."""
    if not folder.is_complete():
        return []
    record = folder.record()
    steps, benchmarks = sorted({0, record["config"]["train"]["steps"]}), len(record["config"]["data"]["eval"])
    files = (folder.eval_file(step, number) for step in steps for number in range(benchmarks))
    return [file for file in files if not is_intact(file)]


def _resume_error(folder: RunFolder) -> str:
    try:
        step, _ = folder.resume_point()
    except UserError as error:
        return str(error)
    if folder.is_complete() and step < folder.record()["config"]["train"]["steps"]:
        return f"{describe_damage(folder.checkpoints.final)} {RESTORE}"
    return ""


def _metrics_error(folder: RunFolder) -> str:
    try:
        folder.metrics.check(folder.record()["config"]["train"]["steps"])
    except UserError as error:
        return str(error)
    return ""
