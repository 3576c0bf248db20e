"""scale=one_gpu: the papers' experiments, cut to a night on one GPU."""

import functools
import re

import pytest
from support import configure

from samrpo.config import BackendConfig
from samrpo.experiments.cli import main
from samrpo.experiments.commands.reproduce import EXPERIMENTS, compose_reproduction
from samrpo.experiments.launch.identity import config_key
from samrpo.experiments.launch.plan import check_backend
from samrpo.experiments.slurm.request import launcher_settings

pytestmark = pytest.mark.slow

PAPERS = [name for name in EXPERIMENTS if not name.startswith("study")]
ONE = ["table4", "gamma=1", "scale=one_gpu"]


@functools.cache
def runs_of(name):
    return compose_reproduction(name, ["scale=one_gpu"])


@pytest.mark.parametrize("name", PAPERS)
def test_each_name_has_a_small_model_on_one_gpu(name):
    for config in runs_of(name):
        check_backend(config)
        assert (config.backend, config.resources.gpus, config.seed) == (BackendConfig(), 1, 0)
        assert float(re.search(r"-([\d.]+)B", config.model.path)[1]) <= 1.5


@pytest.mark.parametrize("name", ["math_3obj_7b", "adaptive", "code", "tools_3obj", "safety", "base_safety"])
def test_an_experiment_keeps_its_data_rewards_method_and_family_of_model(name):
    real, small = configure(f"experiment={name}"), configure(f"experiment={name}", "scale=one_gpu")
    for key in ("data", "method", "gamma", "loss", "optim", "sandbox", "objectives", "trains"):
        assert getattr(small, key) == getattr(real, key)
    assert re.sub(r"[\d.]+B", "", small.model.path) == re.sub(r"[\d.]+B", "", real.model.path)
    assert small.train.prompts_per_step // small.train.mini_batch == 4


def test_the_real_reward_models_share_the_gpu_with_a_smaller_policy():
    for config in runs_of("gd2po_safety"):
        options = [entry.options for entry in config.task.objectives.values()]
        assert [(each["model"][-14:], each["device"]) for each in options] == [
            ("7B-SafeRLHF-RM", "auto"),
            ("7B-SafeRLHF-CM", "auto"),
        ]
        assert config.model.path == "Qwen/Qwen2.5-0.5B-Instruct"


def test_runs_that_become_the_same_are_done_once():
    assert list(map(config_key, runs_of("table4"))) == list(map(config_key, runs_of("gamma_ablation_7b")))
    assert len(set(map(config_key, runs_of("table1"))) & set(map(config_key, runs_of("table4")))) == 2


@pytest.mark.parametrize(
    ("override", "key", "value"),
    [
        ("train.steps=500", "train.steps", 500),
        ("resources.hours=3", "resources.hours", 3),
        ("train.prompts_per_step=6", "train.mini_batch", 2),
        ("eval.limit=null", "eval.limit", None),
        ("model=qwen2_5_3b", "model.path", "Qwen/Qwen2.5-3B-Instruct"),
        ("backend=verl", "backend.name", "verl"),
    ],
)
def test_the_command_line_wins(override, key, value):
    section, name = key.split(".")
    assert configure("experiment=math_2obj_7b", override, "scale=one_gpu").model_dump()[section][name] == value


def test_it_needs_a_gpu_or_slurm_and_says_what_it_is(folder, programs, launched, capsys, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert (main(["reproduce", *ONE]), launched) == (2, [])
    assert "need GPUs or Slurm" in capsys.readouterr().err
    assert main(["reproduce", *ONE, "--dry-run"]) == 0
    assert re.search("not the paper's result.*GPU-hours, an estimate", capsys.readouterr().err, re.DOTALL)
    assert main(["reproduce", *ONE, "backend.device=cpu"]) == 0
    programs(nvidia_smi="echo 'NVIDIA H100, 81559 MiB, 580.1'")
    assert main(["reproduce", *ONE]) == 0
    programs(sbatch="exit 1", sinfo="echo gpu:8")
    assert main(["reproduce", *ONE, "cluster.partition=overnight"]) == 0
    assert [launch[1].cluster.name for launch in launched] == ["local", "local", "slurm"]
    job = launcher_settings(launched[2][1])
    assert (job["gpus_per_node"], job["timeout_min"]) == (1, 60 * launched[2][1].resources.hours)


def test_a_run_trains_under_an_id_of_its_own(workspace):
    small = workspace.plan("scale=one_gpu", "train.steps=1")
    assert config_key(small.config) != config_key(small.config.model_copy(update={"scale": "full"}))
    assert small.identity["scale"] == "one_gpu"
    assert workspace.train("scale=one_gpu", "train.steps=1").status() == "complete"
