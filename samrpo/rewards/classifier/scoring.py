"""Tokenise responses for a reward model, and turn its logits into scores, whether it is local or served."""

import functools
import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jinja2 import TemplateError
from transformers import AutoConfig, AutoTokenizer

from samrpo.errors import UserError, suggest
from samrpo.pretrained import ModelSource
from samrpo.records import Chat, Response
from samrpo.rewards.classifier import in_process
from samrpo.rewards.classifier.endpoint import Endpoint
from samrpo.rewards.classifier.episodes import as_plain_turns, markup_pattern
from samrpo.rewards.classifier.in_process import find_head
from samrpo.rewards.exchange import episode_exchange, exchange

log = logging.getLogger(__name__)


def check(source: ModelSource, label: str | int | None) -> None:
    """Raise if the model or label could give no score. This loads no weights."""
    source, _, config = _load_metadata(source)
    _label_index(source, label, config.id2label)


def score(
    responses: Sequence[Response],
    source: ModelSource,
    label: str | int | None,
    show_thinking: bool,
    place: Endpoint | str,
    batch_size: int,
) -> list[float]:
    """Return each response's score. `place` is a server or a device. Texts are batched by length, to pad less."""
    source, tokenizer, config = _load_metadata(source)
    index = _label_index(source, label, config.id2label)
    limit = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", tokenizer.model_max_length))
    inputs = [_encode(tokenizer, *_read(tokenizer, response, show_thinking), limit) for response in responses]
    if any(len(encoded["input_ids"]) == limit for encoded in inputs):
        log.warning("The reward model %s reads %d tokens, and longer texts lost their start.", source.path, limit)

    scores = np.zeros(len(inputs))
    by_length = sorted(range(len(inputs)), key=lambda row: len(inputs[row]["input_ids"]))
    for start in range(0, len(inputs), batch_size):
        rows = by_length[start : start + batch_size]
        batch = [inputs[row] for row in rows]
        logits = place.logits(batch) if isinstance(place, Endpoint) else in_process.logits(source, place, batch)
        scores[rows] = [_to_score(of_one_text, index) for of_one_text in logits]
    if not np.isfinite(scores).all():  # NaN would be read as "the reward does not apply".
        raise UserError(f"The reward model {source.path} gave a score that is not finite.")
    return [float(value) for value in scores]


@functools.cache
def _load_metadata(source: ModelSource) -> tuple[ModelSource, Any, Any]:
    """Return the model's source, pinned to a revision, with its tokenizer and config."""
    pinned, revision = source.pin()
    log.info("loading the reward model %s at %s", source.path, revision)
    config = find_head(pinned).config if source.needs_weights else pinned.load(AutoConfig)
    return pinned, pinned.load(AutoTokenizer, truncation_side="left"), config


def _read(tokenizer: Any, response: Response, show_thinking: bool) -> tuple[Chat, str]:
    """Return all that came before the response's last turn, and that turn."""
    if not response.transcript:
        return exchange(response, show_thinking)
    chat, episode = episode_exchange(response, show_thinking)
    *earlier, last = as_plain_turns(episode, _markup(tokenizer))
    return [*chat, *earlier], last["content"]


@functools.cache
def _markup(tokenizer: Any) -> re.Pattern[str]:
    return markup_pattern(tokenizer.get_added_vocab())


def _encode(tokenizer: Any, chat: Chat, reply: str, limit: int) -> dict[str, list[int]]:
    settings = {"truncation": True, "max_length": min(limit, 2**31)}  # "No limit" is 1e30, which would overflow.
    if tokenizer.chat_template:
        text = _render(tokenizer, [*chat, {"role": "assistant", "content": reply}])
        return dict(tokenizer(text, add_special_tokens=False, **settings))
    prompt = "\n".join(message.get("content") or "" for message in chat)
    return dict(tokenizer(prompt, reply, **settings))


def _render(tokenizer: Any, chat: Chat) -> str:
    """Apply the chat template. If it refuses a system message, as Gemma 2's does, that text starts the next turn."""
    try:
        return str(tokenizer.apply_chat_template(chat, tokenize=False))
    except TemplateError:
        if chat[0]["role"] != "system":
            raise
    system, first, *rest = chat
    return _render(tokenizer, [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest])


def _label_index(source: ModelSource, label: str | int | None, names: dict[int, str]) -> int:
    """Return the index of the output that is the score. `label` is an index or a name.

    With two outputs, it defaults to the second.
    """
    if len(names) == 1:
        return 0
    choices = {str(key): index for index, name in names.items() for key in (index, name)}
    if label is None:
        if len(names) > 2:
            raise UserError(f"{source.path} has several labels. Set its option label to one of: {', '.join(choices)}.")
        return 1
    if str(label) not in choices:
        raise UserError(f"{source.path} has no label {label}. {suggest(str(label), choices)}")
    return choices[str(label)]


def _to_score(logits: Sequence[float], index: int) -> float:
    """Return the only logit, or else the log-odds of the label at `index`."""
    if len(logits) == 1:
        return logits[0]
    others = np.delete(logits, index)
    return float(logits[index] - np.logaddexp.reduce(others))
