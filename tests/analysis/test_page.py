import html
import re

import numpy as np
import pandas as pd
import pytest
from invented import MARKUP, invent_folder, paper_configs, store_group, sweep_configs, with_parts, with_seeds

from samrpo.advantages import METHODS, compute_advantages
from samrpo.advantages.batch import Batch
from samrpo.advantages.diagnostics import diagnose
from samrpo.advantages.estimator import estimate
from samrpo.analysis.export import write_export
from samrpo.analysis.page import render_page, samples
from samrpo.analysis.page.advantages import METHODS_SHOWN, advantages_of, objectives_at
from samrpo.analysis.report import build_report
from samrpo.analysis.results import Results, load_results

pytestmark = pytest.mark.slow

PROVENANCE = {
    "commit": "c0ffee",
    "diff": "a change",
    "packages": {"torch": "2.13.0"},
    "hardware": {"gpus": ["H100"]},
    "job_ids": ["812_3"],
    "model": {"path": "embedded", "revision": "abc123"},
    "data": {"train": {"sums": "e41937"}},
}


@pytest.fixture(scope="module")
def config():
    return sweep_configs("method=gdpo", "gamma=1", "train.steps=5")[0]


@pytest.fixture
def folder(config, tmp_path):
    """A run whose stored group is the paper's Figure 1, with the saturation of that figure."""
    folder = invent_folder(tmp_path, config, problems=2)
    folder.update(provenance=PROVENANCE, warnings=[MARKUP], resumes=[PROVENANCE | {"job_ids": ["900_3"]}])
    metrics = pd.DataFrame(folder.metrics.read()).assign(
        **{"saturation/format": 0.985, "saturation/correctness": 0.015}
    )
    folder.metrics.path.write_text(metrics.to_json(orient="records", lines=True))
    store_group(folder, 1)
    return folder


def page_of(root):
    """Return the page without figures, and without its own script."""
    page, _, _ = render_page(build_report(load_results(root)), []).rpartition("<script>")
    return page


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@pytest.mark.parametrize("convention", ["paper", "verl", "trl"])
def test_a_stored_group_gets_the_advantages_that_it_had_in_its_whole_batch(folder, convention):
    (run,) = load_results(folder.path).runs
    run.config["method"].update(convention=convention, tau=0.4)
    run.config["gamma"] = 0.7
    run.config["task"]["objectives"]["length"].update(weight=2.0, low=-3.0, high=3.0)
    objectives, rng = objectives_at(run, 2), np.random.default_rng(0)
    rewards, groups = rng.random((48, 3)) ** [0.2, 1, 5], np.arange(48) // 6
    rewards[rng.random(rewards.shape) < 0.1] = np.nan
    whole = {
        method: compute_advantages(rewards, groups, objectives, method, convention, [3] * 48, gamma=0.7, tau=0.4)
        for method in METHODS_SHOWN
    }
    run.metrics.loc[2, [f"saturation/{o.name}" for o in objectives]] = whole["gdpo"].saturation
    table = pd.DataFrame(rewards, columns=[f"reward/{o.name}" for o in objectives]).assign(tokens=3, group=groups)
    for _, group in table.groupby(groups):
        advantages = advantages_of(run, 2, group)
        for method, result in whole.items():
            assert advantages[method].raw_N == pytest.approx(result.raw[group.index], abs=1e-12)
            assert advantages[method].keep_N.tolist() == result.keep[group.index].tolist()


@pytest.mark.parametrize(
    "overrides",
    [
        "+method.gammas.length=2 method.gamma_schedule=[0,3,1]",
        "method.smoothing=0.7 +task.objectives.length.schedule=[2,0.5]",
        "method.online_bounds=true +task.objectives.length.low=null +task.objectives.length.high=null",
    ],
)
def test_sa_mrpos_column_is_what_a_run_with_those_options_used(tmp_path, overrides):
    (config,) = sweep_configs("gamma=0.7", "train.steps=5", *overrides.split())
    (run,) = load_results(invent_folder(tmp_path, config, problems=2).path).runs
    rng, groups, state = np.random.default_rng(0), np.arange(24) // 6, {}
    names = [objective.name for objective in config.objectives]
    for step in range(1, 6):
        # An unbounded length rises, and its estimated bounds follow.
        rewards = rng.random((24, 3)) + np.array([0, 0, step * config.method.online_bounds])
        batch = Batch.checked(rewards, groups, config.objectives_at(step, {}), "paper", None)
        used = estimate(batch, config.method.chosen, config.method_options_at(step), state)
        state = used.state
        run.metrics.loc[step, [f"saturation/{name}" for name in names]] = used.saturation
        group = pd.DataFrame(rewards[:6], columns=[f"reward/{name}" for name in names]).assign(tokens=3, group=0)
        assert advantages_of(run, step, group)["sa_mrpo"].raw_N == pytest.approx(used.raw[:6], abs=1e-12)
    assert used.saturation.max() < 1


def test_parts_and_gaps_get_the_advantages_of_their_batch_and_only_those_that_apply_are_shown(config, tmp_path):
    keys = sorted([MARKUP, "a/b c", *(f"type:{n}" for n in range(10))])
    (config,) = with_parts([config], keys)
    folder = invent_folder(tmp_path, config, problems=2)
    (run,) = load_results(folder.path).runs
    objectives = config.objectives_at(1, {"checks": keys})
    columns = [f"reward/{name}" for objective in objectives for name in objective.columns]
    parts = [f"reward/checks/{key}" for key in keys]
    rng, groups, state = np.random.default_rng(0), np.arange(24) // 6, {}
    for step in (1, 2):
        scores = pd.DataFrame(rng.random((24, len(columns))) + rng.random((24, 1)), columns=columns) / 2
        scores.loc[groups > 0, parts[3:]] = scores.loc[groups == 3, ["reward/length", parts[0]]] = np.nan
        batch = Batch.checked(scores.to_numpy(), groups, objectives, "paper", None)
        whole = {method: estimate(batch, METHODS[method], {"gamma": 1}, state) for method in METHODS_SHOWN}
        state = whole["gdpo"].state
        logged = diagnose(batch, whole["gdpo"])
        run.metrics.loc[step] = pd.Series(logged)

    table = scores.assign(step=2, group=groups, prompt="", reference="", response="", tokens=3, advantage=0, kept=True)
    table["reward/checks"] = scores[parts].mean(axis=1)
    assert logged["saturation/length"] != pytest.approx(logged["reward/length"])
    for method, own in advantages_of(run, 2, table).items():
        assert own.raw_N == pytest.approx(whole[method].raw, abs=1e-12)
        assert own.keep_N.tolist() == whole[method].keep.tolist()

    def page_with(group):
        folder.samples_file(2).parent.mkdir(exist_ok=True)
        table[groups == group].to_parquet(folder.samples_file(2))
        _, _, section = render_page(build_report(Results([run], [])), []).partition('<section id="groups">')
        section, _, _ = section.partition("</main>")
        assert not re.search("<script|<b>", section)
        return words(section)

    page, first = page_with(1), table.iloc[6]
    weights = [1 - logged[f"saturation/checks/{key}"] for key in keys]
    assert f"Parts of checks 1 {MARKUP} 2 a/b c 3 type:0 Scrolls sideways. Rewards" in page
    assert " ".join(f"{first[column]:.3g}" for column in ["reward/checks", *parts[:3]]) in page
    assert "checks 1 {:.2f} 2 {:.2f} 3 {:.2f}.".format(*weights) in page
    assert "these columns are estimates" in page
    assert "8 type:5 and 4 more" in page_with(0)


def test_the_page_gives_each_objectives_gamma_at_that_step(tmp_path):
    (config,) = sweep_configs("+method.gammas.length=2", "method.gamma_schedule=[0.5,1]", "train.steps=5")
    store_group(invent_folder(tmp_path, config, problems=2), 1)
    assert "weights at gammas 0.25, 1, 0.25: correctness" in words(page_of(tmp_path))


def test_only_a_run_with_dapos_penalty_is_said_to_have_used_it(folder, tmp_path):
    dapo = invent_folder(tmp_path, *sweep_configs("method=dapo", "train.steps=5"), problems=2)
    store_group(dapo, 1)
    pages = [page_of(run.path) for run in (dapo, folder)]
    assert ["penalty for overlong" in page for page in pages] == [True, False]
    assert "GD²PO SNR dapo" in words(pages[0])


def test_a_run_from_before_the_newer_options_gets_the_same_advantages(folder):
    page, config = page_of(folder.path), folder.record()["config"]
    config["method"] = {key: config["method"][key] for key in ("name", "convention", "tau", "drop", "reweight")}
    for entry in config["task"]["objectives"].values():
        del entry["schedule"]
    folder.update(config=config)
    assert page_of(folder.path) == page


def test_a_group_shows_each_methods_advantage_and_marks_reversals(folder):
    page = page_of(folder.path)
    assert "3 0.01 - 0.99 +0.00 +0.20 ↕ -0.23 dropped dropped +7.00" in words(page)
    assert page.count("<mark title") == 2
    assert "SA-MRPO's weights at gamma 1: correctness 0.98" in words(page)


def test_without_bounds_sa_mrpo_is_left_out(folder):
    config = folder.record()["config"]
    config["task"]["objectives"]["format"]["high"] = None
    folder.update(config=config)
    page = page_of(folder.path)
    assert "+0.20 - dropped dropped +7.00" in words(page)
    assert "SA-MRPO does not apply" in page


def test_of_many_objectives_a_group_shows_those_that_apply(folder, monkeypatch):
    monkeypatch.setattr(samples, "MOST_OBJECTIVES", 2)
    assert "Tokens correctness format GRPO" in words(page_of(folder.path))


def test_only_a_rubric_may_fall_under_its_bound(folder):
    (run,) = load_results(folder.path).runs
    run.metrics["saturation/format"] = -0.1
    group = pd.read_parquet(folder.samples_file(1))
    assert "sa_mrpo" not in advantages_of(run, 1, group)
    run.config["task"]["objectives"]["format"]["reward"] = "rubric"
    assert advantages_of(run, 1, group)["sa_mrpo"].weights["format"] == 1


def test_what_is_damaged_or_unfinished_is_named_before_any_result(folder, config, tmp_path):
    folder.samples_file(2).write_text("torn")
    pd.DataFrame({"step": [3]}).to_parquet(folder.samples_file(3))
    failed, broken = (invent_folder(tmp_path, c, status="failed", problems=2) for c in with_seeds([config], [1, 2]))
    failed.update(error="Out of memory")
    (broken.path / "run.json").write_text("{")
    top, rest = page_of(tmp_path).split('<section id="sweep-sums-embedded"')
    for named in ("step-000002.parquet is damaged", "step-000003.parquet is damaged", "run.json is damaged"):
        assert named in top
    assert "gdpo seed=1 (failed)" in top
    assert "Step 1" in rest
    assert "Out of memory" in rest


def test_provenance_is_shown_from_a_folder_and_from_an_export(folder, tmp_path):
    write_export(load_results(folder.path).runs, tmp_path / "export")
    exported = words(page_of(tmp_path / "export"))
    for fact in ("c0ffee, with uncommitted changes", "torch 2.13.0", "H100", "812_3", "abc123", "train.sums: e41937"):
        assert fact in exported
    assert "A compact export holds none" in exported
    assert "Resume 1 Jobs: 900_3" in words(page_of(folder.path))


def test_a_papers_table_appears_only_with_its_runs_and_published_rows_are_set_apart(folder, tmp_path):
    page = page_of(tmp_path)
    assert not re.search(">published<|not run", page)
    assert not re.search("table3|papers", page)
    invent_folder(tmp_path, paper_configs("table3")[-1], problems=2)
    page = page_of(tmp_path)
    assert set(re.findall(r"tables/(?!sweep)(\w+)\.tex", page)) == {"table3"}
    rows = re.findall(r"<tr([^>]*)>(.*?)</tr>", page, flags=re.DOTALL)
    assert {("published" in classes, ">published<" in cells) for classes, cells in rows} == {
        (True, True),
        (False, False),
    }


def test_the_page_stays_small_and_says_what_it_left_out(folder):
    for step in range(1, 6):
        store_group(folder, step, response="x" * 50_000 + "the answer", copies=10)
    page = page_of(folder.path)
    assert re.findall(r"<h4>Step (\d)", page) == ["1", "3", "5"]
    assert page.count("characters left out") == page.count("the answer<") == 3 * samples.MOST_RESPONSES
    assert "The first 16 of 40 responses" in page
    assert len(page) < 200_000


def test_text_stays_text_nothing_is_fetched_and_the_bytes_repeat(folder):
    page = page_of(folder.path)
    assert not re.search("<script|<b>", page)
    assert words(page).count(MARKUP) == 6
    links = set(re.findall(r'(?:href|src)="([^"]*)"', page)) - {"data:,"}
    sections = {f"#{name}" for name in re.findall(r'<section id="([^"]*)"', page)}
    assert {link for link in links if not link.startswith("tables/")} == sections
    assert page == page_of(folder.path)
