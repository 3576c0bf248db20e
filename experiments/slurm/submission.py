"""Submit the runs that are not already queued or running: claim them, copy the code, and put them in a backlog."""

import json
import os
import secrets
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from samrpo.errors import UserError
from samrpo.experiments.launch.plan import Plan
from samrpo.experiments.slurm.backlog import Backlog, Request
from samrpo.experiments.slurm.claims import claim
from samrpo.experiments.slurm.request import launcher_settings
from samrpo.experiments.slurm.snapshot import take_snapshot
from samrpo.runs.lock import HOST, raise_open_file_limit
from samrpo.runs.slurm import SlurmJob, clear_squeue_cache, cluster_name
from samrpo.storage import locked

SUBMISSIONS = ".slurm"
"""Under results_dir. Hidden, so that nothing looks for runs among its copies and links."""


def submit_runs(plans: Sequence[Plan]) -> None:
    for program in ("sbatch", "srun", "squeue", "scontrol"):
        if not shutil.which(program):
            raise UserError(f"cluster=slurm needs {program}, which is not on PATH. Launch from a login node.")
    settings = {plan: launcher_settings(plan.config) for plan in plans}
    submissions = Path(plans[0].config.results_dir) / SUBMISSIONS
    raise_open_file_limit(len(plans))

    # One launch at a time, so that two launches of the same sweep do not split it between them.
    with locked(submissions / "lock"), ExitStack() as locks:
        claimed = _claim_runs(plans, locks)
        if not claimed:
            return

        submission = submissions / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        take_snapshot(submission / "code", [plan.config for plan in plans])
        backlog = Backlog(submission, _requests({plan: settings[plan] for plan in claimed}))
        backlog_lock = backlog.lock.try_acquire()
        assert backlog_lock  # Its folder is new.
        locks.enter_context(backlog_lock)

        job = SlurmJob(submission.name, None, cluster_name(), os.getuid(), time.time(), backlog=str(backlog.lock.path))
        for plan, lock in claimed.items():
            plan.queue()
            plan.folder.update_job(job)
            lock.close()
        refusals = backlog.submit_what_fits()
        _hand_over(backlog, backlog_lock)

    if refusals:
        raise UserError(f"{' '.join(refusals)} Change `resources` or `cluster`, and repeat the command.")


def _claim_runs(plans: Sequence[Plan], locks: ExitStack) -> dict[Plan, IO[str]]:
    """Lock each run that is not queued or running, and return those with their locks, which `locks` releases."""
    clear_squeue_cache()
    claimed = {}
    for plan in plans:
        lock = claim(plan.folder)
        if lock:
            claimed[plan] = locks.enter_context(lock)

    taken = len(plans) - len(claimed)
    if taken:
        print(f"{taken} already queued or running", flush=True)
    return claimed


def _requests(settings: dict[Plan, dict[str, Any]]) -> list[Request]:
    """Group the runs whose settings are equal."""
    requests: dict[str, Request] = {}
    for plan, own_settings in settings.items():
        key = json.dumps(own_settings, sort_keys=True)
        if key not in requests:
            requests[key] = Request(own_settings, plan.config.cluster.workers, runs=[])
        requests[key].runs.append(str(plan.folder.path))
    return list(requests.values())


def _hand_over(backlog: Backlog, lock: IO[str]) -> None:
    """If any runs still wait for room, leave them to a process of their own, and say so."""
    waiting = backlog.waiting()
    if waiting:
        process = backlog.hand_over(lock)
        print(f"{waiting} run(s) wait for room in Slurm's queue ({backlog.obstacle}).")
        print(f"Process {process} on {HOST} submits them as it appears, and logs to {backlog.log_file}", flush=True)
