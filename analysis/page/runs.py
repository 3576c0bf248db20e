"""What the page says of a setting's runs: their settings, the command that repeats each, and their provenance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from samrpo.analysis.provenance import facts_of
from samrpo.analysis.run import Run
from samrpo.analysis.sweeps import Setting
from samrpo.analysis.tables.settings import settings_of
from samrpo.text import printable
from samrpo.versions import Record


class Repeat(Protocol):
    @property
    def command(self) -> str:
        """Without the seed. Empty if no command makes the run."""

    @property
    def notes(self) -> Sequence[str]: ...


Repeater = Callable[[Record], Repeat]
"""The launcher knows how to word a run. The analysis does not, as that takes Hydra."""


@dataclass(frozen=True)
class ListedRun:
    run: Run
    command: str
    facts: Mapping[str, str]
    """Those that the setting's other runs do not all share."""


@dataclass(frozen=True)
class ListedSetting:
    settings: str
    """A line for each key."""
    notes: Sequence[str]
    facts: Mapping[str, str]
    runs: Sequence[ListedRun]


def listed(setting: Setting, repeat_of: Repeater | None) -> ListedSetting:
    facts = {run: facts_of(run) for run in setting.runs}
    shared = {name: text for name, text in facts[setting.first].items() if _all_have(facts, name, text)}
    repeat = repeat_of(setting.first.record) if repeat_of else None

    runs = []
    for run, own in facts.items():
        command = f"{repeat.command} seed={run.seed}" if repeat and repeat.command else ""
        runs.append(ListedRun(run, command, {name: text for name, text in own.items() if name not in shared}))
    lines = [printable(f"{key}: {text}") for key, text in settings_of(setting).items()]
    return ListedSetting("\n".join(lines), repeat.notes if repeat else [], shared, runs)


def _all_have(facts: Mapping[Run, Mapping[str, str]], name: str, text: str) -> bool:
    return all(own.get(name) == text for own in facts.values())
