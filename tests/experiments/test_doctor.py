"""samrpo doctor."""

import re
import shutil
import subprocess
import sys
import threading

import pytest
from slurm_support import SlurmCluster
from support import configure

from samrpo.experiments.cli import main
from samrpo.experiments.commands import doctor
from samrpo.experiments.doctor import hardware, inputs, slurm, software

pytestmark = pytest.mark.slow

SLURM = {"sinfo": "echo gpu; echo cpu", "squeue": "true", "scancel": "true", "sbatch": "true", "sacctmgr": "echo lab"}
SLEEP = shutil.which("sleep")


@pytest.fixture(autouse=True)
def bare_environment(folder, monkeypatch):
    monkeypatch.setenv("NETRC", str(folder / "netrc"))
    for name in ("WANDB_API_KEY", "WANDB_MODE", "WANDB_BASE_URL", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)


def found(check, overrides=""):
    return "\n".join(f"{f.verdict} {f.fact} {f.remedy}" for f in check([configure(*overrides.split())]))


def test_only_what_the_runs_need_fails(folder, programs, capsys):
    assert main(["doctor"]) == 0
    assert re.search(r"^note +GPUs.*^note +Slurm", capsys.readouterr().out, re.MULTILINE | re.DOTALL)
    assert main(["doctor", "table2", "seed=0", "resources.gpus=3"]) == 1
    assert {"settings", "GPUs", "data"} <= set(re.findall(r"^FAIL +(\S+)", capsys.readouterr().out, re.MULTILINE))
    assert not list(folder.iterdir())


def test_a_check_that_hangs_or_raises_hides_no_other(monkeypatch, capsys):
    release = threading.Event()
    checks = {"stuck": lambda _: release.wait() and [], "broken": lambda _: 1 / 0, "data": inputs.check_data}
    monkeypatch.setattr(doctor, "CHECKS", checks)
    monkeypatch.setattr(doctor, "DEADLINE_SECONDS", 1)
    assert main(["doctor"]) == 1
    release.set()
    assert re.search(r"FAIL +stuck +No answer.*ZeroDivisionError.*ok +data", capsys.readouterr().out, re.DOTALL)


def test_versions(monkeypatch):
    real = software._version
    monkeypatch.setattr(software, "_version", lambda name: {"verl": "0.8.0"}.get(name) or real(name))
    assert "note backend=verl needs" in found(software.check_versions)
    assert re.search(
        r"FAIL .*verl==0.9.1 \(has 0.8.0\).*environment.yml", found(software.check_versions, "backend=verl")
    )


def test_gpus(programs, monkeypatch):
    programs(nvidia_smi="echo 'NVIDIA H100, 81559 MiB, 580.1'; echo 'NVIDIA H100, 81559 MiB, 580.1'")
    monkeypatch.setattr(hardware, "TORCH_PROBE", "pass")
    assert found(hardware.check_gpus, "experiment=gpu_smoke").startswith("ok 2 x NVIDIA H100")
    assert re.match("FAIL .* ask for 4", found(hardware.check_gpus, "experiment=gamma_ablation"))
    assert "FAIL" not in found(hardware.check_gpus, "experiment=gamma_ablation cluster=slurm")
    monkeypatch.setattr(hardware, "TORCH_PROBE", "raise RuntimeError('driver too old')")
    assert re.search("FAIL torch cannot .*driver too old", found(hardware.check_gpus, "experiment=gpu_smoke"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert found(hardware.check_gpus, "experiment=gpu_smoke").startswith("FAIL No GPU")


@pytest.mark.parametrize(
    ("scripts", "overrides", "expected"),
    [
        ({}, "cluster.account=lab", "ok You may use the account lab"),
        ({}, "cluster.account=labs", "FAIL .*Did you mean lab"),
        ({}, "cluster.partition='cpu,gpus'", "FAIL .*Did you mean gpu"),
        ({}, "hydra.launcher.partiton=gpu", "FAIL .*Did you mean partition"),
        ({"sinfo": f"exec {SLEEP} 60"}, "", "FAIL .*no answer in 2 seconds"),
    ],
)
def test_slurms_answers(programs, monkeypatch, scripts, overrides, expected):
    monkeypatch.setattr("samrpo.runs.process.TIMEOUT_SECONDS", 2)
    programs(**SLURM | scripts)
    assert re.search(expected, found(slurm.check_slurm, f"experiment=gpu_smoke cluster=slurm {overrides}"))


def test_a_real_slurm_judges_each_size_and_gets_no_job():
    overrides = ["experiment=gpu_smoke", "cluster=slurm", "cluster.partition=main", "cluster.account=lab"]
    with SlurmCluster() as cluster:
        command = [*cluster.prefix, sys.executable, "-c", "from samrpo.experiments.cli import main; main()"]
        done = subprocess.run([*command, "doctor", *overrides, "resources.gpus=8,16"], capture_output=True, text=True)
        assert cluster.live_jobs() == []
    assert re.search(r"ok +Slurm +It would accept .*--gpus-per-node=8 ", done.stdout), done.stdout + done.stderr
    assert re.search(r"FAIL +Slurm +It would refuse .*--gpus-per-node=16 ", done.stdout)
    assert re.search(r"note +Slurm +Cannot look up the account", done.stdout)


def test_the_sandbox_is_needed_only_for_code(programs, folder, monkeypatch):
    monkeypatch.setattr(sys, "base_prefix", str(folder))
    verdicts = [found(software.check_sandbox, o)[:4] for o in ("", "task=code", "task=code sandbox.enabled=false")]
    assert verdicts == ["note", "FAIL", "note"]


def test_data_and_models(folder, monkeypatch):
    (folder / "math500").mkdir()
    (folder / "math500/test.jsonl").write_text("{}")
    mirrored = found(inputs.check_data, f"task=math data.mirror={folder}")
    assert re.search("FAIL deepscaler: the mirror has no .*\nFAIL math500: .* wrong SHA-256", mirrored)
    monkeypatch.delenv("SAMRPO_DATA_MIRROR")
    assert re.fullmatch("note .*samrpo data deepscaler math500", found(inputs.check_data, "task=math"))
    assert "FAIL There is no file" in found(inputs.check_data, "data.train=nowhere.csv")
    models = found(inputs.check_models, "experiment=safety model.path=org/name")
    assert re.search("hf download org/name\nFAIL .*-RM holds no model", models)


def test_disk(folder, monkeypatch):
    (folder / "file").touch()
    assert found(hardware.check_disk, "results_dir=file/results").startswith("FAIL Cannot write")
    monkeypatch.setattr(shutil, "disk_usage", lambda path, real=shutil.disk_usage: real(path)._replace(free=100e9))
    assert found(hardware.check_disk, "experiment=gamma_ablation").startswith("ok 100 GB")
    assert re.match("FAIL .*about 224 GB", found(hardware.check_disk, "experiment=code"))


def test_wandb_is_optional_and_its_key_is_never_shown(folder, monkeypatch):
    monkeypatch.setattr(software, "_version", lambda name: "0.32.0")
    assert re.match("note .*no credentials", found(software.check_wandb))
    (folder / "netrc").write_text("machine api.wandb.ai login user password made-up")
    shown = found(software.check_wandb)
    assert (shown.startswith("ok"), "with credentials" in shown, "made-up" in shown) == (True, True, False)
