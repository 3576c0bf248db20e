"""`--dry-run`: list the runs that a launch would start. Checks the user's data files; downloads and writes nothing."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.launch.corrections import folder_to_reuse
from samrpo.experiments.launch.identity import config_key, method_identity
from samrpo.experiments.launch.plan import check_backend, with_twins
from samrpo.experiments.launch.progress import reporting
from samrpo.experiments.slurm.request import launcher_settings
from samrpo.runs.damage import DAMAGED, find_damage
from samrpo.runs.folder import RunFolder, find_runs
from samrpo.tasks.task import check_judges
from samrpo.tasks.usable import check_references
from samrpo.text import aligned

HEADER = ("experiment", "model", "task", "method", "gamma", "seed", "length", "batch", "resources", "state")
NEW = "new"


def print_dry_run(configs: Sequence[Config]) -> int:
    """Print a table of the runs to standard output, and a summary to standard error."""
    with reporting("Checking the runs"):
        for config in configs:
            check_backend(config)
            check_references(config, config.trains, named=False)
            if config.cluster.name == "slurm":
                launcher_settings(config)
        distinct = {(config.results_dir, config_key(config)): config for config in with_twins(configs)}
        found = {results: _runs_by_config_key(Path(results)) for results in {config.results_dir for config in configs}}
        runs = list(distinct.values())
        states = [_state(folder_to_reuse(found[results].get(key), run)) for (results, key), run in distinct.items()]
        check_judges(config for config, state in zip(runs, states, strict=True) if state != "complete")
        rows = [(*_describe(config), state) for config, state in zip(runs, states, strict=True)]
    print(aligned([HEADER, *rows]))

    counts = ", ".join(f"{count} {state}" for state, count in Counter(states).items())
    left = [c.resources for c, state in zip(runs, states, strict=True) if state != "complete" and _asks_for_gpus(c)]
    hours = sum(resources.nodes * resources.gpus * resources.hours for resources in left)
    cost = f" The unfinished ones ask for {hours:,.0f} GPU-hours, an estimate." if hours >= 1 else ""
    clusters = ",".join(sorted({config.cluster.name for config in runs}))
    sys.stdout.flush()
    print(f"{len(runs)} run(s) for cluster={clusters}: {counts}.{cost} Nothing was started.", file=sys.stderr)
    return 0


def _state(folder: RunFolder | None) -> str:
    return NEW if folder is None else DAMAGED if find_damage(folder) else folder.status()


def _runs_by_config_key(results: Path) -> dict[str, RunFolder]:
    """Return the stored runs by config key. If changed data or rewards left two with one key, the later wins."""
    runs = []
    for folder in find_runs(results / "runs") if (results / "runs").is_dir() else ():
        try:
            record = folder.record()
            runs.append((record.get("created", ""), config_key(Config.model_validate(record["config"])), folder))
        except (UserError, ValidationError, OSError):
            print(f"warning: cannot read the run in {folder.path}, so it is not counted.", file=sys.stderr)
    return {key: folder for _, key, folder in sorted(runs, key=lambda run: run[0])}


def _describe(config: Config) -> tuple[str, ...]:
    train = config.train
    method, gamma = _method(config) if config.trains else ("base", "-")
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
    shown = (f"{key}={json.dumps(value, separators=(',', ':'))}".replace('"', "") for key, value in changed.items())
    return " ".join([config.method.name, *shown]), f"{config.gamma:g}" if "gamma" in config.method_options else "-"


def _asks_for_gpus(config: Config) -> bool:
    return config.needs_gpu or config.cluster.name != "local"


def _resources(config: Config) -> str:
    resources = config.resources
    nodes = f"{resources.nodes} x " if resources.nodes > 1 else ""
    node = f"{_count(resources.gpus, 'GPU')}, {resources.cpus} CPUs, {resources.memory_gb} GB"
    return f"{nodes}{node}, {resources.hours:g} h"


def _count(number: float, unit: str) -> str:
    return f"{number:g} {unit}{'' if number == 1 else 's'}"
