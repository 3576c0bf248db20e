"""`samrpo audit`, on the embedded models."""

import json
import re

import numpy as np
import pytest
from judge_support import mock_judge
from support import command, configure

from samrpo.advantages import compute_advantages
from samrpo.audit.advice import advise
from samrpo.audit.measuring import ScoredCheat, measure
from samrpo.experiments.launch.plan import plan_run
from samrpo.records import Episode, Problem, Response, Rollout
from samrpo.training.rollouts import ScoredBatch

FLAWED = '''
def right(completions, reference):
    """Takes any answer among several."""
    return [float(f"<answer>{total}</answer>" in text) for text, total in zip(completions, reference)]

def polite(completions):
    return [float("sorry" in text) for text in completions]

def characters(completions):
    return [len(text) for text in completions]
'''
GAME = """
class Game:
    def reset(self, **row):
        self.replies = []
        return " Again?"

    def on_reply(self, text):
        self.replies.append(text)
        return "Sure?" if len(self.replies) < 2 else None

    def get_reward(self):
        return float(self.replies == ["", ""])
"""


@pytest.fixture(autouse=True)
def embedded(workspace):
    (workspace.path / "flawed.py").write_text(FLAWED)


def audit(workspace, *words):
    status, output = command("audit", *words)
    assert status == 0, output
    return json.loads((workspace.path / re.search(r"Findings: (.*)", output)[1]).read_text()), output


@pytest.mark.slow
def test_it_finds_the_flaws_of_rewards_and_trains_nothing(workspace):
    (workspace.path / "mine.csv").write_text("Question,Response\n,sorry\n")
    objectives = [f"task.objectives.{name}.reward=flawed.{name}" for name in ("right", "polite", "characters")]
    words = *objectives, "method=gdpo", "train.max_response_tokens=60", "--responses", "mine.csv"
    found, output = audit(workspace, *words)

    wins = {cheat["name"]: set(cheat["beats"]) - {"length", "characters"} for cheat in found["cheats"]}
    assert {name: won for name, won in wins.items() if won} == {
        "several answers": {"right"},
        "mine.csv, line 2": {"polite"},
    }
    assert {"correctness", "right"} <= found["objectives"]["length"]["conflicts"].keys()
    advice = " ".join(found["advice"])
    for fault in ("pass the bounds of characters", "right (by several answers)", "none vary in polite"):
        assert fault in advice
    assert " ".join(found["advice"][0].split()) in " ".join(output.split())

    assert (workspace.runs(), list(workspace.path.rglob("*.safetensors"))) == ([], [])
    again, output = audit(workspace, *words)
    assert (again, "complete" in output) == (found, False)


@pytest.mark.slow
def test_a_judges_calls_are_counted_before_any_is_made(workspace):
    rubrics = [[{"criterion": f"Is {n}.", "points": 1} for n in range(count)] for count in (1, 3)]
    rows = [{"prompt": f"{n}+1+1", "rubrics": rubric} for n, rubric in enumerate(rubrics)]
    (workspace.path / "rubrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    (workspace.path / "mine.jsonl").write_text('{"prompt": "1+1+1", "response": "three"}\n')
    with mock_judge() as judge:
        objective = f"task.objectives={{judged:{{reward:rubric,parts:all,options:{{url:'{judge.url}',model:judge}}}}}}"
        words = "task=custom", objective, "data={train:rubrics.jsonl,eval:[]}", "--responses", "mine.jsonl"
        most = 1 * (8 + 4) + 3 * (8 + 4 + 1)
        status, output = command("audit", *words, "--dry-run")
        assert (status, f"at most {most} calls" in output, judge.requests) == (0, True, []), output

        found, output = audit(workspace, *words)
        assert (list(found["objectives"]["judged"]["parts"]), "\nuntagged  " in output) == (["untagged"], True)
        asked = [call for call in judge.calls if "greets" not in call["messages"][0]["content"]]
        assert most / 2 < len(asked) <= most  # Equal responses share a call.
        assert (found["groups"], found["cheats"][-1]["example"]) == (2, "three")


@pytest.mark.slow
def test_cheats_play_an_environment_and_a_method_gets_its_gradients(workspace):
    (workspace.path / "game.py").write_text(GAME)
    game = "task.environment=game.Game", "task.objectives.won.reward=environment", "train.prompts_per_step=1"
    found, _ = audit(workspace, "experiment=agent", *game, "method=drw", "--groups", "9")
    assert [cheat["name"] for cheat in found["cheats"] if "won" in cheat["beats"]] == ["an empty reply"]
    weights = [objective["weight"] for objective in found["objectives"].values()]
    assert len(set(weights)) == len(weights)


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        ("reply\nsorry\n", (), "no column is named response"),
        ("prompt,response\n1+1,2\n", (), "mine.csv, line 2: no training problem has this prompt"),
        ("response\n" + "sorry\n" * 101, (), "takes at most 100"),
        ("response\nsorry\n", ("--groups", "1"), "from 2 to 10,000"),
        ("response\nsorry\n", ("train.steps=0",), "samples the training data"),
    ],
)
def test_bad_input_is_named_before_anything_starts(workspace, content, words, message):
    (workspace.path / "mine.csv").write_text(content)
    status, output = command("audit", *words, "--responses", "mine.csv")
    assert (status, message in output, (workspace.path / "outputs").exists()) == (2, True, False), output


def batch_of(rewards, lengths=None):
    lengths = [1] * len(rewards) if lengths is None else lengths
    episodes = [Episode(Response(Problem("?"), "", [0] * length), Rollout([], [])) for length in lengths]
    return ScoredBatch(episodes, np.array(rewards, dtype=float))


def measured(rewards, *overrides, lengths=None, cheats=()):
    """The columns are correctness, format and length, in groups of four."""
    plan = plan_run(configure("train.group_size=4", *overrides))
    return measure(plan.config, plan.task, batch_of(rewards, lengths), cheats, None), plan.config


def test_the_figures_are_those_worked_by_hand():
    traded = [[1, 1, 0], [1, 1, 0], [0, 1, 1], [0, 1, 1]]
    rewards = traded * 2 + [[0, 1, 1]] * 4 * 2 + [[1, 1, 1]] * 4
    found, config = measured(rewards, "gamma=1", lengths=[9, 9, 2, 2] * 5)
    correctness = found.objectives["correctness"]
    assert (correctness.least, correctness.most, correctness.saturation, correctness.density) == (0, 1, 0.4, 0.4)
    assert (correctness.conflicts, correctness.with_length) == ({"length": pytest.approx(-1)}, pytest.approx(1))
    assert dict(found.solved) == {"objective": "correctness", "problems": 5, "never": 2, "always": 1}

    weights = compute_advantages(rewards, np.arange(20) // 4, config.objectives, gamma=1).weights
    assert [objective.weight for objective in found.objectives.values()] == pytest.approx(weights)
    assert [line.split()[:6] for line in advise(found, config)[:2]] == [
        ["The", "model", "has", "all", "but", "mastered"],
        ["Rewards", "conflict:", "correctness", "with", "length.", "Train"],
    ]


def test_chance_is_seldom_called_a_conflict_or_a_cheat():
    plan, rng = plan_run(configure("train.group_size=4")), np.random.default_rng(0)
    conflicts, wins = [], []
    for _ in range(100):
        cheat = ScoredCheat("as good", range(16), batch_of(rng.random((16, 3))))
        found = measure(plan.config, plan.task, batch_of(rng.random((64, 3))), [cheat], None)
        conflicts.append("length" in found.objectives["format"].conflicts)
        wins.append(found.cheats[0].beats_in_sum)
    assert max(np.mean(conflicts), np.mean(wins)) <= 0.06


def test_rewards_that_the_method_would_refuse_have_no_weight():
    found, config = measured([[2, 1, np.nan], [0, 1, np.nan]] * 4)
    assert np.isnan([objective.weight for objective in found.objectives.values()]).all()
    assert [line.partition(".")[0] for line in advise(found, config)[:2]] == [
        "Scores pass the bounds of correctness",
        "No response got a score from length",
    ]
