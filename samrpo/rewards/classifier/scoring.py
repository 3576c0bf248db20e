"""Tokenise responses for a reward model, and turn its logits into scores, whether it is local or served."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from transformers import AutoConfig, AutoTokenizer

from samrpo.errors import UserError, suggest
from samrpo.pretrained import ModelSource
from samrpo.records import Response
from samrpo.rewards.classifier import endpoint, in_process
from samrpo.rewards.classifier.in_process import find_head

log = logging.getLogger(__name__)


def check(source: ModelSource, label: str | int | None) -> None:
    """Raise if the model or label could give no score. This loads no weights."""
    source, _, config = _load_metadata(source)
    _label_index(source, label, config.id2label)


def score(
    responses: Sequence[Response],
    source: ModelSource,
    label: str | int | None,
    device: str,
    batch_size: int,
    url: str | None,
) -> list[float]:
    """Return each response's score. Texts are batched by length, to reduce padding."""
    source, tokenizer, config = _load_metadata(source)
    index = _label_index(source, label, config.id2label)
    limit = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", tokenizer.model_max_length))
    inputs = [_encode(tokenizer, response, limit) for response in responses]
    if any(len(encoded["input_ids"]) == limit for encoded in inputs):
        log.warning("The reward model %s reads %d tokens, and longer texts lost their start.", source.path, limit)

    scores = np.zeros(len(inputs))
    by_length = sorted(range(len(inputs)), key=lambda row: len(inputs[row]["input_ids"]))
    for start in range(0, len(inputs), batch_size):
        rows = by_length[start : start + batch_size]
        batch = [inputs[row] for row in rows]
        logits = endpoint.logits(url, batch) if url else in_process.logits(source, device, batch)
        scores[rows] = [_to_score(row, index) for row in logits]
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


def _encode(tokenizer: Any, response: Response, limit: int) -> dict[str, list[int]]:
    chat, settings = response.problem.chat, {"truncation": True, "max_length": min(limit, 2**31)}
    if tokenizer.chat_template:
        text = tokenizer.apply_chat_template([*chat, {"role": "assistant", "content": response.text}], tokenize=False)
        return dict(tokenizer(text, add_special_tokens=False, **settings))
    return dict(tokenizer("\n".join(message["content"] for message in chat), response.text, **settings))


def _label_index(source: ModelSource, label: str | int | None, names: dict[int, str]) -> int:
    choices = {str(key): index for index, name in names.items() for key in (index, name)}
    if label is None and len(names) > 2:
        raise UserError(f"{source.path} has several labels. Set its option label to one of: {', '.join(choices)}.")
    if len(names) == 1:  # Its one output is the score, whatever the label.
        return 0
    if label is not None and str(label) not in choices:
        raise UserError(f"{source.path} has no label {label}. {suggest(str(label), choices)}")
    return 1 if label is None else choices[str(label)]


def _to_score(logits: Sequence[float], index: int) -> float:
    """Return the only logit, or else the log-odds of the label at `index`."""
    return logits[0] if len(logits) == 1 else float(logits[index] - np.logaddexp.reduce(np.delete(logits, index)))
