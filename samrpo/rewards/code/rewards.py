"""The two rewards, which share one execution of each program."""

import logging
import os
from collections.abc import Sequence

from pydantic import PositiveFloat, PositiveInt

from samrpo.records import Response
from samrpo.rewards.code.blocks import find_program
from samrpo.rewards.code.detection import find_sandbox
from samrpo.rewards.code.execution import Scores
from samrpo.rewards.code.grader import Fault, Grader, Submission
from samrpo.rewards.code.imports import PRIME_PRELUDE
from samrpo.rewards.code.process import Limits
from samrpo.rewards.code.references import function_name
from samrpo.rewards.thinking import without_unclosed_think

DEFAULT_SECONDS = 4.0
DEFAULT_MEMORY_MB = 1024

logger = logging.getLogger(__name__)
_grader = Grader()


def pass_rate(
    responses: Sequence[Response],
    *,
    sandbox: bool = True,
    seconds: PositiveFloat = DEFAULT_SECONDS,
    memory_mb: PositiveInt = DEFAULT_MEMORY_MB,
    prelude: bool = False,
    require_closed_think: bool = False,
) -> list[float | None]:
    """The share of its tests that each program passes; None where the grader could not tell."""
    responses = without_unclosed_think(responses) if require_closed_think else responses
    limits = Limits(seconds, memory_mb)
    return [scores.pass_rate if scores else None for scores in _score(responses, sandbox, limits, prelude)]


def executability(
    responses: Sequence[Response],
    *,
    sandbox: bool = True,
    seconds: PositiveFloat = DEFAULT_SECONDS,
    memory_mb: PositiveInt = DEFAULT_MEMORY_MB,
    prelude: bool = False,
    require_closed_think: bool = False,
) -> list[float | None]:
    """1 where the program compiles and ends every test, rightly or wrongly, without an error or a time-out."""
    responses = without_unclosed_think(responses) if require_closed_think else responses
    limits = Limits(seconds, memory_mb)
    return [scores.executability if scores else None for scores in _score(responses, sandbox, limits, prelude)]


def _score(responses: Sequence[Response], sandbox: bool, limits: Limits, prelude: bool) -> list[Scores | None]:
    first = PRIME_PRELUDE if prelude else ""
    references = [response.problem.reference or "" for response in responses]
    names = {reference: function_name(reference) for reference in set(references)}
    submissions = [
        Submission(find_program(response.text, names[reference]), reference, first)
        for response, reference in zip(responses, references, strict=True)
    ]
    results = _grader.grade(submissions, limits, find_sandbox() if sandbox else None)
    for row, (response, result) in enumerate(zip(responses, results, strict=True)):
        if isinstance(result, Fault):
            logger.warning("No code score for %s: %s", response.problem.origin or f"row {row}", result.reason)
    return [None if isinstance(result, Fault) else result for result in results]


def _replace_grader() -> None:
    """A forked child has none of the threads that may hold the grader's locks."""
    global _grader
    _grader = Grader()


os.register_at_fork(after_in_child=_replace_grader)
