"""What tests of episodes share: real chat templates, and a sampler that follows a script."""

import asyncio
import re
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from importlib import util
from pathlib import Path

from needs import missing, require
from support import default_config
from transformers import AutoTokenizer, GenerationConfig

from samrpo.backends.chat import ChatFormat, end_ids
from samrpo.backends.sampler import Request, run_batch
from samrpo.backends.tiny import make_tokenizer
from samrpo.config import TaskConfig
from samrpo.environments import toolkit as toolkits
from samrpo.environments.environment import open_environments
from samrpo.records import Problem, Rollout
from samrpo.rewards.pickled import UserCode
from samrpo.runs.process import StopRequest
from samrpo.tasks.task import Task
from samrpo.training.episodes import run_episode
from samrpo.training.preflight import turn_format

ON_THE_HUB = {"granite4": "ibm-granite/granite-4.0-350m", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
"""These come with their own tokenizers. The others are TRL's copies of templates, on a tokenizer of bytes."""
END_TOKENS = {
    "glm4moe": ["<|endoftext|>", "<|user|>", "<|observation|>"],
    "gptoss": ["<|endoftext|>", "<|return|>", "<|call|>"],
    "llama3_2": ["<|eot_id|>"],
}
"""As in these models' generation_config.json."""


@cache
def tokenizer_of(family):
    if family in ON_THE_HUB:
        try:
            return AutoTokenizer.from_pretrained(ON_THE_HUB[family])
        except OSError as error:
            missing(str(error))
    trl = util.find_spec("trl")
    require(trl, "TRL, which has the templates, is not installed")
    tokenizer = make_tokenizer()
    tokenizer.chat_template = (Path(trl.origin).parent / "chat_templates" / f"{family}.jinja").read_text()
    control = re.findall(r"""<[|\uff5c][^<>\s"']+>|\[gMASK\]|<sop>""", tokenizer.chat_template)
    ends = END_TOKENS.get(family, ["<|im_end|>"])
    tokenizer.add_special_tokens({"extra_special_tokens": sorted({*control, *ends}), "bos_token": "<s>"})
    tokenizer.eos_token = ends[0]
    tokenizer.add_tokens(sorted(set(re.findall(r"</?(?:tool_\w+|arg_\w+)>", tokenizer.chat_template))))
    return tokenizer


def chat_of(family, task, schemas=(), **settings):
    tokenizer = tokenizer_of(family) if isinstance(family, str) else family
    ends = tokenizer.convert_tokens_to_ids(END_TOKENS.get(family, [])) if isinstance(family, str) else []
    return ChatFormat(
        tokenizer, task, end_ids(GenerationConfig(eos_token_id=ends), tokenizer), tools=schemas, **settings
    )


def toolkit_of(tools=(), environment=None, **limits):
    """Load functions and a class as if a config had named them, and return the task's settings and its toolkit."""
    given = {f"own.tool{number}": tool for number, tool in enumerate(tools)}
    path = "own.Environment" if environment else None
    task = TaskConfig(name="task", objectives={}, tools=list(given), environment=path, **limits)
    load = toolkits._load
    toolkits._load = lambda name, *_: UserCode(given.get(name, environment), "", ())
    try:
        return task, toolkits.load_toolkit(default_config().model_copy(update={"task": task}))
    finally:
        toolkits._load = load


class Script:
    """A sampler that gives each row its turns in order: text with its end token, or token ids."""

    def __init__(self, tokenizer, turns_by_row):
        self._tokenizer = tokenizer
        self._turns = [iter(turns) for turns in turns_by_row]
        self.requests = []

    async def __call__(self, request):
        self.requests.append(request)
        turn = next(self._turns[request.row])
        ids = self._tokenizer.encode(turn, add_special_tokens=False) if isinstance(turn, str) else turn
        ids = ids[: request.max_tokens]
        return Rollout(request.prompt_ids, ids, [-id_ / 1000 for id_ in ids])

    async def advance(self, playing, on_tokens):
        await asyncio.sleep(0.001)


def play_all(family, scripts, tools=(), environment=None, *, cap=2000, problem=Problem("Why?"), stop=(), **limits):  # noqa: B008
    """Play an episode for each script through the real loop, and return the episodes and the sampler."""
    task, toolkit = toolkit_of(tools, environment, **limits)
    chat = chat_of(family, task, toolkit.schemas, stop=stop)
    turns = turn_format(Task(None, (), (), (), toolkit), chat)
    sampler = Script(chat.tokenizer, scripts)
    problems = [replace(problem, columns={"row": row, **problem.columns}) for row in range(len(scripts))]

    with open_environments(toolkit, problems, range(len(scripts)), StopRequest()) as environments:

        def play_row(sampler, row):
            prompt = chat.prompt(problem, environments[row].observation)
            first = Request(row, prompt.ids, cap, 0, row, prompt.think_opened)
            return run_episode(prompt, first, sampler, turns, environments[row])

        return run_batch(nullcontext(sampler), play_row, len(scripts)), sampler


def play(family, script, *given, **settings):
    (episode,), _ = play_all(family, [script], *given, **settings)
    return episode


def chatml_call(name, arguments, end="<|im_end|>"):
    """A call as Qwen2.5, Qwen3 and Granite 4 write it. `arguments` is JSON."""
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>{end}'
