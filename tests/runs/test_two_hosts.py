"""Two hosts whose flock is each one's own, as on GPFS. A host is a UTS namespace, with a lock file to itself."""

import os
import subprocess
import sys

import pytest
from needs import require
from support import logged, snapshot, wait_until

from samrpo.runs.process import WORKER

pytestmark = pytest.mark.slow


def on_host(name, folder):
    """A prefix for a command."""
    own_lock = folder.path.parents[2] / f"lock-of-{name}"
    folder.path.mkdir(parents=True, exist_ok=True)
    for file in (own_lock, folder.lock.path):
        file.touch()
    script = f'hostname {name} && mount --bind "{own_lock}" "{folder.lock.path}" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--uts", "--mount", "sh", "-c", script, "-"]
    require(subprocess.run([*prefix, "true"]).returncode == 0, "this machine allows no mount or UTS namespace")
    return prefix


@pytest.fixture
def held_on_alpha(workspace):
    """A run whose worker waits inside step 4's reward, with its launch and the file that keeps it waiting."""
    folder, hold = workspace.plan().folder, workspace.path / "wait-at-5"
    hold.touch()
    launch = workspace.start(prefix=on_host("alpha", folder))
    wait_until(lambda: workspace.reward_calls() == 5)
    return folder, launch, hold


def content(folder):
    return {path: state for path, state in snapshot(folder.path).items() if not path.name.startswith(".lock")}


def test_a_second_host_names_the_first_and_leaves_the_run_alone(workspace, held_on_alpha):
    folder, first, hold = held_on_alpha
    before, heartbeat = content(folder), folder.path / ".lock.host"
    os.utime(heartbeat, (0, 0))
    wait_until(lambda: folder.lock.other_host() == "alpha")  # So it is renewed while a step is under way.
    assert (folder.status(), folder.lock.try_acquire()) == ("running", None)

    second = workspace.start(prefix=on_host("beta", folder))
    assert any("is running on the host alpha" in line for line in second.stdout)
    # As started by a launch that took its own lock before alpha's worker began.
    command = [*on_host("gamma", folder), sys.executable, "-m", WORKER, folder.path]
    worker = subprocess.run(command, input="", capture_output=True, text=True)
    assert (worker.returncode, "The host alpha has this run" in worker.stderr) == (1, True)
    assert content(folder) == before

    hold.unlink()
    assert (first.wait(), second.wait(), workspace.reward_calls()) == (0, 0, 6 + 2)
    assert not folder.lock.is_held()


def test_a_worker_whose_run_was_taken_stops_and_the_run_is_free_once_the_taker_is_silent(workspace, held_on_alpha):
    folder, launch, hold = held_on_alpha
    heartbeat = folder.path / ".lock.host"
    heartbeat.write_text("beta")
    wait_until(lambda: "The host beta has this run" in folder.log_file.read_text())
    wait_until(lambda: subprocess.run(["flock", "-n", workspace.path / "lock-of-alpha", "true"]).returncode == 0)
    assert (folder.record()["status"], folder.metrics.steps()) == ("running", 3)

    hold.unlink()
    os.utime(heartbeat, (0, 0))
    assert launch.wait() == 0
    assert logged(folder)[0] == logged(workspace.train("results_dir=straight"))[0]
