"""The papers' tables and claims, on runs with the shipped configs and made-up scores."""

import csv
import html
from dataclasses import replace

import pandas as pd
import pytest
from invented import invent_folder, invent_results, paper_configs, sweep_configs, with_seeds
from support import ROOT

from samrpo.analysis import load_evaluations
from samrpo.analysis.figures import figures_of
from samrpo.analysis.page import render_page
from samrpo.analysis.paper.protocols import PAPER_TABLES
from samrpo.analysis.report import build_report
from samrpo.analysis.results import Results, load_results
from samrpo.analysis.run import SMALL_SCALE
from samrpo.analysis.summary import summary_table
from samrpo.analysis.tables.formats import FORMATS

pytestmark = pytest.mark.slow

ONE_RUN = "experiment=adaptive", "method=gdpo", "seed=0", "cluster=slurm"


def table_of(report, name):
    return next(table for table in (report.claims, *report.paper_tables) if table.name == name)


def records(report, name):
    return pd.DataFrame(table_of(report, name).records)


def verdicts(report):
    return [record["verdict"] for record in report.claims.records]


def as_the_paper_says(config, step, benchmark, column):
    gamma = config.gamma if config.method.name == "sa_mrpo" else 0
    if column == "reward/length":
        return 0.85 - 0.4 * gamma
    return (0.85 - 0.5 * abs(gamma - 0.5) if gamma else 0.3) if step else 0.15


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("everything")
    return build_report(invent_results(root, with_seeds(paper_configs("all")), chance=as_the_paper_says, problems=40))


def test_reproduce_all_fills_every_cell_and_no_run_is_passed_over(report):
    assert len(report.results.runs) == 86
    for paper in PAPER_TABLES:
        ours = records(report, paper.name).query(
            "source == 'ours' and ~(method == 'base' and measure.str.endswith('rate'))"
        )
        assert ours["seeds"].tolist() == [1 if method == "base" else 3 for method in ours["method"]]
        assert (ours["low"] <= ours["mean"]).all() and (ours["mean"] <= ours["high"]).all()
        assert not any("other settings" in note or "Not in" in note for note in table_of(report, paper.name).notes)
    assert verdicts(report) == ["reproduced"] * 7


def test_runs_of_an_older_grader_are_noted_and_give_way_to_newer_ones(tmp_path):
    (run,) = invent_results(tmp_path, sweep_configs(*ONE_RUN), problems=2).runs
    versions = run.record["versions"] | {"math_correctness": 1}
    older = replace(run, record={**run.record, "id": "older", "versions": versions})
    note = "DeepSeek-R1-Distill-Qwen-7B, adaptive: ours was made with an older version of math_correctness."
    alone, both = (build_report(Results(runs, [])) for runs in ([older], [older, run]))
    assert note in table_of(alone, "table2").notes and note in alone.claims.notes
    assert note not in table_of(both, "table2").notes
    assert any(note.endswith("sweep's table: older.") for note in table_of(both, "table2").notes)


def test_the_shipped_configs_are_our_assumptions(report):
    assert [note for table in report.tables for note in table.notes if "our assumptions" in note] == []


def test_departures_from_our_assumptions_count_and_are_noted(tmp_path):
    changes = "optim.lr=1e-5", "loss.kl=0.01", "task.objectives.length.weight=0.5"
    report = build_report(invent_results(tmp_path, sweep_configs(*ONE_RUN, *changes), problems=2))
    assert set(records(report, "table2").query("source == 'ours' and method == 'gdpo'")["seeds"]) == {1}
    note = (
        "DeepSeek-R1-Distill-Qwen-7B, adaptive: ours departs from our assumptions, with loss.kl=0.01 (assumed 0), "
        "optim.lr=1e-05 (assumed 1e-06), task.objectives.length.weight=0.5 (assumed 1)."
    )
    assert note in table_of(report, "table2").notes
    assert note in report.claims.notes


@pytest.mark.parametrize(
    ("model", "counts"),
    [("/elsewhere/Qwen2.5-7B-SafeRLHF-CM/", True), ("models/Qwen2.5-7B-SafeRLHF-RM", False), ("me/sentiment", False)],
)
def test_the_safety_table_needs_the_papers_reward_models(tmp_path, model, counts):
    key = "task.objectives.safety.options.model"
    configs = sweep_configs("experiment=safety", "method=gdpo", "seed=0", "cluster=slurm", f"{key}={model}")
    table = table_of(build_report(invent_results(tmp_path, configs, problems=2)), "gd2po_safety")
    assert any("mean" in record for record in table.records) == counts
    assert any(note.endswith(f"differ from the paper in {key}.") for note in table.notes) != counts
    assert any("Qwen2.5-7B-SafeRLHF-CM for safety" in note for note in table.notes)


def test_cells_are_recomputed_from_the_stored_samples(report):

    def samples(experiment, method):
        runs = [run for run in report.results.runs if (run.config["experiment"], run.method) == (experiment, method)]
        rows = load_evaluations([run.folder.path for run in runs])
        return rows[rows["step"] > 0], rows[rows["step"] == 0]

    def cell(table, query):
        return records(report, table).query(f"source == 'ours' and {query}")["mean"].item()

    final, _ = samples("math_3obj_7b", "gdpo")
    exceed = 100 * (1 - final.query("benchmark == 'amc23'")["reward/length"].mean())
    where = "model.str.contains('7B') and method == 'gdpo' and benchmark == 'amc23' and measure == 'EXCEED'"
    assert cell("table1", where) == pytest.approx(exceed)

    final, _ = samples("tools_3obj", "gd2po_hard")
    where = "setting == 'tools_3obj' and method == 'gd2po_hard' and benchmark == 'api_bank'"
    assert cell("gd2po_tools", where) == pytest.approx(100 * final["metric/accuracy"].mean())

    after, before = (
        rows.query("benchmark == 'hh_rlhf'")["reward/safety"].to_numpy() for rows in samples("safety", "grpo")
    )
    where = "method == 'grpo' and benchmark == 'hh_rlhf' and measure == 'safety win rate'"
    assert cell("gd2po_safety", where) == pytest.approx(100 * ((after > before).mean() + (after == before).mean() / 2))


def test_with_no_runs_each_published_figure_stands_once_and_ours_say_so():
    report = build_report(Results([], []))
    cells = pd.concat(records(report, f"table{number}") for number in "1234").query("benchmark != 'mean'")
    with (ROOT / "results/published/sa_mrpo.csv").open() as file:
        stated = [(row["model"], row["method"], row["benchmark"], float(row["value"])) for row in csv.DictReader(file)]
    shown = cells.query("source == 'published'")[["model", "method", "benchmark", "mean"]]
    assert sorted(map(tuple, shown.to_numpy())) == sorted(stated)
    assert set(cells.query("source == 'ours'")["note"]) == {"no run"}
    assert verdicts(report) == ["not run"] * 7
    assert [record["published"].partition(";")[0] for record in report.claims.records] == [
        *("12 of 15", "5 of 5", "+3.80", "3 of 4"),
        *("gamma=0.25: +1.08", "over 0: +1.62", "slope: +0.42"),
    ]


@pytest.mark.parametrize(
    ("gain", "seeds", "expected"),
    [
        (0.3, (0, 1, 2), ["reproduced", "reproduced"]),
        (-0.3, (0, 1, 2), ["not reproduced", "not reproduced"]),
        (0.3, (0,), ["inconclusive", "inconclusive"]),
        (0.02, (0, 1), ["inconclusive", "inconclusive"]),
    ],
)
def test_verdicts(tmp_path, gain, seeds, expected):
    def chance(config, *_):
        return 0.5 + gain * (config.method.name == "sa_mrpo")

    report = build_report(invent_results(tmp_path, with_seeds(paper_configs("table2"), seeds), chance=chance))
    assert verdicts(report) == ["not run", *expected, *["not run"] * 4]
    assert ("seed variance is unknown" in report.claims.records[1]["ours"]) == (len(seeds) == 1)


@pytest.mark.parametrize(
    "override",
    [
        "scale=smoke",
        "model=smollm2_135m",
        "train.steps=5",
        "train.prompts_per_step=64",
        "loss.aggregation=token_mean",
        "lora.rank=8",
        "eval.limit=20",
        "eval.samples=2",
        "data.train=deepscaler_sub",
        "task.objectives.length.weight=0",
        "task.objectives.length.options.zero_from=3000",
    ],
)
def test_a_smaller_or_different_run_never_counts(tmp_path, override):
    report = build_report(invent_results(tmp_path, sweep_configs(*ONE_RUN, override), problems=2))
    assert set(records(report, "table2").query("source == 'ours'")["note"]) == {"no run"}
    assert set(verdicts(report)) == {"not run"}


@pytest.mark.parametrize(
    "overrides",
    [
        "method=gdpo_matched",
        "method=sa_guarded",
        "method=sa_gd2po",
        "method=gdpo method.weighting=saturation",
        "method=gdpo method.overlong=0.1",
        "method=gdpo +task.objectives.length.schedule=[1,0]",
        "method=sa_mrpo method.filter=hard",
        "method=sa_mrpo method.smoothing=0.5",
        "method=sa_mrpo +method.gammas.length=1",
        "method=sa_mrpo method.gamma_schedule=[0,1]",
        "method=gdpo task.tools=[python]",
        "method=gdpo task.environment=game.Game task.max_turns=2",
    ],
)
def test_a_changed_method_or_an_agent_never_counts_as_the_papers(tmp_path, overrides):
    configs = sweep_configs(*(given for given in ONE_RUN if given != "method=gdpo"), *overrides.split())
    report = build_report(invent_results(tmp_path, configs, problems=2))
    assert set(records(report, "table2").query("source == 'ours'")["note"]) == {"no run"}


def test_a_near_miss_is_explained(tmp_path):
    report = build_report(invent_results(tmp_path, sweep_configs(*ONE_RUN, "eval.samples=2"), problems=2))
    assert any(note.endswith("differ from the paper in eval.samples.") for note in table_of(report, "table2").notes)


@pytest.mark.parametrize("table", ["gd2po_tools", "gd2po_safety"])
def test_a_run_with_another_prompt_limit_is_not_gd2pos(tmp_path, table):
    report = build_report(invent_results(tmp_path, paper_configs(table, "data.max_prompt_tokens=99")[-1:], problems=2))
    assert any(note.endswith("from the paper in data.max_prompt_tokens.") for note in table_of(report, table).notes)


def test_the_optimisers_and_the_samplers_other_keys_are_among_our_assumptions(tmp_path):
    changes = "optim.betas=[0.9,0.95]", "optim.warmup_ratio=0.1", "train.top_p=0.9"
    report = build_report(invent_results(tmp_path, sweep_configs(*ONE_RUN, *changes), problems=2))
    noted = "optim.betas=[0.9, 0.95] (assumed [0.9, 0.999]), optim.warmup_ratio=0.1 (assumed 0), train.top_p=0.9"
    assert any(noted in note for note in table_of(report, "table2").notes)


def test_but_the_same_run_without_such_a_change_does(tmp_path):
    report = build_report(invent_results(tmp_path, sweep_configs(*ONE_RUN), problems=2))
    assert set(records(report, "table2").query("source == 'ours' and method == 'gdpo'")["seeds"]) == {1}


def test_other_settings_are_not_averaged_in_and_absent_runs_are_named(tmp_path):
    gdpo, sa_mrpo = paper_configs("table2")
    invent_results(tmp_path, [*with_seeds([gdpo]), sa_mrpo], chance=lambda *_: 2)
    invent_folder(tmp_path, *with_seeds([sa_mrpo], [1]), status="failed")
    other = invent_folder(tmp_path, paper_configs("table2", "optim.lr=1e-5")[1], chance=lambda *_: -1)
    report = build_report(load_results(tmp_path))
    means = records(report, "table2").query("source == 'ours' and benchmark == 'mean' and measure == 'accuracy'")
    assert means[["mean", "seeds"]].to_numpy().tolist() == [[100, 3], [100, 1]]
    notes = " ".join(table_of(report, "table2").notes)
    assert all(text in notes for text in (other.path.name, "SA-MRPO seed=1 (failed)", "SA-MRPO seed=2 (no run)", "†"))


@pytest.mark.parametrize(
    ("table", "override", "assumed"),
    [("table3", "sandbox.prelude=false", "true"), ("gd2po_safety", "task.truncate_prompt_tokens=null", "512")],
)
def test_a_base_run_that_was_graded_or_prompted_otherwise_is_noted(tmp_path, table, override, assumed):
    report = build_report(invent_results(tmp_path, paper_configs(table, override)[:1], problems=2))
    assert any(f"{override} (assumed {assumed})" in note for note in table_of(report, table).notes)


def test_a_one_gpu_run_never_counts_even_with_every_setting_of_the_paper(tmp_path):
    configs = [config.model_copy(update={"scale": "one_gpu"}) for config in paper_configs("table2")]
    report = build_report(invent_results(tmp_path, configs, problems=2))
    assert set(records(report, "table2").query("source == 'ours'")["note"]) == {"no run"}
    assert set(verdicts(report)) == {"not run"}


def test_every_output_of_a_one_gpu_table_says_that_it_is_not_the_papers(tmp_path):
    report = build_report(invent_results(tmp_path, paper_configs("table2", "scale=one_gpu"), problems=2))
    (section,) = report.sections
    charts = figures_of(report)
    assert {chart.note.startswith(SMALL_SCALE) for chart in charts} == {True}
    assert {SMALL_SCALE in form(table) for table in section.tables for form in (FORMATS["md"], FORMATS["csv"])} == {
        True
    }
    assert SMALL_SCALE in summary_table(tmp_path)
    assert SMALL_SCALE in html.unescape(render_page(report, []))
    layout = pytest.importorskip("samrpo.analysis.tracking.wandb_report")
    assert SMALL_SCALE in [getattr(block, "text", None) for block in layout.blocks_of(report)]
