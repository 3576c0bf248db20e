"""What `samrpo.train` stores of a script's functions, and when two are one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

import samrpo
from samrpo.errors import UserError
from samrpo.records import Problem, Response
from samrpo.rewards.pickled import INPUTS, load_pickled, pickled_name, save_pickled
from samrpo.rewards.reward import load_reward

STORED = Path(__file__).parents[1] / "formats/66b46f4/pickles"
KEY = "made-up-value-0123456789"


@pytest.fixture(autouse=True)
def own_environment():
    with patch.dict(os.environ, GH_PAT=KEY, DB_PASS="plainword", SERVICE_KEY="first-secret"):
        yield


def defined(source, name="reward"):
    script = {"__name__": "__main__"}
    exec(f"import functools, os\n{source}", script)
    return script[name]


def stored(source, results):
    name = save_pickled(defined(source), {}, results)
    return name, results / INPUTS / f"{name}.pkl"


@pytest.mark.parametrize(
    "source",
    [
        "from os import environ\nreward = lambda: environ['GH_PAT']",
        "get = os.environ.get\nreward = lambda: get('GH_PAT')",
        "from os import environb\nreward = lambda: environb[b'GH_PAT'].decode()",
        "copy = os.environ.copy()\nreward = lambda: copy['GH_PAT']",
        "reward = lambda env={**os.environ, 'X': '1'}: env['GH_PAT'] * int(env['X'])",
        "some = {name: os.environ[name] for name in ('DB_PASS', 'GH_PAT')}\nreward = lambda: some['GH_PAT']",
        "some = [(name, os.environ[name]) for name in ('DB_PASS', 'GH_PAT')]\nreward = lambda: some[1][1]",
        "header = 'token ' + os.environ['GH_PAT']\nreward = lambda: header[6:]",
    ],
)
def test_none_of_the_environment_is_stored(tmp_path, source):
    name, file = stored(source, tmp_path)
    assert KEY.encode() not in file.read_bytes() and b"plainword" not in file.read_bytes()
    assert file.stat().st_mode & 0o077 == 0
    assert load_pickled(name, tmp_path).function() == KEY
    os.environ["SHELL_PID"] = "7"
    assert stored(source, tmp_path)[0] == name


def test_a_password_that_was_read_from_a_variable_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASS", "Made&up3")
    name, _ = stored("value = os.environ['DB_PASS']\nreward = lambda: value", tmp_path)
    assert b"Made&up3" not in (tmp_path / ".inputs" / f"{name}.pkl").read_bytes()
    assert load_pickled(name, tmp_path).function() == "Made&up3"


def test_a_variable_that_may_be_a_setting_must_keep_its_value(tmp_path):
    source = "value = os.environ['GH_PAT']\nreward = lambda: value"
    name, _ = stored(source, tmp_path)
    os.environ["GH_PAT"] += "0"
    assert stored(source, tmp_path)[0] != name
    with pytest.raises(UserError, match="GH_PAT has another value"):
        load_pickled(name, tmp_path)


@pytest.mark.parametrize(
    "source",
    [
        "reward = lambda: 'sk-made-up-0123456789'",
        "key = b'sk-made-up-0123456789'\nreward = lambda: key",
        "key = os.environ['SERVICE_KEY'].encode()\nreward = lambda: key",
        "key = bytearray(os.environb[b'GH_PAT'])\nreward = lambda: key",
        "API_KEY = 'a1b2c3d4e5f6a7b8c9'\nreward = lambda: API_KEY",
        "reward = (lambda token: lambda: token)('a1b2c3d4e5f6a7b8c9')",
        "def reward():\n    api_key = 'a1b2c3d4e5f6a7b8c9'\n    return api_key",
        "reward = lambda: dict(api_key='a1b2c3d4e5f6a7b8c9')",
        "reward = lambda: 'https://h/v1?key=a1b2c3d4e5f6a7b8c9'",
        "reward = functools.partial(print, url='redis://:hunter2@h')",
    ],
)
def test_a_function_that_holds_a_key_is_refused(tmp_path, source):
    with pytest.raises(UserError, match=r"holds .* Read the key from os\.environ"):
        stored(source, tmp_path)
    assert not list(tmp_path.rglob("*"))


@pytest.mark.parametrize(
    "text",
    ["Bearer certificates", "Bearer YOUR_TOKEN_GOES_HERE_NOW", "sk-learning", "https://{user}:{password}@h", "banana"],
)
def test_text_that_is_no_key_is_stored(tmp_path, text):
    source = f"SECRET = {text!r}\n@functools.cache\ndef word(): return SECRET\nreward = lambda: word()"
    assert load_pickled(stored(source, tmp_path)[0], tmp_path).function() == text


HELD = [
    "torch.tensor([0.] * 5000 + [N] + [0.] * 5000)",
    "torch.tensor([N], dtype=torch.bfloat16)",
    "linear(N)",
    "numpy.random.default_rng(N)",
    "random.Random(N)",
    "{'a', 'b', 'c', (N, frozenset('xyz'))}",
    "dict.fromkeys('ab'[::3 - 2 * N])",
]
HOLDING = """
import numpy, random, torch
def linear(n):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, n)
    return layer
rewards = [(lambda held: lambda: held)(held) for held in (HELD)]
""".replace("HELD", ", ".join(HELD))


def test_a_name_follows_what_a_closure_holds_and_is_the_same_in_a_new_process():
    first, other = (list(map(pickled_name, defined(f"N = {n}{HOLDING}", "rewards"))) for n in (1, 2))
    assert len({*first, *other}) == 2 * len(HELD)
    script = f"N = 1{HOLDING}from samrpo.rewards.pickled import pickled_name\nprint(*map(pickled_name, rewards))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == first


def test_a_module_that_is_imported_inside_the_function_counts(workspace):
    sys.path.insert(0, str(workspace.path))
    helper = workspace.path / "late.py"
    helper.write_text("LIMIT = 1")
    name, _ = stored("def reward():\n    from late import LIMIT", workspace.path / "outputs")
    first = workspace.plan(f"+task.objectives.own.reward='{name}'").id
    helper.write_text("LIMIT = 2")
    assert workspace.plan(f"+task.objectives.own.reward='{name}'").id != first


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the stored pickles hold Python 3.11's bytecode")
def test_a_function_keeps_the_name_that_the_last_release_stored_it_under(tmp_path):
    shutil.copytree(STORED, tmp_path / INPUTS)
    names = sorted(file.stem for file in STORED.glob("*.pkl"))
    assert [load_pickled(name, tmp_path).function(["a1e"]) for name in names] == [[1], [1]]
    source = (STORED / "script.txt").read_text()
    edited = source.replace("0.5", "0.6").replace("0-9", "0-8")
    for _ in range(2):  # The first time writes each file anew.
        assert not {save_pickled(function, {}, tmp_path) for function in defined(edited, "rewards")} & {*names}
        assert [save_pickled(function, {}, tmp_path) for function in defined(source, "rewards")] == names


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the hash covers Python 3.11's bytecode")
def test_a_functions_name_is_pinned_and_ignores_its_comments_and_place():
    source = (STORED / "script.txt").read_text()
    for text in (source, source.replace("\n", "\n# A comment.\n")):
        names = [pickled_name(function) for function in defined(text, "rewards")]
        assert names == ["python.Scaled@e7c1ce38bab237b8", "python.lambda@c90af643684c9e10"]


TUNED = """
import threading, time
import limits

SCALE, STARTED, LOCK, _client = 1.0, time.time(), threading.Lock(), None

class Bonus:
    size = 0

def score(completions):
    global _client
    _client = _client or threading.Lock()
    return [SCALE + Bonus.size + limits.TABLE["extra"]] * len(completions)
"""


class Planned(Exception):
    pass


@pytest.fixture
def planned(workspace, small_model, monkeypatch):
    """Calls `samrpo.train` up to the launch, and returns the plan."""

    def stop(plans):
        raise Planned(*plans)

    def plan(settings=(), **arguments):
        with pytest.raises(Planned) as stopped:
            samrpo.train({"model": {"path": small_model}, **dict(settings)}, data=[{"prompt": "a"}], **arguments)
        return stopped.value.args[0]

    monkeypatch.setattr("samrpo.experiments.script.launch_plans", stop)
    sys.path.insert(0, str(workspace.path))
    (workspace.path / "tuned.py").write_text(TUNED)
    (workspace.path / "limits.py").write_text("TABLE = {'extra': 0}")
    return plan


def test_each_run_uses_what_the_script_has_set_in_its_modules(workspace, planned):
    tuned = __import__("tuned")
    plans = [planned(rewards={"r": tuned.score})]
    tuned.score([])
    assert planned(rewards={"r": tuned.score}).config.task.objectives["r"].reward == "tuned.score"
    for scale in (0.25, 0.75):
        tuned.SCALE = scale
        plans.append(planned(rewards={"r": tuned.score}))
    assert planned({"task": {"objectives": {"r": {"reward": "tuned.score"}}}}).id == plans[-1].id
    tuned.Bonus.size = 10
    tuned.limits.TABLE["extra"] = 100
    plans.append(planned(rewards={"r": lambda completions: tuned.score(completions)}))
    assert len({plan.id for plan in plans}) == 4

    workspace.forget_modules()  # As in a run's own process.
    names = [plan.config.task.objectives["r"].reward for plan in reversed(plans)]
    rewards = [load_reward("r", name, {}, results=workspace.path / "outputs") for name in names]
    assert [reward.score([Response(Problem("?"), "")])[0] for reward in rewards] == [110.75, 0.75, 0.25, 1]


def test_an_edit_between_two_calls_wins_over_the_module_in_memory(workspace, planned):
    tuned = __import__("tuned")
    first = planned(rewards={"r": tuned.score})
    (workspace.path / "tuned.py").write_text(TUNED.replace("= 1.0", "= 2.0"))
    second = planned(rewards={"r": tuned.score})
    assert first.id != second.id
    assert second.task.rewards[0].score([Response(Problem("?"), "")]) == [2]


def test_a_method_whose_module_the_script_changed_is_refused(workspace, planned):
    (workspace.path / "own.py").write_text("from samrpo import Method\nBOOST = 1\nplain = Method()")
    __import__("own").BOOST = 2
    with pytest.raises(UserError, match=r"has changed own\.BOOST"):
        planned({"method": "own.plain"}, rewards={"r": lambda prompts: prompts})


def test_two_rewards_of_one_turn_share_a_class_of_the_scripts_but_not_with_it(tmp_path):
    source = "class Stats: best = 0\ndef note(): Stats.best = 7\ndef read(): return Stats.best\nall = note, read"
    note, read = defined(source, "all")
    loaded = [load_pickled(save_pickled(function, {}, tmp_path), tmp_path).function for function in (note, read)]
    loaded[0]()
    assert (loaded[1](), read()) == (7, 0)
