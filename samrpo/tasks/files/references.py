"""A row's reference answer, as text."""

import re
from collections.abc import Collection
from typing import Any

from samrpo.errors import UserError
from samrpo.rewards.math.answers import last_box
from samrpo.tasks.files import names
from samrpo.tasks.files.cells import Row, as_text, is_blank
from samrpo.tasks.files.json_rows import parse_embedded

_GSM8K = re.compile(r'(?<!\S)#### *(?=.*\w)((?:(?!</)[^\n#"]){1,100}?)\s*\Z')
_ONE_STRING = re.compile(r"""\s*\[\s*("(?:[^"\\]|\\["\\/nu])*+"|'(?:[^'\\]|\\['\\n])*+')\s*\]\s*""")


def reference_columns(columns: Collection[str]) -> tuple[str, ...]:
    """The first kind of reference that the file has."""
    kinds = (names.REFERENCES, ("output",) if "instruction" in columns else (), ("solution",))
    return next(filter(None, (tuple(name for name in kind if name in columns) for kind in kinds)), ())


def reference_of(row: Row, columns: tuple[str, ...]) -> tuple[str | None, int]:
    """Return the reference, and its version as in `Problem`: 2 if it was taken out of a list or a worked solution."""
    written = {name: cell for name in columns if not is_blank(cell := _reference_cell(row, name))}
    if not (found := {name: _final_answer(cell, row.origin) for name, cell in written.items()}):
        return None, 1
    (first, reference), *others = found.items()
    for other, text in others:
        # verl's ground truth was made for grading, often out of a longer answer that is still in the file.
        if first not in names.VERL_REFERENCES and text.strip() != reference.strip():
            both = f"{first} ({reference[:30]!r}) and {other} ({text[:30]!r})"
            raise UserError(f"{row.origin}: {both} differ, and either could be the reference. Rename one.")
    return reference, 1 if reference == as_text(written[first]) else 2


def _final_answer(cell: Any, origin: str) -> str:
    if isinstance(cell, str) and _ONE_STRING.fullmatch(cell):
        cell = parse_embedded(cell, origin)
    text = cell[0] if isinstance(cell, list) and len(cell) == 1 and isinstance(cell[0], str) else as_text(cell)
    if not ("####" in text and (marked := _GSM8K.search(text))):
        return text
    return marked[1].replace(",", "") if re.fullmatch(r"-?\d{1,3}(,\d{3})+", marked[1]) else marked[1]


def _reference_cell(row: Row, name: str) -> Any:
    cell = row.cells.get(name)
    if name in ("final_answer", "solution") and isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if name == "solution":
        return (last_box(cell) or (cell if _GSM8K.search(cell) else None)) if isinstance(cell, str) else None
    if name == "reward_model":
        cell = parse_embedded(cell, row.origin) if isinstance(cell, str) and cell.lstrip().startswith("{") else cell
        members = cell.items() if isinstance(cell, dict) else ()
        return next((item for key, item in members if names.normalise(str(key)) == "ground_truth"), None)
    return cell
