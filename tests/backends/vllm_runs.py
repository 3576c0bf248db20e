"""The runs that test_vllm.py looks at. vLLM starts once in a process, and importing it takes longer than any of them.

So this process imports it, and forks for each run.
"""

import json
import multiprocessing
import os
import shutil
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock, patch

import torch
from families import save_family
from gpu_support import pretend_gpu
from support import StopAt, command, save_small_model, workspace_in

from samrpo.backends.footprint import GPU_SHARE
from samrpo.backends.local import engine
from samrpo.backends.local.engine import LocalEngine
from samrpo.backends.vllm_environment import VLLM_DEFAULTS
from samrpo.runs.process import StopRequest

LEARNING = (
    "+task.objectives.lower_case.reward=my_rewards.lower_case",
    "task.objectives.letters.weight=0.2",
    "train={steps:12,prompts_per_step:4,group_size:8,max_response_tokens:12}",
    "eval.temperature=0",
    "optim.lr=0.03",
)
VLLM = "backend.sampler=vllm"
AGENT = (
    "experiment=agent",
    VLLM,
    "train={steps:16,prompts_per_step:16}",
    "optim.lr=0.001",
    "data.eval=[]",
    "log={samples_every:1,sample_groups:16}",
)
SLOW_TOOLS = """
import pathlib, time
from samrpo.environments.calculator import calculator as at_once

def calculator(expression: str) -> str:
    '''Work out a sum, after a wait that depends on it.

    Args:
        expression: The sum.
    '''
    if pathlib.Path("hang").exists():
        pathlib.Path("hang").rename("hanging")
        time.sleep(3600)
    time.sleep(sum(map(ord, expression)) % 10 / 30)
    return at_once(expression)
"""


class StopInCall(StopRequest):
    """Makes a call of step 2 hang, and then asks to stop."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def is_set(self):
        if Path("hanging").exists():
            return True
        if self.folder.metrics.steps():
            Path("hang").touch()
        return False


def forked(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == 0


def save_qwen3_5(folder):
    """Save a Qwen3.5 with no linear attention, which has no kernels for a CPU, and import vLLM's class for it."""
    # These need torchvision, and only read images.
    for module in ("qwen2_vl.image", "qwen2_vl.video", "qwen3_vl.video"):
        family = module.partition(".")[0]
        sys.modules[f"transformers.models.{module}_processing_{family}"] = MagicMock()
    from vllm import ModelRegistry
    from vllm.model_executor.models.qwen3_5 import Qwen3_5ForConditionalGeneration as Whole

    ModelRegistry.register_model(Whole.__name__, Whole)  # Or vLLM would import it again, in a new process.
    return save_family("qwen3_5", folder, layer_types=["full_attention"] * 2, partial_rotary_factor=1.0)


def main(folder):
    os.environ.update(VLLM_DEFAULTS)
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    for module in ("vllm_on_cpu.worker", "vllm.model_executor.models.qwen2"):
        import_module(module)
    sampler = import_module("samrpo.backends.local.vllm_sampler")
    with workspace_in(folder, save_small_model(folder / "model")) as workspace:

        def train_and_note_starts(name, settings, options):
            os.environ["VERL_ON_CPU_FOLDER"] = str(folder / name)  # For the worker's notes.
            with patch.object(sampler, "LLM", side_effect=sampler.LLM) as start:
                workspace.train(f"results_dir={name}", *settings, **options)
            (folder / f"{name}.json").write_text(json.dumps([call.kwargs for call in start.mock_calls], default=str))

        def train(name, *settings, **options):
            forked(train_and_note_starts, name, settings, options)
            return workspace.plan(f"results_dir={name}", *settings).folder

        for name, settings in (("full", ()), ("lora", ("lora.rank=4", "train.steps=3"))):
            final = train(name, VLLM, *LEARNING, *settings).checkpoints.final
            train(f"{name}-builtin", *LEARNING, f"model.path={final}", "train.steps=0")
        stop = StopAt(workspace.plan("results_dir=resumed", VLLM, *LEARNING).folder, 5)
        assert train("resumed", VLLM, *LEARNING, stop=stop).checkpoints.steps() == [5]
        train("resumed", VLLM, *LEARNING)
        shutil.copytree(folder / "full", folder / "again")
        shutil.rmtree(workspace.plan("results_dir=again", VLLM, *LEARNING).folder.path / "eval")
        train("again", VLLM, *LEARNING)
        corrected = "train.stop=[a,e,i,o,u]", "train.temperature=0.5", "train.steps=1", "log.sample_groups=9"
        for name, cap in (("capped", 2), ("uncapped", "null")):
            train(name, VLLM, *LEARNING, *corrected, f"loss.importance_cap={cap}")
        thinker = Path(shutil.copytree(folder / "model", folder / "thinker"))
        (thinker / "chat_template.jinja").write_text("{{ messages[0].content }}<think>")
        longer = "train.max_response_tokens=60", "loss.importance_cap=2"
        train("thinking", VLLM, *LEARNING, *corrected, *longer, f"model.path={thinker}")
        train("no-cache", VLLM, "backend.rollout_memory=0.00001")

        with patch.object(workspace, "overrides", []):
            train("agent", *AGENT)
            (folder / "slow_tools.py").write_text(SLOW_TOOLS)
            slow = *AGENT, "train.steps=2", "task.tools=[slow_tools.calculator]"
            stop = StopInCall(workspace.plan("results_dir=stopped", *slow).folder)
            train("stopped", *slow, stop=stop)
            (folder / "hang").unlink(missing_ok=True)
            shutil.copytree(folder / "stopped", folder / "slow")
            train("slow", *slow)

        multimodal = save_qwen3_5(folder / "qwen3_5")
        text_only = train("multimodal", VLLM, "train.steps=1", f"model.path={multimodal}").checkpoints.final
        assert command("publish", text_only, "--out", "published")[0] == 0
        train("text-only", VLLM, "train.steps=1", "lora.rank=2", "model.path=published")

        with pretend_gpu(free=2**32) as room:
            train("tiny", "train.steps=1")
            engine.MIN_PARAMETERS_FOR_VLLM = 0
            train("auto", *LEARNING)
            with patch.dict(os.environ, {GPU_SHARE: "0.5"}):
                train("shared", "train.steps=1", "backend.rollout_memory=0.26")
            weights = LocalEngine._weights
            with patch.object(LocalEngine, "_weights", lambda self: ((n, 2 * w) for n, w in weights(self))):
                train("disagrees", "train.steps=1")
            update = LocalEngine.update
            with patch.object(LocalEngine, "update", lambda *given: (update(*given), room.insert(0, 2**26))[0]):
                train("crowded", "train.steps=2")
            room[0] = 2**26
            train("full-gpu", "train.steps=1")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
