"""What each figure holds, and its files. test_browser.py checks what Vega draws from that."""

import dataclasses
import io
import json
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from invented import invent_folder, invent_results, paper_configs, sweep_configs, with_parts, with_seeds
from PIL import Image, ImageColor

from samrpo.analysis.comparisons import MEAN
from samrpo.analysis.export import write_export
from samrpo.analysis.figures import figures_of, render
from samrpo.analysis.figures.curves import training_curves
from samrpo.analysis.figures.forest import forest_plot
from samrpo.analysis.figures.heat_map import HeatMap
from samrpo.analysis.figures.plot import label_lines
from samrpo.analysis.figures.series import series_of, styles_of
from samrpo.analysis.figures.worked_example import example_advantages
from samrpo.analysis.report import build_report
from samrpo.analysis.results import Results, load_results
from samrpo.analysis.run import SMALL_SCALE
from samrpo.analysis.sweeps import Setting, Sweep

pytestmark = pytest.mark.slow

SWEEP = "sweep-sums-embedded"


@pytest.fixture(scope="module")
def configs():
    return sweep_configs("method=gdpo,gd2po_snr", "train.steps=5", "eval.every=2")


@pytest.fixture(scope="module")
def report(configs, tmp_path_factory):
    def chance(config, step, benchmark, column):
        if column == "reward/format":
            return 2
        return 0.85 if config.method.name == "gd2po_snr" and column == "reward/correctness" else 0.15

    root = tmp_path_factory.mktemp("results")
    invent_folder(root, with_seeds(configs, [3])[0], status="failed")
    return build_report(invent_results(root, with_seeds(configs), chance=chance))


def charts(report):
    return {chart.name.removeprefix(f"{SWEEP}-"): chart for chart in figures_of(report)}


def edited(config, section, **changes):
    return config.model_copy(update={section: getattr(config, section).model_copy(update=changes)})


def many_series(report, count):
    runs = report.sections[0].sweep.settings[0].runs
    sweep = Sweep("", [Setting(f"setting {number}", runs) for number in range(count)])
    return series_of(sweep.settings, styles_of([sweep]))


def test_figure_1_is_the_papers():
    printed = {"grpo": [-1.41, 0, 0, 1.41], "gdpo": [-2.07, 0.20, 0.61, 1.25], "sa_mrpo": [-0.74, -0.23, -0.69, 1.65]}
    assert {name: raw.tolist() for name, raw in example_advantages().items()} == {
        name: pytest.approx(values, abs=0.02) for name, values in printed.items()
    }


def test_a_sweeps_figures_say_its_scale_and_what_they_lack(report):
    found = charts(report)
    assert list(found) == ["trade-off", "held-out", "seeds", "differences", "rewards", "weights", "conflicts"]
    for chart in found.values():
        assert chart.note.startswith(SMALL_SCALE)
        assert "Left out: 2 unfinished or missing" in chart.note
    assert "Mean of 3 seeds; bands are ± one standard deviation" in found["rewards"].note


def test_an_objective_that_never_moves_gets_a_sentence_and_no_panel(report):
    found = charts(report)
    for name in ("trade-off", "held-out", "seeds"):
        assert "Not drawn, as it hardly varies: format (1)." in found[name].note
    for name in ("trade-off", "held-out", "seeds", "differences"):
        assert {"correctness", "length", "format"} & {one["measure"] for one in found[name].plot.records} == {
            "correctness",
            "length",
        }


def test_a_curves_csv_has_the_complete_seeds_with_their_mean_and_deviation(report):
    table = pd.read_csv(io.StringIO(charts(report)["rewards"].as_csv()))
    rows = table.query("setting == 'gdpo' and measure == 'length'")
    gdpo = report.sections[0].sweep.settings[1]
    seeds = np.array([run.metrics["reward/length"] for run in gdpo.complete])
    assert (len(gdpo.runs), len(seeds), rows["step"].tolist()) == (4, 3, [1, 2, 3, 4, 5])
    assert pytest.approx(seeds) == rows.filter(like="seed").to_numpy().T
    assert pytest.approx(np.array([seeds.mean(0), seeds.std(0, ddof=1)])) == rows[["mean", "sd"]].to_numpy().T


def test_the_trade_off_has_the_tables_means_and_intervals(report):
    point = charts(report)["trade-off"].plot.values[-1]
    table = {r["measure"]: r for r in report.sections[0].tables[0].records if r["setting"] == "gdpo"}
    for axis, measure in (("x", "length"), ("y", "correctness")):
        shown = [point[f"{axis}{end}"] for end in ("", "Low", "High")]
        assert shown == [table[measure][key] for key in ("mean", "low", "high")]


def test_the_forest_has_each_difference_and_fills_only_clear_ones(report):
    plot = charts(report)["differences"].plot
    points = {plot.titles[point["panel"]]: point for point in plot.values}
    for found in report.sections[0].differences:
        if found.measure.name != "format":
            point = points[found.measure.name]
            assert [point["mean"], point["low"], point["high"]] == [
                found.estimate.mean,
                found.estimate.low,
                found.estimate.high,
            ]
            assert (point["mark"] == "a filled circle") == found.measure.name.startswith("correctness")


def test_a_forest_too_tall_for_a_page_keeps_the_mean(report):
    found = report.sections[0].differences[0]
    many = [dataclasses.replace(found, benchmark=name) for name in [*map(str, range(50)), MEAN]]
    forest = forest_plot(many, styles_of([report.sections[0].sweep]))
    assert [record["benchmark"] for record in forest.records] == [MEAN]
    assert "all 51 comparisons." in forest.note and forest.note.endswith("The table has the other benchmarks.")


def test_the_papers_figures_need_the_papers_runs(tmp_path):
    trained = [config for config in paper_configs("table4") if config.trains]
    found = charts(build_report(invent_results(tmp_path, trained[:2], problems=2)))
    plot = found["figure2"].plot
    assert (plot.titles, plot.params["labels"]) == (["correctness", "length"], ["gamma = 0", "gamma = 0.25"])
    assert found["figure2"].note.startswith("One seed.")
    (rewards,) = [chart for name, chart in found.items() if name.endswith("-rewards")]
    assert plot.params["colours"] == rewards.plot.params["colours"]
    assert render([found["figure1"]], ["pdf"])["figure1.pdf"].startswith(b"%PDF")


def test_runs_without_training_or_evaluation_get_the_figures_that_apply(configs, tmp_path):
    base = build_report(invent_results(tmp_path / "base", [edited(configs[0], "train", steps=0)]))
    assert list(charts(base)) == []
    unevaluated = build_report(invent_results(tmp_path / "train", [edited(c, "data", eval=[]) for c in configs]))
    assert "Not held out: training, last tenth." in charts(unevaluated)["trade-off"].note
    only_ends = build_report(invent_results(tmp_path / "ends", [edited(c, "eval", every=None) for c in configs]))
    assert "held-out" not in charts(only_ends)


def test_one_unbounded_objective_has_no_saturation_and_trades_against_length(configs, tmp_path):
    only = {"length": configs[0].task.objectives["length"].model_copy(update={"low": None, "high": None})}
    runs = invent_results(tmp_path, [edited(config, "task", objectives=only) for config in configs]).runs
    for run in runs:
        run.metrics["saturation/length"] = np.nan
    runs[0].scores["tokens"] += 5
    found = charts(build_report(Results(runs, [])))
    assert found["weights"].plot.titles == ["length: weight"]
    assert [record["measure"] for record in found["trade-off"].plot.records[:2]] == ["tokens", "length"]


def test_a_flat_lines_only_tick_gives_its_value(report):
    (one,) = many_series(report, 1)
    runs = [dataclasses.replace(run, metrics=run.metrics.assign(flat=0.767)) for run in one.runs]
    plot = training_curves([dataclasses.replace(one, runs=runs)], {"flat": "flat"}, None)
    code = "import sys, vl_convert; print(vl_convert.vegalite_to_svg(sys.stdin.read()))"
    svg = subprocess.check_output([sys.executable, "-c", code], input=json.dumps(plot.spec(400)), text=True)
    assert ">0.767<" in svg


def test_thirty_settings_have_thirty_colours(report):
    assert len({one.style.colour for one in many_series(report, 30)}) == 30


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("gdpo correctness.weight=0.5", ["gdpo", "correctness.weight=0.5"]),
        ("length.options.max_tokens=12345", ["length.options.max_tokens=", "12345"]),
        ("_a/b\nc\x00", [r"_a/b c\u0000"]),
        ("x" * 99 + "1", ["x" * 26, "x" * 10 + "…" + "x" * 15, "x" * 20 + "1"]),
    ],
)
def test_a_label_wraps_outside_its_numbers_and_keeps_its_end(text, lines):
    assert label_lines(text) == lines


def test_the_heat_map_of_an_export_pools_what_was_scored_and_keeps_keys_as_text(configs, tmp_path):
    keys = [r"$\nonsense{$", "']</text>&\x01", "简", "__proto__"]
    configs = with_parts([edited(config, "train", steps=10) for config in configs], keys)
    runs = invent_results(tmp_path, with_seeds(configs, [0, 1]), problems=4).runs
    fixed, moving = ([run for run in runs if run.method == method] for method in ("gdpo", "gd2po_snr"))
    for run in runs:
        run.metrics[[f"reward/checks/{key}" for key in keys]] = [0.8, 0.4, 0.2, 0.1]
    for run in fixed:
        run.metrics[[f"weight/checks/{key}" for key in keys]] = [0.1, 0.2, 0.3, run.seed]
    for run, rewards in zip(moving, ([0.9, 0.6, None, None], [None, 0.3, None, None]), strict=True):
        run.metrics.loc[1:4, f"reward/checks/{keys[0]}"] = np.array(rewards, float)
    write_export(runs, tmp_path / "export")

    found = charts(build_report(load_results(tmp_path / "export")))
    assert set(found["rewards"].plot.titles) == {"checks", "correctness", "format", "length"}
    assert ["their mix" in found[name].note for name in ("weights", "conflicts")] == [True, False]
    assert "chosen at step 0" in found["held-out"].note
    assert (found["parts"].plot.titles, found["parts-weights"].plot.titles) == (["gd2po_snr", "gdpo"], ["gd2po_snr"])
    assert found["parts"].plot.params["rowLabels"] == [["__proto__"], ["简"], [r"']</text>&\u0001"], [keys[0]]]
    cells = [one for one in found["parts"].plot.records if (one["setting"], one["part"]) == ("gd2po_snr", keys[0])]
    assert [(cell["first_step"], cell["mean"]) for cell in cells[:2]] == [(1, 0.6), (5, 0.8)]
    assert "over about 2 steps and 2 seed(s); blank if none did" in found["parts"].note
    assert list(render([found["parts"]], ["pdf"])) == [f"{SWEEP}-parts.pdf"]


def test_a_heat_map_of_many_parts_and_settings_is_bounded_and_says_what_it_left_out(report):
    run = report.sections[0].sweep.complete[0]
    config = run.config | {"task": run.config["task"] | {"objectives": {"checks": {"parts": "all"}}}}
    columns = [f"{kind}/checks/{key}" for kind in ("reward", "weight") for key in range(400)]
    metrics = pd.DataFrame(np.random.default_rng(0).random((5, 800)), run.metrics.index, columns)
    wide = dataclasses.replace(run, record=run.record | {"config": config}, metrics=metrics)
    plain, *others = many_series(report, 11)
    (heat_map,) = HeatMap.of_each_objective([plain, *(dataclasses.replace(one, runs=[wide]) for one in others)])
    for said in ("40 of the 400 are drawn", "1 setting(s) trained without these parts", "2 more setting(s)"):
        assert said in heat_map.plot("reward").note


def test_files_fit_a_page_keep_each_colour_and_repeat_byte_for_byte(report):
    series = many_series(report, 20)
    for run in series[0].runs:
        for number in range(30):
            run.metrics[f"other/{number}"] = run.metrics["reward/length"]
    tall = training_curves(series, {f"other/{number}": str(number) for number in range(30)}, "y")
    shown = [charts(report)["trade-off"], dataclasses.replace(charts(report)["rewards"], plot=tall)]
    files = render(shown)

    for chart in shown:
        pdf = files[f"{chart.name}.pdf"]
        width, height = map(float, re.search(rb"/MediaBox \[0 0 (\S+) (\S+)\]", pdf).groups())
        assert width <= 6.5 * 72 and height <= 9 * 72
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    pixels = Image.open(io.BytesIO(files[f"{SWEEP}-rewards.png"])).convert("RGB").getcolors(2**24)
    assert {ImageColor.getrgb(one.style.colour) for one in series} <= {colour for _, colour in pixels}
    assert render(shown[:1]).items() <= files.items()


def test_under_a_limit_on_virtual_memory_the_tables_are_written_and_the_cause_is_named(report, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (16 * 2**30, resource.RLIM_INFINITY))

    root = report.results.runs[0].folder.path.parent
    command = [Path(sys.executable).with_name("samrpo"), "report", "--results", root, "--out", tmp_path]
    done = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, "ulimit -v unlimited" in done.stderr) == (2, True)
    assert "gd2po_snr is higher than gdpo" in (tmp_path / "report.html").read_text()
    assert (tmp_path / f"tables/{SWEEP}.tex").exists()
