"""What tests share: small real models, and a user's working folder to launch runs from."""

import functools
import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from samrpo.analysis import load_evaluations
from samrpo.backends.local.policy import Policy
from samrpo.backends.tiny import make_tokenizer
from samrpo.experiments.cli import main
from samrpo.experiments.launch.plan import plan_run
from samrpo.experiments.launch.worker import execute
from samrpo.experiments.settings.compose import compose_sweep
from samrpo.runs.folder import find_runs
from samrpo.runs.process import StopRequest

ROOT = Path(__file__).parents[1]

torch.set_num_threads(1)  # As in the workers that the tests compare with: threads change rounding.

REWARDS = '''
import os, pathlib, random, time

def letters(completions, **_):
    """Varies among an untrained model's responses. Files named in the working folder steer it."""
    with open("calls", "a") as calls:
        calls.write(".")
        call = calls.tell()
    if pathlib.Path(f"raise-at-{call}").exists():
        raise KeyError("asked to")
    while pathlib.Path(f"wait-at-{call}").exists():
        time.sleep(0.02)
    return [sum(map(str.isalpha, str(text))) % 5 / 5 + random.random() / 10 for text in completions]

def lower_case(completion_ids, **_):
    """Easy to learn: the embedded tokenizer has a to z at these ids."""
    return [sum(66 <= token < 92 for token in ids) / len(ids) for ids in completion_ids]

def other_case(completion_ids, **_):
    return [1 - share for share in lower_case(completion_ids)]

def on_odd_prompts(prompts, completions, **_):
    """Half of the groups have no signal."""
    return [random.random() * (int(prompt[0]) % 2) for prompt in prompts]

def broken(completions, **_):
    return [1 / 0 for _ in completions]

def fatal(completions, **_):
    os.kill(os.getpid(), 9)
'''


def small_policy(architecture="qwen2", **settings):
    tokenizer = make_tokenizer()
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": len(tokenizer)}
    if architecture not in ("gpt2", "bloom"):
        sizes |= {"intermediate_size": 16, "num_key_value_heads": 2, "tie_word_embeddings": True}
    tokens = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": 0, "bos_token_id": None}
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **sizes | tokens | {"initializer_range": 0.3} | settings)
    return Policy(AutoModelForCausalLM.from_config(config).eval(), tokenizer)


def save_small_model(folder, **settings):
    small_policy(**settings).save(folder)
    return folder


def configure(*overrides):
    (config,) = compose_sweep(overrides)
    return config


@functools.cache
def default_config():
    return configure()


def command(*words):
    """Run a `samrpo` command in this process, and return its exit status and all that it printed."""
    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        status = main([str(word) for word in words])
    return status, output.getvalue()


def train_here(plan, stop=None):
    with plan.folder.lock.try_acquire():
        plan.queue()
        execute(plan.folder, stop or StopRequest())
    return plan.folder


class StopAt(StopRequest):
    """Asks to stop once a run has logged this many steps."""

    def __init__(self, folder, step):
        super().__init__()
        self.is_set = lambda: folder.metrics.steps() >= step


def logged(folder):
    """Everything a run logs that does not depend on the clock."""
    metrics = [
        {name: value for name, value in line.items() if not name.startswith("time/")} for line in folder.metrics.read()
    ]
    weights = (folder.checkpoints.final / "model.safetensors").read_bytes()
    return metrics, load_evaluations(folder.path).to_json(double_precision=15), weights


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


@contextmanager
def workspace_in(path, model):
    with pytest.MonkeyPatch.context() as patch, closing(Workspace(path, model)) as workspace:
        patch.chdir(path)
        patch.setattr(sys, "path", list(sys.path))
        yield workspace


class Workspace:
    def __init__(self, path, model):
        self.path, self._processes = path, []
        (path / "my_rewards.py").write_text(REWARDS)
        rows = [{"problem": f"{n}+{n * n}", "answer": str(n + n * n)} for n in range(6)]
        (path / "train.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        (path / "held.jsonl").write_text('{"problem": "9+9", "answer": "18"}\n{"problem": "1", "answer": "1"}\n')
        self.overrides = [
            f"model.path={model}",
            "data.train=train.jsonl",
            "data.eval=[held.jsonl]",
            "+task.objectives.letters.reward=my_rewards.letters",
            "train={steps:6,prompts_per_step:2,group_size:4,max_response_tokens:6,save_every:2}",
            "eval.samples=2",
            "optim.lr=0.01",
            "cluster.threads=1",
        ]

    def plan(self, *overrides):
        return plan_run(configure(*self.overrides, *overrides))

    def train(self, *overrides, stop=None):
        """One run, in this process."""
        return train_here(self.plan(*overrides), stop)

    def start(self, *overrides, prefix=()):
        """The real command, in a process group of its own as in a terminal."""
        words = [*prefix, sys.executable, ROOT / "experiments/run.py", *self.overrides, *overrides]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self._processes.append(subprocess.Popen(words, start_new_session=True, **pipes))
        return self._processes[-1]

    def launch(self, *overrides, prefix=()):
        process = self.start(*overrides, prefix=prefix)
        output = process.communicate(timeout=600)[0]
        return process.returncode, output

    def launch_here(self, *overrides):
        """As `launch`, but from this process, whose fork server saves the imports. Each run still has a process."""
        return command("run", *self.overrides, *overrides)

    def runs(self, results="outputs"):
        return list(find_runs(self.path / results))

    def reward_calls(self):
        return (self.path / "calls").stat().st_size if (self.path / "calls").exists() else 0

    def forget_modules(self):
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__")).startswith(str(self.path)):
                del sys.modules[name]

    def close(self):
        self.forget_modules()
        for process in self._processes:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.communicate()
