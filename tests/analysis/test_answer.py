"""The report's answer, the flags that choose it, and what stands beside it."""

import re

import numpy as np
import pandas as pd
import pytest
from invented import invent_folder, invent_results, sweep_configs, with_seeds
from simulation import Case, advised_seeds, scores

from samrpo.analysis.export import write_export
from samrpo.analysis.figures import figures_of
from samrpo.analysis.page import render_page
from samrpo.analysis.report import build_report
from samrpo.analysis.results import load_results
from samrpo.analysis.statistics import POWER, difference, seeds_needed
from samrpo.analysis.summary import summary_table
from samrpo.analysis.tables.take_off import share_interval
from samrpo.experiments.cli import main

pytestmark = pytest.mark.slow


def chance(config, step, benchmark, column):
    """SAW is the more correct, no one learns length, and one of GDPO's seeds never learns the format."""
    if not step or column == "reward/length":
        return 0.2
    if column == "reward/format":
        return 0.25 if (config.method.name, config.seed) == ("gdpo", 3) else 0.9
    return 0.8 if config.method.name == "saw" else 0.6


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("results")
    configs = sweep_configs("method=gdpo,grpo,saw", "train.steps=4", "eval.every=2")
    invent_results(root, with_seeds(configs, range(4)), chance=chance, problems=100)
    return root


def section(root, **choices):
    (only,) = build_report(load_results(root), **choices).sections
    return only


def drawn(root, name):
    return next(c for c in figures_of(build_report(load_results(root))) if c.name.endswith(name)).plot


def test_the_page_opens_with_the_primary_outcome_against_the_baseline(root):
    answer = section(root).answer
    saw, grpo = answer.table.records
    assert (saw["mean"], saw["finding"], grpo["finding"]) == (
        pytest.approx(0.2, abs=0.04),
        "higher",
        "no clear difference",
    )
    assert answer.sentence.startswith(
        f"saw is higher than gdpo in correctness (sums_test): {saw['mean']:+.3f} (95% interval {saw['low']:+.3f} to "
        f"{saw['high']:+.3f}; 4 seeds). That is the largest clear rise of 2 comparisons: "
        "1 higher, 0 lower, 1 undecided."
    )
    page = render_page(build_report(load_results(root)), [])
    assert page.index(answer.sentence) < page.index("<table")


def with_chances(folder, chances):
    """Return the answer of a sweep whose methods have these chances of correctness and of length."""

    def chance(config, step, benchmark, column):
        correctness, length = chances[config.method.name]
        return {"reward/correctness": correctness, "reward/length": length, "reward/format": 2}[column]

    configs = sweep_configs(f"method={','.join(chances)}", "train.steps=1")
    invent_results(folder, with_seeds(configs, range(4)), chance=chance, problems=100)
    return section(folder)


def test_the_answer_names_the_winners_ties_and_its_price(tmp_path):
    found = with_chances(tmp_path, {"gdpo": (0.2, 0.9), "grpo": (0.5, 0.9), "saw": (0.8, 0.4), "dvao": (0.8, 0.4)})
    winner, second = (record["setting"] for record in found.answer.table.records[:2])
    (price,) = [d.estimate.mean for d in found.differences if (d.setting.label, d.measure.name) == (winner, "length")]
    assert {winner, second} == {"saw", "dvao"}
    assert price == pytest.approx(-0.5, abs=0.05)
    assert found.answer.sentence.endswith(f"0 undecided. It ties with {second}. It paid {-price:.3f} in length.")


def test_an_objective_that_the_winner_scores_differently_is_not_called_free(tmp_path):
    def chance(config, step, benchmark, column):
        return 2 if column == "reward/format" else 0.2 + 0.6 * (config.method.name == "saw")

    saw = sweep_configs("method=saw", "train.steps=1", "task.objectives.length.options.max_tokens=9")
    configs = with_seeds([*sweep_configs("method=gdpo", "train.steps=1"), *saw])
    invent_results(tmp_path, configs, chance=chance, problems=100)
    ending = "It ended no lower in format, and cannot be compared in length, for want of the same reward."
    assert section(tmp_path).answer.sentence.endswith(ending)


def test_the_largest_rise_names_a_setting_that_ends_above_it(tmp_path):
    def chance(config, *_):
        return {("gdpo", 1): 0.8, ("saw", 1): 0.9, ("gdpo", 2): 0.1, ("saw", 2): 0.55}[
            config.method.name, config.optim.lr
        ]

    configs = with_seeds(sweep_configs("method=gdpo,saw", "optim.lr=1,2", "train.steps=1"), range(4))
    invent_results(tmp_path, configs, chance=chance, problems=100)
    sentence = section(tmp_path).answer.sentence
    assert sentence.startswith("saw optim.lr=2 is higher than gdpo optim.lr=2")
    assert "It is still clearly lower than saw optim.lr=1 and gdpo optim.lr=1." in sentence


def test_a_baseline_that_meets_the_goal_best_has_a_price_too(tmp_path):
    with_chances(tmp_path, {"gdpo": (0.2, 0.9), "grpo": (0.4, 0.6), "saw": (0.8, 0.4)})
    sentence = section(tmp_path, goal={"maximize": "length"}).answer.sentence
    assert float(re.search(r"Against saw, gdpo paid (\S+) in correctness\.$", sentence)[1]) == pytest.approx(
        0.6, abs=0.05
    )


def test_a_setting_alone_pays_against_its_own_start(tmp_path):
    def chance(config, step, benchmark, column):
        return 0.8 if bool(step) == (column == "reward/correctness") or column == "reward/format" else 0.2

    invent_results(tmp_path, with_seeds(sweep_configs("train.steps=1"), range(4)), chance=chance, problems=100)
    paid = re.search(r"higher than before training.* It paid (\S+) in length\.$", section(tmp_path).answer.sentence)
    assert float(paid[1]) == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize(
    ("chances", "words"),
    [
        ({"gdpo": (0.2, 0.4), "saw": (0.8, 0.9)}, r"4 seeds\)\. It ended no lower in format and length\.$"),
        ({"gdpo": (0.2, 0.5), "saw": (0.8, 0.46)}, r"It ended lower by 0\.0\d\d in length, but not clearly\.$"),
        (
            {"gdpo": (0.8, 0.4), "grpo": (0.8, 0.4), "saw": (0.2, 0.9)},
            r"^No setting is clearly higher than gdpo, which ties with grpo\. saw is lower .* gained 0\.\d+ in length",
        ),
    ],
)
def test_no_price_and_no_winner_are_said_too(tmp_path, chances, words):
    assert re.search(words, with_chances(tmp_path, chances).answer.sentence)


def test_flags_choose_the_baseline_the_outcome_and_the_runs(root):
    lower = section(root, baseline="saw", where=["method=saw,grpo", "seed=0,1,2.0", "data.eval=sums_test"]).answer
    assert lower.sentence.startswith("grpo is lower than saw in correctness") and "3 seeds" in lower.sentence
    undecided = section(root, metric="format", where=["method=gdpo,saw"]).answer
    assert undecided.sentence.startswith("saw does not clearly differ from gdpo in format")
    assert f"About {undecided.table.records[0]['more_seeds']} more seed(s)" in undecided.sentence
    assert section(root, where=["method=saw"]).answer.sentence.startswith("saw is higher than before training")
    alone = section(root, where=["seed=0"]).answer.sentence
    assert alone.startswith("One seed cannot tell saw from gdpo") and "interval" not in alone


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--baseline ppo", "no setting with a complete run. Choose from: gdpo; grpo; saw"),
        ("--metric speed", "Choose from: correctness; format; length; tokens"),
        ("--where train.step=4", "no run has the key train.step. Choose a config key, such as: train.steps"),
        ("--where method=ppo", "matches no run. In the runs, method is: gdpo; grpo; saw"),
        ("--where gdpo", "is not KEY=VALUE"),
    ],
)
def test_a_bad_choice_names_the_good_ones_and_writes_nothing(root, tmp_path, capsys, flags, message):
    assert main(["report", "--results", str(root), "--out", str(tmp_path / "out"), *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_runs_that_took_off_are_counted_for_each_objective(root):
    table = section(root).take_off
    assert table.header == [["Setting", "correctness", "length", "format"]]
    assert [[cell.text for cell in row] for row in table.rows[:2]] == [
        ["gdpo", "4 of 4", "-", "3 of 4"],
        ["grpo", "4 of 4", "-", "4 of 4"],
    ]
    assert share_interval(7, 8) == pytest.approx((0.4735, 0.9968), abs=1e-4)


def test_each_seed_is_a_point(root):
    gdpo = section(root).sweep.settings[0]
    finals = [run.scores.query("step == 4")["reward/format"].mean() for run in gdpo.runs]
    plot = drawn(root, "-seeds")
    points = [one for one in plot.values if "seed" in one and (one["panel"], one["setting"]) == (2, 0)]
    assert (plot.titles[2], [point["score"] for point in points]) == ("format", pytest.approx(finals))


def test_a_held_out_curve_has_only_the_steps_that_all_of_its_seeds_have(tmp_path):
    configs = with_seeds(sweep_configs("method=gdpo,saw", "train.steps=4", "eval.every=2"), (0, 1))
    folders = [invent_folder(tmp_path, config) for config in configs]
    folders[-1].eval_file(2, 0).unlink()
    plot = drawn(tmp_path, "-held-out")
    assert [curve["step"] for curve in plot.values[:4]] == [[0, 2, 4], [0, 2, 4], [0, 4], [0, 4]]
    assert plot.records[4]["mean"] == pytest.approx(section(tmp_path).tables[0].records[-4]["mean"])
    assert not any(measure.area for measure in section(tmp_path).sweep.measures)


def test_the_area_under_the_curve_tells_who_learned_sooner(tmp_path):
    def sooner(config, step, *_):
        return 9 if step >= (2 if config.method.name == "saw" else 4) else -9

    configs = with_seeds(sweep_configs("method=gdpo,saw", "train.steps=5", "eval.every=2"))
    results = invent_results(tmp_path, configs, chance=sooner)
    found = section(tmp_path, metric="correctness area")
    areas = {row["setting"]: row["mean"] for row in found.tables[0].records if row["measure"] == "correctness area"}
    assert areas == pytest.approx({"before training": 0, "gdpo": (0 + 1 + 1) / 5, "saw": (1 + 2 + 1) / 5})
    assert found.answer.sentence.startswith("saw is higher than gdpo in correctness area (sums_test): +0.400")
    charts = figures_of(build_report(results, metric="correctness area"))
    curves = next(chart for chart in charts if chart.name.endswith("held-out")).plot
    assert curves.titles == ["correctness", "length", "format"]


def test_a_grid_of_fixed_weights_is_points_and_equal_weights_are_its_baseline(tmp_path):
    def by_weight(config, step, benchmark, column):
        share = config.objectives[0].weight / 5
        return share if column == "reward/correctness" else 1 - share

    grid = sweep_configs("method=gdpo", "task.objectives.correctness.weight=4,0.5,1,2", "train.steps=1")
    others = sweep_configs("method=gdpo,saw", "train.steps=1", "optim.lr=1")
    invent_results(tmp_path, with_seeds([*grid, *others]), chance=by_weight, problems=200, spread=0)
    plot = drawn(tmp_path, "-trade-off")
    points = sorted((point["y"], point["x"]) for point in plot.values)
    assert points == [pytest.approx((share, 1 - share), abs=0.04) for share in (0.1, 0.2, 0.2, 0.2, 0.4, 0.8)]
    assert "line" not in {layer["mark"]["type"] for layer in plot.layers}
    assert {d.baseline.first.weights[0] for d in section(tmp_path).differences} == {1}


def test_an_objective_is_judged_on_the_benchmarks_that_it_applies_to(tmp_path):
    for config in with_seeds(sweep_configs("method=gdpo,saw", "train.steps=4", "data.eval=[a,b,c]")):
        for file in invent_folder(tmp_path, config, chance=chance).tables("eval")[2::3]:
            pd.read_parquet(file).assign(**{"reward/correctness": np.nan}).to_parquet(file)
    found = section(tmp_path)
    means = {d.benchmark[-1]: d.estimate.mean for d in found.differences if d.measure.name == "correctness"}
    assert "correctness (mean of benchmarks)" in found.answer.sentence
    assert found.answer.table.records[0]["mean"] == pytest.approx((means["a"] + means["b"]) / 2)
    points = [one for one in drawn(tmp_path, "-seeds").records if one["measure"] == "correctness"]
    assert len(points) == 6 and np.isfinite([point["score"] for point in points]).all()


def test_intervals_stay_within_the_bounds_of_any_reward_that_keeps_to_them(tmp_path):
    own = "+task.objectives.mine.reward=mine.reward", "+task.metrics.seen.reward=math_format"
    configs = with_seeds(sweep_configs("method=gdpo,saw", "train.steps=4", *own), (0, 1))
    invent_results(tmp_path, configs, chance=lambda config, *_: config.seed * (config.method.name == "saw"))
    means, differences = (pd.DataFrame(t.records).query("measure != 'tokens'") for t in section(tmp_path).tables[:2])
    assert (means["low"].min(), means["high"].max()) == (0, 1)
    assert ({*differences["low"]}, {*differences["high"]}) == ({-1}, {1})
    assert drawn(tmp_path, "-rewards").params["bounds"] == [(0, 1)] * 4


def test_a_benchmark_that_chose_a_checkpoint_is_said_not_to_be_held_out(tmp_path):
    best = {"step": 2, "benchmark": "sums_test", "objective": "correctness", "score": 0.5}
    added = {"best": best, "trained_by": "abc", "extends": "def"}
    invent_folder(tmp_path / "outputs", *sweep_configs("train.steps=4")).update(**added)
    write_export(load_results(tmp_path / "outputs").runs, tmp_path / "export")
    exported = load_results(tmp_path / "export")
    assert exported.runs[0].record.items() >= added.items()
    for text in (summary_table(tmp_path / "outputs"), render_page(build_report(exported), [])):
        assert "sums_test chose the best checkpoint, so it is no longer held out" in text


def test_the_advised_seeds_decide_most_comparisons_and_far_fewer_do_not():
    found = advised_seeds(Case("", (200,)), trials=200, gain=0.4)
    assert found["advised"] > 0.6
    assert found["decided"] == pytest.approx(POWER, abs=0.07)  # Two standard errors.
    assert found["by a quarter"] < found["decided"] - 0.2


def test_no_number_of_seeds_makes_up_for_too_few_problems():
    ours, theirs = scores([[1] * 3, [1] * 3, [0] * 3]), scores([[0] * 3, [0] * 3, [1] * 3])
    assert seeds_needed(difference(ours, theirs)) is None
