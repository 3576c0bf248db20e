"""Rewards that ask a language model: `judge` with one criterion, and `rubric` with each row's own.

Each has a `start_` function, which makes its calls without waiting, so that they overlap with sampling. The reward
then finds those calls under way, and does not repeat them.
"""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Annotated, Any

from pydantic import Field

from samrpo.records import Problem, Response
from samrpo.rewards.judge.client import Judge, JudgeOptions
from samrpo.rewards.judge.rubrics import Criterion, Rubric, rubric_of, share_by_tag, share_of_points, tags_of
from samrpo.rewards.judge.scoring import collect, start
from samrpo.rewards.judge.verdicts import Verdict
from samrpo.rewards.user import TrainerState
from samrpo.servers import server_name

__all__ = [
    "PLACEMENT_OPTIONS",
    "JudgeOptions",
    "connect",
    "identity_options",
    "judge",
    "judge_calls",
    "rubric",
    "rubric_calls",
    "start_judge",
    "start_rubric",
    "tags_of",
]

PLACEMENT_OPTIONS = tuple(JudgeOptions.model_fields.keys() - {"model", "request", "url", "moved_from", "show_thinking"})
"""The options that only say how the judge is called. They do not affect a run's id."""


def judge(
    responses: Sequence[Response],
    name: str = "judge",
    trainer: TrainerState | None = None,
    *,
    criterion: Annotated[str, Field(min_length=1)],
    **options: Any,
) -> list[float | None]:
    """Score 1 for each response that meets the criterion, and 0 for the others."""
    if not responses:
        return []
    collected = collect(connect(**options), responses, _same_rubric(responses, criterion), name, trainer)
    return [share_of_points(judged) if judged else None for judged in collected]


def rubric(
    responses: Sequence[Response],
    name: str = "rubric",
    trainer: TrainerState | None = None,
    parts: Sequence[str] | None = None,
    *,
    tag: str | None = None,
    **options: Any,
) -> list[float | dict[str, float] | None]:
    """Score each response by its row's criteria, or by those that have `tag`. With parts, score each tag's."""
    if not responses:
        return []
    collected = collect(connect(**options), responses, _own_rubrics(responses, tag), name, trainer)
    if parts:
        return [share_by_tag(judged, parts) for judged in collected]
    return [share_of_points(judged) if judged else None for judged in collected]


def start_judge(responses: Sequence[Response], *, criterion: str, **options: Any) -> list[Future[Verdict]]:
    return start(connect(**options), responses, _same_rubric(responses, criterion))


def start_rubric(responses: Sequence[Response], *, tag: str | None = None, **options: Any) -> list[Future[Verdict]]:
    return start(connect(**options), responses, _own_rubrics(responses, tag))


def judge_calls(problem: Problem, **options: Any) -> int:
    return 1


def rubric_calls(problem: Problem, *, tag: str | None = None, **options: Any) -> int:
    return len(rubric_of(problem, tag))


def connect(**options: Any) -> Judge:
    """Return a client of the judge that an objective's options name."""
    return Judge(JudgeOptions(**options))


def identity_options(*, url: str, moved_from: str | None = None, **options: Any) -> dict[str, Any]:
    """Return the options that are hashed into the run's id. A server that has moved keeps its first name."""
    return {"url": server_name(moved_from or url), **options}


def _same_rubric(responses: Sequence[Response], criterion: str) -> list[Rubric]:
    return [[Criterion(criterion=criterion, points=1)] for _ in responses]


def _own_rubrics(responses: Sequence[Response], tag: str | None) -> list[Rubric]:
    return [rubric_of(response.problem, tag) for response in responses]
