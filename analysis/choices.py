"""Applies the flags of `samrpo report` that choose the runs, the baseline and the primary outcome."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from samrpo.analysis.run import Run
from samrpo.analysis.sweeps import Setting, Sweep
from samrpo.errors import UserError
from samrpo.runs.labels import flatten, source_name


def select_runs(runs: Sequence[Run], conditions: Sequence[str]) -> list[Run]:
    """Return the runs that meet every condition: KEY=VALUE, or KEY=A,B for either value."""
    configs = {run: _settings(run) for run in runs} if conditions else {}
    for condition in conditions:
        key, has_value, wanted = condition.partition("=")
        if not has_value:
            raise UserError(f"--where {condition} is not KEY=VALUE. For example: --where method=gdpo,sa_mrpo")
        if not any(key in config for config in configs.values()):
            raise UserError(f"--where {condition}: no run has the key {key}. {_other_keys(key, [*configs.values()])}")
        values = {run: _spellings(key, configs[run][key]) for run in runs if key in configs[run]}
        accepted = {_spelling(text) for text in (wanted, *wanted.split(","))}
        if not (runs := [run for run, own in values.items() if accepted & {*own}]):
            found = _listed(sorted({own[0] for own in values.values()})) or "unset"
            among = "the runs" if len(values) == len(configs) else "the runs that are left"
            raise UserError(f"--where {condition} matches no run. In {among}, {key} is: {found}")
    return list(runs)


def with_choices(sweeps: Sequence[Sweep], baseline: str | None, metric: str | None) -> list[Sweep]:
    """Give each sweep the baseline and the primary outcome, if it has them. Raise if no sweep does."""
    chosen = [replace(sweep, baseline=_find_setting(sweep, baseline), metric=metric) for sweep in sweeps]
    if baseline is not None and not any(sweep.baseline for sweep in chosen):
        labels = _listed(setting.label for sweep in sweeps for setting in sweep.settings if setting.complete)
        raise UserError(f"--baseline {baseline} is no setting with a complete run. Choose from: {labels or 'none'}")
    if metric is not None:
        names = [m.name for sweep in sweeps for m in sweep.measures if sweep.scored(m, sweep.benchmarks)]
        if metric not in names:
            raise UserError(f"--metric {metric} is no score of a complete run. Choose from: {_listed(names) or 'none'}")
    return chosen


def _find_setting(sweep: Sweep, label: str | None) -> Setting | None:
    """Return the setting that has this label, or else the only one whose label has all of its words."""
    if not label:
        return None
    complete = [setting for setting in sweep.settings if setting.complete]
    if any(setting.label == label for setting in sweep.settings):
        return next((setting for setting in complete if setting.label == label), None)
    found = [setting for setting in complete if {*label.split()} <= {*setting.label.split()}]
    if len(found) > 1:
        raise UserError(f"--baseline {label} fits several settings. Choose from: {_listed(s.label for s in found)}")
    return found[0] if found else None


def _settings(run: Run) -> dict[str, Any]:
    """Return the run's config by dotted key. As in a launch, a group such as `method` stands for its name."""
    flat = dict(flatten(run.config))
    groups = {key.removesuffix(".name"): value for key, value in flat.items() if key.endswith(".name")}
    return groups | {"model": flat["model.path"]} | flat


def _other_keys(key: str, configs: Sequence[dict[str, Any]]) -> str:
    keys = sorted({name for config in configs for name in config})
    varied = [name for name in keys if len({repr(config.get(name)) for config in configs}) > 1]
    return f"Choose a config key, such as: {_listed([*get_close_matches(key, keys), *varied, 'method', 'seed'])}"


def _spellings(key: str, value: Any) -> list[str]:
    """Return each text that selects a stored value. A list is also selected by an item, and a source by its name."""
    items = value if isinstance(value, list) else [value]
    names = [source_name(item) for item in items] if key in ("data.train", "data.eval") and value else []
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
