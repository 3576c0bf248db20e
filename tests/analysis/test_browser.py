"""The page, driven in Chromium."""

import re
import shlex

import chromium
import numpy as np
import pandas as pd
import pytest
from chromium import CUT_NUMBERS, PHONE, figure_of, marks_in, opened
from invented import MARKUP, invent_folder, invent_results, store_group, sweep_configs, with_parts, with_seeds
from playwright.sync_api import expect

from samrpo.analysis import watch, write
from samrpo.analysis.results import load_results
from samrpo.experiments.cli import main
from samrpo.experiments.settings.compose import compose_sweep

pytestmark = pytest.mark.slow

STEPS = 36
WINDOW = 3
IN_A_SCRIPT = "</script><img src=x onerror=alert(1)>'+x+'"


@pytest.fixture(scope="module")
def browser():
    with chromium.started() as browser:
        yield browser


@pytest.fixture(scope="module", autouse=True)
def without_pdfs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(write, "render", lambda _: {})
        yield


@pytest.fixture(scope="module")
def configs():
    return sweep_configs("method=gdpo,saw", f"train.steps={STEPS}", "eval.every=12")


@pytest.fixture(scope="module")
def root(configs, tmp_path_factory):
    """SAW's training rewards are lower, and its last seed's are 0. It lacks one evaluation, and a few steps' format."""
    root = tmp_path_factory.mktemp("results")
    for config in with_seeds(configs):
        folder = invent_folder(root, config)
        store_group(folder, 1)
        if config.method.name == "saw":
            metrics = pd.DataFrame(folder.metrics.read())
            metrics[["reward/correctness", "reward/length"]] *= 0.4 * (config.seed < 2)
            metrics.loc[10:19, "reward/format"] = None
            folder.metrics.path.write_text(metrics.to_json(orient="records", lines=True))
            for step in (12, 24):
                folder.eval_file(step, 0).unlink()
    assert main(["report", "--results", str(root)]) == 0
    return root


@pytest.fixture
def page(browser, root):
    with opened(browser, root / "report/report.html", permissions=["clipboard-read", "clipboard-write"]) as page:
        yield page


def by_seed(root, method, metric="reward/correctness"):
    return pd.DataFrame({run.seed: run.metrics[metric] for run in load_results(root).runs if run.method == method})


def smoothed(curves):
    return curves.rolling(WINDOW, center=True, min_periods=1).mean()


def curve(figure, setting, kind="line", panel="correctness", seed=None):
    number = figure.evaluate("figure => charts.find((chart) => chart.figure === figure).params.names").index(panel)
    wanted = (number, setting, seed)
    (found,) = [
        own for own in marks_in(figure, kind) if (own[0]["panel"], own[0]["setting"], own[0].get("seed")) == wanted
    ]
    return pd.DataFrame(found).set_index("step")


def values_shown(page):
    return [float(value) for value in re.search(r"correctness: (\S+) smoothed, (\S+) raw", readout(page)).groups()]


def readout(page):
    return page.inner_text("#readout")


def lines_become(figure, count):
    expect(figure.locator(".role-mark.mark-line > path")).to_have_count(count, timeout=120_000)


def test_a_curve_is_the_smoothed_mean_in_a_band_and_no_line_crosses_what_was_not_measured(page, root):
    rewards = figure_of(page, "-rewards")
    saw = smoothed(by_seed(root, "saw"))
    assert curve(rewards, 1)["value"].tolist() == pytest.approx(saw.mean(axis=1).tolist(), abs=1e-4)
    band = curve(rewards, 1, "area")
    low = saw.mean(axis=1) - saw.std(axis=1)
    assert band["high"].tolist() == pytest.approx((saw.mean(axis=1) + saw.std(axis=1)).tolist(), abs=1e-4)
    assert band["low"].tolist() == pytest.approx(low.clip(0).tolist(), abs=1e-4)

    pieces = rewards.locator(".role-mark.mark-line > path").evaluate_all(
        "all => all.map((one) => one.getAttribute('d'))"
    )
    assert sorted(path.count("M") for path in pieces) == [1, 1, 1, 1, 1, 2]
    assert curve(rewards, 1, panel="format").query("value.isna()").index.tolist() == list(range(11, 21))
    held_out = figure_of(page, "-held-out")
    assert {line[0]["setting"] for line in marks_in(held_out, "line")} == {0}
    assert {dot["step"] for (dot,) in marks_in(held_out, "symbol") if dot["setting"] == 1} == {0, STEPS}


def test_pointing_at_a_line_or_a_label_picks_it_out_and_gives_its_values(page, root):
    figure = figure_of(page, "-rewards")
    point = curve(figure, 1).loc[20]
    page.mouse.move(point["left"] + 1, point["top"])
    saw = by_seed(root, "saw").mean(axis=1)
    assert readout(page).startswith("saw\nstep 20, mean of 3 seed(s)")
    assert values_shown(page) == pytest.approx([smoothed(saw)[20], saw[20]], abs=6e-4)
    assert {(line[0]["setting"], line[0]["dim"]) for line in marks_in(figure, "line")} == {(0, True), (1, False)}

    figure.get_by_text("gdpo", exact=True).hover()
    gdpo = by_seed(root, "gdpo").mean(axis=1)
    assert readout(page).startswith("gdpo\nstep 20")
    assert values_shown(page) == pytest.approx([smoothed(gdpo)[20], gdpo[20]], abs=6e-4)
    figure.get_by_label("gdpo", exact=True).press("ArrowLeft")
    assert readout(page).startswith("gdpo\nstep 19")

    page.mouse.move(0, 0)
    assert page.is_hidden("#readout") and not figure.locator(".dim").count()


def test_settings_and_seeds_can_be_hidden(page, root):
    figure = figure_of(page, "-rewards")
    figure.get_by_label("gdpo", exact=True).uncheck()
    lines_become(figure, 3)
    figure.get_by_label("A line for each seed").check()
    lines_become(figure, 3 * 4)
    seeds = by_seed(root, "saw")
    assert curve(figure, 1, seed=1)["value"].tolist() == pytest.approx(smoothed(seeds[1]).tolist(), abs=1e-4)

    figure.get_by_text("Seeds in these curves").click()
    figure.get_by_label("2", exact=True).uncheck()
    lines_become(figure, 3 * 3)
    assert curve(figure, 1)["raw"].tolist() == pytest.approx(seeds[[0, 1]].mean(axis=1).tolist(), abs=1e-4)
    assert figure.locator("mark").inner_text() == "1 seed(s) hidden, and not in these means"
    assert {line[0]["setting"] for line in marks_in(figure_of(page, "-weights"), "line")} == {1}


def test_a_runs_command_is_copied_and_gives_its_settings(page, configs):
    setting = page.locator("details.setting").last
    setting.locator("summary").click()
    assert f"train.steps: {STEPS}" in setting.locator("pre.settings").inner_text()
    setting.get_by_role("button", name="Copy").last.click()
    program, command, *overrides = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert (program, command) == ("samrpo", "run")
    assert compose_sweep(overrides) == with_seeds(configs[1:], [2])


def test_no_edge_cuts_a_sampled_groups_numbers_on_a_phone(browser, root):
    with opened(browser, root / "report/report.html", PHONE) as page:
        page.evaluate("document.querySelectorAll('#groups details').forEach((fold) => (fold.open = true))")
        assert page.locator("table.group").first.bounding_box()["width"] > PHONE["width"]
        assert page.evaluate(CUT_NUMBERS) == []


def test_dark_mode_has_light_text_and_lines_and_tables_need_no_scripts(browser, root):
    def brightness(colour):
        return np.mean([int(channel) for channel in re.findall(r"\d+", colour)])

    with opened(browser, root / "report/report.html", PHONE, color_scheme="dark") as page:
        figure = figure_of(page, "-rewards")
        style = "(node, name) => getComputedStyle(node)[name]"
        assert brightness(page.locator("td").first.evaluate(style, "backgroundColor")) < 40
        assert brightness(figure.locator("svg text").first.evaluate(style, "fill")) > 200
        assert brightness(figure.locator(".role-mark.mark-line > path").first.evaluate(style, "stroke")) > 200

    with opened(browser, root / "report/report.html", java_script_enabled=False) as page:
        page.get_by_text("Differences", exact=True).click()
        assert "no clear difference" in page.locator("[id$=-differences-table] table").inner_text()
        assert page.locator("td").first.is_visible() and not page.locator("svg").count()


def test_text_stays_text_in_figures_and_readouts_and_no_other_script_runs(browser, tmp_path):
    configs = with_parts(sweep_configs("method=gdpo,saw", "train.steps=4"), [IN_A_SCRIPT, "b"], name="constructor")
    for config in configs:
        folder = invent_folder(tmp_path, config, problems=4)
        record = folder.record()
        record["config"]["method"]["name"] = f"{config.method.name}{IN_A_SCRIPT}"
        folder.update(config=record["config"], warnings=[MARKUP])
    assert main(["report", "--results", str(tmp_path)]) == 0
    file = tmp_path / "report/report.html"
    # A script of our own, which the policy must stop, shows that Chromium would log any other breach.
    file.write_text(file.read_text().replace("</main>", "<script>document.title = 'ran'</script></main>"))

    with opened(browser, file) as page:
        assert IN_A_SCRIPT.replace(" ", "") in figure_of(page, "-parts").text_content().replace(" ", "")
        assert "constructor" in figure_of(page, "-trade-off").locator(".role-axis-title").all_text_contents()
        figure = figure_of(page, "-rewards")
        figure.get_by_text(f"saw{IN_A_SCRIPT}").hover()
        assert readout(page).startswith(f"saw{IN_A_SCRIPT}\nstep 4")
        assert "\nconstructor: " in readout(page)
        assert (page.title(), page.locator("img, b").count()) == ("samrpo report", 0)
        assert "inline script" in page.faults.pop(0)


def test_a_watched_page_follows_an_unfinished_run_and_keeps_it_out_of_the_means(browser, configs, tmp_path):
    invent_results(tmp_path, with_seeds(configs[:1], [0, 1]))
    folder = invent_folder(tmp_path, *with_seeds(configs[:1], [2]), status="running")
    steps = folder.metrics.read()
    folder.metrics.truncate(13)
    for step in (24, STEPS):
        folder.eval_file(step, 0).unlink()
    for step in (1, 10, 14):  # The last is ahead of the metrics.
        store_group(folder, step, response=f"said at {step}")
    out = tmp_path / "report"
    watcher = watch.Watcher([tmp_path], out, {"baseline": "saw"})

    with folder.lock.try_acquire():
        watcher.update()
        with opened(browser, out / "report.html", stopped_clock=True) as page:
            shown = page.inner_text("main")
            assert re.search(rf"gdpo seed=2\s+running\s+13 of {STEPS}", shown)
            assert "step 10 (unfinished)" in shown and "said at 10" in shown and "Not applied yet: --baseline" in shown
            assert set(re.findall(r"n=(\d)", shown)) == {"2"}

            figure = figure_of(page, "-unfinished-rewards")
            assert curve(figure, 0)["raw"].tolist() == pytest.approx(
                by_seed(tmp_path, "gdpo")[[0, 1]].mean(axis=1).tolist(), abs=1e-4
            )
            point = curve(figure, 0, seed=2).loc[13]
            assert point["value"] == point["raw"]  # So few steps are not smoothed, however many are planned.
            page.mouse.move(point["left"], point["top"])
            assert readout(page).startswith("gdpo seed=2 (running, unfinished)\nstep 13")
            assert curve(figure_of(page, "-unfinished-held-out"), 0, seed=2).index.tolist() == [0, 12]

            figure.get_by_label("± one standard deviation").uncheck()
            folder.metrics.append(steps[13])
            watcher.update()
            page.clock.run_for(10_000)
            page.get_by_text(f"14 of {STEPS}").wait_for()
            assert "said at 14" in page.inner_text("main")
            assert not figure_of(page, "-unfinished-rewards").get_by_label("± one standard deviation").is_checked()
    assert "seed 2" not in (out / "figures/sweep-sums-embedded-rewards.csv").read_text()
