"""The built-in tool `python`, in the real sandbox."""

import asyncio
import json
import shutil
import threading

import pytest
from code_support import working_sandbox  # noqa: F401
from episode_support import chatml_call, play
from support import default_config, wait_until

from samrpo.config.task import SandboxConfig
from samrpo.environments import python as tool
from samrpo.environments.builtin import BUILTIN_TOOLS
from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.rewards import math
from samrpo.rewards.code import rewards
from samrpo.threads import on_shared_loop


def python_with(tool_seconds=60.0, **sandbox):
    config = default_config()
    task = config.task.model_copy(update={"tool_seconds": tool_seconds})
    return BUILTIN_TOOLS["python"](config.model_copy(update={"task": task, "sandbox": SandboxConfig(**sandbox)}))


def run(code, **settings):
    return asyncio.run(python_with(**settings).function(code))


def failure(code, **settings):
    with pytest.raises(tool.ProgramError) as raised:
        run(code, **settings)
    return str(raised.value)


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("print('é'); x = 6\nx * 7", "é\n42"),
        ("'7'", "'7'"),
        ("", tool.NO_OUTPUT),
        ("if __name__ == '__main__':\n  print(1)\n  exit()\nprint(2)", "1"),
        ("import sys, warnings\nprint(1); print(2, file=sys.stderr); warnings.warn('3')", "1\n2\nUserWarning: 3"),
        ("map(str, [])", "<map object>"),
        ("import sympy\nsympy.factorint(12)", "{2: 2, 3: 1}"),
    ],
)
def test_the_model_reads_what_a_notebook_would_show(code, shown):
    assert run(code) == shown


def test_a_failure_shows_the_output_and_the_last_frames_of_the_models_own_code():
    assert failure("import json\nprint('so far')\njson.loads('')").splitlines() == [
        "The code failed:",
        "so far",
        '  File "<cell>", line 3, in <module>',
        "    json.loads('')",
        "json.decoder.JSONDecodeError: Expecting value: line 1 column 1 (char 0)",
    ]
    assert failure("def f(): f()\nf()").count("File") == 3


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        ("print(1", "SyntaxError: '(' was never closed"),
        ("import pandas", "No module named 'pandas'"),
        (f"open({__file__!r})", f"No such file or directory: {__file__!r}"),
        ("bytearray(300 << 20)", "MemoryError"),
        ("exit(3)", "SystemExit: 3"),
        ("import os; os.abort()", "The code crashed."),
        ("import os; os.kill(os.getpid(), 9)", "The code was ended by a signal."),
        (7, "must be a string."),
    ],
)
def test_whatever_the_code_does_is_an_error_for_the_model(code, ending):
    assert failure(code, memory_mb=256).endswith(ending)


def test_output_is_bounded_and_keeps_both_ends():
    long = failure("print('start', 'x' * 99_999); 1 / 0")
    assert long.startswith("The code failed:\nstart") and long.endswith("division by zero")
    endless = failure("while True: print('x' * 999)")
    assert "printed too much" in endless
    assert max(len(long), len(endless)) < tool.MAX_SHOWN_CHARACTERS + 50


@pytest.mark.parametrize("limit", ["seconds", "tool_seconds"])
def test_the_smaller_time_limit_holds(limit):
    assert failure("print(1)\nwhile True: pass", **{limit: 0.1}) == "The code took more than 0.1 seconds."


def test_results_repeat_and_no_file_is_kept():
    code = """
import os, random, numpy as np
print(os.listdir(), set("abcdefgh"), random.random(), np.random.rand(), np.random.default_rng().random())
open("kept", "w")
"""
    assert run(code) == run(code)


def test_calls_share_the_graders_slots_and_those_that_are_cancelled_never_start(monkeypatch):
    monkeypatch.setattr(rewards, "_grader", rewards.Grader(workers=1))
    started = []
    run_now = tool._run
    monkeypatch.setattr(tool, "_run", lambda code, *rest: started.append(code) or run_now(code, *rest))
    python = python_with(tool_seconds=0.2).function
    before = set(threading.enumerate())

    def waiting():
        return [thread for thread in set(threading.enumerate()) - before if "_serve" in thread.name]

    with rewards.program_slots():
        calls = [on_shared_loop(python(str(number))) for number in range(200)]
        wait_until(lambda: len(waiting()) == 200)
        for call in calls[3:]:
            call.cancel()
        on_shared_loop(asyncio.sleep(0.3)).result()  # Longer than the limit.
        assert started == []
        assert all(thread.daemon for thread in waiting())
    assert [call.result().unwrap() for call in calls[:3]] == ["0", "1", "2"]
    wait_until(lambda: not waiting())
    assert sorted(started) == ["0", "1", "2"]


def test_a_sandbox_that_breaks_stops_the_run(monkeypatch):
    monkeypatch.setattr(tool.interpreter, "COMMAND", ["/bin/false"])
    monkeypatch.setattr(tool, "find_sandbox", lambda: None)
    with pytest.raises(UserError, match="could not run a program, in 3 tries"):
        run("1")


def test_it_is_refused_without_a_sandbox_unless_that_is_turned_off(workspace, monkeypatch, caplog):
    ids = [workspace.plan("task.tools=[python]", *more).id for more in ([], ["sandbox.memory_mb=99"])]
    assert ids[0] != ids[1]
    assert python_with(prelude=True).options == {}

    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(UserError, match="bubblewrap"):
        workspace.plan("task.tools=[python]")
    assert "sandbox is off" not in caplog.text
    assert run("6 * 7", enabled=False) == "42"
    assert "sandbox is off" in caplog.text
    assert python_with(enabled=False).options == {"enabled": False}


def test_in_an_episode_a_crash_is_counted_and_the_last_turn_is_graded():
    calls = [chatml_call("python", json.dumps({"code": code})) for code in ("6 * seven", "6 * 7")]
    script = [*calls, "<think>So.</think>\n<answer>42</answer><|im_end|>"]
    response = play("qwen2_5", script, [python_with().function], problem=Problem("6 * 7?", "42")).response
    failed, answered = (message["content"] for message in response.transcript.messages if message["role"] == "tool")
    assert "NameError" in failed
    assert (answered, response.transcript.calls, response.transcript.errors) == ("42", 2, 1)
    assert math.correctness([response]) == math.formatted([response]) == [1]
