"""Find a run's missing or truncated files, such as an interrupted copy leaves, and say how to fix each."""

from pathlib import Path

from samrpo.errors import UserError
from samrpo.runs.checkpoints import RESTORE, describe_damage, is_intact
from samrpo.runs.folder import RunFolder

DAMAGED = "damaged"
"""Shown in place of a run's status. It is never recorded."""


def find_damage(folder: RunFolder) -> list[str]:
    """Return a message for each file that keeps the run from resuming, or its results from being read."""
    if not folder.exists():
        return []
    if folder.is_complete():
        return _damage_to_results(folder)
    if folder.lock.is_held():  # Its files are still being written.
        return []
    error = _resume_error(folder)
    return [error] if error else []


def reopen_to_evaluate(folder: RunFolder) -> list[Path]:
    """Mark a complete run as interrupted if resuming would redo its lost evaluations, and return their files."""
    if not _lost_evaluations(folder) or _resume_error(folder):
        return []
    lock = folder.lock.try_acquire()
    if not lock:
        return []
    with lock:
        lost = _lost_evaluations(folder)  # Another launch may have been first.
        if lost:
            folder.update(status="interrupted", job=None)
    return lost


def _damage_to_results(folder: RunFolder) -> list[str]:
    """Return the messages for a complete run. It needs its checkpoint only to redo a lost evaluation."""
    lost = _lost_evaluations(folder)
    tables = [file for file in (*folder.tables("eval"), *folder.tables("samples")) if file not in lost]
    if not lost:
        metrics_error = _metrics_error(folder)
        if metrics_error:
            return [metrics_error, *_damage_to_optional(tables)]
        return _damage_to_optional(tables + _final_weights(folder))

    to_restore = [f"{describe_damage(file)} Restore it." for file in lost]
    if folder.is_trls():
        return to_restore + _damage_to_optional(tables)
    resume_error = _resume_error(folder)
    if resume_error:
        return [resume_error, *to_restore, *_damage_to_optional(tables)]
    to_redo = [f"{describe_damage(file)} Repeat the launch to evaluate again." for file in lost]
    return to_redo + _damage_to_optional(tables + _final_weights(folder))


def _damage_to_optional(files: list[Path]) -> list[str]:
    """Return the messages for files that a complete run can do without."""
    truncated = [file for file in files if not is_intact(file)]
    return [f"{describe_damage(file)} Restore it, or delete it to go on without it." for file in truncated]


def _final_weights(folder: RunFolder) -> list[Path]:
    return sorted(folder.checkpoints.final.glob("*.safetensors"))


def _lost_evaluations(folder: RunFolder) -> list[Path]:
    """Return a complete run's damaged evaluations at its first and last steps. Only those can be redone."""
    if not folder.is_complete():
        return []
    config = folder.record()["config"]
    steps = sorted({0, config["train"]["steps"]})
    benchmarks = range(len(config["data"]["eval"]))
    files = [folder.eval_file(step, benchmark) for step in steps for benchmark in benchmarks]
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
