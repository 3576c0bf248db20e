"""Read data whose columns have other names than ours, as a source's `columns` maps them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.tasks.files import Row, names, read_rows
from samrpo.tasks.files.arrow_cells import records_of
from samrpo.tasks.files.problems import PROMPT_COLUMNS, reference_of, to_problems
from samrpo.tasks.files.rows import column_names, read_file

RIVALS = {"prompt": set(names.PROMPTS), "reference": {*names.REFERENCES, "solution", "output"}}
"""The columns that would compete with a mapped prompt or reference."""
ASIDE = "\0"
"""A prefix that hides a column while prompts and references are looked for. Rewards still get the column."""


def read_mapped(path: Path, columns: Mapping[str, str | None], needs_prompt: bool = True) -> list[Problem]:
    """Return the problems, with each key of `columns` read from the column that it names. None hides a column."""
    mapping = {_our_name(ours): names.normalise(theirs) if theirs else None for ours, theirs in columns.items()}
    required: list[tuple[str, ...]] = [(theirs,) for theirs in mapping.values() if theirs]
    if needs_prompt and not mapping.get("prompt"):
        required.append(PROMPT_COLUMNS)
    hidden = set(mapping)
    for ours in mapping:
        hidden.update(RIVALS.get(ours, ()))

    rows = read_rows(path, required, reader=partial(read_file, mapped=_mapped_to_ours(columns)))
    rows = [_mapped_row(row, mapping, hidden) for row in rows]
    if needs_prompt and names.missing(column_names(rows), [PROMPT_COLUMNS]):
        advice = "Name its column as columns.prompt"
        raise names.MissingColumn(f"{path.name}: the source's columns leaves no prompt. {advice}.")
    problems = to_problems(rows, path.name)
    return [_with_hidden_columns(problem) for problem in problems]


def plain_rows(dataset: Any, columns: Mapping[str, str | None]) -> Iterator[dict[str, Any]]:
    """Yield a `datasets.Dataset`'s rows as its Parquet file would give them. The library itself reads 025 as 25."""
    if dataset.format["type"]:  # The user's own format or transform decides what a row is.
        yield from dataset
        return
    for batch in dataset.with_format("arrow", dataset.format["columns"]).iter(batch_size=128):
        yield from records_of(batch, _mapped_to_ours(columns))


def _mapped_row(row: Row, mapping: Mapping[str, str | None], hidden: Collection[str]) -> Row:
    """Return the row with its mapped columns under our names, and with the `hidden` ones set aside."""
    cells = {}
    for name, cell in row.cells.items():
        prefix = ASIDE if names.normalise(name) in hidden else ""
        cells[prefix + name] = cell
    for ours, theirs in mapping.items():
        if theirs:
            cells[ours] = row.value(theirs)

    reference_column = mapping.get("reference")
    if reference_column:
        cells["reference"] = reference_of(row, (reference_column,)) or row.value(reference_column)
    return replace(row, cells=cells)


def _with_hidden_columns(problem: Problem) -> Problem:
    """Give the columns that were set aside their names back, except where a mapped column has taken the name."""
    hidden = {name.removeprefix(ASIDE): cell for name, cell in problem.columns.items() if name.startswith(ASIDE)}
    visible = {name: cell for name, cell in problem.columns.items() if not name.startswith(ASIDE)}
    return replace(problem, columns=hidden | visible)


def _mapped_to_ours(columns: Mapping[str, str | None]) -> list[str]:
    """Return the data's columns that a source maps to ours, as against those that it only renames for a reward."""
    known = {*names.KNOWN, *names.EXTRAS}
    return [names.normalise(theirs) for ours, theirs in columns.items() if theirs and names.normalise(ours) in known]


def _our_name(written: str) -> str:
    """Return a key of `columns`. Any name may be meant for a reward, but one close to ours is taken for a slip."""
    name = names.normalise(written)
    if name in names.KNOWN or name in names.EXTRAS:
        return name
    nearest = get_close_matches(name, RIVALS, cutoff=0.85)
    if nearest:
        raise UserError(f"A source's columns has the unknown key {written}. Did you mean {nearest[0]}?")
    return written
