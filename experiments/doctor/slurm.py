"""Check Slurm's controller, and the partition, account and sizes that the runs ask for. No job is submitted."""

import getpass
import shutil
from collections.abc import Iterator, Sequence
from typing import Any

from samrpo.config import Config
from samrpo.errors import UserError, suggest
from samrpo.experiments.doctor.finding import Finding
from samrpo.experiments.slurm.refusals import is_lack_of_room, size_flags, why_refused
from samrpo.experiments.slurm.request import launcher_settings
from samrpo.runs.process import CommandError, run_command

PROGRAMS = ("sbatch", "squeue", "scancel", "sinfo")


def check_slurm(configs: Sequence[Config]) -> Iterator[Finding]:
    queued = [config for config in configs if config.cluster.name == "slurm"]
    missing = [program for program in PROGRAMS if not shutil.which(program)]
    if missing:
        remedy = "cluster=slurm needs a login node, with Slurm's commands on the PATH."
        yield Finding(f"There is no {', '.join(missing)}.", remedy, needed=bool(queued))
        return
    if not queued:
        yield Finding("sbatch is installed. Add cluster=slurm to check the cluster.")
        return
    try:
        partitions = run_command("sinfo", "--all", "--noheader", "--format=%R").split()
    except CommandError as error:
        yield Finding(f"Slurm does not answer: {error}.", "Try `sinfo`, and ask the cluster's staff.", needed=True)
        return
    yield Finding(f"The controller answers. Partitions: {', '.join(partitions)}.")

    distinct_jobs = {(config.cluster.model_dump_json(), config.resources): config for config in queued}
    for config in distinct_jobs.values():
        yield from _check_job(config, partitions)


def _check_job(config: Config, partitions: Sequence[str]) -> Iterator[Finding]:
    try:
        request = launcher_settings(config)
    except UserError as error:
        yield Finding("The job cannot be described to Slurm.", str(error), needed=True)
        return
    findings = [*_check_partition(request["partition"], partitions), *_check_account(request["account"])]
    yield from findings
    if all(finding.verdict != "FAIL" for finding in findings):
        yield _try_request(request)


def _check_partition(chosen: str | None, partitions: Sequence[str]) -> Iterator[Finding]:
    if not chosen:
        return
    for name in chosen.split(","):
        if name not in partitions:
            remedy = f"Set cluster.partition. {suggest(name, partitions)}"
            yield Finding(f"There is no partition {name}.", remedy, needed=True)


def _check_account(account: str | None) -> Iterator[Finding]:
    if not account:
        return
    query = ("show", "associations", f"user={getpass.getuser()}", "format=account")
    try:
        accounts = set(run_command("sacctmgr", "--noheader", "--parsable2", *query).split())
    except CommandError as error:
        yield Finding(f"Cannot look up the account {account}: {error}.", "Without accounting, any name will do.")
        return
    if account.lower() in accounts:
        yield Finding(f"You may use the account {account}.")
    elif accounts:
        remedy = f"Set cluster.account. {suggest(account, accounts)}"
        yield Finding(f"You have no account {account}.", remedy, needed=True)
    else:  # `sbatch --test-only` will show whether Slurm requires one.
        yield Finding("Slurm lists no account for you.", "If it refuses your jobs, ask the cluster's staff for one.")


def _try_request(request: dict[str, Any]) -> Finding:
    """Ask `sbatch --test-only` whether Slurm would accept the job."""
    shown = " ".join(size_flags(request))
    refusal = why_refused(request)
    if not refusal:
        return Finding(f"It would accept {shown}.")
    if is_lack_of_room(refusal):
        return Finding(f"It has no room now for {shown}: {refusal}.", "A launch submits its runs as room appears.")
    remedy = "Change cluster.partition or resources.*; under a shorter time limit, set cluster.max_hours."
    return Finding(f"It would refuse {shown}: {refusal}.", remedy, needed=True)
