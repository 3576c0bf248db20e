"""Turn a judge's verdicts on a batch into scores, and count what they cost."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from itertools import chain

from samrpo.errors import UserError
from samrpo.records import Response
from samrpo.rewards.judge.client import Call, Judge
from samrpo.rewards.judge.rubrics import Criterion
from samrpo.rewards.judge.verdicts import Verdict
from samrpo.rewards.user import TrainerState

log = logging.getLogger(__name__)

COUNTS = ("calls", "cached", "prompt_tokens", "completion_tokens", "refused", "empty", "cut", "unreadable", "failed")

Rubric = Sequence[Criterion]


def start(judge: Judge, responses: Sequence[Response], rubrics: Sequence[Rubric]) -> list[Future[Verdict]]:
    """Start the calls that `score` will need, and return their future verdicts."""
    return [call.verdict for calls in _ask(judge, responses, rubrics) for call in calls]


def score(
    judge: Judge, responses: Sequence[Response], rubrics: Sequence[Rubric], name: str, trainer: TrainerState | None
) -> list[float | None]:
    """Return each response's score, or None if it has no rubric or lacks a verdict. Raise if too many lack one."""
    started = _ask(judge, responses, rubrics)
    judged = sum(1 for rubric in rubrics if rubric)
    counts = Counter(dict.fromkeys(COUNTS, 0))
    missing = 0
    scores: list[float | None] = []
    for rubric, calls in zip(rubrics, started, strict=True):
        verdicts = [call.verdict.result() for call in calls]
        _count(verdicts, counts)
        faulty = [verdict for verdict in verdicts if verdict.fault]
        if not faulty:
            scores.append(_share_of_points(rubric, verdicts))
            continue

        scores.append(None)
        missing += 1
        if missing > judge.options.max_missing * judged:
            judge.forget_unanswered(chain.from_iterable(started))
            raise UserError(
                f"The judge of {name} gave no verdict on at least {missing} of {judged} responses. The last reply "
                f"was {faulty[0].fault} ({faulty[0].detail or 'no text'}). Check the server, or raise the option "
                "max_missing, and repeat the command to resume."
            )

    judge.forget_unanswered(chain.from_iterable(started))
    _log_counts(name, counts, trainer)
    if missing:
        log.warning(f"The judge of {name} gave no verdict on some responses. judge/{name}/ counts them by cause.")
    return scores


def _ask(judge: Judge, responses: Sequence[Response], rubrics: Sequence[Rubric]) -> list[list[Call]]:
    """Return each response's calls, one for each of its criteria."""
    return [
        [judge.ask(one.criterion, response) for one in rubric]
        for response, rubric in zip(responses, rubrics, strict=True)
    ]


def _share_of_points(rubric: Rubric, verdicts: Sequence[Verdict]) -> float | None:
    """Return the points of the criteria that are met, over all the positive points."""
    if not rubric:
        return None
    earned = sum(one.points for one, verdict in zip(rubric, verdicts, strict=True) if verdict.met)
    possible = sum(max(one.points, 0) for one in rubric)
    return earned / possible


def _count(verdicts: Iterable[Verdict], counts: Counter[str]) -> None:
    """Add the verdicts' costs and faults to `counts`. A verdict's cost counts once, and after that it is cached."""
    for verdict in verdicts:
        if verdict.usage:
            counts.update(verdict.usage)
            verdict.usage.clear()
        else:
            counts["cached"] += 1
        if verdict.fault:
            counts[verdict.fault] += 1


def _log_counts(name: str, counts: Counter[str], trainer: TrainerState | None) -> None:
    if trainer:
        for count, value in counts.items():
            trainer.log_count(f"judge/{name}/{count}", value)
    log.info("judge of %s: %s", name, ", ".join(f"{value} {count}" for count, value in counts.items() if value))
