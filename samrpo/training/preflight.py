"""The check before step 1, which is the same for every model family and both backends.

`check_prompts` reads no weights, so a launch runs it too. `check_engine` needs the model in memory.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel

from samrpo.backends.base import Engine, RunContext
from samrpo.backends.chat import SLICE, ChatFormat
from samrpo.backends.local.precision import computing_in_float32
from samrpo.backends.probe import BFLOAT16_TOLERANCE, PROBE_TOKENS, tolerance_at
from samrpo.backends.sampler import Request, Sampler, run_batch
from samrpo.backends.sampling import Sampling, prompt_limits
from samrpo.backends.turns import TurnFormat
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.prompts import is_rendered
from samrpo.records import Problem, Rollout
from samrpo.storage import scratch
from samrpo.tasks.datasets import Dataset
from samrpo.tasks.task import Task

log = logging.getLogger(__name__)

PROMPTS_CHECKED = 100
"""How many prompts of each data set are tokenized."""
LEAST_SIMILARITY = 0.8
"""The least similarity of a prompt to its decoded tokens. Tokenizers may normalise spaces, case and accents."""
FLOAT32_TOLERANCE = 0.005
"""The largest mean difference between log-probabilities that passes."""


class Use(NamedTuple):
    """A data set, and the most tokens that the run allows in its prompts and in their responses."""

    data: Dataset
    prompt_limit: float
    response_limit: int


def check_prompts(config: Config, task: Task, model: ModelSource, chat: ChatFormat) -> None:
    """Raise unless real prompts pass through the chat template and the tokenizer, and fit the model."""
    architecture = model.load_architecture().get_text_config()
    uses = _uses(config, task, chat)
    usable: list[tuple[Problem, list[int]]] = []
    for use in uses:
        usable += _within(chat, use.data.preview[:PROMPTS_CHECKED], use.prompt_limit)

    if usable:
        first, _ = usable[0]
        _check_round_trip(model, chat, first)
        _check_template(model, chat, first)
    turn_format(task, chat)
    if config.task.has_turns:
        _check_not_rendered([problem for problem, _ in usable])
    _check_embedding(model, chat, architecture.vocab_size, [ids for _, ids in usable])
    _check_longrope(model, chat, architecture, uses)


def turn_format(task: Task, chat: ChatFormat) -> TurnFormat:
    """Return how the model's turns are read and joined. Raise if its template cannot play the task's episodes."""
    if not chat.task.has_turns:
        return TurnFormat(chat)
    return TurnFormat.of(chat, has_replies=task.toolkit.has_hook("on_reply"))


def _check_not_rendered(problems: Sequence[Problem]) -> None:
    rendered = [problem for problem in problems if is_rendered(problem.prompt)]
    if rendered:
        raise UserError(
            f"A chat template has already rendered {rendered[0].origin}, so neither the task's tools nor an "
            "environment's text can be added to it. Give the prompts as plain text, or as messages."
        )


def _uses(config: Config, task: Task, chat: ChatFormat) -> list[Use]:
    training_limit, evaluation_limit = prompt_limits(config, chat.context)
    uses = []
    if config.trains:
        uses.append(Use(task.train, training_limit, Sampling.for_training(config).max_tokens))
    for benchmark in task.benchmarks:
        uses.append(Use(benchmark, evaluation_limit, Sampling.for_evaluation(config).max_tokens))
    return uses


def _within(chat: ChatFormat, problems: Sequence[Problem], limit: float) -> Iterator[tuple[Problem, list[int]]]:
    """Yield each problem that is not too long to be used, with its tokens."""
    for problem in problems:
        ids = chat.encode_within(problem, limit)
        if ids is not None:
            yield problem, ids


def _check_embedding(model: ModelSource, chat: ChatFormat, rows: int, prompts: Sequence[Sequence[int]]) -> None:
    """Raise unless the embedding has a row for each ordinary token, and for each added one that the prompts use.

    An added token beyond the embedding does no harm until a prompt uses it. Gemma 3 1B has one.
    """
    highest = max((id_ for ids in prompts for id_ in ids), default=0)
    if highest >= rows or chat.tokenizer.vocab_size > rows:
        raise UserError(
            f"The tokenizer of {model.path} has {len(chat.tokenizer)} tokens, and its embedding has {rows} rows. "
            "Use the model's own tokenizer, or call resize_token_embeddings and save the model again."
        )


def _check_longrope(model: ModelSource, chat: ChatFormat, architecture: Any, uses: Sequence[Use]) -> None:
    """Raise if a rollout can reach the length at which the model switches to another position encoding."""
    rope = getattr(architecture, "rope_parameters", None) or {}
    if rope.get("rope_type") != "longrope":
        return

    def longest_rollout(use: Use) -> int:
        prompt_lengths = [len(ids) for _, ids in _within(chat, use.data.preview, use.prompt_limit)]
        return max(prompt_lengths, default=0) + use.response_limit

    longest = max(longest_rollout(use) for use in uses)
    threshold = rope["original_max_position_embeddings"]
    if longest > threshold:
        raise UserError(
            f"{model.path} changes its position encoding (longrope) past {threshold} tokens, so the sampler and "
            f"the loss would disagree. A prompt and its response can reach {longest} tokens here. Lower "
            "train.max_response_tokens, eval.max_response_tokens or data.max_prompt_tokens."
        )


def _check_round_trip(model: ModelSource, chat: ChatFormat, problem: Problem) -> None:
    """Raise unless a prompt's tokens decode to nearly the same text."""
    contents = [str(message.get("content") or "") for message in problem.chat]
    text = " ".join(contents)[:SLICE]
    ids = chat.tokenizer.encode(text, add_special_tokens=False)
    decoded = str(chat.tokenizer.decode(ids))
    similarity = SequenceMatcher(None, _without_case_or_spaces(text), _without_case_or_spaces(decoded)).quick_ratio()
    if similarity < LEAST_SIMILARITY:
        raise UserError(
            f"The tokenizer of {model.path} turns {text[:60]!r} ({problem.origin}) into {decoded[:60]!r}. "
            "Check that the model has its tokenizer's files, such as tokenizer.json."
        )


def _without_case_or_spaces(text: str) -> str:
    return "".join(text.casefold().split())


def _check_template(model: ModelSource, chat: ChatFormat, problem: Problem) -> None:
    """Put a marker in place of each message's text, and look for it in the rendered prompt."""
    marked = [{**message, "content": f"marker-{message['role']}"} for message in chat.messages(problem)]
    rendered = chat.render(replace(problem, prompt=marked))
    if any(message["role"] == "user" and message["content"] not in rendered for message in marked):
        raise UserError(f"The chat template of {model.path} leaves out the user's text: it gives {rendered[:200]!r}.")
    for name in chat.template_kwargs:
        if not re.search(rf"\b{re.escape(name)}\b", str(chat.tokenizer.chat_template)):
            log.warning(
                "model.chat_template_kwargs.%s has no effect: %s's template does not read it.", name, model.path
            )


def check_engine(run: RunContext, engine: Engine) -> None:
    """Raise unless the model can be saved and loaded, and the sampler and the loss agree with the loaded copy."""
    log.info("checking the sampler, the loss and saving against a plain pass")
    long_prompt, sampling = run.probe(samples=2)
    first_prompt = run.chat.encode(run.task.first_problem)
    # After a very short prompt, whatever leaks in from padding or from a packed neighbour shows.
    prompts = [first_prompt[-PROBE_TOKENS:], first_prompt[:3], long_prompt]
    rollouts = _sample_probes(engine, prompts, sampling)

    as_sampled = [logprob for rollout in rollouts for logprob in rollout.sampler_logprobs or ()]
    found = {"sampler": torch.tensor(as_sampled)}
    if run.trains:
        found["loss"] = torch.tensor(engine.logprobs(rollouts, sampling.temperature))
    with _plain_model(run, engine) as model:
        expected_T = eager_logprobs(model, rollouts, sampling.temperature)

    tolerance = tolerance_at(sampling.temperature, FLOAT32_TOLERANCE if engine.is_float32 else BFLOAT16_TOLERANCE)
    for part, logprobs_T in found.items():
        gap = float((logprobs_T - expected_T).abs().mean())
        log.info("the %s's log-probabilities are within %.1e of the plain pass, on average", part, gap)
        if not gap <= tolerance:  # NaN fails too.
            other = "backend=local" if run.config.backend.name == "verl" else "backend=verl"
            raise UserError(
                f"The {part}'s log-probabilities differ by {gap:.3f} on average from those of {run.model.path} with "
                f"eager attention, so the results would be wrong. Nothing was trained. Try {other}."
            )


def _sample_probes(engine: Engine, prompts: Sequence[Sequence[int]], sampling: Sampling) -> list[Rollout]:
    """Sample after each prompt. If the run has several turns, so have these, which tests the cache and the masks."""
    third = sampling.max_tokens // 3

    async def play(sampler: Sampler, row: int) -> Rollout:
        seed, member = divmod(row, sampling.n)
        prompt = prompts[seed]
        if not sampling.several_turns or not third:
            return await sampler(Request(row, prompt, sampling.max_tokens, seed, member))
        first = await sampler(Request(row, prompt, third, seed, member))
        between = prompts[-1][member:third]  # Any text will do, in lengths that differ.
        second = await sampler(Request(row, [*prompt, *first.response_ids, *between], third, seed, member))
        return first.then(second)

    return run_batch(engine.sampler(sampling), play, len(prompts) * sampling.n)


def _load_eager(source: ModelSource) -> PreTrainedModel:
    model: PreTrainedModel = source.load_language_model(dtype="auto", attn_implementation="eager")
    return model


@contextmanager
def _plain_model(run: RunContext, engine: Engine) -> Iterator[PreTrainedModel]:
    """Yield the policy with eager attention. A run that trains saves it and loads that copy, to prove that it can."""
    if not run.trains:
        yield _load_eager(run.policy)
        return
    with scratch(run.folder.path) as folder:
        try:
            engine.save(folder, model_only=True)
            saved = run.model.at(folder.absolute())
            ChatFormat.load(saved, run.config)
            model = _load_eager(saved)
        except torch.OutOfMemoryError:  # The backend says what to change.
            raise
        except Exception as error:
            reason = " ".join(str(error).split())
            raise UserError(f"{run.model.path} cannot be saved and loaded, so was not trained: {reason}") from error
        if model.config.model_type != run.model.load_architecture().model_type:
            log.warning(
                "Only the language model of %s is trained and saved, as a %s. The saved model reads no images.",
                run.model.path,
                type(model).__name__,
            )
        yield model


@torch.no_grad()
def eager_logprobs(model: PreTrainedModel, rollouts: Sequence[Rollout], temperature: float = 1.0) -> Tensor:
    """Return the sampled tokens' log-probabilities in float32, one rollout at a time, with no padding or cache."""
    rows = []
    with computing_in_float32(model):
        for rollout in rollouts:
            start = len(rollout.prompt_ids)
            ids_T = torch.tensor([*rollout.prompt_ids, *rollout.response_ids])
            logits_TV = model(input_ids=ids_T[None], use_cache=False).logits[0, start - 1 : -1]
            logprobs_TV = (logits_TV / temperature).log_softmax(dim=-1)
            rows.append(logprobs_TV.gather(1, ids_T[start:, None])[rollout.sampled, 0])
    return torch.cat(rows)
