"""Sites that limit namespaces. Each limit is lowered in a user namespace of the test's own, and nowhere else."""

import json
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from code_support import PASSES, WRONG, grade, reference, working_sandbox  # noqa: F401
from needs import require

from samrpo.rewards.code import rewards
from samrpo.rewards.code.detection import find_sandbox

pytestmark = pytest.mark.slow

OWN_NAMESPACE = ["unshare", "--user", "--map-root-user"]
SAMRPO = Path(sys.executable).with_name("samrpo")


def with_limit(kind, limit, *command):
    probe = subprocess.run([*OWN_NAMESPACE, "true"], capture_output=True, text=True)
    require(probe.returncode == 0, probe.stderr)
    script = f'echo {limit} > /proc/sys/user/max_{kind}_namespaces && exec "$@"'
    return subprocess.run([*OWN_NAMESPACE, "sh", "-c", script, "sh", *command], capture_output=True, text=True)


def scoring(folder, *programs):
    rows = [{"response": program, "reference": reference(("", "ok"))} for program in programs]
    (folder / "programs.json").write_text(json.dumps(rows))
    return SAMRPO, "score", "--task", "code", folder / "programs.json"


def is_refused(statement):
    return f"from socket import *\ntry:\n {statement}\nexcept PermissionError:\n print('ok')"


@pytest.mark.parametrize(("limit", "container"), [(0, []), (1, []), (0, OWN_NAMESPACE)])
def test_without_network_namespaces_programs_are_graded_and_have_no_network(tmp_path, limit, container):
    with socket.create_server(("127.0.0.1", 0)) as server:
        programs = "print('ok')", is_refused(f"create_connection({server.getsockname()})")
        done = with_limit("net", limit, *container, *scoring(tmp_path, *programs))
    assert [json.loads(line)["pass_rate"] for line in done.stdout.splitlines()] == [1, 1], done.stderr
    assert "user.max_net_namespaces" in done.stderr


@pytest.mark.parametrize("kind", ["user", "mnt", "pid", "ipc", "uts", "cgroup"])
def test_any_other_limit_is_named(tmp_path, kind):
    done = with_limit(kind, 0, *scoring(tmp_path, "print('ok')"))
    assert (done.returncode, done.stdout) == (2, "")
    assert f"user.max_{kind}_namespaces=0" in done.stderr
    assert "Allow user namespaces" not in done.stderr


def test_a_limit_that_grading_could_use_up_is_named(tmp_path):
    done = with_limit("ipc", 20, *scoring(tmp_path, "print('ok')"))
    assert (done.returncode, "user.max_ipc_namespaces=20" in done.stderr) == (0, True)


def test_a_job_finds_its_own_nodes_limit_before_it_loads_a_model(workspace):
    plan = workspace.plan("+task.objectives.runs.reward=executability", "data.train=sums", "data.eval=[]")
    plan.queue()
    with_limit("pid", 0, sys.executable, "-m", "samrpo.experiments.launch.worker", plan.folder.path)
    record = plan.folder.record()
    assert (record["status"], "provenance" in record) == ("failed", False)
    assert "user.max_pid_namespaces=0" in record["error"]


@pytest.fixture
def filtered(monkeypatch):
    monkeypatch.setattr(rewards, "find_sandbox", lambda: replace(find_sandbox(), filters_sockets=True))


@pytest.mark.parametrize(
    "statement",
    ["socket(type=SOCK_DGRAM)", "socket(AF_UNIX)", "socketpair(type=SOCK_DGRAM)", "socketpair()[0].bind('')"],
)
def test_the_filter_refuses_every_socket_that_could_have_an_address(filtered, statement):
    assert (grade(is_refused(statement)), grade(is_refused(statement), sandbox=False)) == (PASSES, WRONG)


@pytest.mark.parametrize(
    "program",
    [
        "import multiprocessing\nleft, right = multiprocessing.Pipe()\nleft.send('ok')\nprint(right.recv())",
        "import asyncio\nprint(asyncio.run(asyncio.sleep(0, 'ok')))",
        "import os\nif len(os.listdir('/proc/self/fd')) == 4: print('ok')",
    ],
)
def test_the_filter_leaves_programs_as_they_were(filtered, program):
    assert grade(program) == PASSES
