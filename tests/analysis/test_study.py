"""The report of the study's own configs, with made-up scores, against what results/study/README.md promises."""

import pytest
from invented import invent_folder, invent_results, sweep_configs, with_seeds

from samrpo.analysis.figures import draw_curves, figures_of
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
def plots(report):
    return {chart.name.removeprefix("sweep-sums-embedded-"): chart.plot for chart in figures_of(report)}


def test_each_setting_meets_gdpo_and_each_control_its_twin(report):
    (section,) = report.sections
    labels = [setting.label for setting in section.sweep.settings]
    found = {(d.setting.label, d.baseline.label): d for d in section.differences if d.measure.name == "correctness"}
    assert list(found) == [(label, "gdpo") for label in labels if label != "gdpo"] + TWINS
    assert [found[pair].estimate.mean for pair in TWINS] == pytest.approx([0.7, 0.7], abs=0.1)
    assert (len(labels), len(section.differences)) == (17, 18 * 4)


def test_the_answers_comparisons_are_corrected_among_themselves_and_the_others_for_all(report):
    differences = report.sections[0].differences
    primary = [d for d in differences if d.is_primary]
    assert [(d.measure.name, d.baseline.label) for d in primary] == [("correctness", "gdpo")] * 16
    assert [d.adjusted_p for d in primary] == holm([d.estimate.p for d in primary])
    over_all = zip(differences, holm([d.estimate.p for d in differences]), strict=True)
    assert {d.adjusted_p == p for d, p in over_all if not d.is_primary} == {True}


def test_the_forest_has_the_controls_under_one_heading(plots):
    rows = [" ".join(lines) for lines in plots["differences"].params["rowLabels"]]
    assert rows[-3:] == ["sums_test, against its control:", *(twin for twin, _ in TWINS)]
    assert len(rows) == 2 + 18


def test_all_settings_share_a_figure_without_bands_and_the_gamma_grid_also_has_its_own(plots):
    every, grid = plots["rewards"].params, plots["rewards-gamma"].params
    assert (len(every["labels"]), every["bands"]) == (17, False)
    assert (grid["labels"], grid["bands"]) == (["gdpo", *GRID], True)


def test_the_figure_of_conflicts_leaves_out_the_settings_that_it_does_not_concern(plots):
    methods = {label.split()[0] for label in plots["conflicts"].params["labels"]}
    assert methods == {"gdpo", "gd2po_hard", "gd2po_snr", "sa_gd2po"}


def test_a_sweep_of_many_settings_ends_with_figures_for_each_task(tmp_path):
    for config in sweep_configs("method=gdpo,grpo,dapo,saw", "task=sums,long_sums", "train.steps=2", "data.eval=[]"):
        invent_folder(tmp_path, config)
    assert [path.name for path in draw_curves(tmp_path, tmp_path)] == [
        f"sweep-{task}-embedded-{name}.png" for task in ("long_sums", "sums") for name in ("rewards", "weights")
    ]
