"""Real runs with tools and environments: what they log and store, and that no stop or error loses one."""

import json
from collections import Counter
from contextlib import nullcontext

import pandas as pd
import pytest
from episode_support import Script, chatml_call, tokenizer_of
from support import logged, small_policy

import samrpo
from samrpo.backends.local.engine import LocalEngine
from samrpo.backends.local.policy import Policy
from samrpo.experiments.cli import main
from samrpo.runs.folder import RunFolder
from samrpo.runs.labels import label_runs

pytestmark = pytest.mark.slow

SHOP = '''
import pathlib

def note(event):
    with open("events", "a") as file:
        file.write(f"{event}\\n")

def fail_if_asked(hook):
    steps = sum(len(file.read_text().splitlines()) for file in pathlib.Path("outputs").rglob("metrics.jsonl"))
    if steps == 1 and pathlib.Path(f"fail-in-{hook}").exists():
        raise KeyError("asked to")

class Shop:
    def __enter__(self):
        note("enter")

    def __exit__(self, *_):
        note("exit")

    def reset(self, answer):
        fail_if_asked("reset")
        self.bought = 0
        return " Buy." + "!" * 3000 * pathlib.Path("verbose").exists()

    def buy(self, count: int) -> str:
        """Buy some.

        Args:
            count: How many.
        """
        self.bought += count
        return "x" * count

    def on_reply(self, text):
        return None

    def get_reward(self):
        fail_if_asked("get_reward")
        return min(self.bought, 10) / 10

class Chatty(Shop):
    buy = None

def seen(prompts, completions, environments):
    note("reward")
    assert all(prompt.endswith(" Buy.") for prompt in prompts)
    return [len(messages) / 10 + shop.bought / 1000 for messages, shop in zip(completions, environments)]
'''
IN_SHOP = (
    "task.environment=shop.Shop",
    "+task.objectives.bought.reward=environment",
    "+task.objectives.seen.reward=shop.seen",
    "data.eval=[]",
)
DONE = "Done.<|im_end|>"
SCRIPTS = [
    [chatml_call("buy", '{"count": 3}'), DONE],
    [chatml_call("sell", "{}"), chatml_call("buy", '{"count": 1}'), DONE],
    [chatml_call("buy", '{"count": 500}')],  # Its result does not fit.
    [DONE],
]


@pytest.fixture(autouse=True)
def shop(workspace):
    (workspace.path / "shop.py").write_text(SHOP)


def events(workspace):
    return (workspace.path / "events").read_text().split()


def test_a_step_of_scripted_episodes_is_scored_masked_logged_and_stored(workspace, monkeypatch):
    tokenizer = tokenizer_of("qwen2_5")
    model = small_policy(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id).model
    Policy(model, tokenizer).save(workspace.path / "caller")
    trained = []
    update = LocalEngine.update
    monkeypatch.setattr("samrpo.training.trainer.check_engine", lambda *_: None)
    monkeypatch.setattr(LocalEngine, "sampler", lambda *_: nullcontext(Script(tokenizer, SCRIPTS)))
    monkeypatch.setattr(LocalEngine, "update", lambda *given: trained.extend(given[1]) or update(*given))

    sizes = "train={steps:1,prompts_per_step:1,group_size:4,max_response_tokens:400}"
    run = workspace.train(*IN_SHOP, sizes, "model.path=caller", "loss.mask_truncated=true")
    assert run.status() == "complete", run.record()["error"]
    assert events(workspace) == ["enter"] * 4 + ["reward"] + ["exit"] * 4
    assert [rollout.masked for rollout in trained] == [False, False, True, False]

    rows = pd.read_parquet(run.samples_file(1))
    own_tokens = [sum(len(tokenizer.encode(turn)) for turn in script) for script in SCRIPTS]
    assert rows[["calls", "errors", "truncated", "tokens", "environment_reward"]].to_dict("list") == {
        "calls": [1, 2, 1, 0],
        "errors": [0, 1, 0, 0],
        "truncated": [False, False, True, False],
        "tokens": own_tokens,
        "environment_reward": [0.3, 0.1, 1, 0],
    }
    assert list(rows["reward/bought"]) == [0.3, 0.1, 1, 0]
    assert list(rows["reward/seen"]) == pytest.approx([0.303, 0.501, 0.6, 0.1])
    assert (set(rows["observation"]), rows["response"][0]) == ({" Buy."}, "Done.")
    call, result, reply = json.loads(rows["messages"][0])
    assert call["tool_calls"][0]["function"] == {"name": "buy", "arguments": {"count": 3}}
    assert (result["role"], result["content"], reply["content"]) == ("tool", "xxx", "Done.")

    between = ""
    for script, ids, sampled in zip(SCRIPTS, rows["response_ids"], rows["sampled"], strict=True):
        assert tokenizer.decode(ids[sampled]) == "".join(script)
        between += tokenizer.decode(ids[~sampled])
    assert between.count("<tool_response>") == 3
    (line,) = run.metrics.read()
    assert [line[name] for name in ("turns/mean", "tools/calls", "tools/errors")] == [7 / 4, 1, 1 / 4]
    assert (line["tokens/results"], line["tokens/mean"]) == (len(tokenizer.encode(between)) / 4, sum(own_tokens) / 4)


def test_an_error_of_the_environment_fails_the_run_by_name_and_loses_no_step(workspace):
    overrides = *IN_SHOP, "task.environment=shop.Chatty", "train.steps=2", "train.save_every=10"
    expected = logged(workspace.train(*overrides, "results_dir=straight"))
    for hook in ("reset", "get_reward"):
        (flag := workspace.path / f"fail-in-{hook}").touch()
        run = workspace.train(*overrides)
        assert (run.status(), run.checkpoints.steps()) == ("failed", [1])
        assert f"{hook} raised KeyError('asked to') on train.jsonl, line" in run.record()["error"]
        flag.unlink()

    (flag := workspace.path / "verbose").touch()
    error = workspace.train(*overrides).record()["error"]
    assert "With the text from the environment's reset" in error and "Raise data.max_prompt_tokens" in error
    flag.unlink()

    assert logged(workspace.train(*overrides)) == expected
    assert events(workspace).count("enter") == events(workspace).count("exit")


NOTEBOOK = '''
import os, pathlib, signal, time

ASKED = []

def calculator(expression: str) -> str:
    """Add numbers.

    Args:
        expression: The sum.
    """
    ASKED.append(expression)
    if pathlib.Path("disturbed").exists():
        time.sleep(0.2 / len(ASKED))  # Later calls answer first.
        has_stepped = any(file.read_text() for file in pathlib.Path("outputs").rglob("metrics.jsonl"))
        if has_stepped and pathlib.Path("hang").exists():
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(3600)
    return str(sum(map(int, expression.split("+"))))

class Desk:
    def reset(self):
        self.name = os.urandom(8).hex()
        self._note("reset")

    def __exit__(self, *_):
        self._note("exit")

    def _note(self, event):
        with open("events", "a") as file:
            file.write(f"{event}-{self.name} ")

def heard(completions, environments):
    assert all(isinstance(desk, Desk) for desk in environments)
    calls = [call for messages in completions for call in messages[0].get("tool_calls", [])]
    assert ASKED or not calls
    return [1 / len(messages) for messages in completions]
'''


def test_a_notebooks_agent_is_stopped_in_a_call_resumed_extended_and_evaluated(workspace, monkeypatch, capsys):
    monkeypatch.setattr("samrpo.analysis.figures.draw_curves", lambda *_: [])

    def train(results, source=NOTEBOOK):
        cells = {"__name__": "__main__"}
        exec(source, cells)
        sizes = {"steps": 2, "prompts_per_step": 4, "group_size": 8, "save_every": 10}
        settings = {"experiment": "agent", "train": sizes, "data": {"eval": []}, "cluster": {"threads": 1}}
        given = {"tools": [cells["calculator"]], "environment": cells["Desk"]}
        trained = samrpo.train(settings | {"results_dir": results}, {"heard": cells["heard"]}, **given)
        return RunFolder(trained.folder)

    def results(run):
        lines = [{name: value for name, value in line.items() if "time/" not in name} for line in run.metrics.read()]
        return lines, (run.checkpoints.final / "model.safetensors").read_bytes()

    straight = train("straight")
    assert all(line["tools/calls"] * 32 > 1 for line in straight.metrics.read())
    (workspace.path / "disturbed").touch()
    (workspace.path / "hang").touch()
    with pytest.raises(RuntimeError, match="did not finish"):
        train("outputs")
    (run,) = workspace.runs()
    assert (run.status(), run.checkpoints.steps(), run.lock.is_held()) == ("interrupted", [1], False)
    assert Counter(Counter(event.partition("-")[2] for event in events(workspace)).values()) == {2: 4 * 32}

    (workspace.path / "hang").unlink()
    assert train("outputs") == run
    assert results(run) == results(straight)

    assert main(["extend", str(run.path), "train.steps=3", "data.eval=[held.jsonl]", "eval.samples=1"]) == 0
    (longer,) = set(workspace.runs()) - {run}
    assert (results(longer)[0][:2], len(longer.tables("eval"))) == (results(run)[0], 2)
    assert main(["eval", str(longer.path), "task.tools=[python]", "sandbox.enabled=false", "--dry-run"]) == 0

    edited = train("outputs", NOTEBOOK.replace("The sum.", "A sum."))
    labels = label_runs([run.record(), edited.record()])
    assert labels[0] != labels[1] and all("task.tools=[python.calculator@" in label for label in labels)
    capsys.readouterr()
    assert main(["diff", str(run.path), str(edited.path)]) == 0
    assert "task.tools" in capsys.readouterr().out
