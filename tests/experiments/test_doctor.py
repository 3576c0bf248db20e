"""samrpo doctor."""

import re
import shutil
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import pytest
import torch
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
    for name in ("WANDB_API_KEY", "WANDB_MODE", "WANDB_BASE_URL", "CUDA_VISIBLE_DEVICES", "CC"):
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


TORCH = """
from types import SimpleNamespace as Names

def ones(*_, device):
    if {error!r} and device == "cuda:1":
        raise RuntimeError({error!r} + "\\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")
    return Names(sum=lambda: Names(item=lambda: 1))

__version__, version = "2.11.0", Names(cuda="13.0")
cuda = Names(init=lambda: None, device_count=lambda: 2)
_C = Names(_cuda_getArchFlags=lambda: "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120")
"""


@pytest.fixture
def machine(programs, folder, monkeypatch):
    """Return a function that fits two cards, a compiler, and a stand-in for torch 2.11's wheel that fails as told."""

    def install(card="NVIDIA H100", capability="9.0", driver="580.1", error=""):
        fields = f'case "$1" in *compute_cap) fields={capability};; *) fields="81559 MiB, {driver}";; esac'
        programs(nvidia_smi=f'{fields}; echo "{card}, $fields"; echo "{card}, $fields"', gcc="true")
        (folder / "torch.py").write_text(TORCH.format(error=error))
        monkeypatch.setenv("PYTHONPATH", str(folder))

    return install


def test_gpus(machine, monkeypatch):
    machine()
    assert re.fullmatch("ok 2 x NVIDIA H100.*\nok The C compiler.*", found(hardware.check_gpus, "experiment=gpu_smoke"))
    assert re.match("FAIL .* ask for 4", found(hardware.check_gpus, "experiment=gamma_ablation"))
    assert "FAIL" not in found(hardware.check_gpus, "experiment=gamma_ablation cluster=slurm")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert found(hardware.check_gpus, "experiment=gpu_smoke").startswith("FAIL No GPU")


@pytest.mark.parametrize(
    ("card", "capability", "driver", "expected"),
    [
        ("Tesla V100", "7.0", "580.1", "the Tesla V100 is sm_70, and torch 2.11.0 has no kernels below sm_75"),
        ("Tesla V100", "7.0", "535.2", "the Tesla V100 is sm_70"),
        ("Tesla T4", "7.5", "535.2", "driver 535.2 is too old .* CUDA 13.0. Install driver 580"),
        ("NVIDIA H100", "9.0", "580.1", "CUDA error: the card is busy"),
    ],
)
def test_why_torch_cannot_use_a_gpu(machine, card, capability, driver, expected):
    machine(card, capability, driver, error="CUDA error: the card is busy")
    (failure,) = re.findall("FAIL torch cannot use them: (.*)", found(hardware.check_gpus, "experiment=gpu_smoke"))
    assert re.match(expected, failure)
    assert ("driver" in failure) == ("driver" in expected)


@pytest.mark.skipif(bool(torch.version.cuda), reason="needs a torch for CPUs")
def test_the_real_torch_is_found_to_lack_cuda(machine, monkeypatch):
    machine()
    monkeypatch.delenv("PYTHONPATH")
    assert re.search("FAIL .* is built without CUDA", found(hardware.check_gpus, "experiment=gpu_smoke"))


def test_a_gpu_needs_a_c_compiler(machine, folder, monkeypatch):
    machine()
    Path(shutil.which("gcc")).unlink()
    assert "FAIL There is no C compiler" in found(hardware.check_gpus, "experiment=gpu_smoke")
    assert "note There is no C compiler" in found(hardware.check_gpus)
    monkeypatch.setenv("CC", "icc")
    assert "FAIL The C compiler icc does not work" in found(hardware.check_gpus, "experiment=gpu_smoke")
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(folder))
    assert "FAIL The C compiler needs Python.h" in found(hardware.check_gpus, "experiment=gpu_smoke")


def refusal(limit):
    """A script that answers as Slurm 22.05's `sbatch --test-only` does at one of accounting's limits."""
    policy = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
    return f'echo "sbatch: error: {limit}" >&2; echo "allocation failure: {policy}" >&2; exit 1'


@pytest.mark.parametrize(
    ("scripts", "overrides", "expected"),
    [
        ({}, "cluster.account=lab", "ok You may use the account lab"),
        ({}, "cluster.account=labs", "FAIL .*Did you mean lab"),
        ({}, "cluster.partition='cpu,gpus'", "FAIL .*Did you mean gpu"),
        ({}, "hydra.launcher.partiton=gpu", "FAIL .*Did you mean partition"),
        ({"sbatch": refusal("QOSMaxSubmitJobPerUserLimit")}, "", "note .*no room.*QOSMaxSubmitJobPerUserLimit"),
        ({"sbatch": refusal("QOSMaxWallDurationPerJobLimit")}, "", "FAIL .*QOSMaxWallDurationPerJobLimit"),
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
    assert found(software.check_sandbox, "task.tools=[python]").startswith("FAIL")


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
