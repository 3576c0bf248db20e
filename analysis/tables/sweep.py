"""Builds a sweep's tables: its scores, the differences between its settings, pass@k, and each part's scores."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

from samrpo.analysis.comparisons import Difference, benchmark_sets, correction_note, pairing_note
from samrpo.analysis.measures import Measure, percentage, scores_of, unscored_note
from samrpo.analysis.parts import parts_notes, worst_first
from samrpo.analysis.provenance import commits_note
from samrpo.analysis.run import Run
from samrpo.analysis.statistics import mean_of
from samrpo.analysis.sweeps import Setting, Sweep
from samrpo.analysis.tables.table import NO_RUN, Cell, Table, estimate_cell, estimate_record, notes_for
from samrpo.text import join_sentences

BEFORE = "before training"
PARTS_ORDER = "Worst first, by the final mean of all these runs. --metric REWARD/PART compares settings in one part."


def tables_of(sweep: Sweep, differences: Sequence[Difference]) -> list[Table]:
    """Return the table of scores, and then those of differences and of pass@k if the sweep has them."""
    tables = [_scores(sweep, sweep.name, sweep.title, sweep.measures)]
    if differences:
        tables.append(_differences(sweep, differences))
    passes = _pass_measures(sweep)
    if len(passes) > 1:
        tables.append(_scores(sweep, f"{sweep.name}-pass-at-k", f"{sweep.title}: pass@k, in percent", passes))
    return tables


def _scores(sweep: Sweep, name: str, title: str, measures: Sequence[Measure]) -> Table:
    starts = _starts(sweep)
    # With no complete run there are no benchmarks, but each setting still gets a row.
    benchmarks = benchmark_sets(sweep) or {"-": []}

    rows = []
    records = []
    for benchmark, parts in benchmarks.items():
        for label, setting, step in _stages(sweep):
            row = [Cell(benchmark), Cell(label)]
            note = _record_note(sweep, label, setting)
            for measure in measures:
                cell, record = _score(setting, measure, sweep.scored(measure, parts), step, note)
                row.append(cell)
                records.append({"benchmark": benchmark, "setting": label, "measure": measure.name, **record})
            rows.append(row)

    others = [
        sweep.scale_note,
        *(f"The row {label} is step 0 of {setting.label}." for label, setting in starts.items()),
        *parts_notes(sweep.complete, measures),
        sweep.cohorts_note,
        unscored_note(sweep.runs),
        sweep.best_note,
        sweep.stops_note,
        commits_note((setting.label, setting.records) for setting in sweep.settings),
    ]
    header = [["Benchmark", "Setting", *(measure.name for measure in measures)]]
    notes = notes_for(rows, sweep.missing_runs, *others, held_out=sweep.is_held_out)
    return Table(name, title, header, rows, label_columns=2, notes=notes, records=records)


def parts_table(sweep: Sweep) -> Table | None:
    """Return a row for each benchmark and part, worst first, and a column for each setting. None without parts."""
    stages = _stages(sweep)
    notes = {label: _record_note(sweep, label, setting) for label, setting, _ in stages}
    rows = []
    records = []
    for benchmark, (whole, parts) in product(sweep.benchmarks, sweep.parts.items()):
        for key in worst_first(sweep.complete, whole, benchmark):
            part = parts[key]
            cells = []
            problems = 0
            for label, setting, step in stages:
                cell, record = _score(setting, part, [benchmark], step, notes[label])
                cells.append(cell)
                records.append({"benchmark": benchmark, "setting": label, "measure": part.name, **record})
                problems = max(problems, record.get("problems") or 0)
            rows.append([Cell(benchmark), Cell(whole.name), Cell(key), Cell(str(problems or "-")), *cells])
    if not rows:
        return None

    header = [["Benchmark", "Reward", "Part", "Problems", *(label for label, _, _ in stages)]]
    others = [sweep.scale_note, PARTS_ORDER, sweep.cohorts_note]
    all_notes = notes_for(rows, sweep.missing_runs, *others, held_out=sweep.is_held_out)
    title = f"{sweep.title}: each part"
    return Table(f"{sweep.name}-parts", title, header, rows, label_columns=4, notes=all_notes, records=records)


def _stages(sweep: Sweep) -> list[tuple[str, Setting, int | None]]:
    """Return the label, setting and step of each model, the untrained first. A step of None is the run's last."""
    before = [(label, setting, 0) for label, setting in _starts(sweep).items()]
    after = [(setting.label, setting, None) for setting in sweep.settings]
    return [*before, *after]


def _record_note(sweep: Sweep, label: str, setting: Setting) -> str:
    return f"{sweep.scale_note} {commits_note([(label, setting.records)])}".strip()


def _score(
    setting: Setting, measure: Measure, benchmarks: Sequence[str], step: int | None, note: str
) -> tuple[Cell, dict[str, Any]]:
    """Return a setting's mean score as a cell and as columns of the CSV, or else the reason why it has none."""
    scores = scores_of(setting.complete, measure, benchmarks, step)
    if not scores:
        cell = Cell("not scored") if setting.complete else NO_RUN
        return cell, {"note": cell.text}
    estimate = mean_of(scores)
    return estimate_cell(estimate, measure), estimate_record(estimate, measure) | {"note": note}


def _starts(sweep: Sweep) -> dict[str, Setting]:
    """Return the setting whose step 0 stands for the untrained model, by its row's label: one for each cohort."""
    if not sweep.is_held_out:
        return {}
    starts = {}
    for cohort in sweep.cohorts:
        trained = [setting for setting in cohort if setting.first.steps]
        if trained:
            fullest = max(trained, key=lambda setting: len(setting.complete))
            label = BEFORE if len(sweep.cohorts) == 1 else f"{BEFORE}: {fullest.label}"
            starts[label] = fullest
    return starts


def _differences(sweep: Sweep, differences: Sequence[Difference]) -> Table:
    header = [["Benchmark", "Measure", "Setting", "Against", "Difference", "p", "Finding"]]
    rows = [_difference_row(difference) for difference in differences]
    records = [_difference_record(sweep, difference) for difference in differences]

    method = join_sentences([pairing_note(sweep.is_held_out), correction_note(differences)])
    others = [sweep.scale_note, method, sweep.cohorts_note, unscored_note(sweep.runs), _commits_note(differences)]
    notes = notes_for(rows, sweep.missing_runs, *others, held_out=sweep.is_held_out)
    title = f"{sweep.title}: differences"
    return Table(f"{sweep.name}-differences", title, header, rows, label_columns=4, notes=notes, records=records)


def _difference_row(difference: Difference) -> list[Cell]:
    return [
        Cell(difference.benchmark),
        Cell(difference.measure.name),
        Cell(difference.setting.label),
        Cell(difference.baseline.label),
        estimate_cell(difference.estimate, difference.measure, is_difference=True),
        Cell("-" if math.isnan(difference.adjusted_p) else f"{difference.adjusted_p:.2g}"),
        Cell(difference.finding),
    ]


def difference_columns(difference: Difference) -> dict[str, Any]:
    """Return the columns of a CSV that say what was compared, and the estimate."""
    return {
        "benchmark": difference.benchmark,
        "measure": difference.measure.name,
        "setting": difference.setting.label,
        "baseline": difference.baseline.label,
        **estimate_record(difference.estimate, difference.measure, is_difference=True),
    }


def _difference_record(sweep: Sweep, difference: Difference) -> dict[str, Any]:
    return {
        **difference_columns(difference),
        "p": difference.estimate.p,
        "adjusted_p": difference.adjusted_p,
        "finding": difference.finding,
        "note": f"{sweep.scale_note} {_commits_note([difference])}".strip(),
    }


def _commits_note(differences: Sequence[Difference]) -> str:
    pairs = dict.fromkeys((found.setting, found.baseline) for found in differences)
    groups = [(f"{ours.label} against {theirs.label}", ours.records + theirs.records) for ours, theirs in pairs]
    return commits_note(groups, "averaged or compared")


def _pass_measures(sweep: Sweep) -> list[Measure]:
    """Return pass@k for k = 1, 4, 16 and so on, and last for all of a problem's responses."""
    graded = [run for run in sweep.runs if "solved" in run.scores]
    if not graded:
        return []
    samples = max(_responses_to_each_problem(run) for run in graded)
    powers = [4**exponent for exponent in range(samples.bit_length())]
    counts = [k for k in powers if k < samples] + [samples]
    return [percentage(f"pass@{k}", "solved", k=k) for k in counts]


def _responses_to_each_problem(run: Run) -> int:
    """Return how many responses every problem has: more than `eval.samples` if the benchmarks repeat them all."""
    if "responses" in run.scores:
        return int(run.scores["responses"].min())
    return int(run.config["eval"]["samples"])
