"""The models that finished runs have stored: the final ones, and those that `keep_steps` and `keep_best` kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase

from samrpo.backends.model_files import check_weights
from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.experiments.launch.stored import require_finished
from samrpo.runs.checkpoints import why_best
from samrpo.runs.folder import RunFolder
from samrpo.runs.labels import label_runs
from samrpo.versions import Record


@dataclass(frozen=True)
class StoredModel:
    letter: str
    label: str
    run: RunFolder
    seed: int
    step: int
    folder: Path
    key: str
    """The same for runs that share their training, and wherever their folders move."""


def stored_models(runs: Sequence[RunFolder]) -> list[StoredModel]:
    """Return each distinct model of these runs. Raise unless all have finished, and began from one model."""
    for run in runs:
        require_finished(run)
    records = [run.record() for run in runs]
    _check_one_start(runs, records)

    models: dict[str, StoredModel] = {}
    for run, record, setting in zip(runs, records, label_runs(records), strict=True):
        seed = record["config"]["seed"]
        training = record.get("trained_by") or record["id"], record.get("provenance", {}).get("started")
        for step, folder in _folders_by_step(run, record).items():
            check_weights(folder)
            at_step = "" if folder == run.checkpoints.final else f" step {step}"
            label = f"{setting} seed={seed}{at_step}"
            key = digest([training, step])
            models.setdefault(key, StoredModel(_letter(len(models)), label, run, seed, step, folder, key))
    return list(models.values())


def _folders_by_step(run: RunFolder, record: Record) -> dict[int, Path]:
    checkpoints = run.checkpoints
    best = why_best(checkpoints.best)
    folders = {best["step"]: checkpoints.best} if best else {}
    folders |= checkpoints.kept()
    folders[record["config"]["train"]["steps"]] = checkpoints.final
    return dict(sorted(folders.items()))


def _check_one_start(runs: Sequence[RunFolder], records: Sequence[Record]) -> None:
    """Raise unless the runs share their starting weights, by hub commit or by content."""
    starts = [record["provenance"]["model"]["revision"] for record in records]
    for run, start in zip(runs, starts, strict=True):
        if start != starts[0]:
            raise UserError(
                f"{runs[0].path.name} and {run.path.name} began from different models, so their weights cannot be "
                "averaged. Name runs that share their starting model."
            )


def _letter(number: int) -> str:
    """Return A to Z, and then AA, BB and so on."""
    rounds, place = divmod(number, len(ascii_uppercase))
    return ascii_uppercase[place] * (rounds + 1)
