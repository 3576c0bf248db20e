"""Prevent double launches, and wait for jobs.

A running process holds the run's lock; a queued job is recorded in run.json. Waiting polls those and squeue, as
submitit's own wait never ends on a cluster without sacct.
"""

import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import IO

from samrpo.errors import UserError
from samrpo.runs.folder import RunFolder
from samrpo.runs.slurm import FAILURES, NO_ANSWER, OUT_OF_REACH, UNSUBMITTED, JobStatus, SlurmJob, clear_squeue_cache

POLL_SECONDS = 1
ENDING_SECONDS = 120


def has_live_job(folder: RunFolder) -> bool:
    """Return whether the run has a queued or running job, or may have one because Slurm does not answer."""
    job_status = folder.job_status()
    return job_status is not None and (job_status.is_live or job_status.state == NO_ANSWER)


def check_jobs_are_known(folders: Sequence[RunFolder]) -> None:
    """Raise if Slurm cannot say whether a run still has a job. Mention runs on other hosts or unreachable clusters."""
    for folder in folders:
        job_status = folder.job_status()
        is_in_slurm = job_status is not None and job_status.is_live
        host = folder.lock.other_host()
        if host and not is_in_slurm:
            print(f"{folder.path.name} is running on the host {host}.", file=sys.stderr)

        if job_status is None:
            continue
        if job_status.state == NO_ANSWER:
            raise UserError(
                f"{folder.path.name} may still have a job, and Slurm cannot say: {job_status.reason}. "
                f"Try again, or detach the run from its job with `samrpo cancel {folder.path}`."
            )
        if job_status.state == OUT_OF_REACH and not folder.lock.is_held():
            print(f"Taking {folder.path.name} from a job that cannot be checked: {job_status.reason}.", file=sys.stderr)


def claim(folder: RunFolder) -> IO[str] | None:
    """Take and return the run's lock, or return None if the run is finished, queued or running.

    If its job or its process is still stopping, wait for that.
    """
    deadline = time.monotonic() + ENDING_SECONDS
    while True:
        job_status = folder.job_status()
        # Cancelled and requeued jobs both show as COMPLETING until their processes have exited.
        is_job_stopping = job_status is not None and job_status.state == "COMPLETING"
        if not is_job_stopping:
            if has_live_job(folder) or folder.is_complete():
                return None
            lock = folder.lock.try_acquire()
            if lock and folder.is_complete():  # It finished just now.
                lock.close()
                return None
            if lock:
                return lock
            # Another process holds the lock. Unless the run is queued or running, wait for it to let go.
            if folder.exists() and folder.status() in ("queued", "running"):
                return None

        if time.monotonic() > deadline:
            raise UserError(f"{folder.path.name} is still stopping. Repeat the command when it has.")
        time.sleep(POLL_SECONDS)
        clear_squeue_cache()


def release(folder: RunFolder, job_status: JobStatus) -> None:
    """Record how a run's job ended, which Slurm forgets within minutes. Do nothing if the run is locked."""
    job = folder.job()
    if not job or job.ending:
        return
    lock = folder.lock.try_acquire()
    if not lock:
        return
    with lock:
        if folder.job() == job and folder.record()["status"] not in ("complete", "failed"):
            status = "failed" if job_status.state in FAILURES else "interrupted"
            folder.update_job(replace(job, ending=job_status.state), status=status, error=job.explain(job_status))


def withdraw(folder: RunFolder) -> bool:
    """Take a run of this user's out of its backlog. Return False if it is in none, or has just been submitted."""
    while _unsubmitted_job(folder):
        lock = folder.lock.try_acquire()
        if not lock:  # The backlog is trying to submit it.
            time.sleep(POLL_SECONDS)
            continue
        with lock:
            job = _unsubmitted_job(folder)
            if job:
                folder.update_job(replace(job, ending="CANCELLED"), status="interrupted")
                return True
    return False


def wait_for_runs(folders: Sequence[RunFolder], report: Callable[[], None]) -> None:
    """Return when no job or process has any of the runs."""
    while True:
        folders = [folder for folder in folders if _is_taken(folder)]
        if not folders:
            return
        report()
        time.sleep(POLL_SECONDS)


def _is_taken(folder: RunFolder) -> bool:
    """Return whether a process or job has the run. If its job has ended, record how."""
    if folder.lock.is_held() or has_live_job(folder):
        return True
    job_status = folder.job_status()
    if job_status and job_status.has_ended:
        release(folder, job_status)
    return has_live_job(folder)  # Its backlog may have submitted it and ended just now.


def _unsubmitted_job(folder: RunFolder) -> SlurmJob | None:
    """Return the run's job record if it is this user's and waits in a backlog, or else None."""
    job = folder.job()
    if not job or not job.backlog or job.user != os.getuid():
        return None
    return job if job.look_up().state == UNSUBMITTED else None
