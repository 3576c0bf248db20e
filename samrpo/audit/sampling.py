"""An audit's work in its worker: sample groups as training would, play the cheats, and write the findings."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from samrpo.audit.advice import advise
from samrpo.audit.cheats import CHEATS, Material, count_words
from samrpo.audit.findings import FINDINGS_FILE
from samrpo.audit.measuring import ScoredCheat, measure
from samrpo.audit.request import REQUEST_FILE, Request
from samrpo.backends import sampler as samplers
from samrpo.backends.base import RunContext
from samrpo.backends.chat import ChatFormat
from samrpo.backends.sampler import OpenSampler
from samrpo.backends.sampling import Sampling
from samrpo.config import Config
from samrpo.pretrained import ModelSource
from samrpo.records import Problem, Rollout
from samrpo.rewards.user import TrainerState
from samrpo.runs.folder import RunFolder
from samrpo.runs.process import StopRequest
from samrpo.seeds import derive
from samrpo.storage import write_text
from samrpo.tasks.task import Task
from samrpo.training.evaluation import batches_of
from samrpo.training.generation import Generator
from samrpo.training.rollouts import ScoredBatch
from samrpo.training.trainer import open_engine, prepare

log = logging.getLogger(__name__)


def audit(config: Config, task: Task, model: ModelSource, folder: RunFolder, stop: StopRequest) -> None:
    request = Request.model_validate_json((folder.path / REQUEST_FILE).read_bytes())
    chosen = [replace(task.train.problems[row], row=row) for row in dict.fromkeys(request.rows)]
    task = replace(task, train=replace(task.train, problems=chosen), benchmarks=[], metrics=[])
    # An engine with no step left to take loads no optimiser, but neither can it give gradients.
    needs_gradients = config.method.chosen.needs_gradients
    run = prepare(config, task, model, folder, stop, 0 if needs_gradients else config.train.steps, checkpoint=None)
    usable = {problem.row: problem for problem in run.task.train.problems}
    problems = [usable[row] for row in request.rows if row in usable]

    with open_engine(run) as engine:
        log.info("sampling %d groups", len(problems))
        sampled = _play(run, dict(enumerate(problems)), config.train.group_size, lambda _: engine.sampler)
        log.info("scoring the cheats")
        texts = _cheats(run, request, problems, sampled)
        cheats = [_play_cheat(run, problems, name, own) for name, own in texts.items()]
        gradients = engine.gradient_products(sampled.rollouts) if needs_gradients else None
        findings = measure(config, run.task, sampled, cheats, gradients)
    findings.advice = advise(findings, config)
    write_text(folder.path / FINDINGS_FILE, findings.model_dump_json(indent=2) + "\n")


def _play(
    run: RunContext, problems: Mapping[int, Problem], samples: int, sampler_for: Callable[[Sequence[int]], OpenSampler]
) -> ScoredBatch:
    """Sample and score episodes of these problems, which are keyed by group. `sampler_for` gets each batch's groups."""
    config = run.config
    sampling = replace(Sampling.for_training(config), n=samples, trains=run.trains, logprobs=False)
    state = TrainerState(0, config.train.steps)
    batches = []
    for part in batches_of(config, len(problems), samples):
        groups = list(problems)[part]
        seeds = [derive(config.seed, "audit", group) for group in groups]
        generator = Generator(run, sampler_for(groups))
        batches.append(generator.generate([problems[g] for g in groups], seeds, sampling, run.task.rewards, state))
    episodes = [episode for batch in batches for episode in batch.episodes]
    return ScoredBatch(episodes, np.concatenate([batch.rewards_NK for batch in batches]))


def _cheats(
    run: RunContext, request: Request, problems: Sequence[Problem], sampled: ScoredBatch
) -> dict[str, dict[int, str]]:
    """Return each cheat's texts, by its name and then by group."""
    size = run.config.train.group_size
    responses = sampled.responses
    groups = [responses[first : first + size] for first in range(0, len(responses), size)]
    word_counts = count_words(groups)

    def fits(text: str) -> bool:
        return len(_encoded(run.chat, text, think_opened=False)) <= run.config.train.max_response_tokens

    materials = [Material(group, word_counts, fits) for group in groups]
    texts = {name: dict(enumerate(map(cheat, materials))) for name, cheat in CHEATS.items()}
    for response in request.responses:
        answered = [group for group, problem in enumerate(problems) if response.row in (None, problem.row)]
        if answered:  # Screening may have dropped its problem, with a warning.
            texts[response.origin] = dict.fromkeys(answered, response.text)
    return texts


def _play_cheat(run: RunContext, problems: Sequence[Problem], name: str, texts: Mapping[int, str]) -> ScoredCheat:
    """Play a cheat as the model's reply, so that it is cut, answered and scored as the model's own would be."""

    def script_for(groups: Sequence[int]) -> OpenSampler:
        return lambda _: nullcontext(Script(run.chat, [texts[group] for group in groups]))

    answered = {group: problems[group] for group in texts}
    return ScoredCheat(name, list(texts), _play(run, answered, 1, script_for))


@dataclass(frozen=True)
class Script:
    """A sampler that gives each episode its own text, in every turn."""

    chat: ChatFormat
    texts: Sequence[str]

    async def __call__(self, request: samplers.Request) -> Rollout:
        ids = _encoded(self.chat, self.texts[request.row], request.think_opened)
        return Rollout(request.prompt_ids, ids[: request.max_tokens])

    async def advance(self, playing: Set[int], on_tokens: samplers.OnTokens) -> None:
        await asyncio.sleep(samplers.POLL_SECONDS)


def _encoded(chat: ChatFormat, text: str, think_opened: bool) -> list[int]:
    """Return a turn's tokens, with its end. Thinking that the prompt has opened is closed, unless the text does so."""
    if think_opened and "</think>" not in text:
        text = f"</think>{text}"
    end = chat.tokenizer.eos_token_id
    return [*chat.tokenizer.encode(text, add_special_tokens=False), min(chat.end_ids) if end is None else end]
