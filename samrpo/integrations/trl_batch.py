"""One of TRL's generation batches, with the rows of all processes, in the form in which a run stores them."""

import json
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from accelerate.utils import gather_object  # type: ignore[import-untyped]

from samrpo.advantages.arrays import Flags, Floats
from samrpo.integrations.fingerprints import row_digest
from samrpo.records import Problem, Response, Transcript
from samrpo.runs.tables import response_row
from samrpo.secrets import without_known_secrets

Row = dict[str, Any]

REFERENCE_COLUMNS = ("reference", "answer", "solution")
"""The first of these that the data has is shown beside its prompt."""


class Sampled(NamedTuple):
    """What one process sampled: an item for each of its rows."""

    prompts: Sequence[Any]
    completions: Sequence[Any]
    completion_ids: Sequence[Sequence[int]]
    tool_masks: Sequence[Sequence[int]] | None


class Estimate(NamedTuple):
    advantages_N: Floats
    kept_N: Flags
    metrics: dict[str, float]


class ScoredBatch(NamedTuple):
    rows: list[Row]
    """Each completion, with its scores. `inputs` is a hash of the row of data that it answers."""
    estimate: Estimate

    @property
    def metrics(self) -> dict[str, float]:
        names = {"tokens": "tokens/mean", "truncated": "share/truncated", "calls": "tools/calls"}
        stored = [column for column in names if column in self.rows[0]]
        return self.estimate.metrics | {names[column]: fmean(row[column] for row in self.rows) for column in stored}

    def first_groups(self, step: int, count: int, group_size: int) -> list[Row]:
        """Return the rows of a file under samples/."""
        return [
            {
                "step": step,
                "group": number // group_size,
                **{column: value for column, value in row.items() if column != "inputs"},
                "advantage": self.estimate.advantages_N[number],
                "kept": self.estimate.kept_N[number],
            }
            for number, row in enumerate(self.rows[: count * group_size])
        ]


def gather_batch(
    trainer: Any, inputs: Sequence[Row], sampled: Sampled, scores: Mapping[str, Floats], estimate: Estimate
) -> ScoredBatch:
    """Return the batch, given this process's inputs and the scores of all. Every process must call it."""
    end_ids = [*trainer.eos_token_ids, trainer._tokenizer.pad_token_id]
    own = []
    for number, data in enumerate(inputs):
        response = _response(data, sampled, number, end_ids)
        own.append(response_row(response, [], []) | {"inputs": row_digest(data)})

    rows: list[Row] = gather_object(own)
    for name, scores_N in scores.items():
        for row, score in zip(rows, scores_N.tolist(), strict=True):
            row[f"reward/{name}"] = score
    return ScoredBatch(rows, estimate)


def _response(data: Row, sampled: Sampled, number: int, end_ids: Sequence[int]) -> Response:
    references = [str(data[column]) for column in REFERENCE_COLUMNS if data.get(column) is not None]
    problem = Problem(_storable(sampled.prompts[number]), references[0] if references else None)
    completion = _storable(sampled.completions[number])
    ids = list(sampled.completion_ids[number])
    truncated = ids[-1] not in end_ids
    if isinstance(completion, str):
        text = completion
        messages = [{"role": "assistant", "content": text}]
    else:
        messages = [message | {"content": _text(message.get("content"))} for message in completion]
        text = messages[-1]["content"] if messages[-1]["role"] == "assistant" else ""
    if sampled.tool_masks is None:
        return Response(problem, text, ids, truncated)

    calls = sum(len(message.get("tool_calls") or ()) for message in messages)
    is_sampled = [bool(flag) for flag in sampled.tool_masks[number]]
    if completion != sampled.completions[number]:  # A tool's result was masked, and its ids would spell it out.
        ids = [token if flag else end_ids[-1] for token, flag in zip(ids, is_sampled, strict=True)]
    return Response(problem, text, ids, truncated, transcript=Transcript(messages, is_sampled, calls))


def _storable(value: Any) -> Any:
    """Return a text or a chat without the environment's secrets, and with a stand-in for each image."""
    text = json.dumps(value, ensure_ascii=False, default=lambda item: f"<{type(item).__name__}>")
    return json.loads(without_known_secrets(text, but_words=True))


def _text(content: Any) -> str:
    """Return a message's content as text. It may be missing, or a list of blocks."""
    if content is None:
        return ""
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
