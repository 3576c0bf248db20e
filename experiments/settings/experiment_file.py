"""An experiment in one file: its group choices, its values and its sweep, and the line that an error is about."""

import functools
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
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
BARE_WORD = re.compile(r"(?!(?i:true|false|null|none|no|off|inf|nan)$)[A-Za-z_][\w.]*", re.ASCII)
"""Text that needs no quotes in an override: `gdpo` or `my.method`, but not `true`, `1e-5` or `a b`."""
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
    """More keys that its experiment must not sweep over: those of a printout, before choices.py dropped them."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], folder: Path, name: str, config_dir: Path | None = None) -> Self:
        """Split the settings. `folder` has their relative paths and modules, and `name` is the default `experiment`."""
        values, sweep = _values_and_sweep(settings)
        _check_keys(values)
        check_objective_count(_count_rewards(values))

        choices = {group: values.pop(group) for group in GROUPS.keys() - {"experiment"} if group in values}
        for group, choice in _choices_by_name(values, config_dir).items():
            choices.setdefault(group, choice)
        chosen = {*choices, *sweep}
        sets_own_data = "data.train" in values and str(values["data.train"]) not in GENERATED
        has_own_data = sets_own_data or "data.train" in sweep
        if has_own_data and "task" not in chosen and "experiment" not in chosen:
            choices["task"] = "custom"

        defaults = {"code_dir": str(folder)}
        if "experiment" not in chosen:
            defaults["experiment"] = name
        return cls(choices, defaults | values, sweep, folder)

    @property
    def given(self) -> Given:
        """What the file sets, in the form of `values_set_by`."""
        return {GROUPS[group]: choice for group, choice in self.choices.items()} | self.values

    def under(self, given: Given) -> "ExperimentFile":
        """Return the file without the choices, length and sweeps that the command line replaces."""
        replaced = {key for key in GROUPS.values() if key in given}
        if any(key in given for key in LENGTH_KEYS):
            replaced.update(LENGTH_KEYS)
        if "model.path" in given:
            replaced.add("model.revision")

        # The file's model and task stay chosen, since `model.path=...` or `task.name=...` changes only that one key.
        # If the command line does choose another, its choice comes later, and wins.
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
        typed_values = [value for typed_key, value in typed.items() if is_given(key, [typed_key])]
        is_typed = json.dumps(path) in json.dumps(typed_values)  # At any depth, as in a list of sources.
        is_in_file = is_given(key, [*self.values, *self.sweep])
        return self.folder if is_in_file and not is_typed else Path()


NO_FILE = ExperimentFile()


def split_file(words: Sequence[str], config_dir: Path | None) -> tuple[Path | None, list[str], Path | None]:
    """Return a command's experiment file, its overrides and its config folder. `--config FILE` names a file too."""
    overrides = [word for word in words if not _names_a_file(word)]
    files = [Path(word) for word in words if word not in overrides]
    if config_dir and not config_dir.is_dir():
        files.append(config_dir)
        config_dir = None
    if len(files) > 1:
        raise UserError(f"Name one experiment file, not {' and '.join(map(str, files))}.")
    file = files[0] if files else None
    return file, overrides, config_dir


def _names_a_file(word: str) -> bool:
    """Return True for `mine.yaml`, and False for `data.train=rows.json`, unless a file has that very name."""
    return Path(word).suffix.lower() in SUFFIXES and ("=" not in word or Path(word).is_file())


@contextmanager
def open_experiments(
    path: Path | None, config_dir: Path | None = None, overrides: Sequence[str] = ()
) -> Iterator[list[ExperimentFile]]:
    """Yield the file's experiments. An error in the block that is about one of their settings gets its line."""
    if path is None:
        yield [NO_FILE]
        return
    try:
        documents = read_documents(path)
    except UserError as error:
        separator = ", " if str(error).startswith("line") else ": "
        raise UserError(f"{path}{separator}{error}") from error
    if not documents:
        raise UserError(f"{path}: it has no settings.")

    try:
        yield [ExperimentFile.of(settings, path.absolute().parent, path.stem, config_dir) for settings, _ in documents]
    except UserError as error:
        candidates = [_line_of(str(error), settings, lines, overrides) for settings, lines in documents]
        found = [line for line in candidates if line]
        # If several documents set the key, any of them may be at fault.
        place = f"{path}, line {found[0]}" if len(found) == 1 else path
        raise UserError(f"{place}: {error}") from error


def _values_and_sweep(settings: Mapping[str, Any]) -> tuple[Given, dict[str, str]]:
    """Return a document's values by dotted key, and each swept key's values as on the command line."""
    values: Given = {}
    swept: Given = {}
    for key, value in _flatten(settings, ""):
        is_empty_section = value == {} and "." not in key and key not in WHOLE
        if is_empty_section or (value is None and key in (*GROUPS, "sweep")):  # Its lines may be commented out.
            continue
        if key in values:
            raise UserError(f"{key} is set twice, nested and dotted. Remove one.")
        prefixes = [prefix for prefix in SWEEPS if key.startswith(prefix)]
        if prefixes:
            swept[key.removeprefix(prefixes[0])] = value
        else:
            values[key] = value

    # Checked already here, as Hydra takes seconds to read long lists.
    check_sweep_size(math.prod(len(listed) for listed in swept.values() if isinstance(listed, list)))
    return values, {key: _as_sweep(value) for key, value in swept.items()}


def _as_sweep(value: Any) -> str:
    """Write a list's items with commas between them. Other values, such as `range(3)`, are in that grammar already."""
    return ",".join(map(as_override, value)) if isinstance(value, list) else str(value)


def _choices_by_name(values: Given, config_dir: Path | None) -> dict[str, str]:
    """Return the choices that a file makes by naming them, as `task: {name: math}` chooses `task=math`."""
    choices = {}
    for group, key in GROUPS.items():
        name = values.get(key)
        if group == "model" or not isinstance(name, str):
            continue
        known = choices_of(group, config_dir)
        # A name that is close to a known one is a typo, which Hydra will report, unless the file has its own data.
        is_typo = "data.train" not in values and get_close_matches(name, known, cutoff=0.85)
        if name in known or is_typo:
            choices[group] = name
    return choices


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
    """Return the names that a group can be set to: the built-in ones, and the user's own."""
    own = [file.stem for file in config_dir.glob(f"{group}/*.yaml")] if config_dir else []
    return [*_builtin_choices(group), *own]


@functools.cache
def _builtin_choices(group: str) -> list[str]:
    return [file.stem for file in CONF.glob(f"{group}/*.yaml")]


def as_override(value: Any, quote: Callable[[str], str] = quoted) -> str:
    """Write a value in Hydra's grammar."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{as_override(item, quote)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(as_override(item, quote) for item in value)}]"
    if isinstance(value, str):
        return value if BARE_WORD.fullmatch(value) else quote(value)
    return json.dumps(value)


def _line_of(message: str, settings: Mapping[str, Any], lines: Lines, overrides: Sequence[str]) -> int | None:
    """Return the line of the first key that the message names, or else that of the longest value that it quotes."""
    typed = [override.lstrip("+~").partition("=")[0] for override in overrides]
    for key in KEY_IN_MESSAGE.findall(message):
        if is_given(key, typed):
            return None
        for spelling in _spellings(key):
            if spelling in lines:
                return lines[spelling]

    longest_first = sorted(_texts(settings, ""), key=lambda pair: -len(pair[1]))
    for key, text in longest_first:
        if key in lines and _mentions(message, text):
            return lines[key]
    return None


def _spellings(key: str) -> Iterator[str]:
    """Yield the keys under which a file may have set this one, each with every prefix that a message may leave out.

    The key comes first, and then the sections around it that have three parts or more: `a.b.c.d.e`, `a.b.c.d`, `a.b.c`.
    """
    parts = key.split(".")
    sections = [".".join(parts[:depth]) for depth in range(len(parts) - 1, 2, -1)]
    for name in (key, *sections):
        for prefix in (*SWEEPS, "", "task.objectives."):
            yield prefix + name


def _mentions(message: str, text: str) -> bool:
    """Return whether the message has the text as a whole word. It may have made a path such as `./rows` absolute."""
    word = re.escape(text.lstrip("./~"))
    return bool(re.search(rf"(?<![\w.]){word}(?!\w)", message))


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Yield the dotted key and text of each string in the value, but for those too short to recognise."""
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts(item, f"{key}.{name}".lstrip("."))
    elif isinstance(value, str) and len(value) > 2:
        yield key, value
