"""Start a run from a finished one: to evaluate its models in a new way, or to train on from where it ended.

The new run gets its own folder, which starts as a copy of the work that both share. The finished run is only read.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.launch.finding import Identity, differing_keys, namesakes, newness
from samrpo.runs.checkpoints import NO_OPTIMIZER, has_optimizer, link_checkpoint
from samrpo.runs.folder import RunFolder
from samrpo.tasks.datasets import Dataset
from samrpo.training.evaluation import is_evaluation_step
from samrpo.versions import Record

EVALUATION_ONLY = ("eval.", "metrics.", "content.eval")
"""The parts of an identity that training does not depend on."""
SAMPLING_AND_SCORING = ("eval.", "metrics.", "content.eval_labels")
"""Those of them that decide how any one benchmark is evaluated."""
INHERITED = ("resumes", "warnings", "best")
"""The keys of run.json that describe the shared training."""


def training_differences(record: Record, identity: Identity) -> list[str]:
    """Return the dotted keys in which an identity's training differs from a stored run's."""
    return [key for key in differing_keys(record, identity) if not key.startswith(EVALUATION_ONLY)]


def find_trained(folder: RunFolder, identity: Identity) -> RunFolder | None:
    """Return the newest finished run that differs from this one only in evaluation, and still has its model."""
    found = {}
    for run, record in namesakes(folder):
        if record["status"] == "complete" and not training_differences(record, identity) and _has_final_model(run):
            found[run] = record
    return max(found, key=lambda run: newness(found[run]), default=None)


def _has_final_model(run: RunFolder) -> bool:
    try:
        _, newest = run.resume_point()
    except (UserError, OSError):
        return False
    return newest == run.checkpoints.final


def inherit(
    source: RunFolder, folder: RunFolder, config: Config, identity: Identity, benchmarks: Sequence[Dataset]
) -> dict[str, Any]:
    """Copy the source's training, and those of its evaluations that still apply. Return fields for the new run.json."""
    record = source.record()
    steps = record["config"]["train"]["steps"]
    is_longer = config.train.steps > steps
    evaluated_steps = [step for step in range(steps + 1) if is_evaluation_step(config, step)]

    for file in (source.metrics.path, *source.tables("samples")):
        _copy_if_there(file, folder.path / file.relative_to(source.path))
    for number, number_in_source in _same_evaluations(record, identity, benchmarks).items():
        for step in evaluated_steps:
            _copy_if_there(source.eval_file(step, number_in_source), folder.eval_file(step, number))
    _link_checkpoints(source, folder, resume_at=steps if is_longer else None)

    fields = {key: record[key] for key in INHERITED if key in record}
    fields["extends" if is_longer else "trained_by"] = record["id"]
    if record.get("provenance"):
        fields["provenance"] = _with_benchmarks(record["provenance"], benchmarks)

    steps_with_model = {0, steps, *source.checkpoints.kept()}
    lost = [
        step
        for step in evaluated_steps
        if step not in steps_with_model and not _is_evaluated(folder, step, len(benchmarks))
    ]
    if lost:
        note = f"{len(lost)} evaluation(s) from step {lost[0]} on are left out, as no model was kept for them."
        fields["warnings"] = [*fields.get("warnings", []), f"{note} train.keep_steps keeps models."]
    return fields


def _copy_if_there(file: Path, copy: Path) -> None:
    if file.exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _link_checkpoints(source: RunFolder, folder: RunFolder, resume_at: int | None) -> None:
    """Link the source's models. Its final one becomes the checkpoint of step `resume_at`, if training goes on."""
    kept = list(source.checkpoints.kept().values())
    if source.checkpoints.best.exists():
        kept.append(source.checkpoints.best)
    for checkpoint in kept:
        link_checkpoint(checkpoint, folder.checkpoints.path / checkpoint.name)

    if resume_at is None:
        link_checkpoint(source.checkpoints.final, folder.checkpoints.final)
        return
    start = folder.checkpoints.at(resume_at)
    link_checkpoint(source.checkpoints.final, start)
    if not has_optimizer(start):
        (start / NO_OPTIMIZER).touch()


def _with_benchmarks(provenance: dict[str, Any], benchmarks: Sequence[Dataset]) -> dict[str, Any]:
    hashes = {benchmark.name: benchmark.sha256 for benchmark in benchmarks}
    data = provenance.get("data", {}) | {"eval": hashes}
    return provenance | {"data": data}


def _is_evaluated(folder: RunFolder, step: int, benchmarks: int) -> bool:
    return all(folder.eval_file(step, number).exists() for number in range(benchmarks))


def _same_evaluations(record: Record, identity: Identity, benchmarks: Sequence[Dataset]) -> dict[int, int]:
    """Map each benchmark's number to that of the same benchmark in the source, if both sample and score it alike."""
    for key in differing_keys(record, identity):
        if key.startswith(SAMPLING_AND_SCORING) and key != "eval.every":
            return {}
    hashes = record["identity"]["content"]["eval"]
    return {
        number: hashes.index(benchmark.sha256)
        for number, benchmark in enumerate(benchmarks)
        if hashes.count(benchmark.sha256) == 1 and f"eval/{benchmark.name}" in record.get("problems", {})
    }
