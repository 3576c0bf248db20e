"""Each method trains on episodes, and a built-in reward that cannot score them is refused."""

import re

import pytest
from episode_support import chatml_call, play
from support import default_config

from samrpo.advantages import METHODS
from samrpo.analysis import load_samples
from samrpo.environments.calculator import calculator
from samrpo.errors import UserError
from samrpo.experiments.cli import main
from samrpo.records import Problem
from samrpo.rewards import exact, math
from samrpo.training import trainer

GAME = """
import random

class Game:
    def reset(self):
        self.luck = random.random()

    def on_reply(self, text):
        return "1+2+3"

    def get_reward(self):
        return self.luck
"""
ENVIRONMENT = "task.environment=game.Game"


@pytest.mark.slow
def test_every_local_method_takes_a_step_on_episodes(workspace, monkeypatch):
    monkeypatch.setattr(trainer, "check_engine", lambda *_: None)  # It is the same for every method.
    (workspace.path / "game.py").write_text(GAME)
    workspace.overrides.remove("+task.objectives.letters.reward=my_rewards.letters")
    settings = [
        *(f"model.path={default_config().model.path}", "data.train=sums", "data.eval=[]"),
        *(f"~task.objectives.{name}" for name in default_config().task.objectives),
        # The two agree, so that no method filters out every rollout.
        *(f"+task.objectives.{name}.reward=environment" for name in ("luck", "same")),
        *(ENVIRONMENT, "task.max_turns=2", "train.steps=1", "train.prompts_per_step=1", "train.max_response_tokens=80"),
    ]
    local = [name for name, method in METHODS.items() if not method.critic]
    for name in local:
        folder = workspace.train(*settings, f"method={name}")
        (line,) = folder.metrics.read()
        assert line["turns/mean"] > 1 and line["grad_norm"] > 0, name
        assert line["tokens/mean"] == load_samples(folder.path)["sampled"].map(sum).mean(), name


@pytest.mark.parametrize(
    ("reward", "setting", "advice"),
    [
        ("few_calls", "seed=0", "Set task.tools or task.environment"),
        ("environment", "task.tools=[python]", "Set task.environment"),
        ("tool_correctness", "task.tools=[python]", "cannot be used with task.tools"),
        ("tool_format", "task.tools=[python]", "cannot be used with task.tools"),
        ("tool_length", ENVIRONMENT, "cannot be used with task.environment"),
        ("api_bank_accuracy", "task.tools=[python]", "cannot be used with task.tools"),
    ],
)
def test_a_reward_that_does_not_suit_the_task_is_refused_even_in_evaluation(workspace, reward, setting, advice):
    with pytest.raises(UserError, match=re.escape(f"task.metrics.mine.reward={reward} ") + f".*{advice}"):
        workspace.plan(f"+task.metrics.mine.reward={reward}", setting, "train.steps=0")


CALL = chatml_call("calculator", '{"expression": "<answer>42</answer>"}')


@pytest.mark.parametrize(
    ("turn", "limits"),
    [
        (CALL, {"max_turns": 1}),
        (CALL.replace("}}", "}"), {"max_turns": 1}),
        (CALL, {"cap": 100}),
        (CALL.replace("</answer>", "</answer>" + " " * 99), {"cap": 100}),
    ],
    ids=["too late", "unreadable", "no room for the result", "cut short"],
)
def test_an_answer_inside_an_unanswered_call_earns_nothing(turn, limits):
    response = play("qwen2_5", [turn], [calculator], problem=Problem("6 * 7?", "42"), **limits).response
    assert "<answer>42</answer>" in str(response.transcript.messages)
    assert [grader([response]) for grader in (math.correctness, exact.exact_answer, exact.last_number)] == [[0]] * 3


def test_method_all_does_not_pass_over_a_reward_that_is_refused(workspace, capsys):
    assert main(["run", "-m", "method=all", "+task.objectives.few.reward=few_calls"]) == 2
    assert "error: task.objectives.few.reward=few_calls" in capsys.readouterr().err
