"""A run is forked from a server that has imported the libraries, and still behaves as a new process would."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import logged, wait_until

from samrpo.experiments.cli import main
from samrpo.experiments.launch import forks
from samrpo.runs.folder import RunFolder

pytestmark = pytest.mark.slow

WITH_WITNESS = "+task.objectives.witness.reward=witness.score"
WITNESS = """
import atexit, json, os, sys
import numpy, psutil, torch

seen = {"calls": 0, "draws": [numpy.random.random(), torch.rand(1).item()], "edition": 1}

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
        seen["file"] = open("seen.jsonl", "a")  # Never closed, so only an orderly exit saves what it holds.
        atexit.register(lambda: print(json.dumps(seen, default=str), file=seen["file"]))
    seen["calls"] += 1
    return [0.0] * len(prompts)
"""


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


def test_a_server_is_not_used_once_its_code_has_changed_or_a_fork_would_be_unsound(workspace, witnessed, monkeypatch):
    libraries = workspace.path / "libraries"
    libraries.mkdir()
    (libraries / "sitecustomize.py").write_text("EDITION = 1")
    monkeypatch.setenv("PYTHONPATH", str(libraries))
    (first,) = witnessed()
    assert (first["library"], first["is_forked"]) == (1, True)

    # From now on, importing torch leaves a device open, as starting CUDA does.
    opens_a_device = """
import sys
EDITION = 2
devices = []
sys.addaudithook(lambda event, args: event == "import" and args[0] == "torch" and devices.append(open("/dev/zero")))
"""
    (libraries / "sitecustomize.py").write_text(opens_a_device)
    (second,) = witnessed("seed=1")
    assert (second["library"], second["is_forked"]) == (2, False)


def test_a_run_outlives_its_server_and_its_supervisor(workspace):
    hold = workspace.path / "wait-at-3"
    hold.touch()

    def kill_both():
        wait_until(lambda: workspace.reward_calls() == 3)
        for server in forks._servers.values():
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
