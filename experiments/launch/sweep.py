"""Run a sweep: plan every run, launch the unfinished ones here or on Slurm, and summarise the results."""

import logging
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.launch import notices
from samrpo.experiments.launch.local import LocalLauncher
from samrpo.experiments.launch.outcome import import_analysis, shown, summarise, why_unfinished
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
from samrpo.tasks.task import check_judges

SUCCESS = 0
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
        _reopen_damaged_evaluations(plans)
        damaged = _report_damage(plans)
    pending = [plan for plan in plans if not plan.folder.is_complete() and plan not in damaged]
    _announce(plans, pending, damaged)
    pending = make_ready(pending)

    # A control (gdpo_matched) needs its twin's weights, so it starts in a second wave.
    controls = [plan for plan in pending if _lacks_twin(plan)]
    first_wave = [plan for plan in pending if plan not in controls]
    labels = label_plans(plans) if pending else {}
    errors: dict[RunFolder, str] = {}
    early_exit = launch_wave(first_wave, labels, errors)
    if early_exit is not None:
        if controls and controls[0].config.cluster.name == "slurm":
            print(f"{len(controls)} control run(s) wait for these. Once they finish, repeat the command.")
        return _early_status(early_exit, damaged)

    never_started = [plan for plan in controls if _lacks_twin(plan)]  # The first wave did not finish their twins.
    second_wave = [plan for plan in controls if plan not in never_started]
    early_exit = launch_wave(second_wave, labels, errors)
    if early_exit is not None:
        return _early_status(early_exit, damaged)

    damaged += _report_damage([plan for plan in pending if plan.folder.is_complete()])
    return _conclude(plans, never_started, damaged, errors)


def _early_status(status: int, damaged: Sequence[Plan]) -> int:
    """Return the exit status of a launch that stopped waiting: after Ctrl-C, or without `cluster.wait`."""
    return FAILED if status == SUCCESS and damaged else status


def _print_notices(plans: Sequence[Plan]) -> None:
    notices.say_which_predate_corrections(plan.stored for plan in plans if plan.stored)
    for plan in plans:
        if plan.config.trains and plan.folder.is_complete():
            notices.say_if_models_were_not_kept(plan.folder, plan.config)
        if not plan.stored and any(reward.options.get("url") for reward in plan.task.eval_rewards):
            notices.say_if_server_moved(plan.folder, plan.identity)


def _reopen_damaged_evaluations(plans: Sequence[Plan]) -> None:
    for plan in plans:
        for file in reopen_to_evaluate(plan.folder):
            print(f"warning: {describe_damage(file)} The run will be evaluated again.", file=sys.stderr)


def _report_damage(plans: Sequence[Plan]) -> list[Plan]:
    """Print what is wrong with each damaged run, and return those runs."""
    damaged = []
    for plan in plans:
        messages = find_damage(plan.folder)
        for message in messages:
            print(f"error: {message}", file=sys.stderr)
        if messages:
            damaged.append(plan)
    return damaged


def _announce(plans: Sequence[Plan], pending: Sequence[Plan], damaged: Sequence[Plan]) -> None:
    folder = shown(Path(plans[0].config.results_dir, "runs"))
    finished = len(plans) - len(pending) - len(damaged)
    print(f"{len(plans)} run(s) in {folder}, {finished} already finished", flush=True)
    reused = [plan for plan in pending if plan.source]
    if reused:
        print(f"{len(reused)} start from a finished run's model, and repeat none of its training", flush=True)


def make_ready(pending: Sequence[Plan]) -> list[Plan]:
    """Check that the runs can start, download their models, and return the plans with those models' commits."""
    clusters = {plan.config.cluster.name for plan in pending}
    if len(clusters) > 1:
        raise UserError("One launch goes to one cluster. Give all of these runs the same `cluster`.")
    check_jobs_are_known([plan.folder for plan in pending])
    with reporting("Checking the judges and fetching the models"):
        check_judges(plan.config for plan in pending)
        pinned = fetch_models(pending)
        check_room([(plan.config, plan.commits) for plan in pinned])
    return pinned


def _lacks_twin(plan: Plan) -> bool:
    """Return whether the run is a control that has yet to train, and whose twin is unfinished as of now."""
    is_trained = plan.source or plan.folder.checkpoints.final.exists()
    return plan.twin is not None and not is_trained and not plan.twin.is_complete()


def launch_wave(wave: Sequence[Plan], labels: Mapping[RunFolder, str], errors: dict[RunFolder, str]) -> int | None:
    """Launch some of the runs. Return None once they end, or an exit status if it stops waiting sooner.

    The reason for each worker's death is added to `errors`.
    """
    if not wave:
        return None
    progress = SweepProgress({plan.folder: labels[plan.folder] for plan in wave})
    if wave[0].config.cluster.name == "slurm":
        return _launch_on_slurm(wave, progress)
    launcher = _launch_here(wave, progress)
    if launcher.stop_requests:
        print("Stopped. Repeat the command to resume.", file=sys.stderr)
        return INTERRUPTED
    errors.update(launcher.errors)
    return None


def _launch_here(pending: Sequence[Plan], progress: SweepProgress) -> LocalLauncher:
    configs = [plan.config for plan in pending]
    divisions = {(config.cluster.threads, config.cluster.workers, config.backend.device) for config in configs}
    if len(divisions) > 1:
        raise UserError(
            "These runs would divide the machine in different ways. "
            "Give all of them the same cluster.threads, cluster.workers and backend.device."
        )
    launcher = LocalLauncher(pending)
    with progress:

        def report() -> None:
            if launcher.stop_requests:
                progress.print_once("Saving and stopping. Press Ctrl-C again to stop without saving.")
            progress.refresh()
            import_analysis()

        launcher.run(report)
    return launcher


def _launch_on_slurm(pending: Sequence[Plan], progress: SweepProgress) -> int | None:
    """Submit the runs and wait for them. Returns as `launch_wave` does."""
    from samrpo.experiments.slurm.submission import submit_runs

    results = shown(Path(pending[0].config.results_dir))
    option = "" if results == DEFAULT_RESULTS_DIR else f" --results {shlex.quote(results)}"
    commands = f"Follow them with `samrpo status{option}`, and stop them with `samrpo cancel{option}`."
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # SIGTERM now acts as Ctrl-C.
    try:
        submit_runs(pending)
        if not all(plan.config.cluster.wait for plan in pending):
            print(f"{commands} Repeat this command for the table.")
            return SUCCESS
        with progress:
            wait_for_runs([plan.folder for plan in pending], progress.refresh)
    except KeyboardInterrupt:
        print(f"Stopped waiting. The jobs keep running. {commands}", file=sys.stderr)
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return None


def label_plans(plans: Sequence[Plan]) -> dict[RunFolder, str]:
    """Name the runs for the progress display: within their task, as tasks differ in too many settings."""
    tasks = dict.fromkeys(plan.config.task.name for plan in plans)
    labels = {}
    for task in tasks:
        prefix = f"{task}: " if len(tasks) > 1 else ""
        of_task = [plan for plan in plans if plan.config.task.name == task]
        settings = label_runs([plan.record() for plan in of_task])
        for plan, setting in zip(of_task, settings, strict=True):
            labels[plan.folder] = f"{prefix}{setting} seed={plan.config.seed}"
    return labels


def _conclude(
    plans: Sequence[Plan], never_started: Sequence[Plan], damaged: Sequence[Plan], errors: Mapping[RunFolder, str]
) -> int:
    """Say how the runs ended, and return the exit status."""
    left_out = {plan.folder for plan in (*never_started, *damaged)}
    launched = [plan for plan in plans if plan.folder not in left_out]
    unfinished = [plan.folder for plan in launched if plan.folder.status() != "complete"]
    for folder in unfinished:
        print(f"error: {why_unfinished(folder, errors.get(folder))}", file=sys.stderr)
    if never_started:
        print(f"{len(never_started)} control run(s) did not start, as their twins are unfinished.", file=sys.stderr)
    for plan in launched:
        if plan.folder not in unfinished:
            plan.record_goal()
    if len(unfinished) < len(launched):
        summarise(launched, Path(plans[0].config.results_dir))
    if damaged:
        print(f"{len(damaged)} damaged run(s) are left out. `samrpo status` names their files.", file=sys.stderr)
    return FAILED if unfinished or left_out else SUCCESS
