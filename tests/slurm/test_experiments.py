"""An experiment file and `samrpo.train`, through a real Slurm."""

import json
import sys

import pytest
from slurm_support import DETACHED, HELD, await_job, samrpo

pytestmark = pytest.mark.slow

KEY = "Zq81-a-secret"
REWARD = f"def score(prompts, api_key): return [VALUE * (api_key[::-1] == {KEY[::-1]!r})] * len(prompts)"
SCRIPT = """
import os, samrpo

key = os.environ["SERVICE_KEY"]
rewards = {"same": lambda prompts: [float(key == os.environ["COPY"])] * len(prompts)}
print(samrpo.train(SETTINGS, rewards=rewards, data=[{"prompt": "a"}]).metrics["reward/same"].tolist())
"""


def settings_for(model):
    return {"model": {"path": str(model)}, "train": {"steps": 1, "prompts_per_step": 1, "max_response_tokens": 4}}


def holds_the_key(folder):
    return [file for file in folder.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


def test_a_job_gets_the_module_beside_the_file_as_it_was_and_its_key_and_is_extended(workspace, slurm, small_model):
    (lab := workspace.path / "lab").mkdir()
    (lab / "beside.py").write_text(REWARD.replace("VALUE", "0.25"))
    objectives = {"mine": {"reward": "beside.score", "options": {"api_key": "${oc.env:SERVICE_KEY}"}}}
    (lab / "mine.yaml").write_text(json.dumps(settings_for(small_model) | {"task": {"objectives": objectives}}))
    words = "lab/mine.yaml", "data.eval=[]", *DETACHED, HELD
    status, output = samrpo(slurm, "run", *words, environment=[f"SERVICE_KEY={KEY}"])
    assert status == 0, output
    (lab / "beside.py").write_text(REWARD.replace("VALUE", "0.5"))
    (run,) = workspace.runs()
    slurm.run("scontrol", "release", run.job().id)
    await_job(slurm, run.job().id, JobState="COMPLETED")
    assert (run.metrics.read()[0]["reward/mine"], holds_the_key(workspace.path)) == (0.25, [])

    (lab / "beside.py").write_text(REWARD.replace("VALUE", "0.25"))
    words = (
        "outputs",
        "train.steps=2",
        "data.eval=[held.jsonl]",
        "cluster.wait=true",
        "~cluster.launcher.additional_parameters",
    )
    status, output = samrpo(slurm, "extend", *words, environment=[f"SERVICE_KEY={KEY}"])
    (longer,) = set(workspace.runs()) - {run}
    assert (status, longer.metrics.read()[:1], len(longer.tables("eval"))) == (0, run.metrics.read(), 2), output


def test_a_script_waits_for_its_job(workspace, slurm, small_model):
    cluster = {"name": "slurm", "setup": ["export COPY=${oc.env:SERVICE_KEY}"]}
    script = SCRIPT.replace("SETTINGS", json.dumps(settings_for(small_model) | {"cluster": cluster}))
    assert slurm.run("env", f"SERVICE_KEY={KEY}", sys.executable, "-c", script).endswith("[1.0]\n")
    assert (len(workspace.runs()[0].record()["provenance"]["job_ids"]), holds_the_key(workspace.path)) == (1, [])


def test_a_pick_evaluates_its_blends_in_jobs_and_waits_for_them(workspace, slurm):
    for seed in (0, 1):
        workspace.train("train.steps=1", "data.eval=[sums_test]", "eval.limit=4", f"seed={seed}")
    # Every response is within the budget, so one blend shows that none is better.
    status, output = samrpo(slurm, "pick", "outputs", "goal.maximize=length", *DETACHED, "--out", "picked")
    assert status == 0, output
    (evaluation,) = workspace.runs("outputs/.picks")
    assert evaluation.record()["provenance"]["job_ids"] == [evaluation.job().id]
    assert json.loads((workspace.path / "picked/pick.json").read_text())["overrides"] == []
