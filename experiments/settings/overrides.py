"""Parse and check Hydra overrides, expand sweeps, and find which settings they set."""

import functools
import itertools
import math
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from samrpo.advantages import METHODS
from samrpo.errors import UserError
from samrpo.experiments.settings.escapes import unescaped
from samrpo.experiments.settings.limits import MAX_RUNS, check_sweep_size
from samrpo.runs.labels import flatten
from samrpo.user_code import is_dotted_path

GROUPS = {
    "experiment": "experiment",
    "method": "method.name",
    "model": "model.path",
    "task": "task.name",
    "backend": "backend.name",
    "cluster": "cluster.name",
}
"""Each group, and the key that records its choice."""
PROMPT_KEYS = ("task.system_prompt", "task.instruction")
LAUNCHERS = {"submitit_slurm": "slurm", "basic": "local"}
QUOTED_OR_NONE = re.compile(
    r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""  # Group 1: "text" or 'text'.
    r"""|(?<=[=,\[])\s*None\s*(?=[,\]}]|\Z)"""  # A whole value, or one in a list.
    r"""|(?<=:)\s*None\s*(?=\}|,.*\})"""  # One in a mapping.
)
"""Matches `None` as a value, as in `a=None`, and quoted text, so that a `None` in quotes is passed over."""
KEY_AND_TEXT = re.compile(r"""(\+{0,2}\w[\w.-]*)=(['"]?)(.*)\2""", re.DOTALL | re.ASCII)
"""The key, quote mark and text of `task.instruction='Be brief.'`. The quotes may be missing."""
PART_IN_KEY = re.compile(r"\+*(task|method|goal)\.[\w.-]+/.*=")
"""As in `method.gammas.checks/brief=1`."""
UNQUOTED_STOPS = re.compile(r"""(\+*train\.stop)=\[([^][{}'"]*)\]""")
"""The key and items of `train.stop=[</answer>,Q:]`."""
NO_OR_OFF_FOR_TEMPLATE = re.compile(r"chat_template_kwargs.*[=:,]\s*(no|off)\s*([,}]|\Z)", re.IGNORECASE)
"""As in `model.chat_template_kwargs.enable_thinking=no`."""

Given = dict[str, Any]
"""Values by dotted key; a deleted key has None. A variable called `given` holds those that the user has set."""


@functools.cache
def parse(override: str) -> Override:
    if override.count(",") >= MAX_RUNS:  # Hydra would take seconds to read it.
        raise UserError(f"{override.partition('=')[0]} lists more values than the limit of {MAX_RUNS:,}.")
    try:
        (parsed,) = OverridesParser.create().parse_overrides([override])
    except (HydraException, RecursionError) as error:
        raise UserError(f"Cannot read the override {override!r}. {_syntax_hint(override)}") from error
    return parsed


def combinations(overrides: Sequence[str], multirun: bool) -> list[list[str]]:
    """Return a list of single-valued overrides, ready for Hydra, for each combination of the swept values."""
    check_sweep_size(count_runs(overrides))
    parsed = [_read(override) for override in overrides]
    for override in parsed:
        _check(override, multirun)
    alternatives = [[_force_set(single) for single in _split(override)] for override in parsed]
    return [list(combination) for combination in itertools.product(*alternatives)]


def count_runs(overrides: Sequence[str]) -> int:
    """Return how many combinations the overrides have, without listing them."""
    return math.prod(_count_values(_read(override)) for override in overrides)


def with_all_methods(overrides: Sequence[str]) -> tuple[list[str], set[str]]:
    """Expand `all` in `method=all,my.method`. Return the overrides, and the methods that only `all` added."""
    expanded = []
    added = set()
    for override in overrides:
        named = override.partition("=")[2].split(",")
        if group_chosen_by(override) == "method" and "all" in named:
            added = METHODS.keys() - named
            own = [name for name in dict.fromkeys(named) if name not in METHODS and name != "all"]
            override = f"method={','.join([*METHODS, *own])}"
        expanded.append(override)
    return expanded, added


def values_set_by(overrides: Iterable[str]) -> Given:
    """Return the values that the overrides set. `a.b=1`, `+a.b=1` and `a={b:1}` all give the same."""
    given: Given = {}
    for override in map(_read, overrides):
        key = override.key_or_group
        value = None if override.is_delete() else override.value()
        if isinstance(value, dict):
            given.update(flatten(value, f"{key}."))
        else:
            given[GROUPS.get(key, key)] = value
    return given


def is_given(key: str, given: Iterable[str]) -> bool:
    """Return whether `given` has this key, a key inside it, or a section that holds it."""
    return any(f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.") for other in given)


def group_chosen_by(override: str) -> str | None:
    """Return `method` for `method=gdpo`, and None for an override that chooses no group."""
    key = override.lstrip("+").partition("=")[0]
    return key if key in GROUPS else None


def quoted(text: str) -> str:
    """Quote any text for use as an override's value."""
    return QuotedString(text, Quote.single).with_quotes()


def double_quoted(text: str) -> str:
    """Like `quoted`, for an override that goes inside a shell's single quotes."""
    return QuotedString(text, Quote.double).with_quotes()


def literal(value: Any) -> Any:
    """Escape each `${`, so that OmegaConf leaves a shell's `${HOME}` alone."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)  # Any backslashes just before it are doubled.
    return value


def as_text(key: str, text: str) -> str:
    """Return the shell word that sets a key to exactly this text."""
    return shlex.quote(f"{key}={double_quoted(literal(text))}")


def check_typed_text(override: str) -> None:
    """Raise for text on the command line that Hydra would pass on as it is, though it means something else."""
    parsed = _read(override)
    if NO_OR_OFF_FOR_TEMPLATE.search(override):
        raise UserError(
            f"{override} gives text, which a template takes as true. Write false, or quote it if it is text."
        )
    values = list(parsed.sweep_iterator()) if parsed.is_choice_sweep() else [parsed.value()]
    texts = [value.text if isinstance(value, QuotedString) else value for value in values]
    if parsed.key_or_group in PROMPT_KEYS and any(isinstance(text, str) and unescaped(text) != text for text in texts):
        raise UserError(
            f"{parsed.key_or_group}: on the command line, \\n and \\t are not a newline and a tab. Type the character "
            "inside the quotes, or put the text in an experiment file."
        )


def warn_if_text_is_split(override: str) -> None:
    """Warn if a sweep looks like one sentence that Hydra has split at its commas."""
    parsed = _read(override)
    parts = list(parsed.sweep_iterator()) if parsed.is_choice_sweep() else []
    has_spaces = any(isinstance(part, str) and " " in part for part in parts)
    hint = _quoting_hint(parsed) if has_spaces else ""
    if hint:
        print(f"warning: {override} sweeps over {len(parts)} values.{hint}", file=sys.stderr)


def _read(override: str) -> Override:
    """Parse an override as a user wrote it. As in a file, `None` is null, and a stop string needs no quotes."""
    unquoted = UNQUOTED_STOPS.fullmatch(override)
    if unquoted and re.search(r"[<>#=()]", unquoted[2]):  # Hydra's grammar has these only in quotes.
        key, items = unquoted.groups()
        stops = [quoted(stop.strip()) for stop in items.split(",")]
        return parse(f"{key}=[{','.join(stops)}]")
    override = _translate_hydra_key(override)
    return parse(QUOTED_OR_NONE.sub(_none_as_null, override))


def _none_as_null(found: re.Match[str]) -> str:
    quoted_text = found[1]
    return quoted_text if quoted_text else "null"


def _syntax_hint(override: str) -> str:
    """Say how to write an override that Hydra cannot read."""
    if PART_IN_KEY.match(override):
        return "A key cannot hold a slash. Settings are for whole objectives, and not for their parts."
    match = KEY_AND_TEXT.fullmatch(override)
    if not match:
        return "Write key=value."
    key, _, text = match.groups()
    hint = f"If its value is text, write: {as_text(key, text)}"
    if text.startswith("[") and text.endswith("]"):
        return f"""If it is a list, quote each item, as in '{key}=["a","b"]'. {hint}"""
    return hint


def _count_values(override: Override) -> int:
    """Return how many values an override has. A range is not listed, as it may be vast."""
    sweep: Any = override.value()
    if isinstance(sweep, RangeSweep):
        span = float(sweep.stop or 0) - float(sweep.start or 0)
        count = span / sweep.step if sweep.step else math.inf
        check_sweep_size(count, str(override.input_line))
        return max(0, math.ceil(count))
    if override.is_choice_sweep():
        return sum(1 for _ in override.sweep_iterator())
    return 1


def _split(override: Override) -> list[str]:
    """Return an override for each value. Hydra gets one at a time, or `train={b:2}` would replace `train={a:1}`."""
    if not override.is_sweep_override():
        return [str(override.input_line)]  # As it was typed, for messages.
    (only_batch,) = BasicSweeper.split_arguments([override], max_batch_size=None)
    return [single for (single,) in only_batch]


def _quoting_hint(sweep: Override) -> str:
    """Return a hint if a sweep's values may be one text with commas or one list of parts, or else an empty string."""
    key, _, text = str(sweep.input_line).partition("=")
    has_text = sweep.is_choice_sweep() and any(isinstance(part, str) for part in sweep.sweep_iterator())
    is_deliberate = sweep.key_or_group in GROUPS or text.startswith(("'", '"', "choice("))
    if not has_text or is_deliberate:
        return ""
    if key.endswith(".parts"):
        return f" If it is one list, write: {shlex.quote(f'{key}=[{text}]')}"
    return f" If it is one text, write: {as_text(key, text)}"


def _translate_hydra_key(override: str) -> str:
    """Translate Hydra's launcher settings to `cluster` keys. Raise for its others, which would have no effect."""
    key, _, value = override.lstrip("+~").partition("=")
    if not key.startswith(("hydra.", "hydra/")) and key != "hydra":
        return override
    if key == "hydra/launcher" and value in LAUNCHERS:
        return f"cluster={LAUNCHERS[value]}"
    if key.startswith("hydra.launcher."):
        return override.replace("hydra", "cluster", 1)
    raise UserError(
        f"{override} would have no effect. Of Hydra's own settings, only hydra/launcher=submitit_slurm and "
        "hydra.launcher.KEY apply. Use results_dir for the output folder, -m to sweep, and --config-dir for more files."
    )


def _check(override: Override, multirun: bool) -> None:
    values = [override.value()]
    if override.is_sweep_override():
        if not multirun:
            raise UserError(
                f"{override.input_line} lists several values. Add -m to sweep over them.{_quoting_hint(override)}"
            )
        values = list(override.sweep_iterator())
    if not values:
        raise UserError(f"{override.input_line} gives no values to sweep over.")
    group = override.key_or_group
    if group in GROUPS and not all(isinstance(value, str) for value in values):
        raise UserError(f"{override.input_line} does not name a {group}. Write {group}=NAME, or -m {group}=ONE,OTHER.")


def _force_set(override: str) -> str:
    """Make an override set its key with or without `+`, so that the schema, with its better errors, checks the key."""
    if override.startswith("~"):
        return override
    group = group_chosen_by(override)
    _, _, value = override.partition("=")
    if group == "method" and is_dotted_path(value):
        return f"++method.name={value}"  # A user's method has no file in conf/.
    plain = override.lstrip("+")
    return plain if group else f"++{plain}"
