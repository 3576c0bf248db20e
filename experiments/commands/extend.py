"""`samrpo extend`: train on from where finished runs ended, as new and longer runs."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.commands.common import find_named, split_words
from samrpo.experiments.launch.plan import Plan, plan_run
from samrpo.experiments.launch.stored import plan_from, require_finished_or_planned, stored_settings
from samrpo.experiments.launch.sweep import launch_plans
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.rewards.pickled import is_pickled, pickle_file
from samrpo.runs.checkpoints import has_optimizer
from samrpo.runs.folder import RunFolder


def main(arguments: Namespace) -> int:
    targets, overrides = split_words(arguments.words)
    if not targets:
        raise UserError("Name the runs and their new length, as in: samrpo extend RUN train.steps=200")
    runs = _runs_named(targets, arguments.results)
    longer = _longer_configs([run for run in runs if run.is_complete()], overrides)
    plans = plan_from(longer, may_differ=("train.steps", "train.extended"))
    require_finished_or_planned(runs, plans)
    for run, config in longer:
        _warn_of_changes(run, config)
    return launch_plans(plans)


def _runs_named(targets: list[str], results: Path | None) -> list[RunFolder]:
    """Return each named run once. A folder may hold evaluations too, which count only if there is nothing else."""
    named = [run for target in targets for run in find_named(target, results)]
    runs = list(dict.fromkeys(named))
    trained = [run for run in runs if _was_trained(run)]
    return trained if trained else runs


def _longer_configs(finished: list[RunFolder], overrides: list[str]) -> list[tuple[RunFolder, Config]]:
    """Pair each run that is shorter than asked with its longer config. Of a chain of extensions, take the last."""
    asked = {run: _plan(run, overrides) for run in finished}
    shorter = [run for run in finished if _steps(run) < asked[run].config.train.steps]
    if finished and not shorter:
        raise UserError(
            f"{finished[0].path.name} has {_steps(finished[0])} steps already. "
            "Give a higher train.steps, which is the new total."
        )
    already_extended = {run.record().get("extends") for run in shorter}
    last_of_chains = [run for run in shorter if run.record()["id"] not in already_extended]
    return [(run, _with_changes_noted(run, asked[run])) for run in last_of_chains]


def _warn_of_changes(run: RunFolder, config: Config) -> None:
    earlier = run.record()["config"]["train"].get("extended", [])
    changes = config.train.extended[len(earlier) :]
    if changes:
        print(f"warning: {run.path.name} will not equal a run of that length: {'; '.join(changes)}.", file=sys.stderr)


def _steps(run: RunFolder) -> int:
    return int(run.record()["config"]["train"]["steps"])


def _was_trained(run: RunFolder) -> bool:
    return _steps(run) > 0


def _plan(run: RunFolder, overrides: list[str]) -> Plan:
    (config,) = compose_sweep(overrides, base=stored_settings(run))
    return plan_run(config)  # Planning turns epochs into steps.


def _with_changes_noted(run: RunFolder, plan: Plan) -> Config:
    """Return the config with `train.extended`, which says how the run differs from one that was always that long."""
    config = plan.config
    if config.twin:
        raise UserError(
            f"{run.path.name} is a control, whose weights come from a whole run. Launch a longer one instead."
        )
    notes = [f"{change} after step {_steps(run)}" for change in _changes(run, plan)]
    train = config.train.model_copy(update={"extended": [*config.train.extended, *notes]})
    return config.model_copy(update={"train": train})


def _changes(run: RunFolder, plan: Plan) -> Iterator[str]:
    """Yield each thing that changes where the finished run ends and the longer one goes on."""
    config = plan.config
    if not has_optimizer(run.checkpoints.final):
        yield "the optimiser restarts"
        if config.method.chosen.critic:
            yield "the critic restarts"
    warmup_changes = config.optim.warmup(config.train.steps) != config.optim.warmup(_steps(run))
    if config.optim.schedule != "constant" or warmup_changes:
        yield "the learning rate joins the longer schedule"
    if config.method.gamma_schedule or any(entry.schedule for entry in config.task.objectives.values()):
        yield "gamma and the weights join the longer schedule"
    if _reads_max_steps(plan):
        yield "a reward sees another max_steps"


def _reads_max_steps(plan: Plan) -> bool:
    """Return whether the code of a reward that is trained on mentions the run's length."""
    files = [file for reward in plan.task.rewards for file in reward.sources]
    pickled = [entry.reward for entry in plan.config.task.objectives.values() if is_pickled(entry.reward)]
    files += [pickle_file(name, Path(plan.config.results_dir)) for name in pickled]
    return any(b"max_steps" in file.read_bytes() for file in files)
