"""Run a sweep: plan every run, launch the unfinished ones here or on Slurm, and summarise the results."""

import logging
import os
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from samrpo.config import Config
from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.experiments.launch import notices
from samrpo.experiments.launch.local import LocalLauncher
from samrpo.experiments.launch.pinning import fetch_models
from samrpo.experiments.launch.plan import Plan, plan_sweep
from samrpo.experiments.launch.progress import SweepProgress, reporting
from samrpo.experiments.launch.room import check_room
from samrpo.experiments.slurm.claims import check_jobs_are_known, wait_for_runs
from samrpo.runs import DEFAULT_RESULTS_DIR
from samrpo.runs.checkpoints import describe_damage
from samrpo.runs.damage import find_damage, reopen_to_evaluate
from samrpo.runs.folder import RunFolder
from samrpo.runs.labels import label_runs
from samrpo.storage import write_text
from samrpo.tasks.task import check_judges

FAILED = 1
INTERRUPTED = 130
QUIET = logging.NullHandler()


def run_sweep(configs: Sequence[Config], retrain: bool = False) -> int:
    return launch_plans(prepare_sweep(configs, retrain))


def prepare_sweep(configs: Sequence[Config], retrain: bool = False) -> list[Plan]:
    """Plan the runs, with whatever downloads that needs."""
    logging.getLogger("samrpo").addHandler(QUIET)  # Each run repeats planning's warnings.
    with reporting("Checking the data, rewards and models"):
        return plan_sweep(configs, retrain)


def launch_plans(plans: Sequence[Plan]) -> int:
    """Launch the runs that are unfinished, print a summary, and return the exit status."""
    with reporting("Checking the runs' folders"):
        _print_notices(plans)
        for file in (file for plan in plans for file in reopen_to_evaluate(plan.folder)):
            print(f"warning: {describe_damage(file)} The run will be evaluated again.", file=sys.stderr)
        damaged = _report_damage(plans)
    pending = [plan for plan in plans if not plan.folder.is_complete() and plan not in damaged]
    results, finished = Path(plans[0].config.results_dir), len(plans) - len(pending) - len(damaged)
    print(f"{len(plans)} run(s) in {_shown(results / 'runs')}, {finished} already finished", flush=True)
    if reused := sum(plan.source is not None for plan in pending):
        print(f"{reused} start from a finished run's model, and repeat none of its training", flush=True)

    if len({plan.config.cluster.name for plan in pending}) > 1:
        raise UserError("One launch goes to one cluster. Give all of these runs the same `cluster`.")
    check_jobs_are_known([plan.folder for plan in pending])
    with reporting("Checking the judges and fetching the models"):
        check_judges(plan.config for plan in pending)
        pending = fetch_models(pending)
        check_room([(plan.config, plan.commits) for plan in pending])
    errors: dict[RunFolder, str] = {}
    # A control (gdpo_matched) needs its twin's weights, so it starts in a second wave.
    waiting = [plan for plan in pending if _lacks_twin(plan)]
    never_started: list[Plan] = []
    for candidates in ([plan for plan in pending if plan not in waiting], waiting):
        never_started += filter(_lacks_twin, candidates)
        if not (wave := [plan for plan in candidates if plan not in never_started]):
            continue
        if wave[0].config.cluster.name == "slurm":
            if (status := _launch_on_slurm(plans, wave, results)) is not None:
                if waiting and candidates is not waiting:
                    print(f"{len(waiting)} control run(s) wait for these. Once they finish, repeat the command.")
                return status or (FAILED if damaged else 0)
            continue
        launcher = _launch_here(plans, wave)
        if launcher.stop_requests:
            print("Stopped. Repeat the command to resume.", file=sys.stderr)
            return INTERRUPTED
        errors |= launcher.errors

    damaged += _report_damage([plan for plan in pending if plan.folder.is_complete()])
    left_out = {plan.folder for plan in (*never_started, *damaged)}
    launched = [plan for plan in plans if plan.folder not in left_out]
    unfinished = [plan.folder for plan in launched if plan.folder.status() != "complete"]
    _explain_unfinished(unfinished, errors)
    if never_started:
        print(f"{len(never_started)} control run(s) did not start, as their twins are unfinished.", file=sys.stderr)
    if len(unfinished) < len(launched):
        _summarise(launched, results)
    if damaged:
        print(f"{len(damaged)} damaged run(s) are left out. `samrpo status` names their files.", file=sys.stderr)
    return FAILED if unfinished or left_out else 0


def _print_notices(plans: Sequence[Plan]) -> None:
    notices.say_which_predate_corrections(plan.stored for plan in plans if plan.stored)
    for plan in plans:
        if plan.config.trains and plan.folder.is_complete():
            notices.say_if_models_were_not_kept(plan.folder, plan.config.train)
        if not plan.stored and any(reward.options.get("url") for reward in plan.task.eval_rewards):
            notices.say_if_server_moved(plan.folder, plan.identity)


def _report_damage(plans: Sequence[Plan]) -> list[Plan]:
    """Print what is wrong with each damaged run, and return those runs."""
    found = {plan: find_damage(plan.folder) for plan in plans}
    for message in (message for messages in found.values() for message in messages):
        print(f"error: {message}", file=sys.stderr)
    return [plan for plan in plans if found[plan]]


def _lacks_twin(plan: Plan) -> bool:
    is_trained = plan.source or plan.folder.checkpoints.final.exists()
    return plan.twin is not None and not is_trained and not plan.twin.is_complete()


def _launch_here(plans: Sequence[Plan], pending: Sequence[Plan]) -> LocalLauncher:
    configs = [plan.config for plan in pending]
    if len({(config.cluster.threads, config.cluster.workers, config.backend.device) for config in configs}) > 1:
        raise UserError(
            "These runs would divide the machine in different ways. "
            "Give all of them the same cluster.threads, cluster.workers and backend.device."
        )
    launcher = LocalLauncher(pending)
    with _progress(plans, pending) as progress:

        def report() -> None:
            if launcher.stop_requests:
                progress.print_once("Saving and stopping. Press Ctrl-C again to stop without saving.")
            progress.refresh()

        launcher.run(report)
    return launcher


def _launch_on_slurm(plans: Sequence[Plan], pending: Sequence[Plan], results: Path) -> int | None:
    """Submit the runs and wait for them. Return None once they end, or an exit status if it stops waiting sooner."""
    from samrpo.experiments.slurm.submission import submit_runs

    option = "" if _shown(results) == DEFAULT_RESULTS_DIR else f" --results {shlex.quote(_shown(results))}"
    commands = f"Follow them with `samrpo status{option}`, and stop them with `samrpo cancel{option}`."
    terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        submit_runs(pending)
        if not all(plan.config.cluster.wait for plan in pending):
            print(f"{commands} Repeat this command for the table.")
            return 0
        with _progress(plans, pending) as progress:
            wait_for_runs([plan.folder for plan in pending], progress.refresh)
    except KeyboardInterrupt:
        print(f"Stopped waiting. The jobs keep running. {commands}", file=sys.stderr)
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, terminate)
    return None


def _progress(plans: Sequence[Plan], pending: Sequence[Plan]) -> SweepProgress:
    """Build the progress display. Runs are labelled within their task, as tasks differ in too many settings."""
    tasks, labels = dict.fromkeys(plan.config.task.name for plan in plans), {}
    for task in tasks:
        own = [plan for plan in plans if plan.config.task.name == task]
        for plan, label in zip(own, label_runs([plan.record() for plan in own]), strict=True):
            labels[plan.folder] = f"{task + ': ' if len(tasks) > 1 else ''}{label} seed={plan.config.seed}"
    return SweepProgress({plan.folder: labels[plan.folder] for plan in pending})


def _explain_unfinished(folders: Sequence[RunFolder], errors: Mapping[RunFolder, str]) -> None:
    for folder in folders:
        cause = errors.get(folder) or folder.explain() or "It was stopped. Repeat the command to resume."
        details = folder.error_file if folder.error_file.exists() else folder.log_file
        if not folder.error_file.exists() and (job := folder.job()) and job.log and Path(job.log).exists():
            details = Path(job.log)
        print(f"error: {cause}\n  See {_shown(details)}", file=sys.stderr)


def _summarise(plans: Sequence[Plan], results: Path) -> None:
    from samrpo.analysis.figures import draw_curves
    from samrpo.analysis.summary import summary_table

    folders = [plan.folder.path for plan in plans]
    with reporting("Reading the results"):
        table = summary_table(folders)
    print(f"\n{table}\n", flush=True)
    sweep_id = digest(sorted(plan.id for plan in plans), length=8)
    out = results / "sweeps" / f"{plans[0].config.task.name}-{sweep_id}"
    write_text(out / "summary.txt", f"{table}\n")
    for figure in draw_curves(folders, out):
        print(f"Figure: {_shown(figure)}")


def _shown(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
