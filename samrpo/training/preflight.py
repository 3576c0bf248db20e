"""The check before step 1, which is the same for every model family and both backends.

`check_prompts` reads no weights, so a launch runs it too. `check_engine` needs the model in memory.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from difflib import SequenceMatcher

import torch
from torch import Tensor
from transformers import PreTrainedModel

from samrpo.backends.base import Engine, RunContext
from samrpo.backends.chat import SLICE, ChatFormat
from samrpo.backends.local.precision import computing_in_float32
from samrpo.backends.probe import BFLOAT16_TOLERANCE, PROBE_TOKENS, tolerance_at
from samrpo.backends.sampling import Sampling, ignore, prompt_limits
from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.pretrained import ModelSource
from samrpo.records import Problem, Rollout
from samrpo.storage import scratch
from samrpo.tasks.task import Task

log = logging.getLogger(__name__)

PROMPTS_CHECKED = 100
"""How many prompts of each data set are tokenized."""
LEAST_SIMILARITY = 0.8
"""The least similarity of a prompt to its decoded tokens. Tokenizers may normalise spaces, case and accents."""
FLOAT32_TOLERANCE = 0.005
"""The largest mean difference between log-probabilities that passes."""


def check_prompts(config: Config, task: Task, model: ModelSource, chat: ChatFormat) -> None:
    """Raise unless real prompts pass through the chat template and the tokenizer, and fit the model."""
    architecture = model.load_architecture().get_text_config()
    training_limit, evaluation_limit = prompt_limits(config, chat.context)
    work = [(task.train, Sampling.for_training(config), training_limit)] if config.trains else []
    work += [(benchmark, Sampling.for_evaluation(config), evaluation_limit) for benchmark in task.benchmarks]
    usable = [pair for data, _, limit in work for pair in _within(chat, data.preview[:PROMPTS_CHECKED], limit)]
    if usable:
        first, _ = usable[0]
        _check_round_trip(model, chat, first)
        _check_template(model, chat, first)

    # An added token beyond the embedding does no harm until a prompt uses it. Gemma 3 1B has one.
    highest = max((id_ for _, ids in usable for id_ in ids), default=0)
    rows = architecture.vocab_size
    if max(highest + 1, chat.tokenizer.vocab_size) > rows:
        raise UserError(
            f"The tokenizer of {model.path} has {len(chat.tokenizer)} tokens, and its embedding has {rows} rows. "
            "Use the model's own tokenizer, or call resize_token_embeddings and save the model again."
        )

    rope = getattr(architecture, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        longest = max(
            sampling.max_tokens + max((len(ids) for _, ids in _within(chat, data.preview, limit)), default=0)
            for data, sampling, limit in work
        )
        if longest > (threshold := rope["original_max_position_embeddings"]):
            raise UserError(
                f"{model.path} changes its position encoding (longrope) past {threshold} tokens, so the sampler and "
                f"the loss would disagree. A prompt and its response can reach {longest} tokens here. Lower "
                "train.max_response_tokens, eval.max_response_tokens or data.max_prompt_tokens."
            )


def _within(chat: ChatFormat, problems: Sequence[Problem], limit: float) -> Iterator[tuple[Problem, list[int]]]:
    """Yield each problem that is not too long to be used, with its tokens."""
    for problem in problems:
        ids = chat.encode_within(problem, limit)
        if ids is not None:
            yield problem, ids


def _check_round_trip(model: ModelSource, chat: ChatFormat, problem: Problem) -> None:
    text = " ".join(str(message.get("content") or "") for message in problem.chat)[:SLICE]
    back = str(chat.tokenizer.decode(chat.tokenizer.encode(text, add_special_tokens=False)))
    before, after = ("".join(part.casefold().split()) for part in (text, back))
    if SequenceMatcher(None, before, after).quick_ratio() < LEAST_SIMILARITY:
        raise UserError(
            f"The tokenizer of {model.path} turns {text[:60]!r} ({problem.origin}) into {back[:60]!r}. "
            "Check that the model has its tokenizer's files, such as tokenizer.json."
        )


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
    groups = engine.sample([first_prompt[-PROBE_TOKENS:], first_prompt[:3], long_prompt], [0, 1, 2], sampling, ignore)
    rollouts = [rollout for group in groups for rollout in group]

    found = {"sampler": torch.tensor([value for rollout in rollouts for value in rollout.sampler_logprobs or ()])}
    if run.trains:
        found["loss"] = torch.tensor(engine.logprobs(rollouts, sampling.temperature))
    with _saved_copy(run, engine) if run.trains else nullcontext(_load_eager(run.policy)) as model:
        expected_T = eager_logprobs(model, rollouts, sampling.temperature)

    tolerance = tolerance_at(sampling.temperature, FLOAT32_TOLERANCE if engine.is_float32 else BFLOAT16_TOLERANCE)
    for part, logprobs_T in found.items():
        gap = float((logprobs_T - expected_T).abs().mean())
        log.info("the %s's log-probabilities are within %.1e of the plain pass, on average", part, gap)
        if not gap <= tolerance:
            other = "backend=local" if run.config.backend.name == "verl" else "backend=verl"
            raise UserError(
                f"The {part}'s log-probabilities differ by {gap:.3f} on average from those of {run.model.path} with "
                f"eager attention, so the results would be wrong. Nothing was trained. Try {other}."
            )


def _load_eager(source: ModelSource) -> PreTrainedModel:
    model: PreTrainedModel = source.load_language_model(dtype="auto", attn_implementation="eager")
    return model


@contextmanager
def _saved_copy(run: RunContext, engine: Engine) -> Iterator[PreTrainedModel]:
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
    """Return the response tokens' log-probabilities in float32, one rollout at a time, with no padding or cache."""
    rows = []
    with computing_in_float32(model):
        for rollout in rollouts:
            ids_T = torch.tensor([*rollout.prompt_ids, *rollout.response_ids])
            logits_TV = model(input_ids=ids_T[None], use_cache=False).logits[0, len(rollout.prompt_ids) - 1 : -1]
            logprobs_TV = (logits_TV / temperature).log_softmax(dim=-1)
            rows.append(logprobs_TV.gather(1, ids_T[len(rollout.prompt_ids) :, None])[:, 0])
    return torch.cat(rows)
