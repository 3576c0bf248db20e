"""The report of the committed results: its files under paper_figures/, and its page on a phone and a laptop."""

import csv
import re
from collections import defaultdict
from itertools import combinations

import chromium
import numpy as np
import pytest
from chromium import CUT_NUMBERS, LAPTOP, PHONE, figure_of, opened
from PIL import Image
from support import ROOT

from samrpo.analysis import write
from samrpo.analysis.figures import render
from samrpo.experiments.cli import main

pytestmark = pytest.mark.slow

KEPT = ROOT / "paper_figures"
CONFLICT = "sweep-conflict_sums-embedded"


@pytest.fixture(scope="module")
def shown():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("results/**/*.md")]
    return {name for page in pages for name in re.findall(r"paper_figures/figures/(\S+)\.png", page.read_text())}


@pytest.fixture(scope="module")
def charts():
    return {}


@pytest.fixture(scope="module")
def out(tmp_path_factory, shown, charts):
    def render_shown(all_charts):
        charts.update({chart.name: chart for chart in all_charts})
        return render([chart for chart in all_charts if chart.name in shown], ["png"])

    out = tmp_path_factory.mktemp("report")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(write, "render", render_shown)
        assert main(["report", "--results", str(ROOT / "results"), "--out", str(out)]) == 0
    return out


@pytest.fixture(scope="module")
def browser():
    with chromium.started() as browser:
        yield browser


def test_paper_figures_holds_what_the_committed_results_give(out, shown):
    """If not: samrpo report --results results --out paper_figures. Only the figures that a page shows are kept."""
    tables = {path.name for path in out.glob("tables/*")}
    assert {path.name for path in KEPT.glob("tables/*")} == tables
    assert [
        name for name in tables if (out / "tables" / name).read_bytes() != (KEPT / "tables" / name).read_bytes()
    ] == []

    assert shown
    for name in shown:
        # A machine's own release of the font moves the edges of letters, so neighbouring pixels are averaged.
        made, kept = (np.array(Image.open(root / f"figures/{name}.png").reduce(4), int) for root in (out, KEPT))
        assert made.shape == kept.shape and np.abs(made - kept).max() < 32, name


def test_a_comparison_has_one_verdict_in_the_answer_the_table_and_the_figure(out):
    findings = defaultdict(list)
    for file in [*out.glob("*/*-differences.csv"), *out.glob("tables/*-answer.csv")]:
        sweep, _, _ = file.stem.rpartition("-")
        for row in csv.DictReader(file.read_text().splitlines()):
            outcome = f"{row['measure']} ({row['benchmark']})" if "benchmark" in row else row["measure"]
            findings[sweep, outcome, row["setting"], row["baseline"]].append(row["finding"])
    assert findings["sweep-sums-embedded", "correctness (sums_test)", "sa_guarded gamma=0.5", "gdpo"] == ["lower"] * 3
    assert {len(set(own)) for own in findings.values()} == {1}


def test_a_setting_has_one_colour_in_every_figure_and_shares_it_with_none_beside_it(out, charts):
    colours = defaultdict(set)
    for params in (chart.plot.params for chart in charts.values() if "colours" in chart.plot.params):
        assert len(set(params["colours"])) == len(params["labels"])
        for label, colour in zip(params["labels"], params["colours"], strict=True):
            colours[label].add(colour)
    assert len(colours) > 20
    assert {len(own) for own in colours.values()} == {1}


def test_the_page_is_under_3_mb_and_the_conflicts_trade_off_is_one_panel(out, charts):
    assert (out / "report.html").stat().st_size < 3_000_000
    (trade_off,) = [chart.plot for name, chart in charts.items() if name.startswith(f"{CONFLICT}-trade-off")]
    assert (len(trade_off.titles), len(trade_off.values)) == (1, 15)


@pytest.mark.parametrize("screen", [PHONE, LAPTOP], ids=["phone", "laptop"])
def test_the_page_can_be_read_on_this_screen(browser, out, screen):
    with opened(browser, out / "report.html", screen) as page:
        # Only the trade-offs are drawn, for speed.
        page.evaluate(
            "document.querySelectorAll('figure:not([id$=trade-off])').forEach((figure) => (figure.hidden = true))"
        )
        for figure in page.locator("figure:visible").all():
            drawing = figure_of(page, figure.get_attribute("id")).locator("svg.marks").bounding_box()
            heading = figure.locator("xpath=ancestor::section/h2").bounding_box()
            assert drawing["y"] + drawing["height"] - heading["y"] <= 2 * screen["height"]
            assert drawing["x"] + drawing["width"] <= screen["width"]

        boxes = [
            label.bounding_box() for label in figure_of(page, f"{CONFLICT}-trade-off").locator(".role-mark text").all()
        ]
        spans = sorted((box["y"], box["y"] + box["height"]) for box in boxes)
        assert len(spans) == 15
        assert [pair for pair in combinations(spans, 2) if pair[0][1] > pair[1][0] + 1] == []

        page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
        assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]
        assert page.evaluate(CUT_NUMBERS) == []

        scroll = page.locator(
            f"#{CONFLICT}-differences-table .scroll" if screen is LAPTOP else f"#{CONFLICT} .scroll"
        ).first
        scroll.evaluate("scroll => { scroll.scrollIntoView(); scroll.scrollTo(1e6, 1e6); }")
        assert scroll.evaluate("scroll => scroll.scrollTop") > 0
        frame = scroll.bounding_box()
        assert scroll.locator("thead").bounding_box()["y"] == pytest.approx(frame["y"], abs=3)
        assert scroll.locator("tbody th").last.bounding_box()["x"] == pytest.approx(frame["x"], abs=1)
