"""No secret is stored, and none is part of a run's id."""

import json
import os
from unittest.mock import patch

import pytest
from support import configure

from samrpo.errors import UserError
from samrpo.experiments.cli import main
from samrpo.experiments.launch.identity import run_id
from samrpo.experiments.slurm.request import launcher_settings
from samrpo.secrets import is_secret_variable, reveal

pytestmark = pytest.mark.slow

KEY = "Zq81-first-secret"
LEAKY = """
import logging, os, pathlib

def score(completions, api_key, headers=None):
    assert api_key == pathlib.Path("expected").read_text()[::-1]
    print("calling with", api_key)
    os.system(f"echo curl {api_key}")
    logging.getLogger("samrpo").warning("retrying with %s", api_key)
    if pathlib.Path("fail").exists():
        raise ConnectionError(f"401 for {api_key}")
    return [len(text) / 99 for text in completions]
"""
OBJECTIVE = "task.objectives.api.reward=leaky.score"
OPTION = "task.objectives.api.options"


@pytest.fixture(autouse=True)
def own_environment():
    with patch.dict(os.environ, SERVICE_KEY=KEY):
        yield


@pytest.fixture
def leaky(workspace):
    (workspace.path / "leaky.py").write_text(LEAKY)
    (workspace.path / "expected").write_text(KEY[::-1])
    return workspace


def files_with_key(folder):
    return [file for file in folder.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


@pytest.mark.parametrize("given", [KEY, "${oc.env:SERVICE_KEY}"])
def test_a_key_reaches_its_reward_and_nothing_else(leaky, capsys, given):
    if given == KEY:
        del os.environ["SERVICE_KEY"]
    words = [*leaky.overrides, OBJECTIVE, f"{OPTION}.api_key={given}", "train.steps=2"]
    (leaky.path / "fail").touch()
    assert main(["run", *words]) == 1
    (run,) = leaky.runs()
    assert ("401 for ***" in run.record()["error"], files_with_key(leaky.path)) == (True, [])
    (leaky.path / "fail").unlink()
    assert main(["run", *words, "wandb.mode=offline"]) == main(["run", *words, "--cfg"]) == 0
    assert KEY not in "".join(capsys.readouterr())
    assert main(["report", "--export", "export"]) == main(["eval", "--regrade", str(run.path)]) == 0
    assert ("calling with ***" in run.log_file.read_text(), files_with_key(leaky.path)) == (True, [])


def test_a_new_key_makes_no_new_run(leaky):
    ids = {leaky.plan(OBJECTIVE, f"{OPTION}.api_key={given}").id for given in ("one", "two", "${oc.env:SERVICE_KEY}")}
    assert len(ids) == 1


@pytest.mark.parametrize(
    ("option", "value", "is_secret"),
    [
        ("apiKey", "abc", True),
        ("hf_token", "abc", True),
        ("db.password", "abc", True),
        ("openai_key", "a1b2c3d4e5f6a7b8c9", True),
        ("headers.Authorization", "Basic abc", True),
        ("headers.Other", "Bearer abcdefgh", True),
        ("anything", "sk-abcdefgh", True),
        ("url", "https://me:abc@host/v1", True),
        ("url", "https://host/v1?k=${oc.env:SERVICE_KEY}", True),
        ("answer_key", "gold", False),
        ("eos_token", "</s>", False),
        ("model", "gpt-4o-mini-2024-07-18", False),
        ("style", "task-specific-wording", False),
        ("level", "${oc.env:LEVEL,high}", False),
    ],
)
def test_what_counts_as_a_secret(option, value, is_secret):
    options = configure(OBJECTIVE, f"{OPTION}.{option}='{value}'").task.objectives["api"].options
    assert ("${oc.env:" in json.dumps(options)) == is_secret
    assert value.replace("${oc.env:SERVICE_KEY}", KEY).replace("${oc.env:LEVEL,high}", "high") in json.dumps(
        reveal(options)
    )


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("MY_TOKEN", "abc", True),
        ("OPENAI_API_KEY_2", "abc", True),
        ("DB_PASSWORD_PROD", "abc", True),
        ("HF_TOKEN_WRITE", "a1b2c3d4e5f6a7b8c9", True),
        ("TOKEN_BUDGET", "512", False),
        ("KEY_COLUMN", "answer", False),
        ("EOS_TOKEN", "</s>", False),
    ],
)
def test_which_variables_hold_secrets(name, value, is_secret):
    os.environ[name] = value
    assert is_secret_variable(name) == is_secret


def test_a_jobs_script_reads_its_secrets_from_the_environment():
    lines = [
        "export A_TOKEN=${oc.env:SERVICE_KEY}",
        "export WANDB_API_KEY='0123456789abcdef'",
        "export B_KEY=/a/file/path",
    ]
    config = configure("cluster=slurm", "backend.device=cuda", f"cluster.setup={json.dumps(lines)}")
    expected = ["export A_TOKEN=${SERVICE_KEY}", "export WANDB_API_KEY=${SAMRPO_SECRET_CLUSTER_SETUP}", lines[2]]
    assert (launcher_settings(config)["setup"], os.environ["SAMRPO_SECRET_CLUSTER_SETUP"]) == (
        expected,
        "0123456789abcdef",
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("task.system_prompt=${oc.env:SERVICE_KEY}", "would store the secret in SERVICE_KEY"),
        (f"{OBJECTIVE} {OPTION}.api_key=${{oc.env:UNSET_KEY}}", "variable UNSET_KEY is not set"),
        (f"-m {OBJECTIVE} {OPTION}.secret=apple,banana", "cannot tell runs apart"),
    ],
)
def test_bad_input(leaky, capsys, words, message):
    assert main(["run", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_a_later_command_names_the_variable_that_it_lacks(leaky):
    plan = leaky.plan(OBJECTIVE, f"{OPTION}.api_key=${{oc.env:SERVICE_KEY}}")
    del os.environ["SERVICE_KEY"]
    with pytest.raises(UserError, match="SERVICE_KEY is not set"):
        reveal(plan.config.task.objectives["api"].options)


def test_a_run_that_the_first_release_named_by_its_key_is_found_and_shared_without_it(leaky, capsys):
    words = OBJECTIVE, f"{OPTION}.api_key={KEY}", "train.steps=1"
    plan, run = leaky.plan(*words), leaky.train(*words)
    old = {
        "identity": reveal(plan.identity),
        "config": reveal(run.record()["config"]),
        "id": run_id(reveal(plan.identity)),
    }
    run.update(**old)
    run.path.rename(str(run.path).replace(plan.id, old["id"]))
    assert main(["run", *leaky.overrides, *words]) == main(["report", "--export", "export"]) == 0
    assert "1 already finished" in capsys.readouterr().out
    assert files_with_key(leaky.path / "export") == files_with_key(leaky.path / "outputs/report") == []
