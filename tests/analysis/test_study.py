"""The report of the study's own configs, with made-up scores, against what results/study/README.md promises."""

import functools

import pytest
from invented import invent_folder, invent_results, sweep_configs, with_seeds
from matplotlib import colormaps
from matplotlib.colors import to_hex

from samrpo.analysis.figures import draw_curves, figures_of
from samrpo.analysis.figures.series import series_of
from samrpo.analysis.report import build_report
from samrpo.analysis.statistics import holm
from samrpo.experiments.commands.reproduce import compose_reproduction

pytestmark = pytest.mark.slow

GRID = [f"sa_mrpo gamma={gamma}" for gamma in (0.25, 0.5, 0.75, 1)]
TWINS = [(f"sa_mrpo gamma={gamma}", f"gdpo_matched gamma={gamma}") for gamma in (0.5, 1)]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    def chance(config, step, *_):
        return 0.85 if step and config.method.name == "sa_mrpo" else 0.15

    configs = compose_reproduction("study_embedded", ["cluster=local", "seed=0", "task=sums", "train.steps=4"])
    return build_report(invent_results(tmp_path_factory.mktemp("study"), with_seeds(configs), chance=chance))


@pytest.fixture(scope="module")
def drawn(report):
    """Return a function that draws one of the report's figures, once for all tests."""
    charts = {chart.name: chart for chart in figures_of(report)}
    return functools.cache(lambda name: charts[f"sweep-sums-embedded-{name}"].draw())


def legends(figure):
    return [[text.get_text() for text in frame.legends[0].texts] for frame in figure.subfigs]


def test_each_setting_meets_gdpo_and_each_control_its_twin_in_one_family(report):
    (section,) = report.sections
    labels = [setting.label for setting in section.sweep.settings]
    found = {(d.setting.label, d.baseline.label): d for d in section.differences if d.measure.name == "correctness"}
    assert list(found) == [(label, "gdpo") for label in labels if label != "gdpo"] + TWINS
    assert [found[pair].estimate.mean for pair in TWINS] == pytest.approx([0.7, 0.7], abs=0.1)
    assert (len(labels), len(section.differences)) == (17, 18 * 4)
    assert [d.adjusted_p for d in section.differences] == holm([d.estimate.p for d in section.differences])


def test_the_forest_has_the_controls_under_one_heading(drawn):
    rows = [label.get_text() for label in drawn("differences").axes[0].get_yticklabels()]
    assert rows[-3:] == ["sums_test, against its control", *(twin for twin, _ in TWINS)]
    assert len(rows) == 2 + 18


def test_the_gamma_grid_has_a_figure_and_the_rest_are_in_small_panels_with_gdpo(drawn):
    assert legends(drawn("rewards")) == [["gdpo", *GRID]]
    figure = drawn("rewards-others")
    controls, *others = legends(figure)
    assert set(controls) == {"gdpo", *TWINS[0], *TWINS[1]}
    assert all(panel[0] == "gdpo" and len(panel) <= 5 for panel in others)
    shown = [label for panel in others for label in panel[1:]]
    assert len(shown) == len(set(shown)) == 10
    assert {axes.get_title() for axes in figure.axes} == {"correctness", "length", "format"}


def test_other_figures_leave_out_the_settings_that_they_do_not_concern(drawn):
    def methods(name):
        return {label.split()[0] for panel in legends(drawn(name)) for label in panel}

    assert methods("conflicts") == {"gdpo", "gd2po_hard", "gd2po_snr", "sa_gd2po"}
    reweighting = {"sa_mrpo", "gdpo_matched", "drw", "pcgrad", "sa_gd2po", "sa_guarded", "saw"}
    assert methods("weights-others") == {"gdpo", *reweighting}


@pytest.mark.parametrize(("name", "shared"), [("rewards-others", True), ("weights-others", False)])
def test_rows_share_their_scale_for_rewards_but_not_for_weights(drawn, name, shared):
    first, second = (frame.axes[0] for frame in drawn(name).subfigs[:2])
    assert first.get_shared_y_axes().joined(first, second) == shared


def test_only_the_grid_has_the_ramp_and_no_two_settings_share_a_colour(report, tmp_path):
    ramp = {to_hex(colour) for colour in colormaps["viridis"].colors}
    series = series_of(report.sections[0].sweep.settings)
    assert [one.label for one in series if one.style["color"] in ramp] == GRID
    assert len({one.style["color"] for one in series}) == 17
    results = invent_results(tmp_path, sweep_configs("method.smoothing=0,0.5", "train.steps=1"), problems=2)
    series = series_of(build_report(results).sections[0].sweep.settings)
    assert [one.style["color"] in ramp for one in series] == [True, False]


def test_a_sweep_of_many_settings_ends_with_figures_for_each_task(tmp_path):
    for config in sweep_configs("method=gdpo,grpo,dapo,saw", "task=sums,long_sums", "train.steps=2", "data.eval=[]"):
        invent_folder(tmp_path, config)
    assert [path.name for path in draw_curves(tmp_path, tmp_path)] == [
        f"sweep-{task}-embedded-{name}.png" for task in ("long_sums", "sums") for name in ("rewards", "weights")
    ]
