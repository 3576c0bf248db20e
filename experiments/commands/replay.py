"""`samrpo replay`: repeat a finished run from its record, in another folder, and compare the two."""

import math
import secrets
import sys
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from statistics import stdev
from typing import Any

from scipy import special

from samrpo.analysis.differences import differences, facts_by_topic
from samrpo.analysis.measures import benchmarks_of, own_measures, scores_of
from samrpo.analysis.results import load_results
from samrpo.analysis.run import Run
from samrpo.analysis.statistics import ALPHA, mean_of
from samrpo.errors import UserError
from samrpo.experiments.commands.common import find_readable, split_words
from samrpo.experiments.commands.diff import print_differences, print_results
from samrpo.experiments.launch.aside import moved_aside
from samrpo.experiments.launch.finding import differing_keys
from samrpo.experiments.launch.pinning import known_commits
from samrpo.experiments.launch.plan import Plan
from samrpo.experiments.launch.stored import describe_key, require_finished, stored_settings
from samrpo.experiments.launch.sweep import launch_plans, prepare_sweep
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.runs.folder import RunFolder
from samrpo.runs.provenance import environment
from samrpo.text import aligned
from samrpo.versions import corrected_since

REPLAYS = ".replays"
"""Under results_dir. Hidden, so that no report takes a replay for the run itself."""


def main(arguments: Namespace) -> int:
    """Return 1 if the replay differs from the run."""
    targets, overrides = split_words(arguments.words)
    if len(targets) != 1:
        raise UserError("Name one run, then any KEY=VALUE overrides that say where it runs or where its files are.")
    run = find_readable(targets[0], arguments.results)
    require_finished(run, with_model=False)

    plans = _moved_aside(_check_against_record(run, overrides), run)
    status = launch_plans(plans)
    plan = plans[-1]  # A control comes after its twin.
    replay = plan.folder
    if not replay.is_complete():
        print(f"The replay has not finished. Once it has, run: samrpo diff {run.path} {replay.path}", file=sys.stderr)
        return status or 1

    print(f"A: {run.path}\nB: {replay.path}")
    print_differences("Hardware", differences(_hardware(run), _hardware(replay)))
    if print_results(run, replay):
        print("The replay is identical to the run.")
        return 0
    corrected = corrected_since(run.record())
    if corrected:
        print(f"The run predates a correction to {', '.join(corrected)}, which may be why: see CHANGELOG.md.")
    if plan.config.backend.name == "verl" or _used_gpus(run) or _used_gpus(replay):
        return 0 if _is_within_spread(run, replay) else 1
    print("The replay differs from the run.")
    return 1


def _moved_aside(plans: list[Plan], run: RunFolder) -> list[Plan]:
    """Return the plans in a new results folder, with the run's own model commits."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    aside = Path(plans[-1].config.results_dir, REPLAYS, name)
    commits = known_commits(run)
    return [replace(plan, config=moved_aside(plan.config, aside), source=None, commits=commits) for plan in plans]


def _check_against_record(run: RunFolder, overrides: list[str]) -> list[Plan]:
    """Plan the run again. Raise if its data, model, rewards or settings have changed, and print what else has."""
    record = run.record()
    settings = stored_settings(run)
    if settings["train"].get("extended"):
        raise UserError(f"{run.path.name} cannot be repeated in one go, as {settings['train']['extended'][0]}.")
    if not settings["cluster"]["threads"]:  # The number of threads changes rounding.
        settings["cluster"]["threads"] = _recorded_hardware(record).get("threads")
    settings["cluster"]["wait"] = True

    plans = prepare_sweep(compose_sweep(overrides, base=settings))
    changed = [describe_key(key) for key in differing_keys(record, plans[-1].identity)]
    if changed:
        raise UserError(f"{run.path.name} cannot be replayed: it differs from its record in {', '.join(changed)}.")
    print("A is the record, and B is now.\nData, model and settings: the same")
    _print_software_changes(record, plans[-1])
    return plans


def _print_software_changes(record: dict[str, Any], plan: Plan) -> None:
    provenance_now = environment(plan.config.code_dir, [], 0)
    today = facts_by_topic(record | {"versions": plan.versions, "provenance": provenance_now, "resumes": []})
    recorded = facts_by_topic(record)
    print_differences("Code", differences(recorded["Code"], today["Code"]))
    packages = {name: today["Packages"].get(name) for name in recorded["Packages"]}
    print_differences("Packages", differences(recorded["Packages"], packages))


def _hardware(run: RunFolder) -> dict[str, Any]:
    return facts_by_topic(run.record())["Hardware"]


def _recorded_hardware(record: dict[str, Any]) -> dict[str, Any]:
    """Return the hardware of the run's first start."""
    return dict(record.get("provenance", {}).get("hardware", {}))


def _used_gpus(run: RunFolder) -> bool:
    record = run.record()
    has_gpus = bool(_recorded_hardware(record).get("gpus"))
    return has_gpus and record["config"]["backend"]["device"] != "cpu"


def _is_within_spread(run: RunFolder, replay: RunFolder) -> bool:
    """Print and return whether the replay's final scores are as near to the run's as another seed's would be."""
    (original,) = load_results(run.path).runs
    (repeated,) = load_results(replay.path).runs
    neighbours = load_results(run.path.parent).runs
    seeds = [other for other in neighbours if other.setting == original.setting and other.status == "complete"]
    print("Runs on a GPU or on verl do not repeat exactly, so the replay is judged against the spread over seeds.")
    if len(seeds) < 2:
        print("This run has no other seed beside it, so that cannot be done. Launch more seeds, and replay it again.")
        return False

    original_scores = _final_scores(original)
    repeated_scores = _final_scores(repeated)
    margins = _margins(original_scores, seeds)
    rows = []
    beyond = []
    for name, score in original_scores.items():
        again = repeated_scores.get(name, math.nan)
        rows.append((name, f"{score:.4g}", f"{again:.4g}", f"{margins[name]:.4g}"))
        is_within = abs(again - score) <= margins[name]  # False if the score is missing.
        if not is_within:
            beyond.append(name)

    print(aligned([("final score", "A", "B", f"gap allowed by {len(seeds)} seeds"), *rows]))
    if beyond:
        print(f"The replay is beyond that spread in: {', '.join(beyond)}.")
        return False
    print("The replay is within that spread.")
    return True


def _margins(scores: dict[str, float], seeds: list[Run]) -> dict[str, float]:
    """Return how far two seeds may differ in each score: a t interval, with Bonferroni's correction over the scores."""
    of_seeds = [_final_scores(seed) for seed in seeds]
    t_quantile = float(special.stdtrit(len(seeds) - 1, 1 - ALPHA / 2 / len(scores)))
    factor = math.sqrt(2) * t_quantile  # The difference of two seeds has twice the variance of one.
    margins = {}
    for name, score in scores.items():
        deviation = stdev(of_seed.get(name, score) for of_seed in of_seeds)
        margins[name] = factor * deviation
    return margins


def _final_scores(run: Run) -> dict[str, float]:
    """Return the run's mean for each benchmark and measure, at its last step."""
    means = {}
    for benchmark in benchmarks_of(run):
        for measure in own_measures(run):
            scores = scores_of([run], measure, [benchmark])
            if scores:
                means[f"{benchmark} {measure.name}"] = mean_of(scores).mean
    return means
