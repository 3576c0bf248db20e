"""How worker processes start, hit their limits, are replaced and exit."""

import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from samrpo.rewards.math.pool import Pool, Reply, default_size
from samrpo.rewards.math.worker import MAX_MEMORY_BYTES

pytestmark = pytest.mark.slow

EASY = ("equivalent", "3", r"\sqrt{9}")
ENDLESS = ("equivalent", "3", "7^{7^{7^{7}}}")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux")


@pytest.fixture(scope="module")
def pool():
    """Shared, as each new worker imports sympy. Every test leaves it with one that is idle."""
    pool = Pool(1, cpu_seconds=0.3)
    yield pool
    pool.close()


def idle_worker(pool):
    assert pool.map([EASY]) == [Reply(True)]
    (worker,) = pool._workers
    return psutil.Process(worker._process.pid)


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("still waiting after a minute")


def has_ended(worker):
    try:
        return worker.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_deadline_replaces_the_worker_and_leaks_nothing(pool):
    worker = idle_worker(pool)
    counts = psutil.Process().num_fds(), len(psutil.Process().children())
    assert pool.map([ENDLESS, EASY]) == [Reply(over_limit=True), Reply(True)]
    assert not worker.is_running()
    assert (psutil.Process().num_fds(), len(psutil.Process().children())) == counts


def test_time_without_the_processor_does_not_count(pool):
    worker = idle_worker(pool)
    worker.suspend()
    with ThreadPoolExecutor(1) as thread:
        replies = thread.submit(pool.map, [EASY])
        time.sleep(1)
        worker.resume()
        assert replies.result() == [Reply(True)]
    assert not has_ended(worker)


def test_a_worker_survives_signals_meant_for_the_trainer_but_is_replaced_if_killed(pool):
    worker = idle_worker(pool)
    worker.send_signal(signal.SIGINT)
    worker.send_signal(signal.SIGUSR1)
    worker.send_signal(signal.SIGUSR2)
    assert pool.map([EASY]) == [Reply(True)]
    assert not has_ended(worker)
    worker.kill()
    assert pool.map([EASY]) == [Reply(True)]


def test_an_exception_is_a_fault_of_that_request_alone(pool):
    broken, easy = pool.map([("equivalent", "too few arguments"), EASY])
    assert broken.fault.startswith("TypeError")
    assert easy == Reply(True)


@pytest.mark.parametrize("program", ["raise SystemExit(1)", "import time; time.sleep(60)"])
def test_a_worker_that_cannot_start_or_stalls_is_a_fault(program, monkeypatch):
    monkeypatch.setattr("samrpo.rewards.math.pool._COMMAND", [sys.executable, "-c", program])
    before = psutil.Process().children()
    (reply,) = Pool(1, wall_seconds=0.3).map([EASY])
    assert reply.fault
    assert psutil.Process().children() == before


@linux_only
def test_a_worker_is_bounded_and_has_no_torch(pool):
    worker = idle_worker(pool)
    assert worker.rlimit(resource.RLIMIT_AS) == (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES)
    assert "libtorch" not in Path(f"/proc/{worker.pid}/maps").read_text()


@linux_only
def test_a_busy_worker_ends_with_its_parent():
    program = f"""
from samrpo.rewards.math.pool import Pool
pool = Pool(1, cpu_seconds=120)
print(pool.map([{EASY!r}]), flush=True)
pool.map([{ENDLESS!r}])
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        try:
            parent.stdout.readline()
            (worker,) = psutil.Process(parent.pid).children()
            started = worker.cpu_times().user
            wait_until(lambda: worker.cpu_times().user > started + 0.2)
        finally:
            parent.kill()
    wait_until(lambda: has_ended(worker))


def test_a_script_runs_once_imports_no_sympy_and_may_fork(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(r"""
import os, sys, psutil
from samrpo.records import Problem, Response
from samrpo.rewards.math import correctness

def grade(answer):
    print(correctness([Response(Problem("", "3"), f"<answer>{answer}</answer>")]), flush=True)

grade("3.0")
print(psutil.Process().children(), flush=True)
grade("1+2")
if os.fork() == 0:
    grade("1+1")
    sys.exit()
os.wait()
grade("2+1")
print({"sympy", "math_verify", "torch"} & set(sys.modules))
""")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["[1.0]", "[]", "[1.0]", "[0.0]", "[1.0]", "set()"]
    assert result.stderr == ""


@pytest.mark.parametrize(("cores", "threads", "size"), [(2, "", 2), (64, "", 8), (64, "3", 3), (2, "16", 2)])
def test_default_size(cores, threads, size, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    assert default_size() == size
