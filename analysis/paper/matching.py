"""Chooses which of our runs fill each column of a paper's table. No choice depends on a run's scores."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from samrpo.analysis.measures import Measure, own_measures, papers_measures, percentage, scores_of
from samrpo.analysis.paper.protocols import (
    ASSUMED_GAMMA,
    ASSUMED_SEEDS,
    ASSUMED_WEIGHT,
    OBJECTIVES,
    Column,
    Group,
    PaperTable,
)
from samrpo.analysis.run import Run
from samrpo.analysis.statistics import Scores
from samrpo.analysis.sweeps import Setting, grouped, settings_of
from samrpo.runs.labels import flatten, method_changes
from samrpo.versions import corrected_since

EPOCH_SLACK = 0.1
"""The share by which a run's epochs may differ from the paper's, as it drops some problems and its last batch."""
NOT_IN_THE_PAPERS = (
    "loss.type",
    "loss.entropy",
    "loss.mask_truncated",
    "loss.importance_cap",
    "train.stop",
    "task.tools",
    "task.environment",
    "chat_template_kwargs",
)
"""A run whose identity has one of these keys does not count."""
ASSUMED_DEFAULTS: dict[str, Any] = {
    "optim.schedule": "constant",
    "optim.warmup_steps": 0,
    "optim.warmup_ratio": 0,
    "optim.betas": [0.9, 0.999],
    "train.top_p": 1,
}
"""Assumed in every table. A stored config that lacks one of these keys ran with this value."""
AFFECT_EVALUATION = ("eval.", "sandbox.", "task.truncate_prompt_tokens")


@dataclass(frozen=True)
class Block:
    """The runs chosen for one `Group` of a table's columns."""

    group: Group
    settings: Mapping[Column, Setting]
    not_chosen: Sequence[Run]
    """Runs that fit the paper too, but differ from the chosen ones in what it leaves unstated."""
    mismatched_keys: Sequence[str]
    """The config keys that kept runs of this model and these objectives out of a column that is still empty."""
    changed_assumptions: Sequence[str]
    """The chosen runs' settings that differ from our assumptions."""
    older: Sequence[str] = ()
    """What has been corrected since the chosen runs were made."""

    def measure(self, name: str) -> Measure | None:
        if not self.settings:
            return None
        setting, *_ = self.settings.values()
        return _measures(setting.first).get(name)

    def scores(self, column: Column, name: str, benchmarks: Sequence[str]) -> Scores | None:
        measure = self.measure(name)
        if column not in self.settings or not measure:
            return None
        return scores_of(self.settings[column].complete, measure, benchmarks)

    def missing_runs(self) -> Iterator[str]:
        for column, setting in self.settings.items():
            yield from Setting(self.label(column), setting.runs).missing_runs(ASSUMED_SEEDS)

    def label(self, column: Column) -> str:
        return f"{self.heading}, {column.heading}"

    @property
    def heading(self) -> str:
        _, _, model = self.group.model.partition("/")
        return model if self.group.is_base else f"{model}, {self.group.setting}"

    @property
    def assumptions_note(self) -> str:
        changes = ", ".join(self.changed_assumptions)
        return f"{self.heading}: ours departs from our assumptions, with {changes}." if changes else ""

    @property
    def version_note(self) -> str:
        parts = " and ".join(self.older)
        return f"{self.heading}: ours was made with an older version of {parts}." if parts else ""


def match_runs(table: PaperTable, runs: Sequence[Run]) -> list[Block]:
    """Return the chosen runs for each of the table's groups of columns."""
    return [_block(table, group, runs) for group in table.groups]


def _block(table: PaperTable, group: Group, runs: Sequence[Run]) -> Block:
    mismatches = {run: _mismatched_keys(table, group, run) for run in runs if _is_candidate(group, run)}
    matching = [run for run, keys in mismatches.items() if not keys]

    # All of a group's columns come from runs with the same conditions.
    choices = [_fill_columns(group, peers) for peers in grouped(matching, lambda run: run.conditions)]
    chosen = max(choices, key=_coverage, default={})
    used = [run for setting in chosen.values() for run in setting.runs]

    not_chosen = [run for run in matching if run not in used and _fits_any(group.columns, run)]
    empty = [column for column in group.columns if column not in chosen]
    near_misses = [run for run in mismatches if _fits_any(empty, run)]
    mismatched = {key for run in near_misses for key in mismatches[run]}
    changed_assumptions = {change for run in used for change in _changed_assumptions(table, run)}
    corrected = {part for run in used for part in corrected_since(run.record)}
    return Block(group, chosen, not_chosen, sorted(mismatched), sorted(changed_assumptions), sorted(corrected))


def _fill_columns(group: Group, runs: Sequence[Run]) -> dict[Column, Setting]:
    """Return the preferred setting for each column that some of these runs fit."""
    settings = settings_of(runs)
    chosen = {}
    for column in group.columns:
        fitting = [setting for setting in settings if _fits(column, setting.first)]
        if fitting:
            chosen[column] = max(fitting, key=_preference)
    return chosen


def _coverage(chosen: Mapping[Column, Setting]) -> tuple[int, bool, int]:
    """Rank a choice of runs: by the columns that it fills, then by having today's versions, then by its seeds."""
    filled = sum(1 for setting in chosen.values() if setting.complete)
    is_current = not any(corrected_since(setting.first.record) for setting in chosen.values())
    seeds = sum(len(setting.complete) for setting in chosen.values())
    return filled, is_current, seeds


def _preference(setting: Setting) -> tuple[bool, bool, int]:
    """Rank a column's settings: by having a complete run, then by having the gamma that we assume, then by seeds."""
    return bool(setting.complete), setting.first.gamma == ASSUMED_GAMMA, len(setting.complete)


def _fits(column: Column, run: Run) -> bool:
    if run.method != column.method:
        return False
    if column.gamma is None:
        return run.gamma != 0  # At gamma 0, SA-MRPO is GDPO.
    return run.gamma == column.gamma


def _fits_any(columns: Sequence[Column], run: Run) -> bool:
    return any(_fits(column, run) for column in columns)


def _is_candidate(group: Group, run: Run) -> bool:
    """Return whether the run has the group's model and objectives, at full scale. Other settings may still differ."""
    same_model = PurePath(run.config["model"]["path"]).name == PurePath(group.model).name
    is_base = run.steps == 0
    same_work = is_base == group.is_base and _has_objectives(run, OBJECTIVES[group.setting])
    return same_model and same_work and not run.is_small


def _mismatched_keys(table: PaperTable, group: Group, run: Run) -> set[str]:
    """Return the config keys in which the run differs from what the paper states."""
    config = _flat_config(run)
    stated = {"model.path": group.model, "init_from": None, "eval.limit": None, **table.evaluation}
    if run.steps:
        stated |= table.training
    epochs = stated.pop("train.epochs", None)
    keys = {key for key, value in stated.items() if config.get(key) != value}

    if epochs and not math.isclose(_epochs(run), epochs, rel_tol=EPOCH_SLACK):
        keys.add("train.epochs")
    evaluated = [str(source) for source in run.config["data"]["eval"]]
    if any(benchmark not in evaluated for benchmark in table.benchmarks):
        keys.add("data.eval")
    for name, model in table.reward_models.items():
        key = f"task.objectives.{name}.options.model"
        if PurePath(config.get(key, "")).name != model:
            keys.add(key)
    keys.update(_features_not_in_the_papers(run))
    return keys


def _features_not_in_the_papers(run: Run) -> Iterator[str]:
    """Yield the config key of each feature that the run uses and the papers do not."""
    for name in method_changes(run.record):
        yield f"method.{name}"
    for name, entry in run.config["task"]["objectives"].items():
        if run.steps and entry.get("schedule"):
            yield f"task.objectives.{name}.schedule"
        for option in ("only", "requires"):
            if entry.get(option):
                yield f"task.objectives.{name}.{option}"
    for key, _ in flatten(run.record["identity"]):
        if key.startswith(NOT_IN_THE_PAPERS):
            yield key


def _changed_assumptions(table: PaperTable, run: Run) -> Iterator[str]:
    """Yield each setting in which the run differs from what we assume where the paper is silent."""
    config = ASSUMED_DEFAULTS | _flat_config(run)
    weights = {f"task.objectives.{name}.weight": ASSUMED_WEIGHT for name in run.config["task"]["objectives"]}
    assumed = {**table.assumed, **ASSUMED_DEFAULTS, **weights}
    for key, value in assumed.items():
        matters = run.steps > 0 or key.startswith(AFFECT_EVALUATION)
        if matters and config.get(key) != value:
            yield f"{key}={_shown(config.get(key))} (assumed {_shown(value)})"


def _shown(value: Any) -> str:
    return json.dumps(value) if isinstance(value, bool | str | list | None) else f"{value:g}"


def _flat_config(run: Run) -> dict[str, Any]:
    config = dict(flatten(run.config))
    config["eval.max_response_tokens"] = config["eval.max_response_tokens"] or config["train.max_response_tokens"]
    return config


def _epochs(run: Run) -> float:
    """Return the run's length in epochs, even if it was given in steps. 0 if the size of its data is unknown."""
    train = run.config["train"]
    if train.get("epochs"):
        return float(train["epochs"])
    problems = run.record.get("problems", {}).get("train", {}).get("used")
    if not problems:
        return 0.0
    steps_per_epoch = max(1, problems // train["prompts_per_step"])  # The last, partial batch is dropped.
    return float(run.steps / steps_per_epoch)


def _has_objectives(run: Run, stated: Sequence[Mapping[str, Any]]) -> bool:
    """Return whether the run's objectives with a weight are the stated rewards, with the stated options."""
    own = [entry for entry in run.config["task"]["objectives"].values() if entry["weight"]]
    if sorted(entry["reward"] for entry in own) != sorted(entry["reward"] for entry in stated):
        return False

    stated_options = {entry["reward"]: entry.get("options", {}) for entry in stated}
    for entry in own:
        # The stated options are the rewards' defaults, so a run may leave them out.
        for name, value in stated_options[entry["reward"]].items():
            if entry["options"].get(name, value) != value:
                return False
    return True


def _measures(run: Run) -> dict[str, Measure]:
    """Return each measure that a paper's table may ask of the run, by name."""
    measures = own_measures(run)
    if run.steps:
        measures += [percentage(f"{own.name} win rate", own.column, win_rate=True) for own in measures]
    return {measure.name: measure for measure in measures} | papers_measures(run.config)
