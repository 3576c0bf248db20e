"""`samrpo report` on a user's own sweeps, damaged folders and exports."""

import csv
import json
import re
import shutil
import subprocess

import pandas as pd
import psutil
import pytest
from invented import invent_folder, invent_results, sweep_configs, with_seeds
from needs import require
from support import ROOT

from samrpo.analysis.export import write_export
from samrpo.analysis.paths import without_folders
from samrpo.analysis.report import build_report
from samrpo.analysis.results import load_results
from samrpo.analysis.sweeps import sweeps_of
from samrpo.analysis.tables.formats import as_csv, as_latex, as_markdown
from samrpo.analysis.tables.table import Cell, Table
from samrpo.experiments.cli import main

pytestmark = pytest.mark.slow

AWKWARD = [
    "=1+1",
    " @SUM(A1)",
    "-2+3",
    r"\input{x} 50% $a_b^c$ & #1 ~{",
    "[a](b) | <b>*c*</b>\n`d` _e_",
    "[x] *é 数学 ξ",
]


def only_section(results):
    (section,) = build_report(results).sections
    return section


def findings(section, measure="correctness"):
    rows = [d for d in section.differences if d.measure.name == measure]
    return {(d.setting.label, d.baseline.label): d.finding for d in rows}


def test_a_sweep_is_grouped_by_what_varied_and_compared_with_its_baseline(tmp_path):
    def chance(config, step, *_):
        return 0.8 if step and config.gamma == 10 else 0.3

    configs = with_seeds(sweep_configs("gamma=10,0,2", "train.steps=4"), range(4))
    section = only_section(invent_results(tmp_path, configs, chance=chance, problems=100))
    assert [setting.label for setting in section.sweep.settings] == [f"sa_mrpo gamma={g}" for g in (0, 2, 10)]
    assert findings(section) == {
        ("sa_mrpo gamma=2", "sa_mrpo gamma=0"): "no clear difference",
        ("sa_mrpo gamma=10", "sa_mrpo gamma=0"): "higher",
    }
    scores, _, passes = (pd.DataFrame(table.records) for table in section.tables)
    correct, first_try = scores.query("measure == 'correctness'"), passes.query("measure == 'pass@1'")
    assert correct["mean"].tolist() == pytest.approx([0.3, 0.3, 0.3, 0.8], abs=0.04)
    assert first_try["mean"].tolist() == pytest.approx(list(100 * correct["mean"]))
    assert all("Small-scale check" in table.notes[0] for table in section.tables)


def test_methods_are_compared_under_the_same_conditions(tmp_path):
    section = only_section(invent_results(tmp_path, sweep_configs("method=saw,gdpo", "optim.lr=1,2", "train.steps=4")))
    assert findings(section) == dict.fromkeys(
        [("gdpo optim.lr=2", "gdpo optim.lr=1"), *((f"saw optim.lr={n}", f"gdpo optim.lr={n}") for n in (1, 2))],
        "seed variance unknown",
    )


@pytest.mark.parametrize(
    ("others", "baseline"),
    [
        (["method=gdpo method.filter=hard", "gamma=0", "method=gdpo"], "gdpo"),
        (["method=gdpo method.filter=hard", "gamma=0", "method=grpo"], "sa_mrpo gamma=0"),
        (["gamma=0 +method.gammas.length=1", "method=sa_guarded gamma=0", "method=grpo"], "grpo"),
        (["method=gdpo method.filter=hard", "method=gdpo_matched gamma=0"], "saw"),
    ],
)
def test_the_baseline_is_a_plain_method(tmp_path, others, baseline):
    configs = [sweep_configs("train.steps=4", *given.split())[0] for given in ("method=saw", *others)]
    section = only_section(invent_results(tmp_path, configs, problems=2))
    assert [against for _, against in findings(section)] == [baseline] * len(others)


def test_a_control_is_compared_once_and_only_with_its_own_twin(tmp_path):
    (control,) = sweep_configs("method=gdpo_matched", "method.smoothing=0.5", "train.steps=4")
    pair = ("sa_mrpo gamma=0.5 smoothing=0.5", "gdpo_matched gamma=0.5 smoothing=0.5")
    assert list(findings(only_section(invent_results(tmp_path, [control, control.twin], problems=2)))) == [pair]
    section = only_section(invent_results(tmp_path, sweep_configs("train.steps=4"), problems=2))
    assert list(findings(section)) == [(label, "sa_mrpo gamma=0.5") for label in pair[::-1]] + [pair]


def test_an_export_joins_other_runs_only_under_shared_conditions(tmp_path):
    def export(name, *overrides):
        write_export(invent_results(tmp_path / name, sweep_configs(*overrides), problems=2).runs, root / name)
        return {s.sweep.name: len(s.sweep.settings) for s in build_report(load_results(root)).sections}

    root = tmp_path / "exports"
    assert export("a", "gamma=0,1", "train.steps=4") == {"sweep-sums-embedded": 2}
    assert export("b", "method=saw", "train.steps=4") == {"sweep-sums-embedded": 3}
    assert export("c", "gamma=0,1", "train.steps=5") == {"sweep-sums-embedded-a-b": 3, "sweep-sums-embedded-c": 2}


def test_sweeps_are_told_apart_by_their_benchmarks_before_a_hash(tmp_path):
    def titles(*overrides):
        results = invent_results(tmp_path, sweep_configs(*overrides, "train.steps=4"), problems=2)
        return sorted(re.sub("#.*", "#", sweep.title) for sweep in sweeps_of(results.runs))

    assert titles("data.eval=[aime24]") == ["sums, embedded"]
    assert titles() == ["sums, embedded, aime24", "sums, embedded, sums_test"]
    assert titles("eval.limit=5") == ["sums, embedded #", "sums, embedded #", "sums, embedded, aime24"]


def test_an_export_keeps_the_curves_that_only_some_methods_have(tmp_path):
    overrides = "method=sa_guarded,dapo", "method.online_bounds=true", "log.gradients_every=1", "train.steps=4"
    write_export(invent_results(tmp_path / "runs", sweep_configs(*overrides), problems=2).runs, tmp_path / "export")
    kinds = {run.method: {name.split("/")[0] for name in run.metrics} for run in load_results(tmp_path / "export").runs}
    assert kinds["sa_guarded"] - kinds["dapo"] == {"floor", "boost"}
    assert kinds["dapo"] - kinds["sa_guarded"] == {"rounds"}
    assert kinds["sa_guarded"] & {"low", "high", "margin", "cosine", "grad_norm"} == {"low", "high", "margin", "cosine"}


def test_scores_of_different_rewards_or_problems_are_not_compared(tmp_path):
    budgets = sweep_configs("task.objectives.length.options.max_tokens=5,9", "train.steps=4")
    section = only_section(invent_results(tmp_path, budgets))
    assert (len(findings(section)), findings(section, "length")) == (1, {})
    report = build_report(invent_results(tmp_path, sweep_configs("eval.limit=5", "train.steps=4")))
    assert len({section.sweep.name for section in report.sections}) == 2


def test_runs_without_evaluation_are_compared_on_their_training_rewards(tmp_path):
    configs = with_seeds(sweep_configs("gamma=0,1", "data.eval=[]", "train.steps=20"))
    section = only_section(invent_results(tmp_path, configs))
    expected = sum(run.metrics["reward/correctness"][-2:].mean() for run in section.sweep.settings[0].runs) / 3
    assert section.tables[0].records[0]["mean"] == pytest.approx(expected)
    assert {difference.benchmark for difference in section.differences} == {"training, last tenth"}


def test_failed_unfinished_and_missing_runs_are_named(tmp_path):
    first, second, third = sweep_configs("gamma=0,1,2", "train.steps=4")
    invent_results(tmp_path, [*with_seeds([first], (0, 1)), second])
    invent_folder(tmp_path, third, status="failed")
    invent_folder(tmp_path, *with_seeds([third], [1]), status="running")
    table = only_section(load_results(tmp_path)).tables[0]
    assert table.notes[-1] == (
        "Not in these means: sa_mrpo gamma=1 seed=1 (no run); sa_mrpo gamma=2 seed=0 (failed); "
        "sa_mrpo gamma=2 seed=1 (interrupted)."
    )
    assert [row[2].detail.rpartition(" ")[2] or row[2].text for row in table.rows[1:]] == ["n=2", "n=1†", "no run"]


def rewrite_evaluations(folder, change):
    for file in folder.tables("eval"):
        change(pd.read_parquet(file)).to_parquet(file)


def test_a_users_reward_is_not_held_to_its_default_bounds(tmp_path):
    configs = sweep_configs("method=gdpo", "+task.objectives.mine.reward=mine.reward", "train.steps=4")
    folder = invent_folder(tmp_path, *configs, chance=lambda *_: 0.6)
    rewrite_evaluations(folder, lambda rows: rows.assign(**{"reward/mine": (rows["problem"] % 2) * 2 - 0.9}))
    mine = [record for record in only_section(load_results(tmp_path)).tables[0].records if record["measure"] == "mine"]
    assert mine[-1]["low"] < 0 < mine[-1]["mean"] == pytest.approx(0.1)


def test_missing_scores_are_noted_and_settings_with_none_in_common_are_not_compared(tmp_path):
    for config in with_seeds(sweep_configs("gamma=0,1", "train.steps=4"), (0, 1)):

        def half_scored(rows, parity=config.gamma):
            return rows.assign(
                **{"reward/correctness": rows["reward/correctness"].where(rows["problem"] % 2 == parity)}
            )

        rewrite_evaluations(invent_folder(tmp_path, config), half_scored)
    section = only_section(load_results(tmp_path))
    assert (findings(section), len(findings(section, "format"))) == ({}, 1)
    assert any(note.startswith("160 final sample(s) lack a score") for note in section.tables[0].notes)


def test_each_figure_says_how_many_problems_it_leaves_out(tmp_path):
    unscored = {(0, 0): [0, 1], (0, 1): [1, 2], (1, 0): [2, 3], (1, 1): []}
    for config in with_seeds(sweep_configs("gamma=0,1", "train.steps=4"), (0, 1)):

        def with_gaps(rows, gaps=unscored[config.gamma, config.seed]):
            return rows.assign(**{"reward/correctness": (rows["problem"] / 100).mask(rows["problem"].isin(gaps))})

        rewrite_evaluations(invent_folder(tmp_path, config), with_gaps)
    scores, differences, _ = only_section(load_results(tmp_path)).tables
    assert [row[2].detail.partition(" n=2")[2] for row in scores.rows] == [
        *[", 1 problem(s) left out, 10% unscored"] * 2,
        ", 5% unscored",
    ]
    assert scores.records[4]["mean"] == pytest.approx((189 / 18 + 187 / 18) / 2 / 100)
    assert [record["problems_left_out"] for record in differences.records] == [1, 0, 0, 0]
    assert [row[4].detail.partition("n=2")[2] for row in differences.rows] == [
        ", 1 problem(s) left out, up to 10% unscored",
        *[""] * 3,
    ]
    assert all(any(note.startswith("24 final sample(s)") for note in table.notes) for table in (scores, differences))


def test_a_users_benchmark_may_have_a_pools_name(tmp_path):
    for config in sweep_configs("gamma=0,1", "train.steps=4", "data.eval=[api_bank,other]"):
        folder = invent_folder(tmp_path, config, chance=lambda *_: 2)
        rewrite_evaluations(folder, lambda rows: rows.assign(benchmark=rows["benchmark"].str.split("/").str[-1]))
    section = only_section(load_results(tmp_path))
    means = {r["benchmark"]: r.get("mean") for r in section.tables[0].records if r["measure"] == "correctness"}
    assert means == {"api_bank": 1, "other": 1, "mean of benchmarks": 1}
    assert {difference.benchmark for difference in section.differences} == means.keys()


FORMAT_AS_METRIC = "+task.metrics.format.reward=math_format"


def test_an_objective_is_compared_with_the_same_reward_as_a_metric(tmp_path):
    def chance(config, step, benchmark, column):
        return -1 if column == "metric/format" else 2

    trained = sweep_configs("train.steps=4", "task.objectives.format.reward=math_format")
    watched = sweep_configs("train.steps=4", "~task.objectives.format", FORMAT_AS_METRIC)
    section = only_section(invent_results(tmp_path, [*trained, *watched], chance=chance))
    assert section.tables[0].header == [["Benchmark", "Setting", "correctness", "format", "length", "tokens"]]
    assert sorted(row[3].text for row in section.tables[0].rows[1:]) == ["0.000", "1.000"]
    assert [abs(d.estimate.mean) for d in section.differences if d.measure.name == "format"] == [1]


def test_a_run_that_uses_one_name_twice_has_two_measures(tmp_path):
    both = sweep_configs("train.steps=4", FORMAT_AS_METRIC, "+task.metrics.tokens.reward=math_format")
    watched = sweep_configs("train.steps=4", FORMAT_AS_METRIC, "~task.objectives.format")
    section = only_section(invent_results(tmp_path, [*both, *watched]))
    names = ["correctness", "format", "length", "format (metric)", "tokens (metric)", "tokens"]
    assert sorted(section.tables[0].header[0][2:]) == sorted(names)
    assert {d.measure.name for d in section.differences} == {"correctness", "length", "format (metric)", "tokens"}


def test_holms_count_leaves_out_comparisons_that_have_no_p(tmp_path):
    *repeated, once = sweep_configs("gamma=0,1,2", "train.steps=4")
    section = only_section(invent_results(tmp_path, [*with_seeds(repeated), once]))
    assert len(section.differences) == 8
    counts = "the answer's 1 among themselves, and the others for all 4 comparisons that have a p-value."
    assert any(counts in note for note in section.tables[1].notes)


def test_the_row_before_training_is_of_the_setting_with_the_most_complete_runs(tmp_path):
    once, repeated = sweep_configs("method=dvao,gdpo", "train.steps=4")
    table = only_section(invent_results(tmp_path, [once, *with_seeds([repeated])])).tables[0]
    assert (table.records[0]["setting"], table.records[0]["seeds"]) == ("before training", 3)
    assert "The row before training is step 0 of gdpo." in table.notes


def test_one_benchmark_under_two_names_is_one_benchmark(tmp_path):
    folders = [invent_folder(tmp_path, config) for config in with_seeds(sweep_configs("train.steps=4"), (0, 1))]
    rewrite_evaluations(folders[1], lambda rows: rows.assign(benchmark="the_copy"))
    records = only_section(load_results(tmp_path)).tables[0].records
    assert {(record["benchmark"], record["seeds"]) for record in records} == {("sums_test", 2)}


def test_an_evaluated_checkpoint_is_one_seed(tmp_path):
    (config,) = sweep_configs("model.path=run/final", "train.steps=0")
    assert only_section(invent_results(tmp_path, [config])).tables[0].rows[0][2].detail.endswith("n=1†")


def edit_record(change):
    def damage(folder):
        (folder.path / "run.json").write_text(json.dumps(change(folder.record())))

    return damage


DAMAGE = {
    "newer format": edit_record(lambda record: record | {"format": 99}),
    "empty config": edit_record(lambda record: record | {"config": {}}),
    "wrong type": edit_record(lambda record: record | {"identity": 7}),
    "cut record": lambda folder: (folder.path / "run.json").write_text('{"format": 1, '),
    "no record": lambda folder: (folder.path / "run.json").unlink(),
    "cut metrics": lambda folder: folder.metrics.truncate(2),
    "garbled metrics": lambda folder: folder.metrics.path.write_text("[1, 2]\n\0\n"),
    "cut evaluation": lambda folder: folder.eval_file(4, 0).write_bytes(b"PAR1"),
    "no evaluation": lambda folder: shutil.rmtree(folder.path / "eval"),
    "another table": lambda folder: pd.DataFrame({"a": [1]}).to_parquet(folder.eval_file(4, 0)),
}


def test_damaged_folders_are_named_and_skipped_and_the_exit_status_shows_it(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("samrpo.analysis.write.figures_of", lambda _: [])
    configs = with_seeds(sweep_configs("train.steps=4"), range(len(DAMAGE) + 1))
    good, *damaged = [invent_folder(tmp_path, config) for config in configs]
    for folder, damage in zip(damaged, DAMAGE.values(), strict=True):
        damage(folder)
    assert main(["report", "--results", str(tmp_path), "--out", str(tmp_path / "out")]) == 1
    printed, page = capsys.readouterr(), (tmp_path / "out/report.html").read_text()
    assert "1 of 1 run(s)" in printed.out
    assert [folder.path.name in printed.err for folder in (good, *damaged)] == [False] + [True] * len(DAMAGE)
    assert all(folder.path.name in page for folder in damaged)


def test_an_export_gives_the_same_tables_and_holds_no_text_or_paths(tmp_path):
    configs = [*with_seeds(sweep_configs("gamma=0,1", "train.steps=4")), *sweep_configs("train.steps=0")]
    failed = invent_folder(tmp_path, *sweep_configs("task=word_problems", "train.steps=4"), status="failed")
    failed.update(error="There is no data file /secret/folder/train.csv.")
    results = invent_results(tmp_path, configs, text="secret")
    for _ in range(2):
        write_export(results.runs, tmp_path / "export")
    exported = load_results(tmp_path / "export")
    assert list(map(as_csv, build_report(exported).tables)) == list(map(as_csv, build_report(results).tables))
    assert not any(text in (tmp_path / "export/export.json").read_text() for text in ("secret", '"/'))
    assert all(run.folder for run in load_results(tmp_path).runs)


def test_an_export_drops_the_paths_in_options_and_keeps_their_settings_apart(tmp_path):
    mine = "+task.objectives.mine.reward=mine.reward", "+task.objectives.mine.options.words=/secret/a/x,/secret/b/x"
    configs = sweep_configs("train.steps=4", *mine)
    write_export(invent_results(tmp_path / "sent", with_seeds(configs, (0, 1))).runs, tmp_path / "first")
    write_export(load_results(tmp_path / "first").runs, tmp_path / "export")
    assert "secret" not in (tmp_path / "export/export.json").read_text()
    assert [len(s.runs) for s in only_section(load_results(tmp_path / "export")).sweep.settings] == [2, 2]
    invent_results(tmp_path / "kept", with_seeds(configs, [2]))
    both = only_section(load_results([tmp_path / "export", tmp_path / "kept"]))
    assert [len(setting.runs) for setting in both.sweep.settings] == [3, 3]


@pytest.mark.parametrize(
    ("text", "short"),
    [
        ("/my home/a.txt", "a.txt"),
        ("--words=/home/me/a.txt,/home/me/b.txt", "--words=a.txt,b.txt"),
        ("file:///home/me/a.txt", "file://a.txt"),
        ("http://localhost:8000/v1/chat", "http://localhost:8000/v1/chat"),
        ("Qwen/Qwen3-1.7B", "Qwen/Qwen3-1.7B"),
    ],
)
def test_only_absolute_paths_lose_their_folders(text, short):
    assert without_folders({"key": [text]}) == {"key": [short]}


def test_a_repeat_replaces_the_reports_own_files_and_no_others(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("samrpo.analysis.write.figures_of", lambda _: [])
    first, second = (invent_folder(tmp_path, config) for config in sweep_configs("gamma=0,1", "train.steps=4"))
    stored = {path: path.read_bytes() for path in first.path.rglob("*.*")}
    assert main(["report", "--results", str(tmp_path)]) == 0
    differences = tmp_path / "report/tables/sweep-sums-embedded-differences.md"
    mine = differences.with_name("mine.md")
    shutil.copy(differences, mine)

    shutil.rmtree(second.path)
    assert main(["report", "--results", str(tmp_path), "--metric", "format"]) == 0
    assert "before training in format" in capsys.readouterr().out
    assert mine.exists()
    assert not differences.exists()
    assert {path: path.read_bytes() for path in first.path.rglob("*.*")} == stored


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--results nowhere", "no folder nowhere"),
        ("--results empty", "no runs to report"),
        ("--watch --export new", "--watch only keeps the page current"),
        ("--results . --out mine/notes.txt", "is a file"),
        ("--results . --export mine", "holds more than an export"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    for name in ("empty", "mine"):
        (tmp_path / name).mkdir()
    (tmp_path / "mine/notes.txt").write_text("mine")
    assert main(["report", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "mine/notes.txt").read_text() == "mine"


def test_a_users_report_has_every_file_that_it_links_to_and_none_about_the_papers(tmp_path):
    invent_results(tmp_path, sweep_configs("gamma=0,1", "train.steps=4"))
    assert main(["report", "--results", str(tmp_path)]) == 0
    out = tmp_path / "report"
    files = {path.relative_to(out).as_posix() for path in out.glob("*/*")}
    assert files == set(re.findall(r'href="((?:tables|figures)/[^"]*)"', (out / "report.html").read_text()))
    assert {name.partition("/")[2].startswith("sweep-sums-embedded") for name in files} == {True}
    assert {name.rpartition(".")[2] for name in files if "-rewards." in name} == {"pdf", "png", "tex", "csv"}

    require(shutil.which("pdflatex"), "pdflatex is not installed")
    body = "\\clearpage\n".join(path.read_text() for path in out.glob("figures/*.tex"))
    assert b"Overfull" not in compiled(body, out)


def test_watching_waits_for_runs_opens_no_port_and_leaves_a_still_page(tmp_path, monkeypatch, capsys):
    def ports():
        return {one.laddr for one in psutil.Process().net_connections() if one.status == psutil.CONN_LISTEN}

    def pauses():
        folder = invent_folder(tmp_path / "later", *sweep_configs("train.steps=4"), status="running")
        yield
        assert "data-reload" in page.read_text() and "interrupted" in page.read_text()
        written = page.stat().st_mtime_ns
        yield
        assert page.stat().st_mtime_ns == written
        folder.update(status="complete")
        yield
        assert ports() == before
        raise KeyboardInterrupt

    page, before, steps = tmp_path / "later/report/report.html", ports(), pauses()
    monkeypatch.setattr("samrpo.analysis.watch.figures_of", lambda _: [])
    monkeypatch.setattr("samrpo.analysis.watch.sleep", lambda _: next(steps))
    assert main(["report", "--watch", "--results", str(tmp_path / "later")]) == 0
    waiting, *counts = capsys.readouterr().err.splitlines()
    assert waiting.startswith("Waiting: There is no folder")
    assert counts == ["0 of 1 run(s) are complete.", "1 of 1 run(s) are complete."]
    assert "no longer watched" in page.read_text() and 'data-reload="' not in page.read_text()


def test_the_table_of_settings_gives_what_most_share_and_each_settings_own(tmp_path):
    configs = sweep_configs("method=gdpo,saw,sa_mrpo", "train.steps=4", "task.system_prompt=/home/me/" + "word " * 30)
    configs += sweep_configs("method=gdpo", "train.steps=5", "loss.kl=0.1")
    table = only_section(invent_results(tmp_path, with_seeds(configs, [0, 1, 2, 7]), problems=2)).settings
    values = {(record["setting"], record["key"]): record["value"] for record in table.records}
    assert (values["all", "seed"], values["all", "train.steps"], values["all", "loss.kl"]) == ("0 to 2, 7", "4", "0.0")
    assert values["all", "task.system_prompt"].startswith("word word")
    assert {key: value for (label, key), value in values.items() if "loss.kl=0.1" in label} == {
        "method.name": "gdpo",
        "task.system_prompt": "unset",
        "train.steps": "5",
        "loss.kl": "0.1",
    }
    assert [value for (_, key), value in values.items() if key == "gamma"] == ["0.5"]
    assert max(len(row[2].text) for row in table.rows) < 70


@pytest.fixture
def awkward():
    rows = [[Cell(text), Cell(text, text)] for text in AWKWARD]
    records = [{"setting": text, "mean": -1.5} for text in AWKWARD]
    return Table("awkward", AWKWARD[3], [AWKWARD[:2], AWKWARD[4:]], rows, 1, AWKWARD, records)


def test_csv_has_no_live_formula_and_numbers_stay_numbers(awkward):
    rows = list(csv.DictReader(as_csv(awkward).splitlines()))
    assert [row["setting"] for row in rows[:4]] == ["'=1+1", "'@SUM(A1)", "'-2+3", AWKWARD[3]]
    assert {row["mean"] for row in rows} == {"-1.5"}


def test_markdown_shows_text_as_it_is(awkward):
    from markdown_it import MarkdownIt

    inlines = [token for token in MarkdownIt().enable("table").parse(as_markdown(awkward)) if token.type == "inline"]
    assert {child.type for token in inlines for child in token.children} == {"text"}
    assert [token.children[0].content for token in inlines[3:15:2]] == [" ".join(text.split()) for text in AWKWARD]


def test_latex_compiles(tmp_path, awkward):
    require(shutil.which("pdflatex"), "pdflatex is not installed")
    tables = [file.read_text() for file in sorted(ROOT.glob("paper_figures/tables/*.tex"))]  # Tested to be up to date.
    assert len(tables) > 30
    body = "\\clearpage\n".join([as_latex(awkward), *tables])
    compiled(body, tmp_path)


def compiled(body, folder):
    """Compile an article, and return pdfLaTeX's output."""
    packages = r"\usepackage{booktabs,graphicx}\usepackage[T1]{fontenc}"
    (folder / "all.tex").write_text(f"\\documentclass{{article}}{packages}\\begin{{document}}\n{body}\\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "-draftmode", "all.tex"], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stdout[-2000:].decode()
    return done.stdout
