"""Groups runs into settings, whose runs are averaged, and settings into sweeps, within which they are compared."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import PurePath
from typing import Any

from samrpo.analysis.measures import (
    CORRECTNESS_REWARDS,
    TRAINING,
    Measure,
    benchmarks_of,
    own_measures,
    pools_of,
    scored_benchmarks,
)
from samrpo.analysis.parts import each_part, worst_quarter
from samrpo.analysis.provenance import best_note
from samrpo.analysis.run import SMALL_SCALE, Run
from samrpo.digest import digest
from samrpo.runs.columns import OBJECTIVES, rewards_of
from samrpo.runs.goal import Goal, latest_goal
from samrpo.runs.labels import Record, label_runs

NOT_COMPARED = "Runs of different versions, or of different commits of a model, are neither averaged nor compared."


@dataclass(frozen=True, eq=False)
class Setting:
    """Runs that differ in nothing but the seed."""

    label: str
    runs: Sequence[Run]

    @cached_property
    def complete(self) -> list[Run]:
        return [run for run in self.runs if run.status == "complete"]

    @property
    def records(self) -> list[Record]:
        """The records of the complete runs, which are those that a mean counts."""
        return [run.record for run in self.complete]

    @property
    def first(self) -> Run:
        """A run that stands for the setting: a complete one if it can, as a queued one may lack its model's commit."""
        return self.complete[0] if self.complete else self.runs[0]

    def missing_runs(self, expected_seeds: Iterable[int]) -> Iterator[str]:
        """Name each run that the mean lacks: the unfinished ones, and expected seeds that have no run."""
        for run in self.runs:
            if run.status != "complete":
                yield f"{self.label} seed={run.seed} ({run.status})"
        if not self.first.steps:
            return  # An untrained model needs only one seed.
        seeds = {run.seed for run in self.runs}
        for seed in sorted(expected_seeds):
            if seed not in seeds:
                yield f"{self.label} seed={seed} (no run)"


@dataclass(frozen=True, eq=False)
class Sweep:
    """Settings that start from one model, on one task, and are evaluated on the same benchmarks."""

    title: str
    settings: Sequence[Setting]
    baseline: Setting | None = None
    """The user's choice. None leaves it to `rank_as_baseline`."""
    metric: str | None = None
    """The name of the user's primary outcome."""
    goal_changes: Mapping[str, Any] | None = None
    """The user's changes to the runs' own goal."""

    @property
    def name(self) -> str:
        """Safe as a file's name."""
        return _slug(self.title)

    @property
    def runs(self) -> list[Run]:
        return [run for setting in self.settings for run in setting.runs]

    @cached_property
    def scale_note(self) -> str:
        return SMALL_SCALE if any(run.is_small for run in self.runs) else ""

    @cached_property
    def complete(self) -> list[Run]:
        return [run for setting in self.settings for run in setting.complete]

    @cached_property
    def goal(self) -> Goal | None:
        return latest_goal([run.record for run in self.runs], self.goal_changes)

    @property
    def best_note(self) -> str:
        return best_note(run.record for run in self.complete)

    @property
    def stops_note(self) -> str:
        """Names the settings whose seeds stopped at different steps, as with TRL's early stopping."""
        uneven = [setting.label for setting in self.settings if len({run.steps for run in setting.complete}) > 1]
        effect = "A score is of each seed's last step, and a curve loses seeds or ends with the first."
        return f"Seeds stopped at different steps in: {'; '.join(uneven)}. {effect}" if uneven else ""

    @cached_property
    def cohorts(self) -> list[list[Setting]]:
        """The settings with complete runs, in groups that share their versions and commits.

        No comparison crosses two groups, as it would credit a method with a correction, or with another model.
        """
        complete = [setting for setting in self.settings if setting.complete]
        return with_their_like(complete, lambda setting, peer: setting.first.is_comparable_with(peer.first))

    @property
    def cohorts_note(self) -> str:
        return NOT_COMPARED if len(self.cohorts) > 1 else ""

    @cached_property
    def measures(self) -> list[Measure]:
        """Each reward, followed by its parts' worst quarter if it has one, and the response length.

        With held-out curves, the area under the default outcome's comes last.
        """
        measures = []
        for own in own_measures(*self.runs):
            quarter = worst_quarter(self.complete, own, self._with_pools) if self.is_held_out else None
            measures += [own, quarter] if quarter else [own]
        if not self._has_held_out_curves():
            return measures
        objectives = self._objectives(measures)
        if not objectives:
            return measures
        first = objectives[0]
        return [*measures, replace(first, name=f"{first.name} area", area=True)]

    @cached_property
    def parts(self) -> dict[Measure, dict[str, Measure]]:
        """For each reward with parts, a measure for each part, by key. None is compared unless it is the `metric`."""
        wholes = [measure for measure in self.measures if not (measure.area or measure.parts)]
        found = {whole: each_part(self.complete, whole, self._with_pools) for whole in wholes}
        return {whole: parts for whole, parts in found.items() if parts}

    @property
    def choices(self) -> list[Measure]:
        """What may be the primary outcome."""
        return [*self.measures, *(part for parts in self.parts.values() for part in parts.values())]

    @property
    def _with_pools(self) -> list[str]:
        return [*self.benchmarks, *pools_of(self.benchmarks)]

    def _has_held_out_curves(self) -> bool:
        """Return whether all trained runs were evaluated at the same three or more steps."""
        schedules = {run.evaluated_steps for run in self.complete if run.steps}
        return len(schedules) == 1 and all(len(steps) > 2 for steps in schedules)

    @cached_property
    def outcomes(self) -> list[Measure]:
        """The primary outcome, then the other objectives."""
        primary = self.metric or (self.goal and self.goal.maximize)
        chosen = [m for m in self.choices if m.name == primary and self.scored(m, self.benchmarks)]
        objectives = self._objectives([measure for measure in self.measures if not measure.area])
        return list(dict.fromkeys(chosen + objectives))

    @property
    def other_objectives(self) -> list[Measure]:
        """The whole objectives at whose cost the primary outcome may have risen."""
        return [one for one in self.outcomes if one.column != self.outcomes[0].column and not one.parts]

    def _objectives(self, measures: Sequence[Measure]) -> list[Measure]:
        """Return those of `measures` that are objectives and have scores.

        A mean over parts or objectives that every run has comes first, then correctness, and then the task's order.
        """
        entries = {column: entry for run in self.runs for column, entry in rewards_of(run.config)}
        correctness = [column for column, entry in entries.items() if entry["reward"] in CORRECTNESS_REWARDS]
        in_task_order = [f"reward/{name}" for name in self.settings[-1].first.config["task"]["objectives"]]
        of_any_setting = [column for column in entries if column.startswith("reward/")]

        ordered = []
        for column in [OBJECTIVES, *in_task_order, *of_any_setting]:
            ordered += [measure for measure in _reading(column, measures) if self._is_a_mean(measure)]
        for column in correctness[:1] + in_task_order + of_any_setting:
            ordered += _reading(column, measures)
        return [measure for measure in dict.fromkeys(ordered) if self.scored(measure, self.benchmarks)]

    def _is_a_mean(self, measure: Measure) -> bool:
        return all(measure.column_in(run) in run.means for run in self.complete)

    def scored(self, measure: Measure, benchmarks: Sequence[str]) -> list[str]:
        """Return those of `benchmarks` on which some complete run has a score."""
        return scored_benchmarks(self.complete, measure, benchmarks)

    @cached_property
    def benchmarks(self) -> list[str]:
        runs = [setting.first for setting in self.settings if setting.complete]
        return list(dict.fromkeys(name for run in runs for name in benchmarks_of(run)))

    @property
    def is_held_out(self) -> bool:
        """False if its runs were not evaluated, so that its figures are training rewards."""
        return self.benchmarks != [TRAINING]

    @property
    def missing_runs(self) -> list[str]:
        seeds = {run.seed for run in self.runs if run.steps}
        return [missing for setting in self.settings for missing in setting.missing_runs(seeds)]


def _reading(column: str, measures: Sequence[Measure]) -> list[Measure]:
    return [measure for measure in measures if column in (measure.column, measure.other_column)]


def grouped(runs: Iterable[Run], key: Callable[[Run], Hashable]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return list(groups.values())


def with_their_like(settings: Iterable[Setting], are_alike: Callable[[Setting, Setting], bool]) -> list[list[Setting]]:
    """Put each setting in the first group all of whose members it is like, or else in a new one."""
    groups: list[list[Setting]] = []
    for setting in settings:
        for group in groups:
            if all(are_alike(setting, peer) for peer in group):
                group.append(setting)
                break
        else:
            groups.append([setting])
    return groups


def settings_of(runs: Sequence[Run]) -> list[Setting]:
    """Group runs into settings, labelled by what varies. The base model is first, and the rest are sorted by label."""
    groups = grouped(runs, lambda run: run.setting)
    labels = label_runs([group[0].record for group in groups])
    # A run that failed before it learned its model's commit has a hash of its own, but the label of its siblings.
    by_label: dict[str, list[Run]] = defaultdict(list)
    for label, group in zip(labels, groups, strict=True):
        by_label[label] += group
    settings = [Setting(label, sorted(own, key=lambda run: run.seed)) for label, own in by_label.items()]
    return sorted(settings, key=lambda setting: (setting.first.steps > 0, _natural_sort_key(setting.label)))


def sweeps_of(runs: Sequence[Run]) -> list[Sweep]:
    """Group runs into sweeps, each with a unique name and title."""
    sweeps = {}
    for peers in grouped(runs, _sweep_key):
        studies = _split_exports(peers)
        for study in studies:
            title = _title(study[0])
            key = _sweep_key(study[0])
            exports = sorted({run.export for run in study if run.export})
            if len(studies) > 1 and exports:
                title = ", ".join([title, *exports])
                key = digest([key, exports])
            sweeps[title, key] = Sweep(title, settings_of(_unify_benchmark_names(study)))

    name_counts = Counter(name for sweep in sweeps.values() for name in {_slug(title) for title in _titles(sweep)})
    renamed = []
    for (title, key), sweep in sorted(sweeps.items()):
        unique_titles = (one for one in _titles(sweep) if name_counts[_slug(one)] == 1)
        renamed.append(replace(sweep, title=next(unique_titles, f"{title} #{key[:6]}")))
    return renamed


def _titles(sweep: Sweep) -> list[str]:
    """Return a sweep's title, and then a longer one that may tell it from another sweep."""
    return [sweep.title, ", ".join([sweep.title, *sweep.benchmarks])]


def _split_exports(runs: Sequence[Run]) -> list[list[Run]]:
    """Split runs into studies. The runs of two exports, or of an export and of folders, join if they share conditions.

    An export that shares none stays apart, as its comparisons would change the others' p-values.
    """
    studies: list[list[Run]] = []
    for source in grouped(runs, lambda run: run.export):
        conditions = {run.conditions for run in source}
        joined = [study for study in studies if any(run.conditions in conditions for run in study)]
        studies = [study for study in studies if study not in joined]
        studies.append([*chain(*joined), *source])
    return studies


def _unify_benchmark_names(runs: Sequence[Run]) -> list[Run]:
    """Give the runs' benchmarks the same names. Their content and order match, but their file names may not."""
    names_by_run = {run: list(run.scores["benchmark"].unique()) for run in runs}
    shared = min((names for names in names_by_run.values() if names), default=[])

    unified = []
    for run, names in names_by_run.items():
        if names and names != shared:
            renamed = run.scores["benchmark"].map(dict(zip(names, shared, strict=False)))
            unified.append(replace(run, scores=run.scores.assign(benchmark=renamed)))
        else:
            unified.append(run)
    return unified


def _sweep_key(run: Run) -> str:
    """Return a hash of what a sweep's runs share: the task, the starting model and the problems evaluated."""
    identity = run.record["identity"]
    problems = identity["content"]["eval"], identity.get("eval", {}).get("limit")
    return digest([run.config["task"]["name"], identity["model"], problems])


def _title(run: Run) -> str:
    model = PurePath(run.config["init_from"] or run.config["model"]["path"]).name
    return f"{run.config['task']['name']}, {model}"


def _slug(title: str) -> str:
    """Return a title as a file's name: "sums, Qwen2.5" gives "sweep-sums-qwen2-5"."""
    words = re.sub(r"[^a-z0-9_]+", "-", title.lower()).strip("-")
    return f"sweep-{words[-100:]}"


def _natural_sort_key(label: str) -> list[tuple[str, float]]:
    """Split a label into texts and the numbers after them, so that "k=2" sorts before "k=10", and 1e-5 before 0.1."""
    parts = re.findall(r"(\D*)(\d+\.?\d*(?:e-?\d+)?)?", label)
    return [(text, float(number or "-inf")) for text, number in parts]
