"""A row's reference answer, as text."""

from collections.abc import Collection
from typing import Any

from samrpo.errors import UserError
from samrpo.rewards.math.answers import last_box
from samrpo.tasks.files import names
from samrpo.tasks.files.cells import Row, as_text, is_blank
from samrpo.tasks.files.embedded import parse_embedded


def reference_columns(columns: Collection[str]) -> tuple[str, ...]:
    """The first kind of reference that the file has."""
    chat_output = ("output",) if "instruction" in columns else ()
    for kind in (names.REFERENCES, chat_output, ("solution",)):
        if present := tuple(name for name in kind if name in columns):
            return present
    return ()


def reference_of(row: Row, columns: tuple[str, ...]) -> str | None:
    found = {name: as_text(cell) for name in columns if not is_blank(cell := _reference_cell(row, name))}
    if not found:
        return None
    (first, reference), *others = found.items()
    # verl's ground truth was made for grading, often out of a longer answer that is still in the file.
    if first not in names.VERL_REFERENCES:
        for other, text in others:
            if text.strip() != reference.strip():
                raise UserError(
                    f"{row.origin}: {first} ({reference[:30]!r}) and {other} ({text[:30]!r}) differ, "
                    "and either could be the reference. Rename one."
                )
    return reference


def _reference_cell(row: Row, name: str) -> Any:
    cell = row.cells.get(name)
    if name in ("final_answer", "solution") and isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if name == "solution":
        return last_box(cell) if isinstance(cell, str) else None
    if name == "reward_model":
        if isinstance(cell, str) and cell.lstrip().startswith("{"):
            cell = parse_embedded(cell, row.origin)
        members = cell.items() if isinstance(cell, dict) else ()
        return next((item for key, item in members if names.normalise(str(key)) == "ground_truth"), None)
    return cell
