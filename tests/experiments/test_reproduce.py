"""samrpo reproduce, and dry runs."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from slurm_support import SlurmCluster
from support import snapshot

from samrpo.experiments.cli import main
from samrpo.experiments.commands.reproduce import compose_reproduction

pytestmark = pytest.mark.slow

ONE = ["table4", "seed=0", "gamma=1"]


def test_a_dry_run_lists_every_run_with_no_data_verl_or_network(tmp_path):
    forbidden = "import socket, sys; socket.socket.connect = None; sys.modules |= dict.fromkeys(['verl', 'torch'])"
    code = f"{forbidden}; from samrpo.experiments.cli import main; sys.exit(main(sys.argv[1:]))"
    env = os.environ | {"PATH": "", "SAMRPO_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-c", code, "reproduce", "table4", "--dry-run"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    _, base, *lines = (re.split(r"  +", line) for line in done.stdout.splitlines())
    assert base[:4] == ["base_math_3b", "Qwen/Qwen2.5-3B-Instruct", "math_2obj", "base"]
    assert [line[3:6] for line in lines] == [
        ["sa_mrpo", gamma, seed] for seed in "012" for gamma in ("0", "0.25", "0.5", "0.75", "1")
    ]
    assert lines[0][6:] == ["1 epoch", "256x8", "4 GPUs, 32 CPUs, 192 GB, 10 h", "23", "new"]
    assert not list(tmp_path.iterdir())


def test_a_dry_run_shows_the_settings_that_alone_tell_its_runs_apart(tmp_path, capsys):
    assert main(["run", "-m", "--dry-run", "method=gdpo", "optim.lr=0.1,0.2", f"results_dir={tmp_path}"]) == 0
    methods = [re.split(r"  +", line)[3] for line in capsys.readouterr().out.splitlines()[1:]]
    assert methods == ["gdpo optim.lr=0.1", "gdpo optim.lr=0.2"]


def test_an_override_replaces_the_values_that_a_reproduction_sweeps():
    configs = compose_reproduction("study2_rising", ["seed=200", "method=gdpo", "task.objectives.correctness.weight=3"])
    assert [(config.method.name, config.objectives[0].weight) for config in configs] == [("gdpo", 3)]


def dry_run(workspace, capsys, *overrides):
    """Return each run's state, and the notes."""
    assert main(["run", "-m", "--dry-run", *workspace.overrides, *overrides]) == 0
    table, notes = capsys.readouterr()
    return [line.split()[-1] for line in table.splitlines()[1:]], notes


def test_a_dry_run_finds_the_runs_that_a_launch_would(workspace, capsys):
    workspace.overrides = [override.replace("steps:6", "epochs:1") for override in workspace.overrides]
    workspace.train("train.save_every=9")
    workspace.plan("seed=1").queue()
    damaged = workspace.plan("seed=3")
    damaged.queue()
    (damaged.folder.path / "run.json").write_text("{")
    shutil.copy("train.jsonl", "renamed.jsonl")
    before = snapshot(workspace.path)

    def states(*overrides):
        found, notes = dry_run(workspace, capsys, *overrides)
        assert "cannot read the run" in notes
        return found

    assert states("seed=0,1,2") == ["complete", "interrupted", "new"]
    assert states("train.epochs=2") == states("data.train=held.jsonl") == states("gamma=1") == ["new"]
    assert states("data.train=renamed.jsonl,train.jsonl") == states("train.epochs=1.01") == ["complete"]
    for flags in ([], ["--dry-run"]):
        assert main(["run", *workspace.overrides, "seed=3", *flags]) == 2
        assert "run.json is damaged" in capsys.readouterr().err
    assert snapshot(workspace.path) == before


def test_a_dry_run_does_not_guess_a_state_without_the_data(workspace, shared, capsys, monkeypatch):
    mirror = f"data.mirror={shared / 'data'}"
    workspace.plan("data.eval=[aime24]", mirror).queue()
    assert dry_run(workspace, capsys, "data.eval=[aime24]", "seed=0,1", mirror)[0] == ["interrupted", "new"]

    monkeypatch.delenv("SAMRPO_DATA_MIRROR")
    monkeypatch.setattr("socket.socket.connect", None)
    states, notes = dry_run(workspace, capsys, "data.eval=[aime24]", "seed=0,1")
    assert states == ["unknown", "new"]
    assert "samrpo data" in notes


@pytest.mark.parametrize(
    ("name", "overrides", "count"),
    [
        ("table4", "seed=0 method=gdpo", 2),
        ("table4", "seed=0 gamma=0,1", 3),
        ("table2", "seed=3,4", 4),
        ("table1", "scale=smoke", 5),
        ("table2", "seed=0 data.eval=[]", 2),
        ("table3", "seed=0 train.steps=0", 1),
    ],
)
def test_overrides_never_repeat_a_run(name, overrides, count):
    assert len(compose_reproduction(name, overrides.split())) == count


@pytest.mark.parametrize("length", ["train.steps=5", "train.epochs=2"])
def test_a_base_model_is_never_trained(length):
    assert [config.trains for config in compose_reproduction("table4", [*ONE[1:], length])] == [False, True]


def test_with_sbatch_it_goes_to_slurm_in_one_launch_and_says_so(folder, programs, launched, capsys):
    programs(sbatch="exit 1")
    assert main(["reproduce", *ONE]) == 0
    assert "Using cluster=slurm" in capsys.readouterr().err
    assert main(["reproduce", *ONE, "scale=smoke"]) == 0
    assert [[config.cluster.name for config in launch] for launch in launched] == [["slurm"] * 2, ["local"] * 2]


@pytest.mark.skipif(not find_spec("verl") and not os.environ.get("CI"), reason="verl is not installed")
def test_a_table_reaches_a_real_slurm_as_the_site_file_says(folder, monkeypatch, small_model):
    (folder / "site.yaml").write_text(
        "results_dir: kept\n"
        "cluster:\n"
        "  partition: gentle\n"
        "  setup: ['export TMPDIR=${SLURM_TMPDIR:-/tmp}']\n"
        "  wait: false\n"
        "  launcher: {additional_parameters: {hold: true}}\n"
    )
    monkeypatch.setenv("SAMRPO_SITE", "site.yaml")
    samrpo = Path(sys.executable).with_name("samrpo")
    command = [samrpo, "reproduce", *ONE, "data.train=sums", "data.eval=[sums_test]", f"model.path={small_model}"]
    with SlurmCluster() as slurm:
        slurm.run(*command)
        jobs = slurm.run("squeue", "--noheader", "--array", "--format=%P %C %l").splitlines()
        assert sorted(jobs) == ["gentle 24 2:00:00", "gentle 32 10:00:00"]
        assert [line.split()[-1] for line in slurm.run(*command, "--dry-run").splitlines()[1:]] == ["queued"] * 2
        slurm.run(samrpo, "cancel", "--all")
        assert slurm.live_jobs() == []
    assert all("TMPDIR=${SLURM_TMPDIR:-/tmp}" in script.read_text() for script in folder.glob("kept/**/*.sh"))
    assert list(folder.glob("kept/**/*.sh"))


def test_without_slurm_it_needs_a_gpu(folder, programs, launched, capsys, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert main(["reproduce", *ONE]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert ("--dry-run" in line, "scale=smoke" in line, launched, list(folder.iterdir())) == (True, True, [], [])
    programs(nvidia_smi="echo 'NVIDIA H100, 81559 MiB, 580.1'")
    assert main(["reproduce", *ONE]) == 0
    assert launched[0][0].cluster.name == "local"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Name one of table1"),
        ("table1 table2", "Name one of"),
        ("tabel4", "Did you mean table4?"),
        ("table4 experiment=code", "chooses its own experiments"),
        ("table2 seed=0 resources.gpus=3 --dry-run", "among 3 GPUs"),
        ("table2 seed=0 cluster=slurm hydra.launcher.partiton=p --dry-run", "Did you mean partition?"),
    ],
)
def test_bad_input(folder, programs, capsys, words, message):
    assert main(["reproduce", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_data_fetches_what_a_table_needs(shared, capsys):
    assert main(["data", *ONE, "data.train=deepscaler_sub", "--mirror", str(shared / "data")]) == 0
    fetched = {line.split(":")[0] for line in capsys.readouterr().out.splitlines()}
    assert fetched == {"aime24", "minerva", "amc23", "math500", "olympiadbench", "deepscaler_sub"}
