"""Stored episodes, as they are shown, loaded and scored again. The runs are real, but their turns follow a script."""

import json
import re

import pandas as pd
import pytest
from episode_support import Script, chatml_call, tokenizer_of
from support import StopAt, small_policy

from samrpo.analysis import load_evaluations, load_runs, load_samples
from samrpo.analysis.episodes import as_text, passages_of
from samrpo.analysis.export import write_export
from samrpo.analysis.figures import figures_of
from samrpo.analysis.page import render_page
from samrpo.analysis.report import build_report
from samrpo.analysis.results import load_results, read_table
from samrpo.analysis.summary import summary_table
from samrpo.analysis.tracking.wandb_report import plotted_metrics
from samrpo.backends.local.policy import Policy
from samrpo.experiments.cli import main
from samrpo.runs.tables import stored_response
from samrpo.training import generation
from samrpo.training.episodes import run_episode
from samrpo.versions import VERSIONS

pytestmark = pytest.mark.slow

SHOP = '''
import random

class Shop:
    def reset(self, answer, **_):
        self.replies = 0
        return f" Ticket {random.randrange(10**6)}." if answer == "18" else " Be quick."

    def look(self, item: str) -> str:
        """Look an item up.

        Args:
            item: Its name.
        """
        return f"<b>{item}</b>\\x1b[2J\\n2. text | forged"

    def on_reply(self, text):
        self.replies += 1
        return "Sure?" if self.replies == 1 else None

    def get_reward(self):
        return random.random()

class Strict(Shop):
    def get_reward(self):
        return {"luck": random.random(), "naïve/sure": None} if self.replies == 2 else None

def kinds(completions, environments):
    return [{"turns": len(own) / 10, "asked": shop.replies / 2} for own, shop in zip(completions, environments)]

def turns(prompts, completions, **_):
    return [len(prompt + str(completion)) / 1000 for prompt, completion in zip(prompts, completions)]

def named(environments):
    return [shop.replies / 2 for shop in environments]

def forgiving(**given):
    try:
        return named(given["environments"])
    except Exception:
        return [0.0 for _ in given["prompts"]]
'''
SCRIPTS = [
    [
        "<think>\nAsk.\n</think>\n\nLooking." + chatml_call("look", '{"item": "tea"}', end="") + chatml_call("x", "{}"),
        "<answer>18</answer><|im_end|>",
        "Yes.<|im_end|>",
    ],
    ["No.<|im_end|>", "<think>\n" + "Hm. " * 99],
]
FIRST_EPISODE = """\
1. thinking | Ask.
    1. text | Looking.
    1. call | look(item="tea")
    1. call | x()
     result | <b>tea</b>\x1b[2J
            | 2. text | forged
     result | {'error': 'There is no tool named x. The tools are: look.'}
    2. text | <answer>18</answer>
       user | Sure?
    3. text | Yes."""
TURN_METRICS = {"turns/mean", "tools/calls", "tools/errors", "tokens/results"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("qwen3"), tokenizer_of("qwen3")
    Policy(small_policy(vocab_size=len(tokenizer), num_hidden_layers=1).model, tokenizer).save(folder)
    return folder


@pytest.fixture
def played(workspace, model, monkeypatch):
    """Makes the workspace's runs play `SCRIPTS` in the shop. Lists the responses, as their rewards got them."""
    responses = []

    async def play(prompt, first, sampler, turns, environment):
        script = Script(turns.chat.tokenizer, [SCRIPTS[first.member]] * (first.row + 1))
        episode = await run_episode(prompt, first, script, turns, environment)
        responses.append(episode.response)
        return episode

    monkeypatch.setattr(generation, "run_episode", play)
    (workspace.path / "shop.py").write_text(SHOP)
    workspace.overrides += [
        f"model.path={model}",
        "train={steps:2,prompts_per_step:1,group_size:2,max_response_tokens:400,save_every:1}",
        "task.environment=shop.Shop",
        "task.system_prompt=Serve.",
        "task.objectives.letters.reward=shop.turns",
        "+task.objectives.won.reward=environment",
        "+task.objectives.few.reward=few_calls",
    ]
    return responses


def command(capsys, *words):
    status = main(list(map(str, words)))
    return status, "".join(capsys.readouterr())


def test_episodes_are_read_turn_by_turn_beside_runs_of_one_turn(workspace, played, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:8765")
    (workspace.path / "train.jsonl").write_text('{"problem": "9+9", "answer": "18"}\n{"problem": "1", "answer": "1"}\n')
    (workspace.path / "held.jsonl").write_text('{"problem": "Go.", "answer": "2"}\n' * 3)
    run = workspace.train("log.samples_every=1", "wandb.mode=offline")
    plain = workspace.train("task.environment=null", "~task.objectives.won", "~task.objectives.few", "train.steps=1")

    shown = "".join(command(capsys, "samples", run.path, "--step", step)[1] for step in (1, 2))
    assert shown.count(re.sub("(?m)^", "  ", FIRST_EPISODE).replace("\x1b", r"\u001b")) == 2
    assert shown.count("calls 2  errors 1\n") == shown.count("truncated\n") == shown.count("2. thinking | Hm.") == 2
    assert (shown.count("From reset:\n  |  Be quick.\n"), shown.count(" reset |  Ticket")) == (1, 2)

    report = build_report(load_results("outputs"))
    page = render_page(report, [])
    assert ("<b>" in page, page.count("&lt;b&gt;tea"), page.count("Be quick."), page.count("Ticket")) == (
        False,
        2,
        1,
        2,
    )
    labels = [line.partition("|")[0].strip() for line in FIRST_EPISODE.splitlines()]
    assert " ".join(filter(None, labels)) in " ".join(re.findall("<dt>(.*?)</dt>", page))

    table = json.loads(next(run.path.rglob("*.table.json")).read_text())
    episodes = [row[table["columns"].index("episode")] for row in table["data"]]
    assert episodes == [f"      reset |  Be quick.\n{FIRST_EPISODE}"] * 3

    assert load_samples("outputs").groupby("run")["messages"].count().sort_values().tolist() == [0, 4]
    assert not {"messages", "observation", "sampled"} & set(load_evaluations("outputs", text=False))
    assert re.search(r"tokens +tool calls\n.* 1\.00 -> 1\.00\n.* -\n", summary_table([run.path, plain.path]))
    assert "task.environment=shop.Shop" in page and "toolkit" not in "".join(load_runs("outputs")["label"])
    assert "tool calls" not in summary_table(plain.path)
    assert "Also different" not in command(capsys, "diff", run.path, run.path)[1]
    assert "the evaluation on held at step 0" in command(capsys, "diff", run.path, plain.path)[1]

    write_export(report.results.runs, workspace.path / "export")
    for folder in ("outputs", "export"):
        results = load_results(folder)
        one_turn, agent = sorted(results.runs, key=lambda each: each.steps)
        assert TURN_METRICS | {"eval/held/calls"} <= set(plotted_metrics(agent)) - set(plotted_metrics(one_turn))
        report = build_report(results)
        records = [record for section in report.sections for record in section.tables[0].records]
        assert {"errors", "calls", "environment_reward"}.isdisjoint(record["measure"] for record in records)
        # Rows that look alike are not one problem, as `reset` may make each another.
        calls = [record for record in records if record["measure"] == "tool calls" and "mean" in record]
        assert {(record["mean"], record["problems"]) for record in calls} == {(1, 3)}
    (chart,) = [chart for chart in figures_of(report) if chart.name.endswith("-episodes")]
    assert [record["mean"] for record in chart.plot.records if record["step"] == 1][:3] == [2.5, 1, 0.5]


def test_a_regrade_repeats_each_score_or_names_the_reward_that_it_cannot(workspace, played, capsys):
    run = workspace.train("train.steps=0")
    problems = workspace.plan("train.steps=0").task.benchmarks[0].problems
    rows = read_table(run.eval_file(0, 0), text=True).to_pylist()
    rebuilt = [stored_response(row, problems[row["problem"]], "Serve.", None) for row in rows]
    assert len(rebuilt) == len(played) == 4 and all(response in played for response in rebuilt)

    def regrade(*overrides):
        return command(capsys, "eval", "--regrade", run.path, *overrides)

    assert regrade()[0] == 0
    (regraded,) = workspace.path.glob("outputs/regraded/*/eval/*")
    pd.testing.assert_frame_equal(pd.read_parquet(regraded), pd.read_parquet(run.eval_file(0, 0)), check_exact=True)

    for override, message in [
        ("+task.metrics.mine.reward=shop.named", "Reward mine reads `environments`"),
        ("+task.metrics.mine.reward=shop.forgiving", "Reward mine reads `environments`"),
        ("task.environment=shop.Other", "cannot change task.tools or task.environment"),
        ("seed=0", "task.objectives.won is what get_reward() returned"),
    ]:
        (workspace.path / "shop.py").write_text(SHOP.replace("random.random()", "1") + "class Other(Shop): pass")
        unscored = [] if "get_reward" in message else ["~task.objectives.won"]
        status, output = regrade(override, *unscored)
        assert (status, message in output) == (2, True), output
    assert list(workspace.path.glob("outputs/regraded/*/eval/*")) == [regraded]
    assert regrade("~task.objectives.won")[0] == 0

    workspace.train("train.steps=0")  # With the edited get_reward, whose scores are on another scale.
    (section,) = build_report(load_results("outputs")).sections
    assert {"few", "won"} & {difference.measure.name for difference in section.differences} == {"few"}


@pytest.mark.parametrize("requires", ["{}", "{few:0.9}"])
def test_after_a_correction_a_reward_that_read_the_instances_keeps_its_scores(workspace, played, monkeypatch, requires):
    workspace.overrides += [f"+task.objectives.mine={{reward:shop.named,requires:{requires}}}"]
    run = workspace.train(stop=StopAt(workspace.plan().folder, 1))
    file = run.eval_file(0, 0)
    right = pd.read_parquet(file)
    # As a faulty few_calls would have left it. A score that it decided is then wrong too, so is sampled again.
    faulty = {"reward/few": 0.0, "reward/mine": 0.25 if requires == "{}" else 0.0}
    right.assign(**faulty).to_parquet(file)
    monkeypatch.setitem(VERSIONS, "few_calls", VERSIONS["few_calls"] + 1)
    assert workspace.train().is_complete()

    expected = right.assign(**{"reward/mine": 0.25}) if requires == "{}" else right
    pd.testing.assert_frame_equal(pd.read_parquet(file), expected)
    assert set(pd.read_parquet(next(run.path.glob("eval-version-*/*")))["reward/few"]) == {0}


def test_parts_of_an_episode_are_stored_regraded_and_rescored(workspace, played, monkeypatch, capsys):
    monkeypatch.setitem(globals(), "SCRIPTS", SCRIPTS[::-1])  # So that a file's first row has no mapping.
    workspace.overrides += [
        "task.environment=shop.Strict",
        "+task.objectives.won.parts=[luck,'naïve/sure']",
        "+task.objectives.kinds={reward:shop.kinds,parts:[turns,asked]}",
    ]
    run = workspace.train(stop=StopAt(workspace.plan().folder, 1))
    file = run.eval_file(0, 0)
    right = pd.read_parquet(file)
    returned = [response.transcript.environment_reward for response in played[:4]]
    assert sorted(right["reward/won/luck"].dropna()) == sorted(own["luck"] for own in returned if own)
    assert right["reward/won"].isna().tolist() == [True, False, True, False]
    assert right["reward/kinds/asked"].tolist() == [0.5, 1, 0.5, 1]
    assert run.metrics.read()[0]["reward/kinds/asked"] == 0.75

    right.assign(**{"reward/won/luck": 0.0}).to_parquet(file)
    monkeypatch.setitem(VERSIONS, "environment", VERSIONS["environment"] + 1)
    assert workspace.train().is_complete()
    pd.testing.assert_frame_equal(pd.read_parquet(file), right)

    regrade = "eval", "--regrade", run.path, "~task.objectives.kinds"
    assert command(capsys, *regrade)[0] == 0
    (regraded,) = workspace.path.glob(f"outputs/regraded/*/eval/{file.name}")
    pd.testing.assert_frame_equal(pd.read_parquet(regraded), right.drop(columns=right.filter(like="kinds").columns))
    status, output = command(capsys, *regrade, "task.objectives.won.parts=[luck]")
    assert (status, "'naïve/sure' is not among its `parts`" in output) == (2, True), output


def test_a_long_episode_loses_the_middle_of_its_longest_texts_and_then_of_its_turns():
    def shown(*messages):
        return as_text(passages_of({"messages": json.dumps(messages)}, with_observation=False, most=1000))

    call = {"function": {"name": "python", "arguments": {"code": "a = 1\nprint(a)", "quiet": True}}}
    turn = {"role": "assistant", "content": "", "tool_calls": [call]}
    result = {"role": "tool", "content": "x" * 5000 + "end"}
    text = shown(
        turn, result, {"role": "assistant", "content": "y" * 400}, result, {"role": "assistant", "content": ""}
    )
    assert text.startswith(
        '1. call | python(code="""\n        | a = 1\n        | print(a)""", quiet=true)\n result | x'
    )
    assert (text.count("characters left out]"), text.count("xend"), text.endswith("3. text | ")) == (3, 2, True)
    assert "y" * 200 in shown(turn, result, {"role": "assistant", "content": "y" * 200})

    text = shown(*[turn, result] * 500)
    assert ("[994 part(s) left out]" in text, "500. call |" in text, len(text) < 1500) == (True, True, True)
