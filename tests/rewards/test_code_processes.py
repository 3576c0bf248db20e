"""Time limits, signals and faults, and that nothing is left behind."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from code_support import BUG, PASSES, UNSCORED, grade, grade_all, reference, working_sandbox  # noqa: F401

from samrpo.records import Problem, Response
from samrpo.rewards.code import interpreter, process, rewards
from samrpo.rewards.code.execution import ATTEMPTS, MAX_TIME_OUTS_IN_A_ROW
from samrpo.rewards.code.rewards import Grader

pytestmark = pytest.mark.slow

either_way = pytest.mark.parametrize("sandbox", [True, False])

# A child named `sleep` shows from outside that a program is under way.
SPINS = "import subprocess; subprocess.Popen(['sleep', '600'])\nwhile True: pass"
WAITS = "import subprocess; subprocess.run(['sleep', '600']); print('ok')"
PATIENT = 60.0


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setattr(rewards, "_grader", Grader())


@pytest.fixture
def background():
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit


def wait_for(find):
    for _ in range(6000):
        with suppress(psutil.NoSuchProcess):
            if found := find():
                return found
        time.sleep(0.01)
    pytest.fail("still waiting after a minute")


class Running(NamedTuple):
    sleep: psutil.Process
    test: psutil.Process
    above: list[psutil.Process]
    """The supervisor, then any sandbox."""

    @property
    def processes(self):
        return [self.sleep, self.test, *self.above]

    def await_end(self):
        wait_for(lambda: all(map(has_ended, self.processes)))


def running_program(caller_id=None):
    caller = psutil.Process(caller_id)

    def find():
        for child in caller.children(recursive=True):
            if child.name() == "sleep":
                test, *above = child.parents()
                return Running(child, test, above[: above.index(caller)])
        return None

    return wait_for(find)


def has_ended(child):
    try:
        return not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@either_way
@pytest.mark.parametrize(
    "program",
    [
        "while True: pass",
        "import time; time.sleep(600)",
        "import signal; signal.signal(signal.SIGPROF, signal.SIG_IGN)\nwhile True: pass",
    ],
)
def test_a_time_out_fails_its_test_and_is_a_bug(program, sandbox):
    tests = reference(("go", "ok"), ("", "ok"))
    assert grade(f"if input(): exec({program!r})\nprint('ok')", tests, seconds=0.1, sandbox=sandbox) == (0.5, 0.0)


def test_a_time_out_leaves_nothing_running_or_unreaped(background):
    scores = background(grade, SPINS.replace("'600']", "'600'], start_new_session=True"), seconds=0.5)
    running = running_program()
    assert scores.result() == BUG
    assert not any(child.is_running() for child in running.processes)


@pytest.mark.parametrize(("time_outs", "passed"), [(MAX_TIME_OUTS_IN_A_ROW - 1, 1), (MAX_TIME_OUTS_IN_A_ROW, 0)])
def test_a_long_row_of_time_outs_fails_the_remaining_tests(time_outs, passed):
    tests = reference(*[("go", "ok")] * time_outs, ("", "ok"))
    program = "go = input()\nwhile go: pass\nprint('ok')"
    assert grade(program, tests, seconds=0.05) == (passed / (time_outs + 1), 0.0)


def test_waiting_for_a_core_does_not_count():
    core = [min(os.sched_getaffinity(0))]
    program = f"import os, time; os.sched_setaffinity(0, {core})\nwhile time.process_time() < 0.25: pass\nprint('ok')"
    spin = ["sh", "-c", "ulimit -t 10; while :; do :; done"]
    rivals = [subprocess.Popen(spin, start_new_session=True) for _ in range(9)]
    try:
        for rival in rivals:
            psutil.Process(rival.pid).cpu_affinity(core)
        assert grade(program, seconds=0.5) == PASSES
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()


def test_600_gradings_leak_nothing():
    def counts():
        return psutil.Process().num_fds(), len(psutil.Process().children(recursive=True))

    before = counts()
    for batch in range(30):
        programs = [f"print('ok'); exit({number % 2})  # {batch} {number}" for number in range(20)]
        assert grade_all(programs, reference(("", "ok"))) == [PASSES, BUG] * 10
        assert counts() == before


@either_way
def test_signals_meant_for_the_trainer_do_not_reach_a_test(background, sandbox):
    scores = background(grade, WAITS, seconds=PATIENT, sandbox=sandbox)
    running = running_program()
    for child in running.processes:
        child.send_signal(signal.SIGUSR1)
        child.send_signal(signal.SIGUSR2)
        child.send_signal(signal.SIGINT)
    running.sleep.kill()
    assert scores.result(PATIENT / 2) == PASSES  # A second attempt would still be waiting.


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP])
def test_a_test_that_is_signalled_runs_again(background, number):
    scores = background(grade, WAITS, seconds=PATIENT)
    first = running_program()
    first.test.send_signal(number)
    first.await_end()
    running_program().sleep.kill()
    assert scores.result() == PASSES


def test_a_sandbox_that_is_killed_starts_again(background):
    scores = background(grade, WAITS, seconds=PATIENT)
    first = running_program()
    first.above[-1].terminate()
    first.await_end()
    running_program().sleep.kill()
    assert scores.result() == PASSES


def test_a_test_that_is_always_killed_has_no_score_and_is_not_cached(background, caplog):
    responses = [Response(Problem("", reference(("", "ok"))), WAITS)]
    scores = background(rewards.pass_rate, responses, seconds=PATIENT)
    for _ in range(ATTEMPTS):
        running = running_program()
        running.test.kill()
        running.await_end()
    assert scores.result() == [None]
    assert "signal 9" in caplog.text

    scores = background(rewards.pass_rate, responses, seconds=PATIENT)
    running_program().sleep.kill()
    assert scores.result() == [1.0]


def test_a_program_that_kills_itself_is_a_bug():
    assert grade("import os; print('ok', flush=True); os.kill(os.getpid(), 9)") == BUG


@pytest.mark.parametrize("supervisor", ["echo broken >&2", "exec sleep 600"])
def test_a_supervisor_that_cannot_start_or_stalls_is_a_fault(supervisor, monkeypatch, caplog):
    monkeypatch.setattr(interpreter, "COMMAND", ["/bin/sh", "-c", supervisor])
    for name, value in {"STALL_SECONDS": 0.1, "STALL_FACTOR": 0, "EXIT_SECONDS": 0.01}.items():
        monkeypatch.setattr(process, name, value)
    before = psutil.Process().children()
    assert grade("print('ok')") == UNSCORED
    assert "No code score" in caplog.text
    assert psutil.Process().children() == before


def start_caller(script):
    imports = "import os, signal, sys\nfrom code_support import grade, reference\n"
    return subprocess.Popen([sys.executable, "-c", imports + script], cwd=Path(__file__).parents[1])


@either_way
def test_nothing_outlives_a_caller_that_is_killed(sandbox):
    script = f"signal.signal(signal.SIGINT, signal.SIG_IGN)\ngrade({SPINS!r}, seconds=600, sandbox={sandbox})"
    with start_caller(script) as caller:
        try:
            running = running_program(caller.pid)
        finally:
            caller.kill()
    running.await_end()


def test_ctrl_c_does_not_wait_for_the_remaining_tests():
    script = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    grade({WAITS.replace("600", "0.5")!r}, reference(*[("", "ok")] * 1000))
except KeyboardInterrupt:
    sys.exit(7)
"""
    with start_caller(script) as caller:
        try:
            running_program(caller.pid)
            caller.send_signal(signal.SIGINT)
            assert caller.wait(60) == 7
        finally:
            caller.kill()


def test_a_caller_may_fork():
    script = """
assert grade("print('ok')") == (1, 1)
if os.fork() == 0:
    sys.exit(grade("print('no')") != (0, 1))
assert os.wait()[1] == 0 and grade("1 / 0") == (0, 0)
"""
    assert start_caller(script).wait() == 0
