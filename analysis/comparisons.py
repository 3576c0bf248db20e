"""Chooses which settings of a sweep to compare, and estimates the differences between them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from samrpo.analysis.measures import Measure, pools_of, scores_of
from samrpo.analysis.parts import on_shared_parts
from samrpo.analysis.paths import without_folders
from samrpo.analysis.run import Run
from samrpo.analysis.statistics import ALPHA, Estimate, Scores, difference, holm
from samrpo.analysis.sweeps import Setting, Sweep
from samrpo.runs.columns import OBJECTIVES

MEAN = "mean of benchmarks"
UNDECIDED = "no clear difference"
ONE_SEED = "seed variance unknown"
ONE_PROBLEM = "one problem cannot tell"


@dataclass(frozen=True, eq=False)
class Difference:
    setting: Setting
    baseline: Setting
    benchmark: str
    measure: Measure
    estimate: Estimate
    adjusted_p: float = math.nan
    """The p-value after Holm's correction: over the primary differences if it is one of them, or else over all."""
    is_primary: bool = False
    """Whether it is in the primary outcome, on the widest set of benchmarks, and so part of the sweep's answer."""

    @property
    def is_with_control(self) -> bool:
        return _is_control_of(self.baseline, self.setting)

    @property
    def finding(self) -> str:
        return finding_of(self.estimate, self.adjusted_p)


def finding_of(estimate: Estimate, adjusted_p: float) -> str:
    """Return what a difference shows: "higher", "lower", or the reason why it shows neither."""
    if estimate.has_one_problem:
        return ONE_PROBLEM
    if not estimate.seed_variance_known:
        return ONE_SEED
    if adjusted_p < ALPHA:
        return "higher" if estimate.mean > 0 else "lower"
    return UNDECIDED


def differences_in(sweep: Sweep) -> list[Difference]:
    """Return each setting's difference from its baseline, for every benchmark and measure."""
    pairs = [pair for cohort in sweep.cohorts for pair in _pairs(cohort, sweep.baseline)]
    measures = dict.fromkeys([*sweep.measures, *sweep.outcomes])  # The primary outcome may be a part.
    found = []
    for benchmark, members in benchmark_sets(sweep).items():
        for measure in measures:
            scored = sweep.scored(measure, members)
            for setting, baseline in pairs:
                estimate = compare(setting, baseline, measure, scored)
                if estimate:
                    found.append(Difference(setting, baseline, benchmark, measure, estimate))

    primary = _primary(sweep, found)
    adjusted = dict(zip(found, holm([one.estimate.p for one in found]), strict=True))
    adjusted.update(zip(primary, holm([one.estimate.p for one in primary]), strict=True))
    return [replace(one, adjusted_p=adjusted[one], is_primary=one in primary) for one in found]


def _primary(sweep: Sweep, differences: Sequence[Difference]) -> list[Difference]:
    """Return the differences in the primary outcome. One from a control counts only if chosen, or if alone."""
    if not sweep.outcomes:
        return []
    in_outcome = headline_differences(sweep, differences, sweep.outcomes[0])
    preferred = [one for one in in_outcome if not one.is_with_control or one.baseline is sweep.baseline]
    return preferred or in_outcome


def headline_differences(sweep: Sweep, differences: Sequence[Difference], measure: Measure) -> list[Difference]:
    """Return the differences in one measure, on the widest set of benchmarks."""
    benchmark, _ = headline_benchmarks(sweep, measure)
    return [one for one in differences if one.measure == measure and one.benchmark == benchmark]


def compare(setting: Setting, baseline: Setting, measure: Measure, benchmarks: Sequence[str]) -> Estimate | None:
    """Return the difference of two settings, or None if they score differently or have no scored problem in common."""
    if not are_scored_alike(setting, baseline, measure):
        return None
    if measure.chosen_at_start and not (setting.first.steps and baseline.first.steps):
        return None
    measure = on_shared_parts(measure, benchmarks, [(run, None) for run in (*setting.complete, *baseline.complete)])
    ours = scores_of(setting.complete, measure, benchmarks)
    theirs = scores_of(baseline.complete, measure, benchmarks)
    return _difference_if_known(ours, theirs)


def gain_from_training(runs: Sequence[Run], measure: Measure, benchmarks: Sequence[str]) -> Estimate | None:
    """Return the runs' final score minus their score at step 0, or None if no problem was scored at both.

    It is None too for parts that were chosen for their low scores at step 0, which would seem to rise untrained.
    """
    if measure.chosen_at_start:
        return None
    measure = on_shared_parts(measure, benchmarks, [(run, step) for run in runs for step in (0, None)])
    after = scores_of(runs, measure, benchmarks)
    before = scores_of(runs, measure, benchmarks, step=0)
    return _difference_if_known(after, before)


def _difference_if_known(ours: Scores | None, theirs: Scores | None) -> Estimate | None:
    """Return the difference, or None if either lacks scores, or they have no scored problem in common."""
    if not (ours and theirs):
        return None
    estimate = difference(ours, theirs)
    return estimate if estimate.seeds else None


def correction_note(differences: Sequence[Difference]) -> str:
    """Say over which comparisons the findings are corrected. One with no p-value, as with one seed, does not count."""
    tested = [one for one in differences if not math.isnan(one.adjusted_p)]
    if not tested:
        return ""
    primary = sum(one.is_primary for one in tested)
    with_p = " that have a p-value" if len(tested) < len(differences) else ""
    return (
        f"Findings are corrected by Holm's method: the answer's {primary} among themselves, "
        f"and the others for all {len(tested)} comparisons{with_p}. Intervals are not corrected."
    )


def pairing_note(held_out: bool) -> str:
    by_problem = "by problem, and " if held_out else ""
    return f"Paired {by_problem}by seed where both have the same seeds."


def benchmark_sets(sweep: Sweep) -> dict[str, list[str]]:
    """Return the benchmarks behind each table section: each alone, each pool, and their mean if there is no pool."""
    pools = pools_of(sweep.benchmarks)
    sets = {name: [name] for name in (*sweep.benchmarks, *pools)}
    if len(sweep.benchmarks) > 1 and not pools:
        sets[MEAN] = sweep.benchmarks
    return sets


def headline_benchmarks(sweep: Sweep, measure: Measure) -> tuple[str, list[str]]:
    """Return the name and members of the widest set of benchmarks on which the measure has scores."""
    usable = []
    for name, members in benchmark_sets(sweep).items():
        scored = sweep.scored(measure, members)
        fewest = 2 if name == MEAN else 1
        if len(scored) >= fewest:
            usable.append((name, scored))
    return usable[-1]  # A pool, or the mean, comes after the single benchmarks.


def rank_as_baseline(run: Run) -> list[bool]:
    """Return a sort key that puts the best baseline first.

    The order is plain GDPO, plain SA-MRPO at gamma 0 (which is GDPO), plain GRPO, then any trained run but a control.
    Of several that differ in their objectives' weights, equal weights come first.
    """
    merits = [
        run.is_plain("gdpo"),
        run.is_plain("sa_mrpo") and run.gamma == 0,
        run.is_plain("grpo"),
        run.steps > 0,
        not run.twin,
        run.is_plain(run.method),
        len(set(run.weights)) == 1,
    ]
    return [not merit for merit in merits]  # False sorts first.


def _is_control_of(control: Setting, source: Setting) -> bool:
    return control.first.twin == source.first.setting


def _pairs(settings: Sequence[Setting], chosen: Setting | None) -> list[tuple[Setting, Setting]]:
    """Pair each setting with its baseline, and each control's source setting with the control. No pair repeats."""
    with_controls = [(source, other) for other in settings for source in settings if _is_control_of(other, source)]

    if chosen and chosen in settings:
        with_chosen = [(setting, chosen) for setting in settings if setting is not chosen]
        return with_chosen + [pair for pair in with_controls if chosen not in pair]

    with_baselines = [
        (setting, baseline)
        for setting, baseline in _with_baselines(settings)
        if (setting, baseline) not in with_controls and (baseline, setting) not in with_controls
    ]
    return with_baselines + with_controls


def _with_baselines(settings: Sequence[Setting]) -> Iterator[tuple[Setting, Setting]]:
    """Pair each setting with the best baseline under its conditions, and each such baseline with the best overall."""
    ranked = sorted(settings, key=lambda setting: rank_as_baseline(setting.first))
    best = ranked[0]
    baselines: dict[str, Setting] = {}
    for setting in ranked:
        baselines.setdefault(setting.first.conditions, setting)

    for setting in settings:
        if setting is best:
            continue
        if best.first.steps and not setting.first.steps:
            continue  # The base model is not compared with a trained baseline.
        baseline = baselines[setting.first.conditions]
        yield setting, (best if baseline is setting else baseline)


def are_scored_alike(setting: Setting, other: Setting, measure: Measure) -> bool:
    return bool(_scoring(setting, measure) == _scoring(other, measure))


def _scoring(setting: Setting, measure: Measure) -> Any:
    """Return what must match for two scores to be comparable: the reward, and all that it depends on."""
    identity = setting.first.record["identity"]
    if measure.column == OBJECTIVES:
        return {name: _reward_scoring(identity, entry) for name, entry in identity["objectives"].items()}
    kind, _, name = measure.column_in(setting.first).partition("/")
    section = "objectives" if kind == "reward" else "metrics"
    return _reward_scoring(identity, identity.get(section, {}).get(name, {}))


def _reward_scoring(identity: Mapping[str, Any], entry: Mapping[str, Any]) -> Any:
    scoring = [entry.get(key) for key in ("reward", "options", "fingerprint", "inputs", "requires", "parts")]
    if entry.get("reward") == "environment":
        scoring += [identity["task"].get("environment"), identity.get("toolkit")]
    return without_folders(scoring, distinct=True)
