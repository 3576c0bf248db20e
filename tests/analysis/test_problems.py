"""What a held-out figure rests on: repeated problems, unscored responses, one problem, and one seed."""

import math

import numpy as np
import pandas as pd
import pytest
from invented import invent_folder, sweep_configs, with_seeds

from samrpo.analysis import load_scores
from samrpo.analysis.export import write_export
from samrpo.analysis.figures import figures_of
from samrpo.analysis.report import build_report
from samrpo.analysis.results import load_results
from samrpo.analysis.summary import summary_table
from samrpo.analysis.tables.table import NO_INTERVAL, ONE_SEED
from samrpo.analysis.tracking.wandb_names import held_out_metrics
from samrpo.runs.scores import problem_scores

CORRECT = "reward/correctness"


def invent(root, overrides, change, seeds=(0,), problems=20):
    """Write runs whose evaluations get the columns that `change` returns for their config and rows."""
    folders = []
    for config in with_seeds(sweep_configs("train.steps=2", *overrides.split()), seeds):
        folders.append(invent_folder(root, config, problems=problems))
        for file in folders[-1].tables("eval"):
            rows = pd.read_parquet(file)
            rows.assign(**change(config, rows)).to_parquet(file)
    return folders


def section(where):
    (only,) = build_report(load_results(where)).sections
    return only


def last(table, measure="correctness"):
    return [record for record in table.records if record["measure"] == measure][-1]


def ten_repeated(config, rows):
    first = rows["problem"] % 10
    return {"prompt": first.astype(str), CORRECT: 1.0 * (first < (6 if config.method.name == "saw" else 4))}


def test_ten_problems_asked_32_times_are_ten_problems_in_folders_and_exports(tmp_path):
    invent(tmp_path / "runs", "method=gdpo,saw eval.samples=1", ten_repeated, problems=320)
    write_export(load_results(tmp_path / "runs").runs, tmp_path / "export")
    for where in ("runs", "export"):
        scores, differences, passes = section(tmp_path / where).tables
        assert str(scores.rows[1][2]) == "0.400 [0.031, 0.769] n=1†"
        assert str(differences.rows[0][4]) == "+0.200 [-0.102, +0.502] n=1†"
        assert [last(table)["problems"] for table in (scores, differences)] == [10, 10]
        assert passes.header[0][2:] == ["pass@1", "pass@4", "pass@16", "pass@32"]


def test_a_repeats_responses_are_pooled_and_it_weighs_no_more_than_another_problem(tmp_path):
    columns = {"prompt": ["a", "b", "a", "a", "b"], CORRECT: [1.0, 0, 0, 0, 0]}
    (folder,) = invent(tmp_path, "eval.samples=1", lambda *_: columns, problems=5)
    scores, passes = section(tmp_path).tables
    assert last(scores)["mean"] == pytest.approx(1 / 6)
    assert last(passes, "pass@2")["mean"] == pytest.approx(100 / 3)
    assert load_scores(tmp_path)["accuracy"].tolist() == pytest.approx([100 / 6] * 2)
    assert "0.167 -> 0.167" in summary_table(tmp_path)
    assert problem_scores(folder.eval_file(2, 0))["responses"].tolist() == [3, 2]


@pytest.mark.parametrize(
    ("prompts", "references", "problems"),
    [
        (["a", "a", "a"], ["1", "2", "1"], [0, 1]),
        (["a", "b", "c"], ["1", "1", "1"], [0, 1, 2]),
        (["Polish", "polish", "Polish"], [None, None, None], [0, 1]),
    ],
)
def test_only_the_same_prompt_with_the_same_reference_is_a_repeat(tmp_path, prompts, references, problems):
    columns = {"prompt": prompts, "reference": pd.array(references, dtype="string")}
    (folder,) = invent(tmp_path, "eval.samples=1", lambda *_: columns, problems=3)
    assert problem_scores(folder.eval_file(2, 0))["problem"].tolist() == problems


def test_a_reward_with_gaps_has_one_figure_everywhere(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    by_seed = {0: [1, 1, 0, None, None, None], 1: [None, None, 1, 0, 0, 0]}
    folders = invent(tmp_path, "eval.samples=2", lambda config, _: {CORRECT: by_seed[config.seed]}, (0, 1), problems=3)
    own = [0.5, 0.25]
    scores = section(tmp_path).tables[0]
    assert (last(scores)["mean"], last(scores)["unscored"]) == pytest.approx((np.mean(own), 5 / 12))
    assert scores.rows[-1][2].detail.endswith("n=2, 41.7% unscored")
    assert "-> 0.375 ± 0.177 (41.7% unscored)" in summary_table(tmp_path)
    for folder, mean, unscored in zip(folders, own, (3 / 6, 2 / 6), strict=True):
        loaded = load_scores(folder.path).iloc[-1]
        assert (loaded["accuracy"], loaded["accuracy_unscored"]) == pytest.approx((100 * mean, 100 * unscored))
        sent = held_out_metrics("b", problem_scores(folder.eval_file(2, 0)))
        assert (sent[f"eval/b/{CORRECT}"], sent[f"unscored/b/{CORRECT}"]) == (mean, unscored)


def test_a_seed_with_no_score_at_all_is_not_counted(tmp_path):
    invent(tmp_path, "", lambda config, rows: {CORRECT: rows["problem"] % 2 if config.seed else np.nan}, (0, 1))
    found = last(section(tmp_path).tables[0])
    assert (found["mean"], found["seeds"], found["seed_variance_known"], found["unscored"]) == (0.5, 1, False, 0.5)


@pytest.mark.parametrize("gain", [0, 0.5])
def test_one_problem_gives_no_interval_and_no_finding(tmp_path, gain):
    def only_the_first(config, rows):
        score = gain * (config.method.name == "saw") * (1 + config.seed / 100)
        return {CORRECT: np.where(rows["problem"] == 0, score, np.nan)}

    invent(tmp_path, "method=gdpo,saw", only_the_first, (0, 1, 2))
    found = section(tmp_path)
    assert found.answer.sentence == (
        "A benchmark with one scored problem cannot tell saw from gdpo in correctness (sums_test): "
        f"{1.01 * gain:+.3f} (1 problem; 3 seeds; up to 95% unscored)."
    )
    for table in found.tables[:2]:
        assert math.isnan(last(table)["low"]) and NO_INTERVAL in table.notes
    assert math.isnan(last(found.tables[1])["p"])
    forest = next(chart for chart in figures_of(build_report(load_results(tmp_path))) if "differences" in chart.name)
    assert "A cross: one problem cannot tell." in forest.note
    assert forest.plot.values[0]["mark"] == "a cross"


def test_scores_with_no_spread_give_no_interval_and_a_few_problems_are_counted(tmp_path):
    invent(tmp_path / "equal", "method=gdpo,saw", lambda *_: {CORRECT: 1.0}, (0, 1))
    found = section(tmp_path / "equal")
    assert "+0.000 (20 problems; 2 seeds)" in found.answer.sentence
    assert str(found.tables[0].rows[-1][2]) == "1.000 n=2"
    invent(tmp_path / "few", "method=gdpo,saw", lambda _, r: {CORRECT: r[CORRECT].where(r["problem"] < 3)}, (0, 1))
    sentence = section(tmp_path / "few").answer.sentence
    assert "95% interval" in sentence and "; 3 problems; 2 seeds" in sentence


def test_the_notes_are_true_of_a_setting_with_one_failed_seed_of_two(tmp_path):
    *_, failed = invent(tmp_path, "method=gdpo,saw", lambda *_: {}, (0, 1))
    failed.update(status="failed")
    found = section(tmp_path)
    assert "(1 and 2 seeds)" in found.answer.sentence
    assert found.answer.table.rows[0][2].detail.endswith("n=1 and 2†")
    notes = found.answer.table.notes
    assert notes[-2:] == [ONE_SEED, "Not in these means: saw seed=1 (failed)."]
    assert not any("problems alone" in note or "Holm" in note for note in notes)


def test_notes_on_training_rewards_do_not_speak_of_problems(tmp_path):
    invent(tmp_path, "method=gdpo,saw data.eval=[]", lambda *_: {}, (0, 1))
    report = build_report(load_results(tmp_path))
    notes = [note for table in report.sections[0].all_tables for note in table.notes]
    notes += [chart.note for chart in figures_of(report)]
    assert any("counts seeds alone" in note for note in notes)
    assert [note for note in notes if "problem" in note] == []
