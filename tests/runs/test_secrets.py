"""No secret is stored, and none is part of a run's id."""

import json
import os
import re
from unittest.mock import patch

import pytest
from support import configure

from samrpo.errors import UserError
from samrpo.experiments.cli import main
from samrpo.experiments.launch.finding import differing_keys
from samrpo.experiments.launch.identity import run_id
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.experiments.slurm.request import launcher_settings
from samrpo.secrets import is_secret_variable, redact, reveal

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


PAT = "aB3dE5fG7hJ9kL1mN3pQ5rS"


def with_option(workspace, text):
    return workspace.plan(OBJECTIVE, f"{OPTION}={{api_key:'',headers:'{text}'}}")


@pytest.mark.parametrize(
    "form",
    [
        "https://h/v1?key=K",
        "https://h/v1?a=1&unheard_of=K",
        "https://h/v1?K",
        "https://h/v1#t=K",
        "redis://:K@h",
        "https://K@h",
        "postgresql://me:K/x@h/db",
        "redis://:K#y@h",
        "jdbc:sqlserver://h;user=a;password=K",
        "h:8000/v1?key=K",
        "https://me:$K@K@h",
        "https://${oc.env:GH_USER}:K@h?key=other",
        "${oc.env:GH_PAT}",
        "token ${oc.env:GH_PAT,none}",
    ],
)
def test_an_option_stores_no_credentials_query_or_variable(leaky, form):
    os.environ.update(GH_PAT="plain-word", GH_USER="me")
    plan = with_option(leaky, form.replace("K", "plain-word"))
    assert "plain-word" not in json.dumps(plan.record())
    given = reveal(plan.config.task.objectives["api"].options["headers"])
    assert given == re.sub(r"K|\$\{oc.env:GH_PAT.*", "plain-word", form).replace("${oc.env:GH_USER}", "me")
    assert "plain-word" not in redact(f"401 for {given}")
    assert differing_keys(plan.record(), plan.identity) == []


@pytest.mark.parametrize(
    ("form", "first", "second", "runs"),
    [
        ("${oc.env:GIVEN}", "0.5", "0.7", 2),
        ("${oc.env:GIVEN}", "gpt-4o-mini-2024-07-18", "gpt-4o-mini-2024-08-06", 2),
        ("${oc.env:GIVEN}", "ab12" * 10, "cd34" * 10, 2),
        ("${oc.env:GIVEN}", "StrictRubricVersion2024a", "LenientRubricVersion2024b", 2),
        ("${oc.env:GIVEN}", PAT, PAT[::-1], 1),
        ("${oc.env:GIVEN}", "redis://:one@h", "redis://:two@h", 1),
        ("${oc.env:GIVEN}", "redis://:one@h", "redis://:one@other", 2),
        ("https://h?variant=VALUE&key=one", "a", "b", 2),
        ("https://h?variant=a&key=VALUE", "one", "two", 1),
        ("https://h?sig=VALUE", PAT, PAT[::-1], 1),
        ("https://me:${oc.env:GIVEN}@h", "one", "two", 1),
    ],
)
def test_a_hidden_setting_makes_a_new_run_and_a_rotated_key_does_not(leaky, form, first, second, runs):
    def id_with(value):
        with patch.dict(os.environ, GIVEN=value):  # Each is a new shell.
            return with_option(leaky, form.replace("VALUE", value)).id

    assert id_with(first) == id_with(first)
    assert len({id_with(first), id_with(second)}) == runs


def test_a_sweep_over_a_query_keeps_each_value(leaky):
    configs = compose_sweep([OBJECTIVE, f"{OPTION}.url='https://h?v=a','https://h?v=b'"], multirun=True)
    urls = [reveal(config.task.objectives["api"].options["url"]) for config in configs]
    assert urls == ["https://h?v=a", "https://h?v=b"]


def test_a_variable_has_its_value_where_another_setting_needs_it():
    os.environ.update(LIMIT="12", WORD="brief")
    config = configure(
        OBJECTIVE,
        f"{OPTION}.limit='${{oc.decode:${{oc.env:LIMIT}}}}'",
        f"{OPTION}.word=${{oc.env:WORD}}",
        f"task.instruction='Be ${{{OPTION}.word}}.'",
        "seed='${oc.decode:${oc.env:LIMIT}}'",
    )
    assert config.task.objectives["api"].options == {"limit": 12, "word": "${oc.env:WORD}"}
    assert (config.task.instruction, config.seed) == ("Be brief.", 12)


def test_a_judge_gets_its_variables_and_its_query_and_stores_neither(workspace):
    def plan(model):
        os.environ["JUDGE"] = model
        options = "{url:'https://h/v1?api-version=2024-06-01',model:'${oc.env:JUDGE}',criterion:Kind.}"
        return workspace.plan(f"+task.metrics.kind={{reward:judge,options:{options}}}")

    first = plan("first-judge")
    options = first.task.metrics[0].options
    assert (reveal(options["url"]), options["model"]) == ("https://h/v1?api-version=2024-06-01", "first-judge")
    assert not re.search("first-judge|2024-06-01", json.dumps(first.record()))
    assert first.id != plan("second-judge").id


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
        ("pattern", "https?://[a-z]+?x", False),
        ("url", "https://host/v1", False),
        ("url", "https://host:8000/models/mine@main", False),
        ("url", "https://${oc.env:SERVICE_KEY}:abc@host/v1?a=1&b=2#c", True),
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
