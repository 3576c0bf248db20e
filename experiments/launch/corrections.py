"""Find which corrections apply to a run, and whether a launch resumes or replaces a run made before them.

A correction is a fix that can change results. It raises a version in samrpo/versions.py, and so changes the run's id.
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from samrpo.advantages.methods import method_version
from samrpo.backends.models import model_version
from samrpo.config import Config, SourceConfig
from samrpo.errors import UserError
from samrpo.rewards.builtin import BUILTIN
from samrpo.runs.folder import RunFolder
from samrpo.tasks.datasets import Dataset, is_remote, load_dataset
from samrpo.versions import LOSS_VERSIONS, METHOD, TRAINER_VERSION, Record, behind, made_with, versions_in

RESUMED_AS = "resumed_as"
"""The key of run.json that records the newer versions with which an older run was resumed."""

_versions_on_data: dict[tuple[str, str, int, str], int] = {}


def reward_version(reward: str, config: Config, datasets: Sequence[Dataset]) -> int:
    """Return a built-in's version on this data. Each data set is searched once, however many runs share it."""
    builtin, versions = BUILTIN[reward], []
    for dataset in datasets:
        key = reward, dataset.sha256, len(dataset.problems), config.task.prompts
        if builtin.version_on and key not in _versions_on_data:
            _versions_on_data[key] = builtin.version_on(dataset.preview, config.task.prompts)
        versions.append(_versions_on_data.get(key, 1))
    return max([builtin.version, *versions])


def raised_versions(config: Config, train: Dataset, benchmarks: Sequence[Dataset]) -> dict[str, int]:
    """Return the versions of the data, model, method, loss and trainer that are above 1."""
    held_out = max((benchmark.version for benchmark in benchmarks), default=1)
    versions = {"data.train": train.version, "data.eval": held_out, "model": model_version(config)}
    if config.trains:
        loss = LOSS_VERSIONS[config.backend.name]
        versions |= {METHOD: method_version(config.method.chosen), "loss": loss, "trainer": TRAINER_VERSION}
    return {part: version for part, version in versions.items() if version > 1}


def should_resume(older: RunFolder) -> bool:
    """Return whether to keep an older run: it has saved work or a job, or it has finished after being resumed."""
    if older.is_complete():
        return RESUMED_AS in older.record()
    return bool(older.checkpoints.steps() or older.tables("eval") or older.checkpoints.final.exists()) or (
        older.status() in ("queued", "running")
    )


def resume_warning(parts: Sequence[str]) -> str:
    return (
        f"was partly {made_with(parts)}. It keeps its id and finishes with the corrected one, so its results mix "
        "the two. For a run with the corrected one alone, move its folder away and launch again."
    )


def warn_about_older_runs(found: Iterable[tuple[RunFolder, Mapping[str, int]]]) -> None:
    """Warn that each older run will be resumed or replaced. `found` pairs its folder with today's versions."""
    for folder, versions in found:
        parts = behind(versions_in(folder.record()["identity"]), versions)
        if should_resume(folder):
            print(f"warning: {folder.path.name} {resume_warning(parts)}", file=sys.stderr)
        elif folder.is_complete():
            print(
                f"warning: {folder.path.name} finished, but was {made_with(parts)}. "
                "It stays as it is, and a launch starts a new run with the corrected one.",
                file=sys.stderr,
            )


def folder_to_reuse(folder: RunFolder | None, config: Config) -> RunFolder | None:
    """Return the folder that a launch would use, or None if it would start a new run. For dry runs."""
    if folder is None:
        return None
    if not (versions := newer_versions(folder.record(), config)):
        return folder
    warn_about_older_runs([(folder, versions)])
    return folder if should_resume(folder) else None


def newer_versions(record: Record, config: Config | None = None) -> dict[str, int]:
    """Return today's versions that are above a stored run's, as far as this machine can tell without a download."""
    with suppress(UserError, ValidationError):
        versions = _versions_today(config or Config.model_validate(record["config"]), record["identity"]["content"])
        return {part: versions[part] for part in behind(versions_in(record["identity"]), versions)}
    return {}


def _versions_today(config: Config, content: Record) -> dict[str, int]:
    def load(source: SourceConfig, held_out: bool) -> Dataset:
        hashes = content["eval"] if held_out else [content["train"]]
        with suppress(UserError):  # The file may be gone, or on another machine.
            if any(hashes) and not is_remote(source):
                dataset = load_dataset(source, config.data.mirror, held_out)
                if dataset.sha256 in hashes:
                    return replace(dataset, problems=dataset.preview[: config.eval.limit]) if held_out else dataset
        return Dataset("", (), "")

    train, benchmarks = (
        load(config.data.train_sources[0], False),
        [load(source, True) for source in config.data.eval_sources],
    )
    rewards = {entry.reward for entry in config.task.rewards.values()}
    versions = {reward: reward_version(reward, config, [train, *benchmarks]) for reward in rewards & BUILTIN.keys()}
    return versions | raised_versions(config, train, benchmarks)
