"""The manual's examples run, its flags are the commands' own, and its links lead somewhere."""

import argparse
import itertools
import re
import shlex
from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from episode_support import chatml_call, play
from support import ROOT

from samrpo.advantages import METHODS
from samrpo.analysis import load_metrics
from samrpo.analysis.comparisons import differences_in, gain_from_training
from samrpo.analysis.results import load_results
from samrpo.analysis.statistics import ALPHA, holm
from samrpo.analysis.sweeps import sweeps_of
from samrpo.experiments.cli import main
from samrpo.experiments.commands.evaluate import compose_evaluations
from samrpo.experiments.commands.run import composing
from samrpo.experiments.launch.plan import plan_run
from samrpo.experiments.settings.compose import compose_sweep

README = ROOT / "README.md"
MANUAL = [README, *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("results/*/README.md"))]
MAX_WORDS = 30_000
FIRST_STUDY = "../results/study/README.md"
SECOND_STUDY = "../results/study2/README.md"
THIRD_STUDY = "../results/study3/README.md"
COMMANDS = re.findall(r"^## samrpo (\w+)$", (ROOT / "docs/cli.md").read_text(), re.MULTILINE)
OWN_METHOD = "extending.md", "## A method of your own"


def section(page, heading):
    """Return the text under a heading, up to the next one of level 2."""
    _, text = f"\n{(ROOT / 'docs' / page).read_text()}".split(f"\n{heading}\n")
    return text.partition("\n## ")[0]


def blocks(page, heading):
    """Return the first code block of each language in a section."""
    return dict(reversed(re.findall(r"```(\w+)\n(.*?)```", section(page, heading), re.DOTALL)))


@pytest.mark.slow
def test_the_guide_to_a_method_of_your_own(workspace, capsys):
    """Its own command, but on the workspace's small task and with one seed of the other methods."""
    example = blocks(*OWN_METHOD)
    (workspace.path / "my_methods.py").write_text(example["python"])
    compare, report = (shlex.split(line)[1:] for line in example["bash"].splitlines())
    overrides = [word for word in compare if "=" in word]
    planned = compose_sweep(overrides, multirun=True)
    local = [name for name, method in METHODS.items() if not method.critic]
    assert Counter(config.method.name for config in planned) == dict.fromkeys([*local, "my_methods.laggard"], 3)

    # A process for each run would take minutes, so they train in this one, and the command finds them finished.
    small = [*workspace.overrides, "train.steps=2", "+task.objectives.lower.reward=my_rewards.lower_case"]
    for name, seed in [*itertools.product(local, [0]), ("gdpo", 1), ("my_methods.laggard", 1)]:
        assert workspace.train(*small, f"method={name}", f"seed={seed}").status() == "complete"
    assert main([*(word for word in compare if not word.startswith("seed=")), *small]) == 0
    assert f"{len(local) + 1} run(s) in outputs/runs, {len(local)} already finished" in capsys.readouterr().out
    assert main(report) == 0
    (differences,) = workspace.path.glob("outputs/report/tables/*-differences.md")
    assert "my_methods.laggard" in differences.read_text()

    metrics = load_metrics(workspace.plan(*small, "method=my_methods.laggard").folder.path)
    first, weights = metrics.filter(like="saturation/").iloc[0].to_numpy(), metrics.filter(like="weight/").iloc[0]
    assert weights.tolist() == np.where(first == first.min(), 3, 1).tolist()


def test_a_method_of_your_own_is_named_by_its_source_and_options(workspace):
    source = blocks(*OWN_METHOD)["python"]

    def run_id(text, *overrides):
        (workspace.path / "my_methods.py").write_text(text)
        workspace.forget_modules()
        return workspace.plan("method=my_methods.laggard", *overrides).id

    assert run_id(source) == run_id(source, "method.options.boost=3", "gamma=1")
    assert run_id(source, "method.options.boost=2") == run_id(source, "method.options.boost=2.0")
    assert len({run_id(source), run_id(source, "method.options.boost=2"), run_id(source.replace("min", "max"))}) == 3


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (("boost", "rounds"), "Rename it"),
        (("3.0", "np.ones(3)"), "needs a number"),
        (('("low", "high")', '"low"'), "bounds are a tuple"),
        (("bounds=", "loss={'clip_hi': 1}, bounds="), "Did you mean clip_high"),
    ],
)
def test_a_slip_in_a_method_of_your_own_is_named_before_anything_starts(workspace, slip, message):
    (workspace.path / "my_methods.py").write_text(blocks(*OWN_METHOD)["python"].replace(*slip))
    with pytest.raises(ValueError, match=message):
        workspace.plan("method=my_methods.laggard")


def test_a_run_of_your_own_method_can_be_evaluated_without_its_source(workspace):
    (workspace.path / "my_methods.py").write_text(blocks(*OWN_METHOD)["python"])
    folder = workspace.train("method=my_methods.laggard", "train.steps=1")
    (workspace.path / "my_methods.py").unlink()
    workspace.forget_modules()
    (config,) = compose_evaluations(str(folder.path), [], multirun=False, config_dir=None)
    assert "method" not in plan_run(config).identity


def test_the_example_of_an_experiment_file_needs_no_other_file(workspace, small_model):
    (workspace.path / "mine.yaml").write_text(blocks("your-experiment.md", "## In one file")["yaml"])
    with composing(["mine.yaml", f"model.path={small_model}"], multirun=True, config_dir=None) as configs:
        plans = [plan_run(config) for config in configs]  # Planning reads the data, and finds the rewards.
    chosen = {(plan.config.method.name, plan.config.seed) for plan in plans}
    assert chosen == set(itertools.product(["gdpo", "sa_mrpo"], range(3)))


@pytest.mark.slow
def test_the_example_of_training_from_python(workspace, small_model):
    names, source = {}, blocks("your-experiment.md", "## From Python")["python"]
    exec(source.replace('"smollm2_135m"', repr({"path": str(small_model)})), names)
    assert names["run"].metrics.filter(like="reward/").count().to_dict() == {"reward/shouts": 2}


def test_the_examples_of_a_tool_and_an_environment(workspace):
    tool = blocks("agents.md", "## Tools")["python"]
    game = blocks("agents.md", "## Environments")
    (workspace.path / "my_agent.py").write_text(tool + game["python"])
    (workspace.path / "game.yaml").write_text(game["yaml"] + "data: {train: game.jsonl}\n")
    (workspace.path / "game.jsonl").write_text('{"prompt": "Guess my number.", "secret": 42}\n')
    with composing(["game.yaml", "model=tiny_agent", "task.tools=[my_agent.population]"], False, None) as (config,):
        task = plan_run(config).task

    script = [chatml_call("population", '{"city": "Oslo"}'), "7<|im_end|>", "42<|im_end|>"]
    code = [task.toolkit.tools["population"].function], task.toolkit.environment_class
    response = play("qwen2_5", script, *code, problem=task.first_problem).response
    assert response.conversation[0]["content"] == "Guess my number. It has 2 digits."
    assert [message["content"] for message in response.transcript.messages[1::2]] == ["717000", "No. Try again."]
    assert {reward.name: reward.score([response]) for reward in task.rewards}["won"] == [1]


def as_quoted(found):
    """Return the manual's cell for a report's difference and finding: bold if clear, and blank if there is none."""
    if not found:
        return ""
    return found[1] if found[2] == "no clear difference" else f"**{found[1]}**"


def by_the_first_studys_rule(sweep):
    """Return each setting's difference from GDPO in correctness, in bold if Holm's method over all leaves it clear."""
    table = pd.read_csv(ROOT / f"paper_figures/tables/sweep-{sweep}-differences.csv")
    table["clear"] = [p < ALPHA for p in holm(table["p"])]
    cells = {}
    for row in table.query("measure == 'correctness' and baseline == 'gdpo'").itertuples():
        text = f"{row.mean:+z.3f} [{row.low:+z.3f}, {row.high:+z.3f}]"
        cells[row.setting] = f"**{text}**" if row.clear else text
    return cells


def test_the_studys_table_quotes_the_report():
    sweeps = "long_sums-embedded", "sums-embedded", "word_problems-smollm2-135m-instruct"
    reports = list(map(by_the_first_studys_rule, sweeps))
    text = section(FIRST_STUDY, "## Results")
    rows = re.findall(r"^\| `(\w+)`(?:, gamma ([\d.]+))? \|(.*)\|$", text, re.MULTILINE)
    assert len(rows) == 10
    for method, gamma, cells in rows:
        for cell, report in zip(map(str.strip, cells.split("|")), reports, strict=True):
            assert cell == report.get(f"{method} gamma={gamma or 0.5}", report.get(method, ""))


def test_the_second_studys_table_quotes_the_report():
    regimes = "rising", "conflict", "saturated", "sparse"
    reports = [(ROOT / f"paper_figures/tables/sweep-{name}_sums-embedded-answer.md").read_text() for name in regimes]
    text = section(SECOND_STUDY, "## Results")
    rows = re.findall(r"^\| `(\w+)`(?:, gamma ([\d.]+))?(?:, weight ([\d.]+))? \|(.*)\|$", text, re.MULTILINE)
    assert len(rows) == 14
    for method, gamma, weight, cells in rows:
        setting = method + f" gamma={gamma}" * bool(gamma) + f" correctness.weight={weight}" * bool(weight)
        setting += r"(?: targets[^|]*| \(6 options\))?"
        for cell, report in zip(map(str.strip, cells.split("|")), reports, strict=True):
            found = re.search(rf"^\| {setting} \| [^|]* \| (.*) n=\d+ \| (.*?) \|", report, re.MULTILINE)
            assert found or report is reports[-1]  # Only `sparse` leaves settings out.
            assert cell == as_quoted(found)


def test_the_second_studys_smollm_result_quotes_the_report():
    report = (ROOT / "paper_figures/tables/sweep-rising_problems-smollm2-135m-instruct-answer.md").read_text()
    difference, seeds = re.search(r"\| gdpo \| (.*) n=(\d+) \| higher \|", report).groups()
    assert f"{difference} over {seeds} seeds" in section(SECOND_STUDY, "### On SmolLM2")


def as_interval(estimate):
    return f"{estimate.mean:+.3f} [{estimate.low:+.3f}, {estimate.high:+.3f}]"


def test_the_third_studys_table_quotes_its_export():
    (sweep,) = sweeps_of(load_results(ROOT / "results/study3/training").runs)
    assert [len(setting.complete) for setting in sweep.settings] == [13] * 5
    settings = {(setting.first.method, min(setting.first.weights)): setting for setting in sweep.settings}
    text = section(THIRD_STUDY, "## Results")
    rows = re.findall(r"^\| `(\w+)`(?:, weight (\S+) on `content`)? \| `(\w+)` \| (.*) \|$", text, re.MULTILINE)
    assert len(rows) == 5
    p_values = []
    for method, weight, against, cells in rows:
        ours, theirs = settings[method, float(weight or 1)], settings[against, 1]
        pair = replace(sweep, settings=[ours, theirs], baseline=theirs)
        found = {each.measure.name: each.estimate for each in differences_in(pair)}
        mean, worst = found["instructions"], found["instructions worst quarter"]
        assert cells == " | ".join(map(as_interval, [mean, worst, found["content"]]))
        p_values += [mean.p, worst.p]
    six = p_values[2:-2]  # The design corrects neither the main comparison nor the follow-up.
    assert [p < ALPHA for p in holm(six)] == [p < ALPHA for p in six]


def test_the_third_studys_ifeval_table_quotes_its_export():
    (sweep,) = sweeps_of(load_results(ROOT / "results/study3/ifeval").runs)
    measures = {measure.name: measure for measure in sweep.measures}
    rows = dict(re.findall(r"^\| `(\w+)`.*? \| (.*) \|$", section(THIRD_STUDY, "### On IFEval"), re.MULTILINE))
    assert len(rows) == len(sweep.complete) == 4
    for run in sweep.complete:
        gains = [gain_from_training([run], measures[name], ["ifeval"]) for name in ("instructions", "instructions_all")]
        assert rows[run.method] == " | ".join(map(as_interval, gains))


def test_which_method_quotes_the_second_study():
    study = (ROOT / "docs" / SECOND_STUDY).read_text()
    rows = re.findall(r"\| ([+-][\d.]+ \[.*?\]) \| [+-]", (ROOT / "docs/which-method.md").read_text())
    assert len(rows) == 4
    assert [difference for difference in rows if difference not in study] == []


def test_which_method_quotes_the_third_study():
    quoted = re.findall(r"[+-][\d.]+ \[.*?\]", section("which-method.md", "## With many objectives"))
    assert len(quoted) == 6
    assert [difference for difference in quoted if difference not in section(THIRD_STUDY, "## Results")] == []


def test_the_library_example():
    names = {}
    exec(blocks("methods.md", "# Methods")["python"], names)
    assert names["result"].keep.all()


def help_text(capsys, *command):
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--help"])
    return capsys.readouterr().out.partition("examples:")[0]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text)) - {"-h", "--help"}


def test_every_command_has_a_section(capsys):
    assert sorted(COMMANDS) == sorted(re.findall(r"^    (\w+)", help_text(capsys), re.MULTILINE))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_section_has_the_flags_of_its_help(command, capsys):
    def explained_under(heading):
        return flags_in(" ".join(re.findall(r"^\| (`-.*?) \|", section("cli.md", heading), re.MULTILINE)))

    real, heading = help_text(capsys, command), f"## samrpo {command}"
    usage = blocks("cli.md", heading)["text"]
    assert flags_in(usage) == flags_in(real)
    assert explained_under(heading) == flags_in(real) - explained_under("## Shared flags")
    assert set(re.findall(r"\{.*?\}", usage)) == set(re.findall(r"\{.*?\}", real))  # A flag's choices.


def test_the_manuals_commands_parse():
    caught = mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit)
    with caught as parse, pytest.raises(SystemExit):
        main([])
    parser = parse.call_args.args[0]
    manual = "".join(page.read_text() for page in MANUAL)
    scripts = "".join(re.findall(r"```bash\n(.*?)```", manual, re.DOTALL)).replace("\\\n", "")
    lines = re.findall(r"^samrpo (.*)", scripts, re.MULTILINE)
    assert lines
    for line in lines:
        _, rest = parser.parse_known_args(shlex.split(line, comments=True))
        assert [word for word in rest if word.startswith("-")] == [], line


def test_the_manual_is_short_enough_to_read():
    assert sum(len(page.read_text().split()) for page in MANUAL) < MAX_WORDS


def test_the_readme_links_to_every_page():
    assert [page.name for page in MANUAL[1:] if f"](docs/{page.name})" not in README.read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
