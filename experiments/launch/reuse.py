"""Start a run from a finished one: to evaluate its models in a new way, or to train on from where it ended.

The new run gets its own folder, which starts as a copy of the work that both share. The finished run is only read.
"""

import shutil
from collections.abc import Sequence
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
INHERITED = ("resumes", "warnings", "best")
"""The keys of run.json that describe the shared training."""


def training_differences(record: Record, identity: Identity) -> list[str]:
    """Return the dotted keys in which an identity's training differs from a stored run's."""
    return [key for key in differing_keys(record, identity) if not key.startswith(EVALUATION_ONLY)]


def find_trained(folder: RunFolder, identity: Identity) -> RunFolder | None:
    """Return the newest finished run that differs from this one only in evaluation, and still has its model."""
    found = {
        run: record
        for run, record in namesakes(folder)
        if record["status"] == "complete" and not training_differences(record, identity) and _has_final_model(run)
    }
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
    record, steps = source.record(), source.record()["config"]["train"]["steps"]
    files = {
        file: folder.path / file.relative_to(source.path) for file in (source.metrics.path, *source.tables("samples"))
    }
    wanted = [step for step in range(steps + 1) if is_evaluation_step(config, step)]
    for number, earlier in _same_evaluations(record, identity, benchmarks).items():
        files |= {source.eval_file(step, earlier): folder.eval_file(step, number) for step in wanted}
    for file in filter(lambda file: file.exists(), files):
        files[file].parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, files[file])

    ours, kept = folder.checkpoints, source.checkpoints.kept()
    for checkpoint in (*kept.values(), *filter(lambda best: best.exists(), [source.checkpoints.best])):
        link_checkpoint(checkpoint, ours.path / checkpoint.name)
    is_longer = config.train.steps > steps
    link_checkpoint(source.checkpoints.final, start := ours.at(steps) if is_longer else ours.final)
    if is_longer and not has_optimizer(start):
        (start / NO_OPTIMIZER).touch()

    fields = {key: record[key] for key in INHERITED if key in record}
    if provenance := record.get("provenance"):
        data = provenance.get("data", {}) | {"eval": {benchmark.name: benchmark.sha256 for benchmark in benchmarks}}
        fields["provenance"] = provenance | {"data": data}
    lacking = {step for step in wanted for n in range(len(benchmarks)) if not folder.eval_file(step, n).exists()}
    if lost := sorted(lacking - {0, steps, *kept}):
        note = f"{len(lost)} evaluation(s) from step {lost[0]} on are left out, as no model was kept for them."
        fields["warnings"] = [*fields.get("warnings", []), f"{note} train.keep_steps keeps models."]
    return fields | {"extends" if is_longer else "trained_by": record["id"]}


def _same_evaluations(record: Record, identity: Identity, benchmarks: Sequence[Dataset]) -> dict[int, int]:
    """Map each benchmark's number to that of the same benchmark in the source, if both sample and score it alike."""
    differing = differing_keys(record, identity)
    is_alike = not any(key.startswith(("eval.", "metrics.", "content.eval_")) for key in {*differing} - {"eval.every"})
    hashes = record["identity"]["content"]["eval"] if is_alike else []
    return {
        number: hashes.index(benchmark.sha256)
        for number, benchmark in enumerate(benchmarks)
        if hashes.count(benchmark.sha256) == 1 and f"eval/{benchmark.name}" in record.get("problems", {})
    }
