"""Builds a sweep's tables: its scores, the differences between its settings, and pass@k."""

import math
from collections.abc import Sequence
from typing import Any

from samrpo.analysis.comparisons import Difference, benchmark_sets, count_tested, pairing_note
from samrpo.analysis.measures import Measure, scores_of, unscored_note
from samrpo.analysis.provenance import commits_note
from samrpo.analysis.run import Run
from samrpo.analysis.statistics import mean_of
from samrpo.analysis.sweeps import Setting, Sweep
from samrpo.analysis.tables.table import NO_RUN, Cell, Table, estimate_cell, estimate_record, notes_for

BEFORE = "before training"


def tables_of(sweep: Sweep, differences: Sequence[Difference]) -> list[Table]:
    tables = [_scores(sweep, sweep.name, sweep.title, sweep.measures)]
    if differences:
        tables.append(_differences(sweep, differences))
    if len(passes := _pass_measures(sweep)) > 1:
        tables.append(_scores(sweep, f"{sweep.name}-pass-at-k", f"{sweep.title}: pass@k, in percent", passes))
    return tables


def _scores(sweep: Sweep, name: str, title: str, measures: Sequence[Measure]) -> Table:
    lines = [(setting.label, setting, None) for setting in sweep.settings]
    starts = _starts(sweep)
    before = [(label, setting, 0) for label, setting in starts.items()]
    rows: list[list[Cell]] = []
    records: list[dict[str, Any]] = []
    for benchmark, parts in (benchmark_sets(sweep) or {"-": []}).items():
        for label, setting, step in [*before, *lines]:
            note = f"{sweep.scale_note} {commits_note([(label, setting.records)])}".strip()
            rows.append([Cell(benchmark), Cell(label)])
            for measure in measures:
                place = {"benchmark": benchmark, "setting": label, "measure": measure.name}
                if scores := scores_of(setting.complete, measure, sweep.scored(measure, parts), step):
                    estimate = mean_of(scores)
                    rows[-1].append(estimate_cell(estimate, measure))
                    records.append(place | estimate_record(estimate, measure) | {"note": note})
                else:
                    rows[-1].append(Cell("not scored") if setting.complete else NO_RUN)
                    records.append(place | {"note": rows[-1][-1].text})
    others = [
        sweep.scale_note,
        *(f"The row {label} is step 0 of {setting.label}." for label, setting in starts.items()),
        sweep.cohorts_note,
        unscored_note(sweep.runs),
        sweep.best_note,
        commits_note((setting.label, setting.records) for setting in sweep.settings),
    ]
    header = [["Benchmark", "Setting", *(measure.name for measure in measures)]]
    notes = notes_for(rows, sweep.missing_runs, *others, held_out=sweep.is_held_out)
    return Table(name, title, header, rows, 2, notes, records)


def _starts(sweep: Sweep) -> dict[str, Setting]:
    """Return the setting whose step 0 stands for the untrained model, by its row's label: one for each cohort."""
    if not sweep.is_held_out:
        return {}
    trained = [[setting for setting in cohort if setting.first.steps] for cohort in sweep.cohorts]
    fullest = [max(own, key=lambda setting: len(setting.complete)) for own in trained if own]
    return {BEFORE if len(sweep.cohorts) == 1 else f"{BEFORE}: {setting.label}": setting for setting in fullest}


def _differences(sweep: Sweep, differences: Sequence[Difference]) -> Table:
    rows, records = [], []
    for found in differences:
        names = [found.benchmark, found.measure.name, found.setting.label, found.baseline.label]
        p = "-" if math.isnan(found.adjusted_p) else f"{found.adjusted_p:.2g}"
        cell = estimate_cell(found.estimate, found.measure, is_difference=True)
        rows.append([*map(Cell, names), cell, Cell(p), Cell(found.finding)])
        records.append(
            dict(zip(("benchmark", "measure", "setting", "baseline"), names, strict=True))
            | estimate_record(found.estimate, found.measure, is_difference=True)
            | {
                "p": found.estimate.p,
                "adjusted_p": found.adjusted_p,
                "finding": found.finding,
                "note": f"{sweep.scale_note} {_commits_note([found])}".strip(),
            }
        )
    tested = count_tested(differences)
    untested = f", without the {len(rows) - tested} that have no p" if tested < len(rows) else ""
    method = (
        f"{pairing_note(sweep.is_held_out)} The intervals are uncorrected; "
        f"p and the finding are corrected for these {tested} comparisons by Holm's method{untested}."
    )
    header = [["Benchmark", "Measure", "Setting", "Against", "Difference", "p", "Finding"]]
    others = [sweep.cohorts_note, unscored_note(sweep.runs), _commits_note(differences)]
    notes = notes_for(rows, sweep.missing_runs, sweep.scale_note, method, *others, held_out=sweep.is_held_out)
    return Table(f"{sweep.name}-differences", f"{sweep.title}: differences", header, rows, 4, notes, records)


def _commits_note(differences: Sequence[Difference]) -> str:
    pairs = dict.fromkeys((found.setting, found.baseline) for found in differences)
    groups = [(f"{ours.label} against {theirs.label}", ours.records + theirs.records) for ours, theirs in pairs]
    return commits_note(groups, "averaged or compared")


def _pass_measures(sweep: Sweep) -> list[Measure]:
    graded = [run for run in sweep.runs if "solved" in run.scores]
    samples = max(map(_responses_to_each_problem, graded), default=0)
    counts = sorted({*(4**power for power in range(samples.bit_length()) if 4**power < samples), samples} - {0})
    return [Measure(f"pass@{k}", "solved", 1, percent=True, bounds=(0, 100), k=k) for k in counts]


def _responses_to_each_problem(run: Run) -> int:
    """Return how many responses every problem has: more than `eval.samples` if the benchmarks repeat them all."""
    return int(run.scores["responses"].min() if "responses" in run.scores else run.config["eval"]["samples"])
