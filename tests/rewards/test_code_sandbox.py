"""The guards, tried by harmless programs on files and servers that the tests make."""

import os
import socket
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest
from code_support import BUG, PASSES, WRONG, grade, reference, working_sandbox  # noqa: F401

from samrpo.rewards.code import process, rewards
from samrpo.rewards.code.detection import find_sandbox
from samrpo.rewards.code.sandbox import MAX_PROCESSES, SCRATCH_BYTES

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
COUNT_PROCESSES = f"""
import os, time
started = 0
try:
    while started < {2 * MAX_PROCESSES}:
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
        started += 1
except OSError:
    pass
print("ok" if {MAX_PROCESSES - 4} < started < {MAX_PROCESSES} else started)
"""


def is_refused(statement):
    """A program that prints `ok` if the statement raises OSError."""
    return f"import os, socket\ntry:\n {statement}\nexcept OSError:\n print('ok')"


def test_no_network():
    with socket.create_server(("127.0.0.1", 0)) as server:
        program = is_refused(f"socket.create_connection({server.getsockname()})")
        assert grade(program) == PASSES
        assert grade(program, sandbox=False) == WRONG


def test_none_of_the_users_files(tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("kept")
    for path in (secret, tmp_path, ROOT / "pyproject.toml", pytest.__file__):
        program = is_refused(f"os.stat({str(path)!r})")
        assert grade(program) == PASSES
    assert grade(is_refused(f"open({str(secret)!r}, 'w')")) == PASSES
    assert secret.read_text() == "kept"


def test_none_of_the_users_environment_or_processes_and_no_privileges(monkeypatch):
    monkeypatch.setenv("SAMRPO_TEST_SECRET", "kept")
    program = """
import os
assert "SAMRPO_TEST_SECRET" not in os.environ
assert {name for name in os.listdir("/proc") if name.isdigit()} == {"1", str(os.getpid())}
assert "CapEff:\\t0000000000000000" in open("/proc/self/status").read()
assert len(os.listdir("/proc/self/fd")) == 4  # The fourth is the listing's own.
print("ok")
"""
    assert grade(program) == PASSES


def test_only_a_small_scratch_folder_is_writable():
    folders = "'/', '/dev', '/usr/lib', os.path.dirname(os.__file__), sys.path[-1], numpy.__path__[0]"
    read_only = f"import numpy, os, sys\nif all(os.statvfs(f).f_flag & os.ST_RDONLY for f in ({folders})): print('ok')"
    assert grade(read_only) == PASSES
    assert grade(is_refused(f"for n in range(8): open(str(n), 'wb').write(bytes({SCRATCH_BYTES // 4}))")) == PASSES
    assert grade("open('note', 'w').write('ok'); print(open('/tmp/note').read())") == PASSES
    assert grade(is_refused("open('/tmp/note')")) == PASSES


def test_a_bubblewrap_too_old_to_bound_a_folder_gets_none(monkeypatch):
    monkeypatch.setattr(rewards, "find_sandbox", lambda: replace(find_sandbox(), has_scratch=False))
    assert grade(is_refused("open('note', 'w')")) == PASSES


@pytest.mark.parametrize(("fn_name", "given"), [(None, "question"), ("f", ["question"])])
def test_expected_outputs_never_enter(fn_name, given, monkeypatch):
    sent, refill = bytearray(), process._overwrite
    monkeypatch.setattr(process, "_overwrite", lambda file, content: (sent.extend(content), refill(file, content)))
    assert grade("def f(_): pass", reference((given, "the needle"), fn_name=fn_name)) == WRONG
    assert b"question" in sent
    assert b"the needle" not in sent


def test_a_program_cannot_end_its_supervisor():
    program = "import os, contextlib\nwith contextlib.suppress(OSError): os.kill(os.getppid(), 9)\nprint('ok')"
    assert grade(program, reference(("", "ok"), ("", "ok"))) == PASSES


def test_the_number_of_processes_is_limited_afresh_for_each_test():
    assert grade(COUNT_PROCESSES, reference(("", "ok"), ("", "ok"))) == PASSES


@pytest.mark.parametrize(
    "endless", ["hoard = []\n while True: hoard.append(bytearray(1 << 20))", "while True: print('flood ' * 1000)"]
)
def test_allocating_or_printing_without_end_fails_that_test_alone(endless):
    tracemalloc.start()
    scores = grade(f"if input():\n {endless}\nprint('ok')", reference(("go", "ok"), ("", "ok")), memory_mb=128)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert scores == (0.5, 0.0)
    assert peak_bytes < 1 << 20


def test_the_memory_limit_is_the_one_given():
    program = "bytearray(100 << 20); print('ok')"
    assert (grade(program, memory_mb=64), grade(program, memory_mb=256)) == (BUG, PASSES)


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
def test_as_an_ordinary_user():
    # Python may lie under root's home, so the user gets a private view in which the way to it is open.
    needed = [Path(sys.base_prefix), Path(sys.prefix), ROOT]
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 0o001}
    view = [find_sandbox().bwrap, "--dev-bind", "/", "/", "--cap-add", "ALL"]
    for folder in sorted(closed):
        view += ["--tmpfs", folder]
    for path in needed:
        view += ["--dir", path, "--ro-bind", path, path]
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=-all"]
    tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    done = subprocess.run(
        [*view, *as_nobody, *tests],
        env={"PATH": os.environ["PATH"], "CI": "1"},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
