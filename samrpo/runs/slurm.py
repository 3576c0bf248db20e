"""A run's Slurm job, stored as `job` in run.json, and that job's state.

States come from `squeue` and never from `sacct`, because many sites have no accounting.
"""

import os
import re
import shutil
import time
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from samrpo.runs.lock import RunLock
from samrpo.runs.process import CommandError, run_command

TIMEOUT_SECONDS = 10
CACHE_SECONDS = 10
"""How long one squeue listing is reused for all runs, to limit the load on the controller."""
# A user's defaults for these programs would hide jobs, or make them ask questions.
IGNORED_VARIABLES = ("SQUEUE_", "SCANCEL_", "SINFO_")

FAILURES = {"FAILED", "OUT_OF_MEMORY", "BOOT_FAIL"}
FORGOTTEN = "FORGOTTEN"  # squeue no longer lists the job.
ENDED = {*FAILURES, FORGOTTEN, "COMPLETED", "CANCELLED", "DEADLINE", "NODE_FAIL", "PREEMPTED", "REVOKED", "TIMEOUT"}
UNSUBMITTED = "UNSUBMITTED"  # The job is in a launch's backlog, which submits it when Slurm has room.
NO_ANSWER = "NO_ANSWER"  # squeue or scontrol failed, or timed out.
OUT_OF_REACH = "OUT_OF_REACH"  # The job is on another cluster, or this machine has no squeue.


@dataclass(frozen=True)
class JobStatus:
    state: str
    """A Slurm job state, or UNSUBMITTED, FORGOTTEN, NO_ANSWER or OUT_OF_REACH."""
    reason: str = ""
    id: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def is_live(self) -> bool:
        return not self.has_ended and self.state not in (NO_ANSWER, OUT_OF_REACH)


@dataclass(frozen=True)
class SlurmJob:
    name: str
    """Unique to its array. Jobs are looked up by name, because ids are reused and differ between clusters."""
    index: int | None
    cluster: str
    user: int
    submitted: float
    id: str | None = None
    log: str | None = None
    requeues: int = 0
    """How often the job requeued itself at the time limit. Requeues by Slurm do not count."""
    stalls: int = 0
    """How many times in a row the job hit the time limit without saving anything new."""
    ending: str | None = None
    """The job's final state. Once it is set, the job may no longer start the run."""
    backlog: str | None = None
    """Until Slurm has taken the job: the lock file of the process that is to submit it."""

    @classmethod
    def of(cls, record: dict[str, Any]) -> Self | None:
        """Return the job in a run's record, if it has one."""
        stored = record.get("job")
        if not stored:
            return None
        known = {field.name for field in fields(cls)}
        return cls(**{name: value for name, value in stored.items() if name in known})

    def look_up(self) -> JobStatus:
        """Return the job's state. Slurm is asked only if the job has been submitted and is not known to have ended."""
        if self.ending:
            return JobStatus(self.ending, id=self.id)
        if self.backlog and RunLock(Path(self.backlog)).is_held():
            return JobStatus(UNSUBMITTED, "waiting for room in Slurm's queue")
        if not shutil.which("squeue"):
            return JobStatus(OUT_OF_REACH, "this machine has no squeue")

        listing = self._listing()
        listed = listing.jobs.get((self.name, self.index))
        if listed:
            return listed
        if listing.error:
            return JobStatus(NO_ANSWER, listing.error)

        try:
            is_here = cluster_name() == self.cluster
        except CommandError as error:
            # The failure is cached, so that the other runs do not each ask again.
            _listings[self.user] = replace(listing, finished=time.time(), error=str(error))
            return JobStatus(NO_ANSWER, str(error))
        return JobStatus(FORGOTTEN) if is_here else JobStatus(OUT_OF_REACH, f"it is on the cluster {self.cluster}")

    def explain(self, job_status: JobStatus) -> str:
        """Return a sentence that says why the run is not running."""
        if job_status.state == UNSUBMITTED:
            return f"It is {job_status.reason}."
        if job_status.is_live:
            reason = f": {job_status.reason}" if job_status.reason else ""
            return f"{job_status.state} in Slurm{reason}"
        if not job_status.has_ended:
            return f"Its job was not checked: {job_status.reason}."
        if self.backlog:
            return "It was stopped before it was submitted. Repeat its launch."
        return "Its job has ended." if job_status.state == FORGOTTEN else f"Its job ended as {job_status.state}."

    def _listing(self) -> "Listing":
        """Return the user's jobs, from the cache if that is recent and was made after this job's submission."""
        cached = _listings.get(self.user)
        now = time.time()
        if cached:
            is_recent = now - cached.finished <= CACHE_SECONDS
            # A submission that seems to lie in the future was timed by another machine's clock.
            predates_job = cached.started < self.submitted <= now
            if is_recent and not predates_job:
                return cached
        listing = _list_jobs(self.user)
        _listings[self.user] = listing
        return listing


@dataclass(frozen=True)
class Listing:
    """The result of one squeue call."""

    started: float
    finished: float
    jobs: dict[tuple[str, int | None], JobStatus]
    """By job name and array index."""
    error: str | None = None


_listings: dict[int, Listing] = {}
"""The newest listing of each user's jobs, by user id."""


def clear_squeue_cache() -> None:
    _listings.clear()


@cache
def cluster_name() -> str:
    settings = run_slurm("scontrol", "show", "config")
    found = re.search(r"^ClusterName *= *(\S+)", settings, re.MULTILINE)  # ClusterName   = alpine
    return found[1] if found else ""


def run_slurm(*command: str, seconds: float | None = None) -> str:
    """Run one of Slurm's programs without the user's default options for it, and return its output."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(IGNORED_VARIABLES)}
    return run_command(*command, seconds=seconds or TIMEOUT_SECONDS, environment=environment)


def _list_jobs(user: int) -> Listing:
    started = time.time()
    everything = "--all", "--array", "--states=all"
    try:
        output = run_slurm("squeue", "--noheader", *everything, f"--user={user}", "--format=%i|%K|%T|%r|%j")
    except CommandError as error:
        return Listing(started, time.time(), {}, str(error))

    jobs = {}
    for line in output.splitlines():
        columns = line.split("|", 4)
        if len(columns) < 5:
            continue
        job_id, index, state, reason, name = columns
        array_index = int(index) if index.isdecimal() else None
        jobs[name, array_index] = JobStatus(state, "" if reason == "None" else reason, job_id)
    return Listing(started, time.time(), jobs)
