"""`--dry-run`: list the runs that a launch would start. Checks the user's data files; downloads and writes nothing."""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.launch.estimates import estimate
from samrpo.experiments.launch.finding import newness
from samrpo.experiments.launch.identity import config_key, method_identity
from samrpo.experiments.launch.notices import say_which_predate_corrections
from samrpo.experiments.launch.plan import check_backend, plan_run, with_twins
from samrpo.experiments.launch.progress import reporting
from samrpo.experiments.launch.room import estimate_memory, in_gib, why_no_room
from samrpo.experiments.slurm.request import launcher_settings
from samrpo.runs.damage import DAMAGED, find_damage
from samrpo.runs.folder import RunFolder, find_runs
from samrpo.runs.labels import flatten
from samrpo.tasks.datasets import is_remote
from samrpo.tasks.task import check_judges
from samrpo.tasks.usable import check_references, sources_read
from samrpo.text import aligned
from samrpo.versions import corrected_since

HEADER = ("experiment", "model", "task", "method", "gamma", "seed", "length", "batch", "resources")
MEMORY_NOTE = "GiB is an estimate for each GPU: from the least that a run needs, to what it needs at full speed."
NEW, TRAINED = "new", "trained"
"""A run that is `trained` differs from a finished one only in evaluation, and needs nothing else."""


class Start(NamedTuple):
    folder: RunFolder
    is_own: bool
    """False if the run would only reuse this one's training."""


def print_dry_run(configs: Sequence[Config], retrain: bool = False) -> int:
    """Print a table of the runs to standard output, and a summary to standard error."""
    with reporting("Checking the runs"):
        for config in configs:
            check_backend(config)
            check_references(config, config.trains, named=False)
            if config.cluster.name == "slurm":
                launcher_settings(config)
        distinct = {(config.results_dir, config_key(config)): config for config in with_twins(configs)}
        stored = {results: _stored_runs(Path(results)) for results in {config.results_dir for config in configs}}
        usable = {
            results: [(own, run) for own, run in runs if not (retrain and corrected_since(run.record()))]
            for results, runs in stored.items()
        }
        found = {(results, config_key(own)): run for results, runs in usable.items() for own, run in runs}
        finished = [(own, run) for runs in stored.values() for own, run in runs if run.is_complete()]
        trained = {
            _training_key(own, Path(results)): run
            for results, runs in usable.items()
            for own, run in runs
            if run.is_complete() and run.checkpoints.final.exists()
        }
        runs = list(distinct.values())
        starts = [_start_of(run, found.get(key), trained, retrain) for key, run in distinct.items()]
        states = [_state(start) for start in starts]
        say_which_predate_corrections(start.folder for start in starts if start)
        check_judges(config for config, state in zip(runs, states, strict=True) if state != "complete")
        cost = estimate(
            [run for run, state in zip(runs, states, strict=True) if state not in ("complete", TRAINED)], finished
        )
        memory = [_memory(run) for run in runs]
        columns = {"GiB": memory, "state": states} if set(memory) != {"-"} else {"state": states}
        rows = [(*row, *cells) for row, *cells in zip(_rows(runs), *columns.values(), strict=True)]
        refusals = why_no_room([(run, {}) for run, state in zip(runs, states, strict=True) if state != "complete"])
        notes = [f"warning: {reason}" for reason in dict.fromkeys(refusals)] + [MEMORY_NOTE] * ("GiB" in columns)
    print(aligned([(*HEADER, *columns), *rows]))

    counts = ", ".join(f"{count} {state}" for state, count in Counter(states).items())
    clusters = ",".join(sorted({config.cluster.name for config in runs}))
    sys.stdout.flush()
    for note in notes:
        print(note, file=sys.stderr)
    print(
        f"{len(runs)} run(s) for cluster={clusters}: {counts}. {cost + ' ' * bool(cost)}Nothing was started.",
        file=sys.stderr,
    )
    return 0


def _start_of(
    config: Config, found: RunFolder | None, trained: Mapping[object, RunFolder], retrain: bool
) -> Start | None:
    """Return the stored run that a launch would go on from, given the one that has the same settings."""
    source = trained.get(_training_key(config, Path(config.results_dir))) if trained else None
    stored = found or source
    if not stored:
        return None
    if any(is_remote(data) for data, _ in sources_read(config, config.trains)):  # Planning could download it.
        return Start(stored, is_own=stored == found)
    plan = replace(plan_run(config), retrain=retrain).with_source()  # A file may have changed under those settings.
    return Start(plan.stored, is_own=plan.folder.exists()) if plan.stored else None


def _state(start: Start | None) -> str:
    if not start:
        return NEW
    if not start.is_own:
        return TRAINED
    return DAMAGED if find_damage(start.folder) else start.folder.status()


def _memory(config: Config) -> str:
    needed = estimate_memory(config)
    return "-".join(dict.fromkeys(str(in_gib(size)) for size in needed)) if needed else "-"


def _training_key(config: Config, results: Path) -> object:
    unevaluated = {
        "data": config.data.model_copy(update={"eval": []}),
        "task": config.task.model_copy(update={"metrics": {}}),
    }
    return results, config_key(config.model_copy(update=unevaluated))


def _stored_runs(results: Path) -> list[tuple[Config, RunFolder]]:
    """Return the stored runs, oldest first. If changed data or rewards left two with one config, the later counts."""
    runs = []
    for folder in find_runs(results / "runs") if (results / "runs").is_dir() else ():
        try:
            record = folder.record()
            runs.append((newness(record), Config.model_validate(record["config"]), folder))
        except (UserError, ValidationError, OSError):
            print(f"warning: cannot read the run in {folder.path}, so it is not counted.", file=sys.stderr)
    return [(config, folder) for _, config, folder in sorted(runs, key=lambda run: run[0])]


def _rows(runs: Sequence[Config]) -> list[tuple[str, ...]]:
    """Describe each run. Where several would read the same, add the settings in which they differ."""
    rows, alike = [_describe(run) for run in runs], defaultdict(list)
    for place, row in enumerate(rows):
        alike[row].append(place)
    for places in (places for places in alike.values() if len(places) > 1):
        settings = {place: dict(flatten(runs[place].model_dump())) for place in places}
        for place, own in settings.items():
            varied = [key for key in own if any(other.get(key) != own[key] for other in settings.values())]
            rows[place] = _describe(runs[place], {key: own[key] for key in varied})
    return rows


def _describe(config: Config, others: Mapping[str, object] | None = None) -> tuple[str, ...]:
    train = config.train
    method, gamma = _method(config) if config.trains else ("base", "-")
    method = " ".join([method, *_as_overrides(others or {})])
    length = _count(train.steps, "step") if train.epochs is None else _count(train.epochs, "epoch")
    batch = f"{train.prompts_per_step}x{train.group_size}"
    if not config.trains:
        length = batch = "-"
    model = config.init_from or config.model.path
    where = _resources(config) if _asks_for_gpus(config) else "this machine"
    return config.experiment, model, config.task.name, method, gamma, str(config.seed), length, batch, where


def _method(config: Config) -> tuple[str, str]:
    """Return the table's method and gamma cells. The method is followed by its options that are not defaults."""
    changed = {
        key: value for key, value in method_identity(config).items() if key not in ("name", "convention", "gamma")
    }
    gamma = f"{config.gamma:g}" if "gamma" in config.method_options else "-"
    return " ".join([config.method.name, *_as_overrides(changed)]), gamma


def _as_overrides(settings: Mapping[str, object]) -> list[str]:
    return [f"{key}={json.dumps(value, separators=(',', ':'))}".replace('"', "") for key, value in settings.items()]


def _asks_for_gpus(config: Config) -> bool:
    return config.needs_gpu or config.cluster.name != "local"


def _resources(config: Config) -> str:
    resources = config.resources
    nodes = f"{resources.nodes} x " if resources.nodes > 1 else ""
    node = f"{_count(resources.gpus, 'GPU')}, {resources.cpus} CPUs, {resources.memory_gb} GB"
    return f"{nodes}{node}, {resources.hours:g} h"


def _count(number: float, unit: str) -> str:
    return f"{number:g} {unit}{'' if number == 1 else 's'}"
