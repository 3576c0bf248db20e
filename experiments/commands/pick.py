"""`samrpo pick`: write the model that best meets a goal, among runs' stored models and blends of them."""

import json
import logging
import shutil
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from samrpo.analysis.blends import Blend, Search
from samrpo.analysis.figures import render
from samrpo.analysis.figures.front import Front
from samrpo.analysis.halves import Half
from samrpo.analysis.tables.terminal import in_blocks
from samrpo.backends.model_files import ADAPTER_FILE, PICK_FILE
from samrpo.errors import UserError
from samrpo.experiments.commands.common import check_out, find_named, split_words, writing_once
from samrpo.experiments.pick.evaluator import Evaluator
from samrpo.experiments.pick.record import record_of, score_text
from samrpo.experiments.pick.stored_models import StoredModel, stored_models
from samrpo.experiments.settings.goal import split_goal
from samrpo.runs.folder import RunFolder
from samrpo.runs.goal import Goal, columns_by_name, latest_goal
from samrpo.text import aligned, printable


def main(arguments: Namespace) -> int:
    """Return 1 if no model meets the goal."""
    targets, words = split_words(arguments.words)
    changes, overrides = split_goal(words)
    if not targets:
        raise UserError("Name the runs to choose among, or a folder of them: see samrpo pick --help.")
    check_out(arguments.out, PICK_FILE)
    logging.getLogger("samrpo").addHandler(logging.NullHandler())  # Each evaluation repeats planning's warnings.

    models = stored_models(_trained_runs(targets, arguments.results))
    goal, reference = _goal_and_reference(models, changes)
    print(printable(f"Goal: {goal}."))
    print(aligned([(model.letter, printable(model.label)) for model in models]), flush=True)

    evaluator = Evaluator(models, reference, overrides)
    evaluator.evaluate_stored_models()
    choosing, reporting = evaluator.halves()
    search = _search(goal, evaluator, choosing)
    best = search.best()
    _print_tried(goal, evaluator, choosing, search)
    if not search.meets_floors(best):
        nearest = evaluator.describe(best)
        print(f"No model clears the floors by a standard error. The nearest is {nearest}.", file=sys.stderr)
        return 1

    record = record_of(goal, evaluator, best, (choosing, reporting), overrides)
    _print_picked(goal, evaluator.describe(best), reporting, record)
    _write(arguments.out, goal, evaluator, best, record)
    return 0


def _trained_runs(targets: Sequence[str], results: Path | None) -> list[RunFolder]:
    runs = dict.fromkeys(run for target in targets for run in find_named(target, results))
    trained = [run for run in runs if run.record()["config"]["train"]["steps"]]
    if not trained:
        raise UserError(f"{targets[0]} holds only evaluations, which have no model of their own.")
    return trained


def _goal_and_reference(models: Sequence[StoredModel], changes: Mapping[str, Any]) -> tuple[Goal, StoredModel]:
    """Return the goal, and the first final model whose run has all of its scores. That run says how to evaluate."""
    finals = [model for model in models if model.folder == model.run.checkpoints.final]
    records = [model.run.record() for model in finals]
    goal = latest_goal(records, changes)
    if not goal:
        raise UserError("These runs have no goal. State one, as in goal.maximize=correctness goal.floors.length=0.8.")

    known = [columns_by_name(record["config"]) for record in records]
    place = min(range(len(finals)), key=lambda place: len(goal.names - known[place].keys()))
    goal.check_names(known[place])
    return goal, finals[place]


def _search(goal: Goal, evaluator: Evaluator, choosing: Half) -> Search:
    """Evaluate blends until the search wants no more."""
    while True:
        evaluations = evaluator.evaluations
        search = Search(goal, list(evaluations), choosing.means(list(evaluations.values()), goal.names))
        blend = search.next_blend()
        if not blend:
            return search
        evaluator.evaluate([blend])


def _print_tried(goal: Goal, evaluator: Evaluator, choosing: Half, search: Search) -> None:
    rows = [["", *goal.names]]
    for blend in sorted(search.evaluated, reverse=True):
        means = [search.scores[name].means_E[search.evaluated.index(blend)] for name in goal.names]
        rows.append([evaluator.describe(blend), *(f"{mean:.3f}" for mean in means)])
    print(f"\nOn the {choosing.size} held-out problems that choose, after {evaluator.made} new evaluation(s):")
    print(in_blocks(rows, label_columns=1), flush=True)


def _print_picked(goal: Goal, blend: str, reporting: Half, record: Mapping[str, Any]) -> None:
    scores = record["scores"]
    names = [name for name in dict.fromkeys([*goal.names, *scores]) if name in scores]
    print(f"\nPicked {blend}. On the other {reporting.size} problems, with 95% intervals:")
    print(aligned([(printable(name), score_text(**scores[name])) for name in names]))
    for note in record["notes"]:
        print(printable(note))


def _write(out: Path, goal: Goal, evaluator: Evaluator, best: Blend, record: Mapping[str, Any]) -> None:
    means = [tried["means"] for tried in record["tried"]]
    letters = [model.letter for model in evaluator.models]
    front = Front(goal, dict(zip(letters, means, strict=False)), means[len(letters) :], record["scores"])
    model, *others = evaluator.shares_of(best)
    figures = {}
    try:
        figures = render([front.chart()] if front.others else [])
    except UserError as error:  # The model matters more.
        print(error, file=sys.stderr)

    with writing_once(out) as draft:
        evaluator.write(best, draft)
        if not others and (model.folder / ADAPTER_FILE).exists():
            shutil.copyfile(model.folder / ADAPTER_FILE, draft / ADAPTER_FILE)
        (draft / PICK_FILE).write_text(json.dumps(record) + "\n")
        for name, content in figures.items():
            (draft / name).write_bytes(content)
    print(f"Model: {out}")
    if figures:
        print(f"Figure: {out / 'front.png'}")
