"""Applies the flags of `samrpo report` that choose the runs, the baseline, the primary outcome and the goal."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from samrpo.analysis.measures import measures_by_name
from samrpo.analysis.run import Run
from samrpo.analysis.sweeps import Setting, Sweep
from samrpo.errors import UserError
from samrpo.runs.labels import flatten, source_name


def select_runs(runs: Sequence[Run], conditions: Sequence[str]) -> list[Run]:
    """Return the runs that meet every condition: KEY=VALUE, or KEY=A,B for either value."""
    if not conditions:
        return list(runs)
    configs = {run: _flat_config(run) for run in runs}
    selected = list(runs)
    for condition in conditions:
        key, has_value, wanted = condition.partition("=")
        if not has_value:
            raise UserError(f"--where {condition} is not KEY=VALUE. For example: --where method=gdpo,sa_mrpo")
        if not any(key in config for config in configs.values()):
            raise UserError(f"--where {condition}: no run has the key {key}. {_other_keys(key, configs.values())}")

        accepted = {_spelling(text) for text in (wanted, *wanted.split(","))}  # A value may itself hold commas.
        spellings = {run: _spellings(key, configs[run][key]) for run in selected if key in configs[run]}
        selected = [run for run, texts in spellings.items() if any(text in accepted for text in texts)]
        if not selected:
            values = _listed(sorted(texts[0] for texts in spellings.values())) or "unset"
            among = "the runs" if len(spellings) == len(configs) else "the runs that are left"
            raise UserError(f"--where {condition} matches no run. In {among}, {key} is: {values}")
    return selected


def with_choices(
    sweeps: Sequence[Sweep], baseline: str | None, metric: str | None, goal: Mapping[str, Any] | None = None
) -> list[Sweep]:
    """Give each sweep the baseline, the primary outcome and the goal, if it has them. Raise if no sweep does."""
    chosen = [replace(sweep, baseline=_find_setting(sweep, baseline), metric=metric) for sweep in sweeps]
    if goal:
        chosen = _with_goal(chosen, goal)
    if baseline is not None and not any(sweep.baseline for sweep in chosen):
        labels = _listed(setting.label for sweep in sweeps for setting in sweep.settings if setting.complete)
        raise UserError(f"--baseline {baseline} is no setting with a complete run. Choose from: {labels or 'none'}")
    if metric is not None:
        _check_metric(sweeps, metric)
    return chosen


def _with_goal(sweeps: Sequence[Sweep], changes: Mapping[str, Any]) -> list[Sweep]:
    chosen = []
    faults = []
    for sweep in sweeps:
        changed = replace(sweep, goal_changes=changes)
        try:
            if changed.goal:
                changed.goal.check_names(measures_by_name(*sweep.runs))
            chosen.append(changed)
        except UserError as fault:
            faults.append(fault)
            chosen.append(sweep)
    if len(faults) == len(sweeps):
        raise faults[0]
    return chosen


def _check_metric(sweeps: Sequence[Sweep], metric: str) -> None:
    scored = [m for sweep in sweeps for m in sweep.choices if sweep.scored(m, sweep.benchmarks)]
    if any(measure.name == metric for measure in scored):
        return
    parts = [measure.name for measure in scored if measure.parts and not measure.chosen_at_start]
    names = [measure.name for measure in scored if measure.name not in parts]
    names += [f"a part, such as {name}" for name in get_close_matches(metric, parts, n=1, cutoff=0)]
    raise UserError(f"--metric {metric} is no score of a complete run. Choose from: {_listed(names) or 'none'}")


def _find_setting(sweep: Sweep, label: str | None) -> Setting | None:
    """Return the setting that has this label, or else the only one whose label has all of its words."""
    if not label:
        return None
    for setting in sweep.settings:
        if setting.label == label:
            return setting if setting.complete else None

    complete = [setting for setting in sweep.settings if setting.complete]
    words = set(label.split())
    found = [setting for setting in complete if words.issubset(setting.label.split())]
    if len(found) > 1:
        raise UserError(f"--baseline {label} fits several settings. Choose from: {_listed(s.label for s in found)}")
    return found[0] if found else None


def _flat_config(run: Run) -> dict[str, Any]:
    """Return the run's config by dotted key. As in a launch, a group such as `method` stands for its name."""
    flat = dict(flatten(run.config))
    groups = {key.removesuffix(".name"): value for key, value in flat.items() if key.endswith(".name")}
    return groups | {"model": flat["model.path"]} | flat


def _other_keys(key: str, configs: Collection[dict[str, Any]]) -> str:
    """Suggest keys in place of an unknown one: those that are spelled like it, and those that vary."""
    keys = sorted({name for config in configs for name in config})
    varied = [name for name in keys if len({repr(config.get(name)) for config in configs}) > 1]
    suggested = [*get_close_matches(key, keys), *varied, "method", "seed"]
    return f"Choose a config key, such as: {_listed(suggested)}"


def _spellings(key: str, value: Any) -> list[str]:
    """Return each text that selects a stored value. A list is also selected by an item, and a source by its name."""
    items = value if isinstance(value, list) else [value]
    names = []
    if key in ("data.train", "data.eval") and value:
        names = [source_name(item) for item in items]
    texts = [_spelling(item) for item in items if not isinstance(item, dict)]
    return [*names, _spelling(value), *texts, f"[{','.join(texts)}]"]


def _spelling(value: Any) -> str:
    """Return one text for equal values, so that 1e-3 selects 0.001, and 1 selects 1.0."""
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool):
            return repr(float(value)).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value)


def _listed(choices: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(choices))
