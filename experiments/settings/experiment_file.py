"""An experiment in one file: its group choices, its values and its sweep, and the line that an error is about."""

import functools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from samrpo.config.task import check_objective_count
from samrpo.errors import UserError
from samrpo.experiments.settings.composer import CONF
from samrpo.experiments.settings.length import LENGTH_KEYS
from samrpo.experiments.settings.limits import check_sweep_size
from samrpo.experiments.settings.overrides import GROUPS, Given, is_given, quoted
from samrpo.experiments.settings.yaml_file import Lines, read_documents
from samrpo.tasks.datasets import GENERATED

SUFFIXES = (".yaml", ".yml", ".json")
REWARD_SECTIONS = ("task.objectives", "task.metrics")
WHOLE = (
    *REWARD_SECTIONS,
    "data.train",
    "data.eval",
    "verl",
    "cluster.launcher",
    "model.chat_template_kwargs",
)
"""The mappings that a file replaces whole. It sets the keys of any other one by one."""
SWEEPS = ("sweep.", "hydra.sweeper.params.")
KEY_IN_MESSAGE = re.compile(
    r"^\w+(?=[=: ])"  # gamma=-1
    r"|(?<=key )\w+(?![\w.]*\w)"  # Unknown key gama
    r"|\b[a-z_]+(?:\.[\w-]+)+"  # optim.lr
    r"|(?<=Objective )[\w-]+"
)


@dataclass(frozen=True)
class ExperimentFile:
    """One document of a file, or a dict that is shaped like one."""

    choices: dict[str, str] = field(default_factory=dict)
    values: Given = field(default_factory=dict)
    sweep: dict[str, str] = field(default_factory=dict)
    """Each swept key's values, as on the command line."""
    folder: Path = Path()
    unswept: frozenset[str] = frozenset()
    """More keys that its experiment must not sweep over: those that it set before it gave way to a choice."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], folder: Path, name: str, config_dir: Path | None = None) -> Self:
        """Split the settings. `folder` has their relative paths and modules, and `name` is the default `experiment`."""
        values, sweep = _values_and_sweep(settings)
        _check_keys(values)
        check_objective_count(_count_rewards(values))
        choices = {group: values.pop(group) for group in GROUPS.keys() - {"experiment"} if group in values}
        for group, key in GROUPS.items():
            named = values.get(key)
            if group == "model" or not isinstance(named, str):
                continue
            known = choices_of(group, config_dir)
            # A name that is close to a built-in one is a slip, unless the file is complete without it.
            if named in known or ("data.train" not in values and get_close_matches(named, known, cutoff=0.85)):
                choices.setdefault(group, named)
        has_own_data = str(values.get("data.train", "sums")) not in GENERATED or "data.train" in sweep
        if has_own_data and not {"task", "experiment"} & {*choices, *sweep}:
            choices["task"] = "custom"
        defaults = {"code_dir": str(folder)} | ({} if "experiment" in {*choices, *sweep} else {"experiment": name})
        return cls(choices, defaults | values, sweep, folder)

    @property
    def given(self) -> Given:
        """What the file sets, in the form of `values_set_by`."""
        return {GROUPS[group]: choice for group, choice in self.choices.items()} | self.values

    def under(self, given: Given) -> "ExperimentFile":
        """Return the file without the choices, length and sweeps that the command line replaces."""
        replaced = given.keys() & GROUPS.values() | (set(LENGTH_KEYS) if given.keys() & LENGTH_KEYS else set())
        if "model.path" in given:
            replaced.add("model.revision")
        # `model.path` and `task.name` can be set without a choice. A new choice comes later, and so wins.
        kept = {group for group, key in GROUPS.items() if group in ("model", "task") or key not in replaced}
        fixed = {*given, *replaced}
        return replace(
            self,
            choices={group: choice for group, choice in self.choices.items() if group in kept},
            values={key: value for key, value in self.values.items() if key not in replaced},
            sweep={key: values for key, values in self.sweep.items() if not is_given(GROUPS.get(key, key), fixed)},
        )

    def folder_of(self, key: str, path: str, typed: Given) -> Path:
        """Return where a relative path starts: beside the file if that set the path, or else in the working folder."""
        is_typed = any(
            is_given(key, [other]) and json.dumps(path) in json.dumps(value) for other, value in typed.items()
        )
        return self.folder if is_given(key, [*self.values, *self.sweep]) and not is_typed else Path()


NO_FILE = ExperimentFile()


def split_file(words: Sequence[str], config_dir: Path | None) -> tuple[Path | None, list[str], Path | None]:
    """Return a command's experiment file, its overrides and its config folder. `--config FILE` names a file too."""
    named = [
        word for word in words if Path(word).suffix.lower() in SUFFIXES and ("=" not in word or Path(word).is_file())
    ]
    files = list(map(Path, named))
    if config_dir and not config_dir.is_dir():
        files, config_dir = [*files, config_dir], None
    if len(files) > 1:
        raise UserError(f"Name one experiment file, not {' and '.join(map(str, files))}.")
    return next(iter(files), None), [word for word in words if word not in named], config_dir


@contextmanager
def open_experiments(
    path: Path | None, config_dir: Path | None = None, overrides: Sequence[str] = ()
) -> Iterator[list[ExperimentFile]]:
    """Yield the file's experiments. An error in the block that is about one of their settings gets its line."""
    if path is None:
        yield [NO_FILE]
        return
    try:
        if not (documents := read_documents(path)):
            raise UserError("it has no settings.")
    except UserError as error:
        raise UserError(f"{path}{', ' if str(error).startswith('line') else ': '}{error}") from error
    try:
        yield [ExperimentFile.of(settings, path.absolute().parent, path.stem, config_dir) for settings, _ in documents]
    except UserError as error:
        # If several documents set the key, any of them may be at fault.
        lines = [line for document in documents if (line := _line_of(str(error), *document, overrides))]
        raise UserError(f"{path}, line {lines[0]}: {error}" if len(lines) == 1 else f"{path}: {error}") from error


def _values_and_sweep(settings: Mapping[str, Any]) -> tuple[Given, dict[str, str]]:
    values: Given = {}
    swept: Given = {}
    for key, value in _flatten(settings, ""):
        is_empty_section = value == {} and "." not in key and key not in WHOLE
        if is_empty_section or (value is None and key in (*GROUPS, "sweep")):  # Its lines may be commented out.
            continue
        if key in values:
            raise UserError(f"{key} is set twice, nested and dotted. Remove one.")
        if prefix := next(filter(key.startswith, SWEEPS), None):
            swept[key.removeprefix(prefix)] = value
        else:
            values[key] = value
    # Hydra takes seconds to read long lists.
    check_sweep_size(math.prod(len(own) for own in swept.values() if isinstance(own, list)))
    sweep = {key: ",".join(map(as_override, own)) if isinstance(own, list) else str(own) for key, own in swept.items()}
    return values, sweep


def _count_rewards(values: Given) -> int:
    names = set()
    for section in REWARD_SECTIONS:
        names |= {(section, key.split(".")[2]) for key in values if key.startswith(f"{section}.")}
        if isinstance(values.get(section), Mapping):
            names |= {(section, name) for name in values[section]}
    return len(names)


def _flatten(settings: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and value and key not in WHOLE:
            yield from _flatten(value, f"{key}.")
        else:
            yield key, value


def _check_keys(values: Given) -> None:
    for key, value in values.items():
        if key == "defaults" or key.partition(".")[0] in ("hydra", "sweep"):
            raise UserError(
                f"{key} cannot be set. Choose a group as in `task: math`, and sweep as in `sweep: {{seed: [0, 1]}}`."
            )
        if (key in GROUPS or key in ("gamma", "seed")) and isinstance(value, list):
            raise UserError(f"{key} lists several values. To sweep over them, put it under `sweep:` and add -m.")
        if key in GROUPS and not isinstance(value, str):
            raise UserError(f"{key} needs a name or a mapping, not {value!r}.")


def choices_of(group: str, config_dir: Path | None) -> list[str]:
    own = [file.stem for file in config_dir.glob(f"{group}/*.yaml")] if config_dir else []
    return [*_builtin_choices(group), *own]


@functools.cache
def _builtin_choices(group: str) -> list[str]:
    return [file.stem for file in CONF.glob(f"{group}/*.yaml")]


def as_override(value: Any) -> str:
    """Write a value in Hydra's grammar."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{as_override(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_override, value))}]"
    if isinstance(value, str):
        return (
            value
            if re.fullmatch(r"(?!(?i:true|false|null|none|no|off|inf|nan)$)[A-Za-z_][\w.]*", value)
            else quoted(value)
        )
    return json.dumps(value)


def _line_of(message: str, settings: Mapping[str, Any], lines: Lines, overrides: Sequence[str]) -> int | None:
    """Return the line of the first key that the message names, or else that of the longest value that it quotes."""
    typed = [override.lstrip("+~").partition("=")[0] for override in overrides]
    for key in KEY_IN_MESSAGE.findall(message):
        if is_given(key, typed):
            return None
        parts = key.split(".")
        sections = [".".join(parts[:depth]) for depth in range(len(parts) - 1, 2, -1)]  # Nearest first.
        written = [prefix + name for name in (key, *sections) for prefix in (*SWEEPS, "", "task.objectives.")]
        if line := next(filter(None, map(lines.get, written)), None):
            return line
    texts = sorted(_texts(settings, ""), key=lambda pair: -len(pair[1]))
    quotes = (key for key, text in texts if re.search(rf"(?<![\w.]){re.escape(text.lstrip('./~'))}(?!\w)", message))
    return next(filter(None, map(lines.get, quotes)), None)


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping | list):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _texts(item, f"{key}.{name}".lstrip("."))
    elif isinstance(value, str) and len(value) > 2:
        yield key, value
