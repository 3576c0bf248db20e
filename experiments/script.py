"""`samrpo.train`: launch one run from a script or a notebook, as `samrpo run` would."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from samrpo.analysis.results import RunReader
from samrpo.config import Config
from samrpo.config.task import TaskConfig, check_objective_count
from samrpo.errors import UserError
from samrpo.experiments.launch.sweep import INTERRUPTED, launch_plans, prepare_sweep
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.experiments.settings.experiment_file import ExperimentFile, open_experiments
from samrpo.pretrained import folder_digest
from samrpo.rewards.module_state import changed_state
from samrpo.rewards.pickled import INPUTS, save_pickled, states_of
from samrpo.runs.folder import RunFolder
from samrpo.storage import atomic
from samrpo.tasks.columns import plain_rows
from samrpo.tasks.datasets import load_dataset
from samrpo.user_code import forget_sources, source_files

Function = Callable[..., Any]
TO_BE_PICKLED = "python.unnamed@"
"""Stands in for a function's name until it is pickled, which needs the composed `results_dir`."""
FILE_NAMES = {"train": "data.jsonl", "eval": "eval_data.jsonl"}


@dataclass(frozen=True)
class TrainedRun:
    folder: Path

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each training step."""
        return RunReader(RunFolder(self.folder)).metrics().astype({"step": int})

    @property
    def model(self) -> Path:
        """The final model's folder, in Hugging Face format."""
        return RunFolder(self.folder).checkpoints.final


def train(
    settings: Any, rewards: Mapping[str, Function], rows: Mapping[str, Iterable[Any] | None], retrain: bool
) -> TrainedRun:
    """See `samrpo.train`. `rows` has any rows for `train` and for `eval`."""
    # A notebook outlives edits to its files.
    load_dataset.cache_clear()
    folder_digest.cache_clear()
    forget_sources()
    if not isinstance(rewards, Mapping) or not all(map(callable, rewards.values())):
        raise UserError("rewards must map each objective's name to a function.")
    check_objective_count(len(rewards))
    given_rows = {kind: own for kind, own in rows.items() if own is not None}

    path = None if isinstance(settings, Mapping) else Path(settings)
    with open_experiments(path) as files:
        file = files[0] if path else _as_experiment_file(settings)
        if len(files) > 1 or file.sweep:
            raise UserError("samrpo.train makes one run. For a sweep, call it in a loop, or use `samrpo run -m`.")
        # Where pickles and rows are stored depends on the composed settings, so those come first.
        dotted_paths = {name: _dotted_path(function, file) for name, function in rewards.items()}
        (config,) = compose_sweep([], files=[_with_inputs(file, dotted_paths, given_rows)])
        _check_method_is_unchanged(config)
        config = _with_pickles(config, rewards)
        config = _with_rows(config, given_rows)
        plans = prepare_sweep([config], retrain)

    plan = plans[-1]  # A control comes after its twin.
    status = launch_plans(plans)
    if status == INTERRUPTED:
        raise KeyboardInterrupt
    if status:
        cause = plan.folder.explain() if plan.folder.exists() else ""
        raise RuntimeError(f"The run in {plan.folder.path} did not finish. {cause}")
    return TrainedRun(plan.folder.path)


def _as_experiment_file(settings: Mapping[str, Any]) -> ExperimentFile:
    """Read a dict of settings as if it were a file that is named after the script, with its modules beside it."""
    script = Path(getattr(sys.modules["__main__"], "__file__", "notebook")).absolute()
    plain = json.loads(json.dumps(settings, default=_as_json))
    return ExperimentFile.of({"code_dir": str(script.parent)} | plain, Path.cwd(), script.stem)


def _with_inputs(file: ExperimentFile, rewards: Mapping[str, str | None], kinds: Collection[str]) -> ExperimentFile:
    """Add the rewards to the settings, with stand-ins for the names of pickles and of the rows' files."""
    replaced = tuple(f"data.{kind}" for kind in kinds)
    values = {key: value for key, value in file.values.items() if not key.startswith(replaced)}
    for kind in kinds:
        source = {"path": FILE_NAMES[kind]}
        written = file.values.get(f"data.{kind}")
        if isinstance(written, dict) and "path" not in written:  # As in {"columns": {"prompt": "query"}}.
            source |= written
        values[f"data.{kind}"] = source

    choices = dict(file.choices)
    has_task = "task" in choices or "experiment" in choices
    if "train" in kinds and not has_task:
        choices["task"] = "custom"
    if rewards and not has_task:
        values = {"task.objectives": {}} | values  # In place of the default task's.
    for name, dotted_path in rewards.items():
        section = "metrics" if name in values.get("task.metrics", {}) else "objectives"
        values[f"task.{section}.{name}.reward"] = dotted_path or TO_BE_PICKLED
    return replace(file, values=values, choices=choices)


def _with_rows(config: Config, rows: Mapping[str, Iterable[Any]]) -> Config:
    """Store the rows in files that are named by their content, and point the config's data at those."""
    data = {}
    for kind, own in rows.items():
        (source,) = config.data.train_sources if kind == "train" else config.data.eval_sources
        text = _as_json_lines(own, source.columns)
        content_hash = hashlib.sha256(text.encode()).hexdigest()[:16]
        file = Path(config.results_dir) / INPUTS / content_hash / FILE_NAMES[kind]
        with atomic(file, private=True) as draft:
            draft.write_text(text, encoding="utf-8")
        stored = source.model_copy(update={"path": str(file)})
        data[kind] = stored if kind == "train" else [stored]
    return config.model_copy(update={"data": config.data.model_copy(update=data)})


def _with_pickles(config: Config, given: Mapping[str, Function]) -> Config:
    """Pickle each function that a run cannot import, or whose modules the script has changed.

    Return the config with the pickles' names as those rewards.
    """
    functions = _reward_functions(config, given)
    task = config.task.model_dump()
    for key, state in states_of(functions).items():
        _, section, name = key.split(".", 2)
        entry = task[section][name]
        if state or entry["reward"] == TO_BE_PICKLED:
            entry["reward"] = save_pickled(functions[key], state, Path(config.results_dir))
    return config.model_copy(update={"task": TaskConfig.model_validate(task)})


def _reward_functions(config: Config, given: Mapping[str, Function]) -> dict[str, Function]:
    """Return the rewards that the script gave or has imported, by their keys in the config."""
    functions = {}
    for key, entry in config.task.rewards.items():
        if entry.reward == TO_BE_PICKLED:
            _, _, name = key.split(".", 2)  # As in task.objectives.NAME.
            functions[key] = given[name]
            continue
        module, _, attribute = entry.reward.rpartition(".")
        imported = getattr(sys.modules.get(module), attribute, None)
        if callable(imported):
            functions[key] = imported
    return functions


def _check_method_is_unchanged(config: Config) -> None:
    module = sys.modules.get(config.method.name.rpartition(".")[0])
    changed = changed_state(source_files(module)) if module else {}
    if changed:
        raise UserError(
            f"This script has changed {min(changed).replace(':', '.')}, but a run imports its method afresh. "
            "Make it a keyword-only argument of a stage, and set it in method.options."
        )


def _dotted_path(function: Function, file: ExperimentFile) -> str | None:
    """Return a function's dotted path, if `samrpo run` would find it there."""
    module_name = getattr(function, "__module__", "")
    name = getattr(function, "__name__", "")
    module = sys.modules.get(module_name)
    if module_name == "__main__" or getattr(module, name, None) is not function:
        return None

    module_file = Path(getattr(module, "__file__", None) or "")
    code_dir = Path(file.folder, file.values["code_dir"] or ".")
    for folder in (Path.cwd(), code_dir):
        if module_file == folder.joinpath(*module_name.split(".")).with_suffix(".py"):
            return f"{module_name}.{name}"
    return None


def _as_json_lines(rows: Iterable[Any], columns: Mapping[str, str | None]) -> str:
    if "datasets" in sys.modules and isinstance(rows, sys.modules["datasets"].Dataset):
        rows = plain_rows(rows, columns)
    if isinstance(rows, pd.DataFrame):
        rows = rows.astype(object).where(rows.notna(), None).to_dict("records")  # A missing value becomes null.
    if isinstance(rows, str | os.PathLike | Mapping) or not isinstance(rows, Iterable):
        raise UserError("Give data as rows: a list of dicts, a Dataset or a DataFrame. A file goes in data.train.")
    return "".join(json.dumps(row, default=_as_json) + "\n" for row in rows)


def _as_json(value: Any) -> Any:
    """Convert what `json` cannot write: paths, other mappings, and numpy's or torch's values."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if not hasattr(value, "tolist"):
        raise UserError(f"Settings and rows must be numbers, text, lists and dicts, and {value!r:.60} is none.")
    return value.tolist()
