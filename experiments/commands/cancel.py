"""`samrpo cancel`: stop runs' Slurm jobs. A job is found through its run, so no other job can be touched."""

import os
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from samrpo.errors import UserError
from samrpo.experiments.commands.common import check_results_dir, default_results_dir, print_errors
from samrpo.experiments.slurm.claims import POLL_SECONDS, release, withdraw
from samrpo.runs.folder import RunFolder, find_runs
from samrpo.runs.slurm import JobStatus, clear_squeue_cache, run_slurm

SAVING_SECONDS = 60


def main(arguments: Namespace) -> int:
    """Cancel the named runs' jobs, or else all in the results folder. Return 1 if any could not be cancelled."""
    results, targets = arguments.results or default_results_dir(), arguments.words
    if targets and arguments.all:
        raise UserError("Name runs or jobs, or give --all, but not both.")
    if not targets:
        check_results_dir(results)
    folders, errors = _readable_runs(results)
    if targets:
        folders, errors = list(dict.fromkeys(run for target in targets for run in _find_named(target, folders))), []
    # First, or they would take the room that the others leave.
    withdrawn = [folder for folder in folders if withdraw(folder)]
    for folder in withdrawn:
        print(f"Cancelled {folder.path.name}, which was waiting for room", flush=True)
    live: dict[RunFolder, str] = {}
    for folder in folders:
        job, job_status = folder.job(), folder.job_status()
        if not job or not job_status or job_status.has_ended:
            if not job and folder.status() in ("queued", "running"):
                errors.append(f"{folder.path.name} is not in Slurm. Stop it with Ctrl-C where it was launched.")
        elif job.user != os.getuid():
            errors.append(f"{folder.path.name} has another user's job, so it was not cancelled.")
        elif job_status.is_live and job_status.id:
            live[folder] = job_status.id
        else:
            release(folder, JobStatus("CANCELLED"))
            errors.append(
                f"Job {job.id} of {folder.path.name} cannot be cancelled: {job_status.reason}. "
                "If it starts later, it will not touch the run."
            )
    if live:
        _cancel(live)
    elif not errors and not withdrawn:
        print("No job to cancel.")
    return print_errors(errors)


def _cancel(jobs: dict[RunFolder, str]) -> None:
    """Cancel the jobs, wait while their runs save, and record how each job ended."""
    run_slurm("scancel", *jobs.values(), seconds=SAVING_SECONDS)
    for folder, job_id in jobs.items():
        print(f"Cancelled job {job_id} of {folder.path.name}", flush=True)
    deadline, stopping = time.monotonic() + SAVING_SECONDS, list(jobs)
    while stopping and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        clear_squeue_cache()
        for folder in stopping:
            if (job_status := folder.job_status()) and job_status.has_ended:
                release(folder, job_status)
        stopping = [folder for folder in stopping if (job_status := folder.job_status()) and not job_status.has_ended]
    print(f"{len(stopping)} still stopping. " * bool(stopping) + "Repeat the launch to resume.")


def _readable_runs(results: Path) -> tuple[list[RunFolder], list[str]]:
    """Return the runs whose run.json can be read, and an error for each of the others."""
    folders, errors = [], []
    for folder in find_runs(results.resolve()) if results.is_dir() else ():
        try:
            folder.record()
            folders.append(folder)
        except (UserError, OSError) as error:
            errors.append(str(error))
    return folders, errors


def _find_named(target: str, folders: Sequence[RunFolder]) -> list[RunFolder]:
    """Return the runs that `target` names: by folder name, run id, job id or array id, or else by path."""
    found = [folder for folder in folders if target in _names(folder)]
    if not found and Path(target).is_dir():
        found = list(find_runs(Path(target).resolve()))
    if not found:
        raise UserError(f"{target} is not a run or a run's job. `samrpo status` lists them; --results says where.")
    return found


def _names(folder: RunFolder) -> set[str]:
    job = folder.job()
    job_id = job and (job.id or job.look_up().id)
    return {folder.path.name, folder.record()["id"], *([job_id, job_id.partition("_")[0]] if job_id else [])}
