"""Rubrics in HealthBench's layout: a row's `rubrics` column lists criteria, each with its points and tags."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from samrpo.errors import UserError, suggest
from samrpo.records import Problem

COLUMN = "rubrics"


class Criterion(BaseModel):
    criterion: Annotated[str, Field(min_length=1)]
    points: Annotated[float, Field(allow_inf_nan=False)]
    """Negative for a fault."""
    tags: list[str] | None = None


RUBRIC = TypeAdapter(list[Criterion])


def rubric_of(problem: Problem, tag: str | None = None) -> list[Criterion]:
    """Return a row's criteria, or only those with `tag`. Empty if none of them has positive points."""
    cell = problem.columns.get(COLUMN)
    if not cell:
        return []
    try:
        criteria = RUBRIC.validate_json(cell) if isinstance(cell, str) else RUBRIC.validate_python(cell)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join([COLUMN, *map(str, fault["loc"])])
        raise UserError(
            f"{problem.origin}: {place}: {fault['msg']}. "
            'Write JSON, as in [{"criterion": "Is kind.", "points": 5, "tags": ["tone"]}].'
        ) from None
    if criteria and not any(one.points > 0 for one in criteria):
        raise UserError(f"{problem.origin}: its rubric has no criterion with positive points, so it has no score.")

    chosen = [one for one in criteria if one.points != 0]
    if tag is not None:
        chosen = [one for one in chosen if one.tags and tag in one.tags]
    return chosen if any(one.points > 0 for one in chosen) else []


def check_rubrics(key: str, read: Iterable[Sequence[Problem]], trained: Sequence[Sequence[Problem]], tag: Any) -> None:
    """Raise if a rubric in `read` is malformed, or if the objective at `key` can score no row in `trained`."""
    tags: set[str] = set()
    for problem in chain.from_iterable(read):
        for one in rubric_of(problem):
            tags.update(one.tags or ())

    problems = list(chain.from_iterable(trained))
    if not problems:
        return
    if not any(rubric_of(problem) for problem in problems):
        raise UserError(f"{key} needs a column named {COLUMN}, which its training data lacks. Map one with `columns`.")
    if not any(rubric_of(problem, tag) for problem in problems):
        hint = "Its criteria have no positive points." if tag in tags else suggest(str(tag), tags)
        raise UserError(f"{key}.options.tag={tag} scores no row of the training data. {hint}")
