"""Which of a sweep's settings meets its goal best, which runs end under a floor, and the Pareto front."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from samrpo.analysis.comparisons import are_scored_alike, headline_benchmarks
from samrpo.analysis.measures import measures_by_name, scores_of
from samrpo.analysis.run import Run
from samrpo.analysis.statistics import Estimate, mean_of, seed_means
from samrpo.analysis.sweeps import Setting, Sweep, with_their_like
from samrpo.analysis.tables.table import interval_text, seeds_text
from samrpo.runs.columns import MANY
from samrpo.runs.goal import ROUNDING, Goal, reaches

METHODS_FLOORS = ("targets", "floors")
"""The options with which a method is asked to hold an objective up."""

Estimates = Mapping[str, Estimate]
"""By the name of the objective or metric."""


def goal_sentence(sweep: Sweep) -> str:
    """Return the goal and the setting that meets it best, or "" if the sweep has no goal or no complete run."""
    goal = sweep.goal
    if not goal or not sweep.complete:
        return ""
    groups = _in_groups(sweep, goal.names)
    if not groups:
        return f"Goal: {goal}. No setting has all of those scores."

    measures = measures_by_name(*sweep.complete)
    sources = dict.fromkeys(headline_benchmarks(sweep, measures[name])[0] for name in goal.names)
    caveat = "" if sweep.is_held_out else "; not held out"
    verdicts = [_verdict(sweep, goal, group) for group in groups]
    if len(groups) > 1:
        verdicts.insert(0, f"The settings are scored in {len(groups)} ways, which are not compared.")
    return " ".join([f"Goal: {goal} ({', '.join(sources)}{caveat}).", *verdicts])


def meeting_goal(sweep: Sweep) -> list[list[Setting]]:
    """Return the settings that meet the sweep's goal, best first, for each group of comparable ones that has any."""
    goal = sweep.goal
    if not goal or not sweep.complete:
        return []
    ranked = [_meeting(goal, group) for group in _in_groups(sweep, goal.names)]
    return [settings for settings in ranked if settings]


def _meeting(goal: Goal, estimates: Mapping[Setting, Estimates]) -> list[Setting]:
    """Return the settings whose means reach every floor, best first."""
    meeting = [setting for setting, own in estimates.items() if not goal.missed(_means(own))]
    return sorted(meeting, key=lambda setting: -estimates[setting][goal.maximize].mean)


def goal_notes(sweep: Sweep) -> list[str]:
    """Return a sentence for each setting's runs that ended under a floor, and one for the Pareto front."""
    under = [note for setting in sweep.settings for note in shortfall_notes(sweep, setting)]
    return [*under, *_front_notes(sweep)]


def shortfall_notes(sweep: Sweep, setting: Setting) -> Iterator[str]:
    """Yield a sentence for each of the goal's floors, and the method's, that any of a setting's runs ended under."""
    if not setting.complete or not setting.first.steps:
        return
    measures = measures_by_name(setting.first)
    for key, name, floor in _floors(sweep.goal, setting.first):
        if name not in measures or not sweep.scored(measures[name], sweep.benchmarks):
            continue
        source, benchmarks = headline_benchmarks(sweep, measures[name])
        scores = scores_of(setting.complete, measures[name], benchmarks)
        if not scores:
            continue
        by_seed = zip(scores.seeds, seed_means(scores), strict=True)
        under = {seed: mean for seed, mean in by_seed if _is_under(mean, floor)}
        if under:
            yield f"{setting.label} ended under {key}.{name}={floor:g} ({source}): {_by_seed(under, scores.seeds)}."


def _by_seed(means: Mapping[int, float], seeds: Sequence[int]) -> str:
    """Return the range of some seeds' means, and which they are: "0.710 to 0.750, in all 3 runs"."""
    ends = dict.fromkeys(f"{mean:.3f}" for mean in (min(means.values()), max(means.values())))
    span = " to ".join(ends)
    if len(seeds) == 1:
        return span
    if len(means) == len(seeds):
        return f"{span}, in all {len(seeds)} runs"
    return f"{span}, in {len(means)} of {len(seeds)} runs, with seed(s) {', '.join(map(str, means))}"


def _is_under(score: float, floor: float) -> bool:
    """Return False for NaN, as a run without a score is not known to be under anything."""
    return score < floor - ROUNDING


def _floors(goal: Goal | None, run: Run) -> list[tuple[str, str, float]]:
    """Return the config key, the objective and the value of each floor that applies to a run."""
    by_key = {f"method.{option}": run.record["method_options"].get(option) for option in METHODS_FLOORS}
    by_key["goal.floors"] = goal.floors if goal else None
    return [
        (key, name, floor)
        for key, floors in by_key.items()
        if isinstance(floors, Mapping)  # A user's method may have an option of the same name.
        for name, floor in floors.items()
        if isinstance(floor, int | float)
    ]


def _verdict(sweep: Sweep, goal: Goal, estimates: Mapping[Setting, Estimates]) -> str:
    """Name the best of the settings whose means reach every floor, or else the one that comes nearest."""
    measures = measures_by_name(*sweep.complete)
    meeting = _meeting(goal, estimates)

    def scores_text(setting: Setting) -> str:
        own = estimates[setting]
        texts = [f"{name} {interval_text(estimate, measures[name])}" for name, estimate in own.items()]
        return f"{', '.join(texts)}, over {seeds_text(own[goal.maximize])} seed(s)"

    if not meeting:
        nearest = min(estimates, key=lambda setting: goal.shortfall(_means(estimates[setting])))
        return f"No setting meets it. The nearest is {nearest.label}: {scores_text(nearest)}."

    best, *others = meeting
    sentences = [f"{best.label} meets it{' best' if others else ''}: {scores_text(best)}."]
    unsure = [name for name, floor in goal.floors.items() if _is_under(estimates[best][name].low, floor)]
    if unsure:
        sentences.append(f"The interval of {' and '.join(unsure)} reaches under the floor.")
    if others:
        sentences.append(f"Next is {others[0].label}: {scores_text(others[0])}.")
    return " ".join(sentences)


def _front_notes(sweep: Sweep) -> Iterator[str]:
    """Yield the settings that no other matches on every objective and beats on one, by their means."""
    measures = measures_by_name(*sweep.complete)
    objectives = sorted({name for run in sweep.complete for name in run.config["task"]["objectives"]})
    names = [name for name in objectives if sweep.scored(measures[name], sweep.benchmarks)]
    if len(names) < 2 or len(sweep.settings) < 2:
        return
    for group in _in_groups(sweep, names):
        means = {setting: _means(own) for setting, own in group.items()}
        front = [one.label for one in group if not any(_dominates(means[other], means[one]) for other in group)]
        if len(front) == len(group) > MANY:
            yield f"Pareto front: all {len(group)} settings."
        elif len(group) > 1:
            yield f"Pareto front ({len(front)} of {len(group)} settings): {'; '.join(front)}."


def _dominates(ours: Mapping[str, float], theirs: Mapping[str, float]) -> bool:
    matches_all = all(reaches(ours[name], theirs[name]) for name in ours)
    return matches_all and any(_is_under(theirs[name], ours[name]) for name in ours)


def _estimates(sweep: Sweep, names: Sequence[str]) -> dict[Setting, Estimates]:
    """Return the final scores of each setting that has all of them."""
    found: dict[Setting, dict[str, Estimate]] = defaultdict(dict)
    known = measures_by_name(*sweep.complete)
    for name in names:
        if name not in known or not sweep.scored(known[name], sweep.benchmarks):
            return {}
        _, benchmarks = headline_benchmarks(sweep, known[name])
        for setting in sweep.settings:
            scores = scores_of(setting.complete, known[name], benchmarks)
            if scores:
                found[setting][name] = mean_of(scores)
    return {setting: own for setting, own in found.items() if len(own) == len(names)}


def _in_groups(sweep: Sweep, names: Sequence[str]) -> list[dict[Setting, Estimates]]:
    """Return the settings' final scores, in groups that share their versions, and the rewards behind these scores."""
    estimates = _estimates(sweep, names)
    known = measures_by_name(*sweep.complete)

    def are_comparable(setting: Setting, peer: Setting) -> bool:
        in_one_cohort = any(setting in cohort and peer in cohort for cohort in sweep.cohorts)
        return in_one_cohort and all(are_scored_alike(setting, peer, known[name]) for name in names)

    groups = with_their_like(estimates, are_comparable)
    return [{setting: estimates[setting] for setting in group} for group in groups]


def _means(estimates: Estimates) -> dict[str, float]:
    return {name: estimate.mean for name, estimate in estimates.items()}
