"""Find few overrides that lead to a run's settings: the choices of groups that come nearest, and then single keys.

Each step is composed as a launch would compose it. None of the user's code is imported, and no data is read.
"""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from samrpo.backends.models import EMBEDDED
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.experiments.settings.compose import settings_given_by
from samrpo.experiments.settings.composer import CONF
from samrpo.experiments.settings.experiment_file import REWARD_SECTIONS, choices_of
from samrpo.experiments.settings.words import PLAIN_KEY, override_for

DEFAULT_EXPERIMENT = "quickstart"
NAME_ONLY_GROUPS = ("method", "backend")
"""Their files set only a name. Setting that key does the same, and spares Hydra a slow merge of files."""
FREE_FORM = ("options", "chat_template_kwargs", "verl")
"""No schema gives the values under these a type, so 1 and 1.0 make different runs."""
MAX_ROUNDS = 5
"""An override may change other keys, such as a budget that follows the response cap. Later rounds set those."""

Settings = dict[str, Any]


def shortest_overrides(wanted: Settings, experiment: str) -> list[str]:
    """Return overrides that lead to the `wanted` settings, or raise ValueError. Keys that it lacks may have any value.

    They always choose an experiment, or else a site file might. `experiment` is the run's own, and wins a tie.
    """
    starts = list(_starts(wanted, experiment))
    starts.sort(key=lambda start: len(start) + len(_changes(wanted, _settings(start))))
    errors = []
    for start in starts:
        try:
            return _completed(start, wanted)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _starts(wanted: Settings, own_experiment: str) -> Iterator[list[str]]:
    """Yield each likely choice of an experiment, a scale, a task and a model."""
    scale = [] if wanted["scale"] == "full" else [f"scale={wanted['scale']}"]
    for experiment in dict.fromkeys([own_experiment, DEFAULT_EXPERIMENT]):
        if experiment not in choices_of("experiment", None):
            continue
        chosen = [f"experiment={experiment}", *scale]
        usual = _settings(chosen)
        for task in _task_choices(wanted, usual):
            for model in _model_choices(wanted, usual):
                start = [*chosen, *task, *model]
                if _composes(start):
                    yield start


def _task_choices(wanted: Settings, usual: Settings) -> list[list[str]]:
    name = wanted["task"]["name"]
    if name == usual["task"]["name"]:
        return [[]]
    if name != "custom" and name in choices_of("task", None):
        return [[f"task={name}"]]
    return [["task=custom"], []]


def _model_choices(wanted: Settings, usual: Settings) -> list[list[str]]:
    path = wanted["model"]["path"]
    if path == usual["model"]["path"]:
        return [[]]
    by_name = [[f"model={name}"] for name, own_path in _model_paths().items() if own_path == path]
    by_path = [override_for("model.path", path)]
    if wanted["init_from"] and path not in EMBEDDED:
        by_path.insert(0, "model=custom")  # Or the earlier run would decide whether the tiny model's settings apply.
    return [*by_name, by_path]


@functools.cache
def _model_paths() -> dict[str, str]:
    """Return the path that each choice of `model` sets."""
    paths = {}
    for file in sorted(CONF.glob("model/*.yaml")):
        settings = yaml.safe_load(file.read_bytes())
        paths[file.stem] = settings.get("model", settings).get("path")
    return paths


def _composes(overrides: Sequence[str]) -> bool:
    """Return False if the choices do not fit together, as when an experiment changes a reward that the task lacks."""
    try:
        _settings(overrides)
    except UserError:
        return False
    return True


def _completed(start: Sequence[str], wanted: Settings) -> list[str]:
    """Add overrides until they lead to the wanted settings. Raise if they never do, or a launch would refuse them."""
    overrides = list(start)
    for _ in range(MAX_ROUNDS):
        found = _settings(overrides)
        changes = _changes(wanted, found)
        if not changes:
            config = Config.model_validate(found)
            if config.trains and "name" in wanted["method"]:
                config.check_method()
            return overrides
        overrides += changes
    key, _, _ = changes[0].partition("=")
    raise UserError(f"No override gives {key} its value.")


def _changes(wanted: Settings, found: Settings) -> list[str]:
    """Return the overrides that bring `found` nearer to `wanted`."""
    changes = []
    for name, value in wanted.items():
        changes += _changes_under(name, value, found.get(name))

    # A method and a type of loss bring their own defaults for the loss, so its other keys wait for the next round.
    choices = [change for change in changes if change.startswith(("method=", "loss.type="))]
    if not choices:
        return changes
    return [*choices, *(change for change in changes if not change.startswith(("method=", "loss.")))]


def _changes_under(key: str, wanted: Any, found: Any) -> list[str]:
    if _is_same(key, wanted, found):
        return []
    section, _, name = key.rpartition(".")
    if section in NAME_ONLY_GROUPS and name == "name":
        return [f"{section}={wanted}"]
    if section in REWARD_SECTIONS and found is None:
        return [override_for(f"{key}.reward", wanted["reward"])]  # The next round sets what differs from its defaults.
    if not (isinstance(wanted, dict) and isinstance(found, dict) and all(map(PLAIN_KEY.fullmatch, wanted))):
        return [override_for(key, wanted)]

    changes = []
    if section or key in FREE_FORM:  # What `wanted` leaves out of a top section does not matter.
        changes += [f"~{key}.{name}" for name in found if name not in wanted]
    for name, value in wanted.items():
        if name in found or key in REWARD_SECTIONS:
            changes += _changes_under(f"{key}.{name}", value, found.get(name))
        else:
            changes.append(override_for(f"{key}.{name}", value))
    return changes


def _is_same(key: str, wanted: Any, found: Any) -> bool:
    is_free_form = any(part in FREE_FORM for part in key.split("."))
    if is_free_form or isinstance(wanted, dict):
        return json.dumps(wanted, sort_keys=True) == json.dumps(found, sort_keys=True)
    return bool(wanted == found)


def _settings(overrides: Sequence[str]) -> Settings:
    """Return the settings that the overrides lead to. They are cached, so do not change them."""
    quick = []
    for override in overrides:
        key, _, value = override.partition("=")
        quick.append(f"{key}.name={value}" if key in NAME_ONLY_GROUPS else override)
    return _cached_settings(tuple(quick))


_cached_settings = functools.lru_cache(maxsize=1024)(settings_given_by)
