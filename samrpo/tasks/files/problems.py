"""Problems from the rows of a file."""

from pathlib import Path

from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.tasks.files import names
from samrpo.tasks.files.cells import is_blank
from samrpo.tasks.files.prompts import prompt_columns, prompt_of
from samrpo.tasks.files.references import reference_columns, reference_of
from samrpo.tasks.files.rows import Reader, Where, column_names, read_rows


def read_problems(path: Path, where: Where = None, reader: Reader | None = None) -> list[Problem]:
    """The file's problems, in order: all of them, or those whose columns have the values in `where`."""
    rows = read_rows(path, required=[(*names.PROMPTS, *names.CHATS)], where=where, reader=reader)
    columns = column_names(rows)
    # A spreadsheet's blank rows survive conversion to JSON or Parquet as rows of nulls.
    rows = [row for row in rows if not all(map(is_blank, row.cells.values()))]
    if not rows:
        raise UserError(f"{path.name}: every row is empty.")
    for_prompt, for_reference = prompt_columns(rows, columns), reference_columns(columns)
    others = [name for name in columns if name not in for_prompt]
    return [
        Problem(
            prompt=prompt_of(row, for_prompt),
            reference=reference_of(row, for_reference),
            columns={name: row.value(name) for name in others},
            origin=row.origin,
        )
        for row in rows
    ]
