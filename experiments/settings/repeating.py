"""Write the command that finds a stored run, or else trains it again under the same id."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from samrpo.analysis.paths import without_folders
from samrpo.config import Config
from samrpo.config.method import RESERVED_KEYS
from samrpo.errors import UserError
from samrpo.experiments.launch.identity import NO_EFFECT
from samrpo.experiments.settings.caveats import has_pickles, notes_on_command, own_modules
from samrpo.experiments.settings.escapes import unescaped
from samrpo.experiments.settings.explain import explain_invalid_config
from samrpo.experiments.settings.paths import PATH_KEYS, reward_model_paths
from samrpo.experiments.settings.shortest import Settings, shortest_overrides
from samrpo.experiments.settings.site_file import load_site
from samrpo.experiments.settings.words import override_for, shell_word
from samrpo.runs import DEFAULT_RESULTS_DIR
from samrpo.runs.folder import TRL
from samrpo.secrets import map_texts, masked, without_known_secrets
from samrpo.user_code import is_dotted_path
from samrpo.versions import Record

LEFT_OUT: dict[str, Any] = NO_EFFECT | {
    "seed": True,
    "data": {"mirror"},
    # A launch would take from a stored run the goal, and the choice of models to keep, that it does not repeat.
    "goal": set(),
    "train": NO_EFFECT["train"] - {"keep_steps", "keep_best"},
}
READ_IN_EVALUATION = ("steps", "max_response_tokens", "stop", "include_stop")
"""The keys under `train` that matter to a run which only evaluates."""


@dataclass(frozen=True)
class Repeat:
    command: str
    """One line for bash, without the seed. Empty if no command can make the run."""
    notes: Sequence[str]
    """What the reader must supply or know, or why there is no command."""


def repeat_of(record: Mapping[str, Any]) -> Repeat:
    """Return the command for the record of a run folder or of an export. It is meant for the current working folder."""
    try:
        return _repeat_of(record)
    except ValidationError as error:
        reason = explain_invalid_config(error)
    except ValueError as error:
        reason = str(error)
    except (AttributeError, LookupError, TypeError) as error:
        reason = f"Its record is damaged ({type(error).__name__}: {error})."
    return Repeat("", [f"No command repeats this run. {without_folders(reason)}"])


def _repeat_of(record: Record) -> Repeat:
    stored = map_texts(masked(record["config"]), lambda _, text: without_known_secrets(text, but_words=True))
    if stored["backend"]["name"] == TRL:
        raise UserError("TRL's trainer made it, so run the script that called the trainer.")
    config = Config.model_validate(stored)
    is_export = "results_dir" not in stored
    if is_export and has_pickles(stored):
        raise UserError("A script gave functions to `samrpo.train`, and an export does not hold them. Run that script.")
    if any(unescaped(stop) != stop for stop in config.train.stop):
        raise UserError("A launch would read the backslash in train.stop as an escape.")

    results = Path(config.results_dir).absolute()
    home = _working_folder(results)
    wanted = _with_relative_paths(_what_matters(config, record), home)
    overrides = shortest_overrides(wanted, config.experiment)
    notes = notes_on_command(record, wanted)

    if config.trains and is_dotted_path(config.method.name):
        overrides += _own_method(config, record, overrides)
    if config.code_dir and own_modules(stored) and Path(config.code_dir) != home:
        overrides.append(override_for("code_dir", _relative(config.code_dir, home)))

    if not is_export and results != _default_results(home):
        holds_inputs = has_pickles(stored) or any(f"{results}/" in override for override in overrides)
        if results.is_relative_to(home) or holds_inputs:
            overrides.append(override_for("results_dir", _relative(str(results), home)))
        else:
            notes.insert(0, f"To find the stored run, add results_dir= and the path of the folder {results.name}.")
    return Repeat(" ".join(["samrpo", "run", *map(shell_word, overrides)]), notes)


def _what_matters(config: Config, record: Record) -> Settings:
    """Return the settings that the command has to give. Epochs are given as the steps that they came to."""
    wanted = config.model_dump(exclude=LEFT_OUT)
    wanted["data"] |= config.data.model_dump(include={"train", "eval"}, exclude_defaults=True)

    if not config.trains:
        for section in ("gamma", "loss", "optim", "lora"):
            del wanted[section]
        wanted["method"] = {}
        wanted["train"] = {key: wanted["train"][key] for key in READ_IN_EVALUATION}
        if not any(entry.only for entry in config.task.rewards.values()):  # `only` may name training sources.
            wanted["data"] = {"eval": wanted["data"]["eval"]}
        return wanted

    # The record says which options the method read, so a method of the user's need not be imported.
    read = record["method_options"]
    method = {key: value for key, value in wanted["method"].items() if key in RESERVED_KEYS or key in read}
    method["options"] = {key: value for key, value in method["options"].items() if key in read}
    if is_dotted_path(config.method.name):
        del method["name"]
    if "gamma" not in read:
        del wanted["gamma"]
    return wanted | {"method": method}


def _own_method(config: Config, record: Record, overrides: Sequence[str]) -> list[str]:
    """Return the overrides that choose a user's method, and those that undo its own defaults for the loss."""
    changed = record["identity"].get("loss", {})
    loss = [override_for(f"loss.{key}", value) for key, value in changed.items()]
    return [f"method={config.method.name}", *(override for override in loss if override not in overrides)]


def _working_folder(results: Path) -> Path:
    """Return the folder that relative paths start from. In a project that has moved, it is the one that it left."""
    has_moved = not results.is_relative_to(Path.cwd()) and not os.path.exists(results)  # noqa: PTH110 (never raises)
    return results.parent if has_moved else Path.cwd()


def _default_results(home: Path) -> Path:
    """Return the results folder that a launch uses unless it is given another."""
    return home / str(load_site().values.get("results_dir", DEFAULT_RESULTS_DIR))


def _with_relative_paths(settings: Settings, home: Path) -> Settings:
    keys = {*PATH_KEYS, *reward_model_paths(settings)}
    relative: Settings = map_texts(settings, lambda key, text: _relative(text, home) if key in keys else text)
    return relative


def _relative(path: str, home: Path) -> str:
    """Return `./rows` for a path inside `home`, where `rows` might be read as a name. Return any other as it is."""
    return f"./{Path(path).relative_to(home)}" if Path(path).is_relative_to(home) else path
