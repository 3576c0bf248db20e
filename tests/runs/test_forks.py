"""A run is forked from a server that has imported the libraries, and still behaves as a new process would."""

import gc
import importlib
import json
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import ROOT, logged, wait_until

from samrpo.experiments.cli import main
from samrpo.experiments.launch import forks, preloading
from samrpo.runs.folder import RunFolder

pytestmark = pytest.mark.slow

WITH_WITNESS = "+task.objectives.witness.reward=witness.score"
WITNESS = """
import atexit, json, os, sys
import numpy, psutil, torch

seen = {"calls": 0, "draws": [numpy.random.random(), torch.rand(1).item()], "edition": 1}

files = []
SEEN = os.path.abspath("seen.jsonl")  # By the time of its exit, pytest has left this folder.

def output():
    file = open(SEEN, "a")
    if os.path.exists("leave-open"):  # Then only Python's teardown saves what it holds.
        files.append(file)
    return file

def score(prompts):
    if not seen["calls"]:
        worker = psutil.Process()
        seen.update(
            pid=worker.pid,
            server=worker.parent().ppid(),
            is_forked="fork_server" in " ".join(worker.cmdline()),
            gpu=os.environ.get("CUDA_VISIBLE_DEVICES"),
            threads=torch.get_num_threads(),
            library=getattr(sys.modules.get("sitecustomize"), "EDITION", None),
        )
        atexit.register(lambda: print(json.dumps(seen), file=output()))
    seen["calls"] += 1
    return [0.0] * len(prompts)
"""
LEAVES_AN_ORPHAN = """
import os, pathlib, time

def score(prompts):
    if os.fork() == 0:
        for _ in range(6000):
            if not pathlib.Path("done").exists():
                time.sleep(0.02)
        pathlib.Path("gave-up").touch()
        os._exit(0)
    os.kill(os.getppid(), 9)
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(autouse=True)
def plain_python(monkeypatch):
    """These tests are about how a worker starts and exits, which `quick_start` changes."""
    monkeypatch.delenv("PYTHONPATH")


@pytest.fixture
def witnessed(workspace):
    """Launch from this process, and return what a reward saw in each run."""
    (workspace.path / "witness.py").write_text(WITNESS)

    def launch(*overrides):
        assert main(["run", *workspace.overrides, WITH_WITNESS, "train.steps=2", *overrides]) == 0
        file = workspace.path / "seen.jsonl"
        lines = file.read_text().splitlines()
        file.unlink()
        return [json.loads(line) for line in lines]

    return launch


def test_forked_runs_share_their_imports_and_nothing_else(workspace, witnessed):
    first, second = witnessed("-m", "seed=0,1", "cluster.workers=1")
    assert first["is_forked"]
    assert first["server"] == second["server"]
    assert first["pid"] != second["pid"]
    assert first["calls"] == second["calls"] == 2 + 2
    assert not set(first["draws"]) & set(second["draws"])
    assert first["threads"] == 1

    (workspace.path / "witness.py").write_text(WITNESS.replace('"edition": 1', '"edition": 2'))
    (workspace.path / "leave-open").touch()
    (edited,) = witnessed()
    assert edited["edition"] == 2
    assert edited["server"] == first["server"]

    (workspace.path / "witness.py").write_text(WITNESS)
    straight = workspace.train(WITH_WITNESS, "train.steps=2", "seed=1", "results_dir=straight")
    (forked,) = workspace.path.glob("outputs/runs/*-seed1-*")
    assert logged(RunFolder(forked)) == logged(straight)


def test_each_slot_has_its_own_gpu_and_threads(witnessed, monkeypatch):
    monkeypatch.setattr("samrpo.experiments.launch.slots._gpus", lambda: ["3", "5"])
    runs = witnessed("-m", "seed=0,1", "cluster.threads=2")
    assert sorted(run["gpu"] for run in runs) == ["3", "5"]
    assert [run["threads"] for run in runs] == [min(2, psutil.cpu_count(logical=False))] * 2


def test_a_fork_is_not_used_where_a_new_process_would_differ(workspace, witnessed, monkeypatch):
    libraries = workspace.path / "libraries"
    libraries.mkdir()
    (libraries / "sitecustomize.py").write_text("EDITION = 1")
    monkeypatch.setenv("PYTHONPATH", str(libraries))
    (first,) = witnessed()
    assert (first["library"], first["is_forked"]) == (1, True)

    (libraries / "sitecustomize.py").write_text("EDITION = 2")
    edited, later = witnessed("-m", "seed=1,2", "cluster.workers=1")
    assert (edited["library"], edited["is_forked"]) == (2, False)
    assert (later["library"], later["is_forked"]) == (2, True)
    assert "as their files have changed" in workspace.runs()[1].log_file.read_text()


@pytest.fixture
def library(tmp_path, monkeypatch):
    """The file of the only module that a server imports."""
    file = tmp_path / "libraries/a_library.py"
    file.parent.mkdir()
    file.touch()
    monkeypatch.syspath_prepend(file.parent)
    monkeypatch.setattr(preloading, "MODULES", ["a_library"])
    monkeypatch.setattr(preloading, "MODULES_IF_INSTALLED", [])
    monkeypatch.setattr(preloading, "import_quickly", importlib.import_module)  # Ours would freeze all objects.
    monkeypatch.setattr(preloading, "LIBRARY_FOLDERS", [tmp_path / "site-packages"])
    (tmp_path / "site-packages").mkdir()
    yield file
    sys.modules.pop("a_library", None)


@pytest.mark.parametrize(
    ("source", "reason"),
    [("", ""), ("driver = open('/dev/zero')", "left something open"), ("1 / 0", "an import failed")],
)
def test_an_import_that_a_fork_cannot_use_is_noticed(library, source, reason):
    library.write_text(source)
    gc.collect()  # Or an earlier test's file might close meanwhile.
    found = preloading.Preloaded(time.time_ns()).why_unusable
    assert reason in found if reason else found is None


def test_an_installation_or_an_edit_during_the_import_is_a_change(library, tmp_path):
    preloaded = preloading.Preloaded(time.time_ns())
    assert not preloaded.has_changed()
    (tmp_path / "site-packages/new.py").touch()
    assert preloaded.has_changed()

    del sys.modules["a_library"]
    library.write_text("import pathlib, time; time.sleep(0.05); pathlib.Path(__file__).write_text('')")
    assert preloading.Preloaded(time.time_ns()).has_changed()


def test_a_users_module_with_a_librarys_name_is_noticed(library, tmp_path):
    preloaded = preloading.Preloaded(time.time_ns())
    for folder, module in [("plain", "rewards.py"), ("clashing", "a_library.py")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / module).touch()
    assert preloaded.why_shadowed([str(tmp_path / "plain"), str(ROOT), *sys.path]) is None
    assert "clashing/a_library.py" in preloaded.why_shadowed([str(tmp_path / "clashing"), *sys.path])


def test_a_killed_worker_is_seen_to_end_though_its_children_live_and_its_supervisor_does_not(workspace):
    (workspace.path / "orphans.py").write_text(LEAVES_AN_ORPHAN)
    try:
        status, output = workspace.launch_here("+task.objectives.orphans.reward=orphans.score")
        assert not (workspace.path / "gave-up").exists()
        assert (status, "Killed" in output) == (1, True)
    finally:
        (workspace.path / "done").touch()


def test_a_run_outlives_its_server_and_its_supervisor(workspace):
    hold = workspace.path / "wait-at-3"
    hold.touch()

    def kill_both():
        wait_until(lambda: workspace.reward_calls() == 3)
        for server in forks._servers:
            if server.process.poll() is None:
                for supervisor in psutil.Process(server.process.pid).children():
                    os.kill(supervisor.pid, signal.SIGKILL)
                    server.process.kill()
        hold.unlink()

    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill_both)
        assert main(["run", *workspace.overrides, "-m", "seed=0,1", "cluster.workers=1"]) == 0
    killing.result()
    assert [run.status() for run in workspace.runs()] == ["complete"] * 2
