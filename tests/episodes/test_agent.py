"""`experiment=agent`: the calculator, the task, and the embedded agent that learns to call it."""

import random
import re

import pytest
from support import configure

from samrpo.analysis import load_evaluations
from samrpo.analysis.run import is_small
from samrpo.environments.calculator import calculator
from samrpo.errors import UserError
from samrpo.experiments.launch.plan import plan_run
from samrpo.tasks import arithmetic
from samrpo.tasks.datasets import GENERATED


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("2 + 3 * (4 - 1)", "11"),
        ("10 - 4 - 3", "3"),
        ("100 / 10 / 4", "2.5"),
        ("-2**2", "-4"),
        ("2**3^2", "512"),
        ("2**-1", "0.5"),
        ("0.1 + .2", "0.3"),
        ("1 / 3 * 3", "1"),
        ("2 / 3", "0.666666666666667"),
        ("1.5e3 + 007", "1507"),
        ("0 * -1", "0"),
        ("3**200", str(3**200)),
        ("10**20 / 3", "33333333333333333333.33"),
        (7, "7"),
    ],
)
def test_the_calculator_works_out_arithmetic(expression, result):
    assert calculator(expression) == result


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("9**9**9", "more than 100 digits"),
        ("9**-9**9", "more than 100 digits"),
        ("1e999999999999999999999", "more than 100 digits"),
        pytest.param("1+" * 500 + "1", "more than 1000 characters", id="long"),
        pytest.param("(" * 499 + "1" + ")" * 499, "nested too deeply", id="deep"),
        ("1 / 0", "undefined"),
        ("0 / 0", "undefined"),
        ("1 / 0**-1", "undefined"),
        ("(-4)**0.5", "undefined"),
        ("", "Expected a number, but found the end."),
        ("abs(-1)", "Expected a number, but found 'abs'."),
        ("(1 + 2", "or ')', but found the end."),
        ("1,000", "or the end, but found ','."),
    ],
)
def test_the_calculator_says_why_it_refuses(expression, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        calculator(expression)


def test_the_problems_are_right_and_held_out_even_from_the_warm_start():
    train = GENERATED["arithmetic"]()
    held_out = GENERATED["arithmetic_test"]()
    assert all(problem.reference == str(sum(map(int, problem.prompt.split("+")))) for problem in train + held_out)
    assert len({problem.prompt for problem in train + held_out}) == 1024 + 256

    rng = random.Random(0)
    chats = [draw(rng) for draw in (arithmetic.worked_episode, arithmetic.copying_drill) for _ in range(1000)]
    assert {chat[0]["content"] for chat in chats}.isdisjoint(problem.prompt for problem in held_out)


def test_the_default_model_is_refused_tools_at_planning():
    with pytest.raises(UserError, match=r"cannot call tools.*model=tiny_agent"):
        plan_run(configure("task.tools=[calculator]"))


def test_a_smoke_run_keeps_the_embedded_agent_and_another_model_drops_its_settings():
    assert configure("experiment=agent", "scale=smoke").model.path == "embedded_agent"
    other = configure("experiment=agent", "model.path=org/name")
    assert (other.optim.lr, other.task.tools) == (1e-6, ["calculator"])


@pytest.mark.slow
def test_the_agent_gains_thirty_points_held_out_by_calling_the_calculator(workspace):
    workspace.overrides = ["experiment=agent", "train.steps=30", "eval.samples=1"]
    run = workspace.train()
    assert is_small(run.record())

    episodes = load_evaluations(run.path)
    means = episodes.groupby("step")[["reward/correctness", "reward/few_calls", "reward/format"]].mean()
    change = means.iloc[-1] - means.iloc[0]
    assert change["reward/correctness"] >= 0.3
    assert change["reward/few_calls"] < 0
    assert change["reward/format"] > 0

    unaided = episodes.query("step == 0 and calls == 0")
    is_easy = unaided["prompt"].str.contains(r"\b\d\+")
    assert unaided["reward/correctness"][is_easy].mean() > 0.5
    assert unaided["reward/correctness"][~is_easy].mean() < 0.2
