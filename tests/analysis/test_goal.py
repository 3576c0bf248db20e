"""A goal decides the answer of a launch and of a report."""

import re

import pytest
from invented import invent_results, sweep_configs, with_seeds
from support import command, configure

from samrpo.analysis.page import render_page
from samrpo.analysis.report import build_report
from samrpo.analysis.summary import summary_table
from samrpo.errors import UserError
from samrpo.runs.goal import Goal

WEIGHTS = "method=gdpo", "task.objectives.correctness.weight=1,2,3,4"
TRUE_SCORES = {1: (0.2, 1), 2: (0.6, 0.9), 3: (0.4, 0.6), 4: (1, 0.3)}
"""Correctness and length, by weight. The third is beaten by the second."""


def chance(config, step, benchmark, column):
    correctness, length = TRUE_SCORES[config.task.objectives["correctness"].weight]
    return {"reward/correctness": correctness, "reward/length": length, "reward/format": 1}[column]


def results_of(folder, *overrides):
    configs = with_seeds(sweep_configs(*overrides))
    return invent_results(folder, configs, chance=chance, problems=100, spread=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    results_of(folder := tmp_path_factory.mktemp("goal"), *WEIGHTS, "goal.floors.length=0.8")
    return folder


def answer_of(results, **choices):
    (section,) = build_report(results, **choices).sections
    return section.answer


def without_figures(text):
    return re.sub(r"\d\.\d{3}( \[.*?\])?", "N", text).replace("gdpo correctness.weight=", "w")


def test_the_answer_is_the_best_setting_that_meets_the_floors(folder):
    report = build_report(invent_results(folder, []))
    answer = report.sections[0].answer
    assert without_figures(answer.sentence) == (
        "Goal: the highest correctness with length at least 0.8 (sums_test). "
        "w2 meets it best: correctness N, length N, over 3 seed(s). "
        "Next is gdpo: correctness N, length N, over 3 seed(s). "
        "Against gdpo, w2 ended lower by N in length, but not clearly."
    )
    assert list(map(without_figures, answer.notes)) == [
        "w3 ended under goal.floors.length=0.8 (sums_test): N to N, in all 3 runs.",
        "w4 ended under goal.floors.length=0.8 (sums_test): N to N, in all 3 runs.",
        "Pareto front (3 of 4 settings): gdpo; w2; w4.",
    ]
    of_goal, _, _ = answer.sentence.partition(" Against")
    for shown, sentence in ((summary_table(folder), of_goal), (render_page(report, []), answer.sentence)):
        assert [line for line in (sentence, *answer.notes) if line not in shown] == []


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        ({"floors": {"length": None}, "maximize": "correctness"}, "correctness (sums_test). w4 meets it best"),
        ({"floors": {"correctness": 0.9}, "maximize": "format"}, "No setting meets it. The nearest is w2"),
        ({"floors": {"length": 0.89}}, "The interval of length reaches under the floor."),
        (
            {"floors": {"length": None, "correctness": 0.5}},
            "highest length with correctness at least 0.5 (sums_test). w2",
        ),
    ],
)
def test_a_report_can_change_the_goal(folder, goal, expected):
    assert expected in without_figures(answer_of(invent_results(folder, []), goal=goal).sentence)


def test_the_goals_outcome_is_the_primary_one_and_a_chosen_metric_is_answered_too(folder):
    results = invent_results(folder, [])
    assert answer_of(results, goal={"maximize": "length"}).table.title.endswith("length (sums_test)")
    assert re.fullmatch(r"Goal: .* than .* in length .*", answer_of(results, metric="length").sentence)


def test_settings_whose_rewards_differ_are_not_ranked_together(tmp_path):
    results = results_of(tmp_path, "task.objectives.length.options.max_tokens=9,20", "goal.floors.length=0.8")
    answer = answer_of(results)
    assert ("scored in 2 ways" in answer.sentence, answer.sentence.count("meets it:"), answer.notes) == (True, 2, [])


def test_a_run_that_ends_under_its_methods_target_says_so_without_a_goal(tmp_path):
    limits = "method.targets.length=0.8", "method.floors.length=0.7", "task.objectives.correctness.weight=3"
    results_of(tmp_path, "method=gdpo,lagrangian,sa_guarded", *limits)
    said = re.findall(r"^(\w+).* ended under (\S+) .* in all 3 runs", summary_table(tmp_path), re.MULTILINE)
    assert said == [("lagrangian", "method.targets.length=0.8"), ("sa_guarded", "method.floors.length=0.7")]


def test_only_the_runs_under_a_floor_are_named(tmp_path):
    configs = with_seeds(sweep_configs("goal.floors.length=0.5"))
    results = invent_results(tmp_path, configs, chance=lambda config, *_: config.seed % 2, spread=0)
    (note,) = answer_of(results).notes
    assert note.endswith("length=0.5 (sums_test): 0.000, in 2 of 3 runs, with seed(s) 0, 2.")


def test_a_mean_that_rounds_under_its_floor_meets_it():
    assert Goal("x", {"y": 0.8}).missed({"y": 0.7 + 0.1}) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("goal.floors.lenght=0.8", "goal.floors.lenght names no objective or metric. Did you mean length?"),
        ("goal.maximize=tokens", "goal.maximize=tokens names no objective or metric. Choose from: correctness"),
        ("goal.floors.length=high", "goal.floors.length='high': it should be a valid number"),
        ("goal.floor.length=0.8", "Unknown key goal.floor.length"),
        ("goal.floors.length=0.6,0.8", "lists several values"),
    ],
)
def test_a_bad_goal_is_named_by_a_launch_and_a_report(folder, words, message):
    with pytest.raises(UserError, match=re.escape(message)):
        configure(words)
    status, output = command("report", "--results", folder, words)
    assert (status, message in output) == (2, True), output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("goal.floors.length=80", "out of reach: high is 1"),
        ("train.keep_best=true eval.every=5", "Set goal.maximize"),
        ("train.keep_best=length goal.maximize=format eval.every=5", "disagree"),
        ("-m goal.floors.length=0.6,0.8", "cannot be swept"),
    ],
)
def test_a_goal_that_cannot_apply_is_refused_before_training(tmp_path, words, message):
    status, output = command("run", *words.split(), f"results_dir={tmp_path}")
    assert (status, message in output, list(tmp_path.glob("runs/*"))) == (2, True, []), output
