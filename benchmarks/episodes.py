"""Episodes with a tool on a CPU: python benchmarks/episodes.py [waiting] [step]

waiting: how long a training step's episodes wait for a slow tool.
step: a step of three-turn episodes beside TRL's, with the same model, threads, prompts, tool, sampling and loss.

The turns are forced in the same way on both sides: see forced_turns.py. The exit status is 1 if a target is missed.
"""

import argparse
import os
import random
import sys
from dataclasses import dataclass, replace
from functools import partial
from importlib import resources
from pathlib import Path

from step_time import GROUP, MODEL, Chat, in_a_process, measure, print_steps, run_samrpo, time_steps, trl_trainer

RESPONSE_TOKENS = 320
QUESTION = "A shop sold {} loaves of bread on Monday, {} on Tuesday and {} on Wednesday. How many did it sell in all?"
TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
MOST_WAIT_SECONDS = 5
TARGET = 4
"""The least that our speed should be, as a multiple of TRL's."""


@dataclass(frozen=True)
class Case:
    prompts: int
    steps: int
    calls: int
    call_seconds: float = 0
    is_tiny: bool = False
    """Whether the model is tiny and random, so that its own time does not hide the tool's."""


WAITING = Case(prompts=8, steps=3, calls=3, call_seconds=1, is_tiny=True)
STEP = Case(prompts=2, steps=3, calls=2)


def questions(count: int) -> list[Chat]:
    rng = random.Random(0)
    return [[{"role": "user", "content": QUESTION.format(*rng.sample(range(100, 1000), 3))}] for _ in range(count)]


def prepare(case: Case, folder: Path) -> str:
    """Tell forced_turns.py the case, save the model with Qwen2.5's template, which has tools, and return its path."""
    from forced_turns import CALL_SECONDS, CALLS
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    os.environ[CALLS] = str(case.calls)
    os.environ[CALL_SECONDS] = str(case.call_seconds)

    path = folder / "model"
    if case.is_tiny:
        config = AutoConfig.from_pretrained(MODEL, num_attention_heads=2, num_key_value_heads=2, **TINY)
        AutoModelForCausalLM.from_config(config).save_pretrained(path)
    else:
        AutoModelForCausalLM.from_pretrained(MODEL).save_pretrained(path)
    template = resources.files("trl").joinpath("chat_templates/qwen2_5.jinja").read_text()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(path)
    return str(path)


def with_samrpo(case: Case, folder: Path, metric: str = "time/step") -> list[float]:
    """Return the seconds of each step of a real `samrpo run`, or of a part of each."""
    settings = [
        f"train={{steps:{case.steps},prompts_per_step:{case.prompts},max_response_tokens:{RESPONSE_TOKENS}}}",
        "task.tools=[forced_turns.add]",
    ]
    prompts = questions(case.prompts * case.steps)
    metrics = run_samrpo(prepare(case, folder), "forced_turns.checked_luck", prompts, folder, settings)
    return metrics[metric].tolist()


def with_trl(case: Case, folder: Path) -> list[float]:
    """Return the seconds of each step of TRL's GRPOTrainer."""
    from forced_turns import add, checked_luck, force

    settings = {
        "max_steps": case.steps,
        "max_completion_length": RESPONSE_TOKENS,
        # It samples all of a step's episodes at once, and updates on a group at a time, to fit in memory.
        "per_device_train_batch_size": GROUP,
        "gradient_accumulation_steps": case.prompts,
    }
    prompts = questions(case.prompts * case.steps)
    trainer = trl_trainer(prepare(case, folder), checked_luck, prompts, folder, settings, tools=[add])
    processors = [lambda ids_NT, logits_NV: force(ids_NT.tolist(), logits_NV)]
    trainer.model.generate = partial(trainer.model.generate, logits_processor=processors)
    return time_steps(trainer)


def waiting(case: Case) -> bool:
    """Print how much longer sampling takes with a slow tool than with an instant one. Return if that is on target."""
    sampling_seconds = partial(with_samrpo, metric="time/sample")
    instant, _ = in_a_process(measure, sampling_seconds, replace(case, call_seconds=0))
    slow, _ = in_a_process(measure, sampling_seconds, case)

    waited = min(slow) - min(instant)
    print(f"{case.prompts * GROUP} episodes of {case.calls} calls, with a tiny model")
    print(f"  sampling takes {min(instant):.1f} s, and {min(slow):.1f} s when a call takes {case.call_seconds:g} s")
    print(f"  they wait {waited:.1f} s in all (target: under {MOST_WAIT_SECONDS})", flush=True)
    return waited < MOST_WAIT_SECONDS


def step(case: Case) -> bool:
    """Print both sides' steps, and return whether ours meets the target."""
    trl_seconds, trl_gb = in_a_process(measure, with_trl, case)
    our_seconds, our_gb = in_a_process(measure, with_samrpo, case)

    print(f"{MODEL}, {case.prompts} prompts x {GROUP} episodes of {case.calls + 1} turns")
    print_steps("  TRL", trl_seconds, trl_gb)
    print_steps("  samrpo", our_seconds, our_gb)
    speedup = min(trl_seconds) / min(our_seconds)
    print(f"  fastest step against fastest step: {speedup:.1f} times TRL's speed (target: {TARGET})", flush=True)
    return speedup >= TARGET


PARTS = {"waiting": (waiting, WAITING), "step": (step, STEP)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="waiting | step", default=list(PARTS))
    parser.add_argument("--prompts", type=int, help="prompts in a step, for a smaller trial")
    parser.add_argument("--steps", type=int, help="steps on each side, for a shorter trial")
    given = parser.parse_args()
    if any(name not in PARTS for name in given.names):
        parser.error("choose from waiting and step")

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    status = 0
    for name in given.names:
        run, case = PARTS[name]
        if not run(replace(case, prompts=given.prompts or case.prompts, steps=given.steps or case.steps)):
            print("  MISSED")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
