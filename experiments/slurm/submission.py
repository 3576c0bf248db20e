"""Submit the runs that are not already queued or running, as one job array for each distinct resource request."""

import json
import os
import secrets
import shutil
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from samrpo.errors import UserError
from samrpo.experiments.launch.plan import Plan
from samrpo.experiments.slurm.claims import claim
from samrpo.experiments.slurm.launcher import RunLauncher
from samrpo.experiments.slurm.request import launcher_settings
from samrpo.experiments.slurm.snapshot import take_snapshot
from samrpo.runs.lock import raise_open_file_limit
from samrpo.runs.slurm import SlurmJob, clear_squeue_cache, cluster_name
from samrpo.storage import locked

SUBMISSIONS = ".slurm"
"""Under results_dir. Hidden, so that nothing looks for runs among its copies and links."""


def submit_runs(plans: Sequence[Plan]) -> None:
    for program in ("sbatch", "srun", "squeue", "scontrol"):
        if not shutil.which(program):
            raise UserError(f"cluster=slurm needs {program}, which is not on PATH. Launch from a login node.")
    requests = [json.dumps(launcher_settings(plan.config), sort_keys=True) for plan in plans]
    submissions = Path(plans[0].config.results_dir) / SUBMISSIONS
    raise_open_file_limit(len(plans))
    # One launch at a time, so that two launches of the same sweep do not split it between them.
    with locked(submissions / "lock"), ExitStack() as stack:
        clear_squeue_cache()
        arrays: dict[str, list[tuple[Plan, IO[str]]]] = defaultdict(list)
        for plan, request in zip(plans, requests, strict=True):
            if lock := claim(plan.folder):
                arrays[request].append((plan, stack.enter_context(lock)))
        if taken := len(plans) - sum(map(len, arrays.values())):
            print(f"{taken} already queued or running", flush=True)
        if not arrays:
            return
        submission = submissions / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        take_snapshot(submission / "code", [plan.config for plan in plans])
        for request, claimed in arrays.items():
            _submit_array([plan for plan, _ in claimed], json.loads(request), submission)
            for _, lock in claimed:
                lock.close()


def _submit_array(plans: Sequence[Plan], settings: dict[str, Any], submission: Path) -> None:
    name = f"{settings['name']}-{secrets.token_hex(4)}"
    launcher = RunLauncher(**settings | {"name": name, "submitit_folder": str(submission)})
    # submitit sends a single run as a plain job.
    places = range(len(plans)) if len(plans) > 1 else [None]
    jobs = [SlurmJob(name, index, cluster_name(), os.getuid(), time.time()) for index in places]
    # Record the jobs before submitting, so that a crash in between cannot leave a job that no run.json names.
    for plan, job in zip(plans, jobs, strict=True):
        plan.queue()
        plan.folder.update_job(job)
    try:
        submitted = launcher.submit([plan.folder for plan in plans], submission / "code")
    except UserError as error:
        for plan in plans:
            plan.folder.update(status="failed", error=str(error), job=None)
        raise UserError(f"{error} Change `resources` or `cluster`, and repeat the command.") from error
    for plan, job, accepted in zip(plans, jobs, submitted, strict=True):
        plan.folder.update_job(replace(job, id=accepted.job_id, log=str(accepted.paths.stdout), submitted=time.time()))
    array = submitted[0].job_id.partition("_")[0]
    print(f"Submitted {len(plans)} run(s) as job {array}: {launcher.describe()}", flush=True)
