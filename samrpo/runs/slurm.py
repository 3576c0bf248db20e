"""The Slurm job that a run was last given to: `job` in run.json.

What Slurm says of a user's jobs. Many sites have no accounting, so this asks only the controller.
"""

import os
import re
import shutil
import subprocess
import time
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Self

TIMEOUT_SECONDS = 10
REUSE_SECONDS = 10
"""One answer serves every run for this long, which spares the controller."""
# A user's defaults for these programs would hide jobs, or make them ask questions.
FILTERS = ("SQUEUE_", "SCANCEL_", "SINFO_")

FAILURES = {"FAILED", "OUT_OF_MEMORY", "BOOT_FAIL"}
FORGOTTEN = "FORGOTTEN"
ENDINGS = {*FAILURES, FORGOTTEN, "COMPLETED", "CANCELLED", "DEADLINE", "NODE_FAIL", "PREEMPTED", "REVOKED", "TIMEOUT"}
NO_ANSWER = "NO_ANSWER"
OUT_OF_REACH = "OUT_OF_REACH"


class SlurmError(OSError):
    """One of Slurm's programs is missing, failed or took too long."""


@dataclass(frozen=True)
class Sighting:
    state: str
    """One of Slurm's, or FORGOTTEN, NO_ANSWER or OUT_OF_REACH."""
    reason: str = ""
    id: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.state in ENDINGS

    @property
    def is_live(self) -> bool:
        return not self.has_ended and self.state not in (NO_ANSWER, OUT_OF_REACH)


@dataclass(frozen=True)
class SlurmJob:
    name: str
    """Unique to its array. Jobs are known by name, as ids are reused and each cluster has its own."""
    index: int | None
    cluster: str
    user: int
    submitted: float
    id: str | None = None
    log: str | None = None
    requeues: int = 0
    """For the time limit. Those that Slurm imposes are not counted."""
    stalls: int = 0
    """Time limits in a row that came before anything new was saved."""
    ending: str | None = None
    """Slurm's last word on it. A job that has one no longer has a right to the run."""

    @classmethod
    def of(cls, record: dict[str, Any]) -> Self | None:
        stored = record.get("job")
        return cls(**{f.name: stored[f.name] for f in fields(cls) if f.name in stored}) if stored else None

    def look_up(self) -> Sighting:
        if self.ending:
            return Sighting(self.ending, id=self.id)
        return look_up(self.cluster, self.user, self.name, self.index, self.submitted)

    def explain(self, sighting: Sighting) -> str:
        """Why the run is not running, in a sentence."""
        if sighting.is_live:
            return f"{sighting.state} in Slurm" + (f": {sighting.reason}" if sighting.reason else "")
        if not sighting.has_ended:
            return f"Its job was not checked: {sighting.reason}."
        return "Its job has ended." if sighting.state == FORGOTTEN else f"Its job ended as {sighting.state}."


@dataclass(frozen=True)
class Listing:
    asked: float
    answered: float
    jobs: dict[tuple[str, int | None], Sighting]
    """By name and place in the array."""
    fault: str | None = None


_listings: dict[int, Listing] = {}


def look_up(cluster: str, user: int, name: str, index: int | None, submitted: float) -> Sighting:
    if not shutil.which("squeue"):
        return Sighting(OUT_OF_REACH, "this machine has no squeue")
    listing = _listings.get(user)
    if not listing or time.time() - listing.answered > REUSE_SECONDS or listing.asked < submitted <= time.time():
        listing = _listings[user] = _list_jobs(user)
    if sighting := listing.jobs.get((name, index)):
        return sighting
    if not listing.fault:
        try:
            here = cluster_name()
            return Sighting(FORGOTTEN) if here == cluster else Sighting(OUT_OF_REACH, f"it is on the cluster {cluster}")
        except SlurmError as error:
            listing = _listings[user] = Listing(listing.asked, time.time(), listing.jobs, str(error))
    return Sighting(NO_ANSWER, listing.fault or "")


def forget_answers() -> None:
    _listings.clear()


@cache
def cluster_name() -> str:
    found = re.search(r"^ClusterName *= *(\S+)", ask_slurm("scontrol", "show", "config"), re.MULTILINE)
    return found[1] if found else ""


def ask_slurm(*command: str, seconds: float | None = None) -> str:
    seconds = seconds or TIMEOUT_SECONDS
    environment = {name: value for name, value in os.environ.items() if not name.startswith(FILTERS)}
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=environment, timeout=seconds
        )
    except subprocess.TimeoutExpired as error:
        raise SlurmError(f"{command[0]} gave no answer in {seconds:g} seconds") from error
    except OSError as error:
        raise SlurmError(f"{command[0]} cannot be run: {error.strerror}") from error
    if done.returncode:
        raise SlurmError(done.stderr.strip().rpartition("\n")[2] or f"{command[0]} ended with status {done.returncode}")
    return done.stdout


def _list_jobs(user: int) -> Listing:
    asked, jobs = time.time(), {}
    everything = "--all", "--array", "--states=all"
    try:
        output = ask_slurm("squeue", "--noheader", *everything, f"--user={user}", "--format=%i|%K|%T|%r|%j")
    except SlurmError as error:
        return Listing(asked, time.time(), {}, str(error))
    for line in output.splitlines():
        if len(fields := line.split("|", 4)) == 5:
            job_id, index, state, reason, name = fields
            place = int(index) if index.isdecimal() else None
            jobs[name, place] = Sighting(state, "" if reason == "None" else reason, job_id)
    return Listing(asked, time.time(), jobs)
