"""A launch's runs that Slurm has yet to take. They are submitted in arrays, as far as Slurm has room.

The launch submits what fits. If any are left, `python -m samrpo.experiments.slurm.backlog FOLDER` submits them as room
appears. A waiting run's job record names the backlog's lock. The run counts as queued for as long as that lock is held,
first by the launch and then by the backlog's process.
"""

import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, Any

from samrpo.errors import UserError
from samrpo.experiments.slurm.claims import has_live_job
from samrpo.experiments.slurm.launcher import RunLauncher
from samrpo.experiments.slurm.refusals import is_lack_of_room, why_refused
from samrpo.runs.folder import RunFolder
from samrpo.runs.lock import RunLock
from samrpo.runs.slurm import SlurmJob, clear_squeue_cache
from samrpo.storage import write_text

BACKLOG = "samrpo.experiments.slurm.backlog"
REQUESTS_FILE = "backlog.json"
LONGEST_PAUSE_SECONDS = 60


class NoRoom(Exception):
    """Slurm does not take this many jobs now."""


@dataclass(frozen=True)
class Request:
    """The runs that ask Slurm for the same resources, and so can share an array."""

    settings: dict[str, Any]
    workers: int | None
    runs: list[str]


class Backlog:
    def __init__(self, submission: Path, requests: Sequence[Request]) -> None:
        self.lock = RunLock(submission / "backlog.lock")
        self.log_file = submission / "backlog.log"
        self.obstacle = ""
        """Why the last runs were left waiting."""
        self._submission = submission
        self._requests = requests

    def waiting(self) -> int:
        """Return how many runs have yet to be submitted."""
        return sum(len(self._waiting_jobs(request.runs)) for request in self._requests)

    def submit_what_fits(self) -> list[str]:
        """Submit as many runs as Slurm has room for. Fail those that it refuses outright, and return its reasons."""
        refusals = []
        for request in self._requests:
            try:
                self._submit(request)
            except UserError as error:
                refusals.append(str(error))
                with ExitStack() as locks:
                    for folder in self._lock(request.runs, locks):
                        folder.update(status="failed", error=str(error), job=None)
        return refusals

    def hand_over(self, lock: IO[str]) -> int:
        """Start the process that submits the rest, and return its id. It outlives the launch and its terminal."""
        write_text(self._submission / REQUESTS_FILE, json.dumps([asdict(request) for request in self._requests]))
        # It runs the snapshot's code, because the jobs will unpickle its launcher with that code.
        path = str(self._submission / "code")
        if os.environ.get("PYTHONPATH"):
            path += os.pathsep + os.environ["PYTHONPATH"]
        with self.log_file.open("a") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", BACKLOG, self._submission],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | {"PYTHONPATH": path},
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        return process.pid

    def _submit(self, request: Request) -> None:
        """Submit the request's runs in order. Halve the arrays' size whenever Slurm has no room for one."""
        waiting = [str(folder.path) for folder in self._waiting_jobs(request.runs)]
        size = len(waiting)
        live = 0  # How many of the request's runs have a job in Slurm. It matters only under `cluster.workers`.
        if request.workers and waiting:
            others = set(request.runs) - set(waiting)
            live = sum(_has_job(run) for run in others)

        while waiting and size > 0:
            # Slurm applies the limit within each array, and not across them. So an array may have any size if no job
            # is live, and otherwise only the room that the live jobs leave.
            if request.workers and live:
                size = min(size, request.workers - live)
                if size <= 0:
                    self.obstacle = f"cluster.workers={request.workers}"
                    return
            array = waiting[:size]
            try:
                self._submit_array(request.settings, array)
            except NoRoom as error:
                self.obstacle = str(error)
                size = len(array) // 2
            else:
                waiting = waiting[size:]
                live += len(array)

    def _submit_array(self, settings: dict[str, Any], runs: Sequence[str]) -> None:
        """Submit those of the runs that still wait, as one array. Raise NoRoom if Slurm does not take that many."""
        # Ask first: at MaxJobCount, a real sbatch tries again for two minutes before it says so.
        refusal = why_refused(settings, len(runs))
        if refusal and is_lack_of_room(refusal):
            raise NoRoom(refusal)

        name = f"{settings['name']}-{secrets.token_hex(4)}"
        launcher = RunLauncher(**settings | {"name": name, "submitit_folder": str(self._submission)})
        with ExitStack() as locks:
            waiting = self._lock(runs, locks)
            if not waiting:
                return
            # Name the jobs before submitting, so that a crash in between cannot leave a job that no run.json names.
            jobs = _name_jobs(waiting, name)
            try:
                submitted = launcher.submit(list(jobs), self._submission / "code")
            except UserError as error:
                if not is_lack_of_room(str(error)):
                    raise
                # Take the names back. If sbatch timed out and yet made jobs, they now do nothing.
                for folder, job in waiting.items():
                    folder.update_job(job)
                raise NoRoom(str(error).rstrip(".")) from error
            for (folder, job), accepted in zip(jobs.items(), submitted, strict=True):
                log = str(accepted.paths.stdout)
                folder.update_job(replace(job, id=accepted.job_id, log=log, submitted=time.time(), backlog=None))

        array_id = submitted[0].job_id.partition("_")[0]
        print(f"Submitted {len(jobs)} run(s) as job {array_id}: {launcher.describe()}", flush=True)

    def _lock(self, runs: Sequence[str], locks: ExitStack) -> dict[RunFolder, SlurmJob]:
        """Lock the runs until `locks` closes, and return those that still wait. One that is busy gets a later turn."""
        locked = []
        for folder in self._waiting_jobs(runs):
            lock = folder.lock.try_acquire()
            if lock:
                locks.enter_context(lock)
                locked.append(str(folder.path))
        return self._waiting_jobs(locked)

    def _waiting_jobs(self, runs: Sequence[str]) -> dict[RunFolder, SlurmJob]:
        """Return the runs that still wait in this backlog, with their job records.

        The others were submitted, started, cancelled, deleted, damaged or taken by another launch.
        """
        jobs = {}
        for run in runs:
            folder = RunFolder(Path(run))
            with suppress(UserError):
                job = folder.job()
                if job and job.backlog == str(self.lock.path) and folder.record()["status"] == "queued":
                    jobs[folder] = job
        return jobs


def _name_jobs(waiting: dict[RunFolder, SlurmJob], name: str) -> dict[RunFolder, SlurmJob]:
    """Record the array's name, and each run's index in it, in the runs' folders. Return the new records."""
    is_array = len(waiting) > 1  # submitit sends a single run as a plain job.
    jobs = {}
    for index, (folder, job) in enumerate(waiting.items()):
        jobs[folder] = replace(job, name=name, index=index if is_array else None)
        folder.update_job(jobs[folder])
    return jobs


def _has_job(run: str) -> bool:
    try:
        return has_live_job(RunFolder(Path(run)))
    except UserError:  # The run was deleted or damaged.
        return False


def main(submission: Path) -> None:
    """Submit the rest. Ask less and less often, to spare Slurm's controller."""
    requests = [Request(**fields) for fields in json.loads((submission / REQUESTS_FILE).read_bytes())]
    backlog = Backlog(submission, requests)
    pause = 1
    with backlog.lock.heartbeat():
        while True:
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
            clear_squeue_cache()
            try:
                for refusal in backlog.submit_what_fits():
                    print(refusal, flush=True)
                if not backlog.waiting():
                    return
            except OSError as error:  # A network file system's fault may pass.
                print(error, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
