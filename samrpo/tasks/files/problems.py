"""Problems from the rows of a file."""

import logging
import re
from itertools import groupby
from pathlib import Path

from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.tasks.files import names
from samrpo.tasks.files.cells import Row, is_blank
from samrpo.tasks.files.prompts import add_column, prompt_columns, prompt_of
from samrpo.tasks.files.references import reference_columns, reference_of
from samrpo.tasks.files.rows import Reader, Where, column_names, read_rows

log = logging.getLogger(__name__)

_TOTAL = re.compile(r"(?i)((grand |sub-? ?)?totals?|sum|average|mean|count|summe|gesamt|totale|合计|总计|合計):?")
_UNIT = r"[-\u2013\u2014]?|n/a|(free )?text|str(ing)?|units?|[(\[]([^\W\d]|[ /%°$€£]){1,12}[)\]]"
_NUMBER = re.compile(r"[-+$€£]*\d[\d., ]*%?")


def read_problems(path: Path, where: Where = None, reader: Reader | None = None) -> list[Problem]:
    """The problems of a file, folder or glob, in order: all, or those whose columns have the values in `where`."""
    rows = read_rows(path, required=[(*names.PROMPTS, *names.CHATS)], where=where, reader=reader)
    columns = column_names(rows)
    # A spreadsheet's blank rows survive conversion to JSON or Parquet as rows of nulls.
    if not (rows := [row for row in rows if not all(map(is_blank, row.cells.values()))]):
        raise UserError(f"{path.name}: every row is empty.")
    for_prompt, for_reference = prompt_columns(rows, columns), reference_columns(columns)
    count, files = len(rows), groupby(rows, lambda row: row.origin.rpartition(",")[0])
    if not reader and len(columns) > 1:  # A reader may leave out the columns that would tell.
        rows = [row for _, file in files for row in _without_totals_and_units([*file], for_prompt)]
    others, problems = [name for name in columns if name not in for_prompt], []
    for row in rows:
        (prompt, reply), (reference, version) = prompt_of(row, for_prompt), reference_of(row, for_reference)
        continued = isinstance(prompt, list) and prompt[-1]["role"] == "assistant"
        version = 2 if continued or len(rows) < count else max(version, row.version)
        cells = {name: row.value(name) for name in others}
        problems.append(Problem(prompt, reference if for_reference else reply, cells, row.origin, version=version))
    for name in (name for name in others if names.normalise(name) in names.EXTRAS):
        add_column(problems, name)
    return problems


def _without_totals_and_units(rows: list[Row], for_prompt: tuple[str, ...]) -> list[Row]:
    """Leave out a first row of units, and last rows that hold only a label such as `Total` and numbers."""

    def is_total(row: Row) -> bool:
        label = "".join(text for name in row.cells if not _NUMBER.fullmatch(text := row.text(name).strip()))
        prompts = ["".join(map(other.text, for_prompt)) for other in rows] if _TOTAL.fullmatch(label) else []
        # The label is no total if it answers a prompt, or if every prompt is a single word.
        return bool(prompts) and prompts[-1].strip() in ("", label) and not all(p[2:].isalpha() for p in prompts)

    def is_unit(name: str) -> bool:
        above_number = name not in for_prompt and _NUMBER.fullmatch(rows[1].text(name).strip())
        return bool(re.fullmatch(_UNIT + r"|\D{1,12}[23]?" * bool(above_number), rows[0].text(name).strip(), re.I))

    left_out = [(rows.pop(0), "units")] if len(rows) > 1 and all(map(is_unit, rows[0].cells)) else []
    while len(rows) > 1 and is_total(rows[-1]):
        left_out.append((rows.pop(), "totals"))
    for row, kind in left_out:
        log.warning(f"{row.origin} is left out, as a row of {kind}: {', '.join(map(row.text, row.cells))[:60]}")
    return rows
