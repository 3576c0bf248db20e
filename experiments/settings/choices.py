"""Make a choice such as `method=dapo` take effect over a file that `--cfg` printed.

Such a printout lists every setting, so its values would hide those that the new choice brings. The printout is compared
with what its own choices set. Values that are the same are dropped, and the rest are the user's changes, which stay.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.settings.composer import REMOVED
from samrpo.experiments.settings.experiment_file import REWARD_SECTIONS, ExperimentFile
from samrpo.experiments.settings.explain import schema_keys
from samrpo.experiments.settings.overrides import GROUPS, Given, group_chosen_by, values_set_by

CHOOSING_KEYS = {*GROUPS.values(), "loss.type", "scale"}
"""The keys whose value decides those of others."""
CONTEXT_KEYS = ("experiment", "scale", "init_from", "results_dir", "code_dir")
"""The keys that a file's choices are read with."""
TASK_KEYS = ("task.", "data.train", "data.eval")

Settings = dict[str, Any]
SettingsOf = Callable[[ExperimentFile], Settings]
"""Returns every setting that a file leads to, nested, as `--cfg` would print them."""


def giving_way(file: ExperimentFile, chosen: set[str], settings_of: SettingsOf, models: list[str]) -> ExperimentFile:
    """Return the file without the values that only repeat its choices, if the keys in `chosen` replace any choice.

    A file that was written by hand means all that it says, so there only a replaced task's own keys give way.
    """
    if chosen & CHOOSING_KEYS and _is_printout(file):
        return _without_repeated_values(file, chosen, settings_of, models)
    if "task.name" in chosen and "task" in file.choices:
        of_task = {key: value for key, value in file.values.items() if key.startswith(TASK_KEYS)}
        others = {key: value for key, value in file.values.items() if key not in of_task}
        settings = settings_of(ExperimentFile({"task": file.choices["task"]}))
        return replace(file, values=others | _changes(of_task, settings))
    return file


def check_task_applies(file: ExperimentFile, task: str) -> None:
    """Raise if `task` would give its name to a run that has none of its data or objectives."""
    is_another_task = task not in (file.choices.get("task"), "custom")
    if is_another_task and "task.objectives" in file.values and "data.train" in file.values:
        raise UserError(
            f"task={task} would change neither the rewards nor the data, as the file has its own task.objectives and "
            "data.train. Remove one of them, or choose the task in the file."
        )


def check_task_is_not_only_named(overrides: Sequence[str], tasks: list[str]) -> None:
    """Raise if `task.name` on the command line would give one task's name to another."""
    name = values_set_by(overrides).get("task.name")
    if name in tasks and name != "custom" and "task" not in map(group_chosen_by, overrides):
        raise UserError(f"task.name={name} only renames the task. To choose its data and rewards, write task={name}.")


def _is_printout(file: ExperimentFile) -> bool:
    """Return whether the file lists nearly every key of a long section, which nobody does by hand."""
    for section in ("method.", "train.", "loss."):
        keys = [key for key in schema_keys(Config) if key.startswith(section)]
        listed = [key for key in keys if key in file.values]
        if len(listed) > 0.75 * len(keys):
            return True
    return False


def _without_repeated_values(
    printout: ExperimentFile, chosen: set[str], settings_of: SettingsOf, models: list[str]
) -> ExperimentFile:
    """Return the shortest file that means the same as the printout: its likely choices, and its changes to them."""
    candidates = [
        _with_changes(base, printout.values, settings_of)
        for base in _possible_choices(printout, chosen, settings_of, models)
    ]
    shortest = min(candidates, key=lambda candidate: len(candidate.values))
    # Dropping a value must not let the printout's own experiment sweep over its key.
    unswept = frozenset() if "experiment" in chosen else frozenset(printout.given)
    return replace(shortest, sweep=printout.sweep, unswept=unswept)


def _possible_choices(
    printout: ExperimentFile, chosen: set[str], settings_of: SettingsOf, models: list[str]
) -> Iterator[ExperimentFile]:
    """Yield files with only the choices that a printout may have had. Those that its experiment makes are left out."""
    context = _only(printout.values, CONTEXT_KEYS)
    if context.get("init_from") is None:  # `scale` would take even a null for a choice of model.
        context.pop("init_from", None)
    experiment = _only(printout.choices, ["experiment"])
    of_experiment = settings_of(ExperimentFile(experiment, context, folder=printout.folder))

    choices = dict(experiment)
    for group, name in printout.choices.items():
        if name != _at(of_experiment, GROUPS[group]):
            choices[group] = name
    names = _changes(_only(printout.values, ["method.name", "model.path"]), of_experiment)

    # A printout has a model's path, but does not say whether `model=NAME` or `model.path=PATH` gave it.
    bases = [ExperimentFile(choices, context | names, folder=printout.folder)]
    path = names.get("model.path")
    without_path = context | _only(names, ["method.name"])
    for model in models:
        if path and path == _at(settings_of(ExperimentFile({"model": model})), "model.path"):
            bases.append(ExperimentFile(choices | {"model": model}, without_path, folder=printout.folder))

    for base in bases:
        yield _with_changes(base, _only(printout.values, ["loss.type"]), settings_of)
        if "loss.type" in chosen:  # The type may have been changed in the file, and its other keys left.
            yield base


def _only(values: Given, keys: Sequence[str]) -> Given:
    return {key: values[key] for key in keys if key in values}


def _with_changes(file: ExperimentFile, values: Given, settings_of: SettingsOf) -> ExperimentFile:
    """Return the file, with those of the values that it does not already lead to."""
    return replace(file, values=file.values | _changes(values, settings_of(file)))


def _changes(values: Given, settings: Settings) -> Given:
    """Return the values that differ from the settings. Of a task's rewards, return only the keys that do."""
    task = _at(settings, "task.name")
    # A custom or renamed task has no usual rewards to differ from, so its rewards are kept whole.
    is_own_task = task == "custom" or values.get("task.name", task) != task
    changes: Given = {}
    for key, value in values.items():
        if _repeats(value, _at(settings, key)):
            continue
        if key in REWARD_SECTIONS and isinstance(value, dict) and not is_own_task:
            changes |= _changed_rewards(key, value, _at(settings, key))
        else:
            changes[key] = value
    return changes


def _changed_rewards(section: str, rewards: Settings, usual: Settings) -> Given:
    """Return the dotted keys that turn the `usual` rewards into these."""
    changes: Given = {f"{section}.{name}": REMOVED for name in usual if name not in rewards}
    for name, entry in rewards.items():
        if name in usual and isinstance(entry, dict) and entry.get("reward") == usual[name]["reward"]:
            for key, value in entry.items():
                if not _repeats(value, usual[name].get(key)):
                    changes[f"{section}.{name}.{key}"] = value
        else:
            changes[f"{section}.{name}"] = entry
    return changes


def _repeats(value: Any, usual: Any) -> bool:
    """Return whether a printed value is the usual one, though its paths are absolute and its empty keys written out."""
    if isinstance(value, dict) and isinstance(usual, dict):
        filled = {key for key, item in value.items() if item not in (None, {})}
        return all(_repeats(value.get(key), usual.get(key)) for key in filled | usual.keys())
    if isinstance(value, list) and isinstance(usual, list):
        return len(value) == len(usual) and all(map(_repeats, value, usual))
    if isinstance(value, str) and isinstance(usual, str) and value.startswith("/") and "." in usual:
        # `usual` may be a file's path: `data/rows.csv` is printed as `/home/me/data/rows.csv`.
        return value == usual or value.endswith(f"/{PurePath(usual)}")
    return bool(value == usual)


def _at(settings: Any, key: str) -> Any:
    """Return a dotted key's value, or `REMOVED` if there is no such key."""
    for name in key.split("."):
        settings = settings.get(name, REMOVED) if isinstance(settings, dict) else REMOVED
    return settings
