"""`samrpo cancel`: stop runs' Slurm jobs. A job is found through its run, so no other job can be touched."""

import os
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from samrpo.errors import UserError
from samrpo.experiments.commands.common import check_results_dir, default_results_dir, print_errors, runs_in
from samrpo.experiments.slurm.claims import POLL_SECONDS, release, withdraw
from samrpo.runs.folder import RunFolder
from samrpo.runs.slurm import JobStatus, clear_squeue_cache, run_slurm

SAVING_SECONDS = 60


class CannotCancel(Exception):
    """One run cannot be stopped from here. The others still are."""


class JobUnknown(CannotCancel):
    """Slurm cannot say what became of a run's job."""


def main(arguments: Namespace) -> int:
    """Cancel the named runs' jobs, or else all in the results folder. Return 1 if any could not be cancelled."""
    results = arguments.results or default_results_dir()
    targets = arguments.words
    if targets and arguments.all:
        raise UserError("Name runs or jobs, or give --all, but not both.")
    if targets:
        readable, _ = _readable_runs(results)
        named = [run for target in targets for run in _find_named(target, readable)]
        folders = list(dict.fromkeys(named))
        errors: list[str] = []
    else:
        check_results_dir(results)
        folders, errors = _readable_runs(results)

    # Runs that wait for room in the queue go first, or they would take the room that the others leave.
    withdrawn = [folder for folder in folders if withdraw(folder)]
    for folder in withdrawn:
        print(f"Cancelled {folder.path.name}, which was waiting for room", flush=True)

    live: dict[RunFolder, str] = {}
    for folder in folders:
        try:
            job_id = _job_to_cancel(folder)
            if job_id:
                live[folder] = job_id
        except JobUnknown as error:
            release(folder, JobStatus("CANCELLED"))  # The job cannot be stopped, so the run is taken from it.
            errors.append(str(error))
        except CannotCancel as error:
            errors.append(str(error))
    if live:
        _cancel(live)
    elif not errors and not withdrawn:
        print("No job to cancel.")
    return print_errors(errors)


def _job_to_cancel(folder: RunFolder) -> str | None:
    """Return the id of the run's live job, or None if it has none. Raise if the job cannot be cancelled."""
    job = folder.job()
    if not job:
        if folder.status() in ("queued", "running"):
            raise CannotCancel(f"{folder.path.name} is not in Slurm. Stop it with Ctrl-C where it was launched.")
        return None

    job_status = folder.job_status()  # None if the run is complete or has failed.
    if not job_status or job_status.has_ended:
        return None
    if job.user != os.getuid():
        raise CannotCancel(f"{folder.path.name} has another user's job, so it was not cancelled.")
    if job_status.is_live and job_status.id:
        return job_status.id
    raise JobUnknown(
        f"Job {job.id} of {folder.path.name} cannot be cancelled: {job_status.reason}. "
        "If it starts later, it will not touch the run."
    )


def _cancel(jobs: dict[RunFolder, str]) -> None:
    """Cancel the jobs, wait while their runs save, and record how each job ended."""
    run_slurm("scancel", *jobs.values(), seconds=SAVING_SECONDS)
    for folder, job_id in jobs.items():
        print(f"Cancelled job {job_id} of {folder.path.name}", flush=True)

    deadline = time.monotonic() + SAVING_SECONDS
    stopping = list(jobs)
    while stopping and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        clear_squeue_cache()
        stopping = _release_ended(stopping)
    if stopping:
        print(f"{len(stopping)} still stopping. Repeat the launch to resume.")
    else:
        print("Repeat the launch to resume.")


def _release_ended(folders: Sequence[RunFolder]) -> list[RunFolder]:
    """Record the end of each run's job that has ended, and return the runs whose jobs have not."""
    still_running = []
    for folder in folders:
        job_status = folder.job_status()
        if job_status and job_status.has_ended:
            release(folder, job_status)
        elif job_status:
            still_running.append(folder)
    return still_running


def _readable_runs(results: Path) -> tuple[list[RunFolder], list[str]]:
    """Return the runs whose run.json can be read, and an error for each of the others."""
    folders = []
    errors = []
    for folder in runs_in(results.resolve()):
        try:
            folder.record()
            folders.append(folder)
        except (UserError, OSError) as error:
            errors.append(str(error))
    return folders, errors


def _find_named(target: str, folders: Sequence[RunFolder]) -> list[RunFolder]:
    """Return the runs that `target` names: by folder name, run id, job id or array id, or else by path."""
    found = [folder for folder in folders if target in _names(folder)]
    if not found:
        found = runs_in(Path(target).resolve())
    if not found:
        raise UserError(f"{target} is not a run or a run's job. `samrpo status` lists them; --results says where.")
    return found


def _names(folder: RunFolder) -> set[str]:
    names = {folder.path.name, folder.record()["id"]}
    job = folder.job()
    if not job:
        return names
    job_id = job.id or job.look_up().id
    if job_id:
        array_id, _, _ = job_id.partition("_")
        names |= {job_id, array_id}
    return names
