"""`--dry-run`: plan the runs as a launch would, and list them. Nothing is downloaded or started.

A run's id depends on its data's content, so a run whose data is not on this machine cannot be planned. It is listed
from its config alone.
"""

import functools
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from samrpo.config import Config
from samrpo.environments.toolkit import load_toolkit
from samrpo.errors import UserError
from samrpo.experiments.commands.common import runs_in
from samrpo.experiments.doctor.copies import is_here
from samrpo.experiments.launch.estimates import estimate
from samrpo.experiments.launch.finding import namesakes, newness
from samrpo.experiments.launch.identity import config_key, method_identity
from samrpo.experiments.launch.notices import say_which_predate_corrections
from samrpo.experiments.launch.plan import Plan, check_backend, folder_of, plan_distinct, with_twins
from samrpo.experiments.launch.progress import reporting
from samrpo.experiments.launch.room import Commits, estimate_memory, in_gib, why_no_room
from samrpo.experiments.slurm.request import launcher_settings
from samrpo.runs.damage import DAMAGED, find_damage
from samrpo.runs.folder import RunFolder
from samrpo.runs.labels import flatten
from samrpo.tasks.datasets import is_remote
from samrpo.tasks.task import Task, check_judges
from samrpo.tasks.usable import check_environment, check_references, sources_read
from samrpo.text import aligned

HEADER = ("experiment", "model", "task", "method", "gamma", "seed", "length", "batch", "resources")
MEMORY_NOTE = "GiB is an estimate for each GPU: from the least that a run needs, to what it needs at full speed."
UNKNOWN_NOTE = "An `unknown` run may be a stored one. Only its data can tell: fetch that with `samrpo data`."
LONGEST_VALUE = 40

# The states of a run that has no folder of its own.
NEW = "new"
TRAINED = "trained"
"""It differs from a finished run only in evaluation, and needs nothing else."""
UNKNOWN = "unknown"
"""Its data is not here, and a stored run has its task, method and seed."""


class ListedRun(NamedTuple):
    config: Config
    state: str
    stored: RunFolder | None = None
    """The run whose work it would go on from."""
    task: Task | None = None
    """None if its data is not here."""


def print_dry_run(configs: Sequence[Config], retrain: bool = False) -> int:
    """Print a table of the runs to standard output, and a summary to standard error."""
    with reporting("Checking the runs"):
        for config in configs:
            _check_without_downloads(config)
        finished = _finished_runs(configs)
        runs = _distinct_runs(configs, retrain)
        say_which_predate_corrections(run.stored for run in runs if run.stored)

        unfinished = [run for run in runs if run.state != "complete"]
        check_judges(run.config for run in unfinished)
        cost = estimate([run.config for run in unfinished if run.state != TRAINED], finished)
        table = _table(runs)
        no_commits: Commits = {}  # A launch learns each hub model's commit as it downloads the model.
        refusals = dict.fromkeys(why_no_room([(run.config, no_commits) for run in unfinished]))

    print(aligned(table), flush=True)
    for reason in refusals:
        print(f"warning: {reason}", file=sys.stderr)
    for note in _notes_on_parts(runs):
        print(note, file=sys.stderr)
    if "GiB" in table[0]:
        print(MEMORY_NOTE, file=sys.stderr)
    if any(run.state == UNKNOWN for run in runs):
        print(UNKNOWN_NOTE, file=sys.stderr)
    print(_summary(runs, cost), file=sys.stderr)
    return 0


def _check_without_downloads(config: Config) -> None:
    """Raise for a setting that the backend or Slurm refuses, or for a fault in the user's own code or data files."""
    check_backend(config)
    check_references(config, config.trains, named=False)
    check_environment(config, load_toolkit(config), config.trains, named=False)
    if config.cluster.name == "slurm":
        launcher_settings(config)


def _distinct_runs(configs: Sequence[Config], retrain: bool) -> list[ListedRun]:
    """Return each run once, twins included."""
    is_here_cached = functools.cache(is_here)  # It hashes files.
    plannable = {}
    unplanned: dict[str, int] = {}  # The place of the first config with each key.
    configs = with_twins(configs)
    for place, config in enumerate(configs):
        remote = [(source, held_out) for source, held_out in sources_read(config, config.trains) if is_remote(source)]
        if all(is_here_cached(source, held_out, config.data.mirror) for source, held_out in remote):
            plannable[place] = config
        else:
            unplanned.setdefault(config_key(config), place)

    runs = {}
    for place, plan in plan_distinct(plannable, retrain).items():
        runs[place] = ListedRun(configs[place], _state(plan), plan.stored, plan.task)
    for place in unplanned.values():
        may_be_stored = any(namesakes(folder_of(configs[place], id_="")))  # Stored runs with this name and any id.
        runs[place] = ListedRun(configs[place], UNKNOWN if may_be_stored else NEW)
    return [runs[place] for place in sorted(runs)]


def _state(plan: Plan) -> str:
    if not plan.folder.exists():
        return TRAINED if plan.source else NEW
    return DAMAGED if find_damage(plan.folder) else plan.folder.status()


def _finished_runs(configs: Sequence[Config]) -> list[tuple[Config, RunFolder]]:
    """Return the finished runs in the configs' results folders, oldest first. Costs are estimated from them."""
    finished = []
    for parent in {Path(config.results_dir, "runs") for config in configs}:
        for folder in runs_in(parent):
            try:
                if folder.is_complete() and not folder.is_trls():
                    finished.append((Config.model_validate(folder.record()["config"]), folder))
            except (UserError, ValidationError, OSError):
                print(f"warning: cannot read the run in {folder.path}, so it is not counted.", file=sys.stderr)
    return sorted(finished, key=lambda run: newness(run[1].record()))


def _notes_on_parts(runs: Sequence[ListedRun]) -> list[str]:
    """Return a sentence for each objective or metric that has parts, on how many."""
    counts: dict[str, set[int | None]] = defaultdict(set)
    for run in runs:
        for key, count in _count_parts(run).items():
            counts[key].add(count)

    notes = []
    for key, own in counts.items():
        known = sorted(count for count in own if count)
        amount = f"{' or '.join(map(str, known))} part(s)" if known else "a part for each key in its data"
        notes.append(f"{key} has {amount}.")
    return notes


def _count_parts(run: ListedRun) -> dict[str, int | None]:
    """Count the parts of each reward that has some, by its config key. None is for `all`, if the data is not here."""
    entries = run.config.task.rewards
    if not run.task:
        return {
            key: None if entry.parts == "all" else len(entry.parts) for key, entry in entries.items() if entry.parts
        }
    keys = [f"task.objectives.{reward.name}" for reward in run.task.rewards]
    keys += [f"task.metrics.{metric.name}" for metric in run.task.metrics]
    rewards = [*run.task.rewards, *run.task.metrics] if run.config.trains else run.task.eval_rewards
    return {key: len(reward.parts) for key, reward in zip(keys, rewards, strict=True) if reward.parts}


def _summary(runs: Sequence[ListedRun], cost: str) -> str:
    clusters = ",".join(sorted({run.config.cluster.name for run in runs}))
    states = Counter(run.state for run in runs)
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    sentences = [f"{len(runs)} run(s) for cluster={clusters}: {counts}.", cost, "Nothing was started."]
    return " ".join(sentence for sentence in sentences if sentence)


def _table(runs: Sequence[ListedRun]) -> list[tuple[str, ...]]:
    """Return the header and a row for each run. There is a column for memory only if some run has an estimate."""
    descriptions = _describe_apart([run.config for run in runs])
    memory = [_memory(run.config) for run in runs]
    if all(cell == "-" for cell in memory):
        rows = [(*cells, run.state) for cells, run in zip(descriptions, runs, strict=True)]
        return [(*HEADER, "state"), *rows]
    rows = [(*cells, gib, run.state) for cells, gib, run in zip(descriptions, memory, runs, strict=True)]
    return [(*HEADER, "GiB", "state"), *rows]


def _memory(config: Config) -> str:
    """Return the estimate in GiB, as a range such as 9-14, or as one number if its ends are the same."""
    needed = estimate_memory(config)
    if not needed:
        return "-"
    least, at_full_speed = map(in_gib, needed)
    return str(least) if least == at_full_speed else f"{least}-{at_full_speed}"


def _describe_apart(configs: Sequence[Config]) -> list[tuple[str, ...]]:
    """Describe each run. Where several would read the same, add the settings in which they differ."""
    rows = [_describe(config, more_settings={}) for config in configs]
    indices_by_row = defaultdict(list)
    for index, row in enumerate(rows):
        indices_by_row[row].append(index)

    for indices in indices_by_row.values():
        if len(indices) == 1:
            continue
        alike = [dict(flatten(configs[index].model_dump())) for index in indices]
        for index, own in zip(indices, alike, strict=True):
            varied = {key: value for key, value in own.items() if any(other.get(key) != value for other in alike)}
            rows[index] = _describe(configs[index], varied)
    return rows


def _describe(config: Config, more_settings: Mapping[str, object]) -> tuple[str, ...]:
    """Return a run's cells under HEADER. `more_settings` are shown after its method."""
    train = config.train
    if config.trains:
        method = _method(config)
        gamma = f"{config.gamma:g}" if "gamma" in config.method_options else "-"
        length = _count(train.steps, "step") if train.epochs is None else _count(train.epochs, "epoch")
        batch = f"{train.prompts_per_step}x{train.group_size}"
    else:
        method = "base"
        gamma = length = batch = "-"
    method = " ".join([method, *_as_overrides(more_settings)])
    model = config.init_from or config.model.path
    where = _resources(config) if config.asks_for_gpus else "this machine"
    return config.experiment, model, config.task.name, method, gamma, str(config.seed), length, batch, where


def _method(config: Config) -> str:
    """Return the method's name, followed by its options that are not defaults."""
    not_shown = ("name", "convention", "gamma")
    options = {key: value for key, value in method_identity(config).items() if key not in not_shown}
    return " ".join([config.method.name, *_as_overrides(options)])


def _as_overrides(settings: Mapping[str, object]) -> list[str]:
    """Write each setting as it could be typed, as in `floors={length:0.5}`. A long list or mapping is cut."""
    overrides = []
    for key, value in settings.items():
        compact = json.dumps(value, separators=(",", ":")).replace('"', "")
        if isinstance(value, list | dict) and len(value) > 2 and len(compact) > LONGEST_VALUE:
            compact = f"{compact[: LONGEST_VALUE // 2]}... {len(value)} in all{compact[-1]}"
        overrides.append(f"{key}={compact}")
    return overrides


def _resources(config: Config) -> str:
    resources = config.resources
    nodes = f"{resources.nodes} x " if resources.nodes > 1 else ""
    node = f"{_count(resources.gpus, 'GPU')}, {resources.cpus} CPUs, {resources.memory_gb} GB"
    return f"{nodes}{node}, {resources.hours:g} h"


def _count(number: float, unit: str) -> str:
    return f"{number:g} {unit}{'' if number == 1 else 's'}"
