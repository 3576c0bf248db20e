"""Turn rows into problems: find each row's prompt and reference."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from samrpo.errors import UserError, suggest
from samrpo.records import Chat, Problem
from samrpo.rewards.math.answers import last_box
from samrpo.tasks.files import names
from samrpo.tasks.files.cells import Row, as_text, is_blank
from samrpo.tasks.files.extras import add_column
from samrpo.tasks.files.json_rows import parse_embedded
from samrpo.tasks.files.rows import Reader, Where, column_names, read_rows
from samrpo.tasks.files.summary_rows import without_totals, without_units

PROMPT_COLUMNS = (*names.PROMPTS, *names.CHATS)
ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
_CHAT_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""", re.IGNORECASE)
"""How a chat starts in a cell of text, as in `[{"role":`."""
_SHAREGPT = {"from": "role", "value": "content", "human": "user", "gpt": "assistant", "observation": "tool"}
"""Our words for ShareGPT's keys and roles."""
_GSM8K = re.compile(r'(?<!\S)#### *(?=.*\w)((?:(?!</)[^\n#"]){1,100}?)\s*\Z')
"""The end of a solution, as in `#### 72`. Group 1 is the answer."""
_THOUSANDS = re.compile(r"-?\d{1,3}(,\d{3})+")
"""A whole number such as `1,200`."""
_ONE_STRING = re.compile(r"""\s*\[\s*("(?:[^"\\]|\\["\\/nu])*+"|'(?:[^'\\]|\\['\\n])*+')\s*\]\s*""")
"""A list of one string, as in `["42"]` or `['42']`."""


def read_problems(path: Path, where: Where = None, reader: Reader | None = None) -> list[Problem]:
    """Return the problems of a file, folder or glob, in order. `where` selects rows by their columns' values."""
    return to_problems(read_rows(path, [PROMPT_COLUMNS], where, reader), path.name, is_whole=not reader)


def no_prompt() -> Chat:
    """Return the prompt of a row that has none. As in TRL, an environment's `reset` then adds all of its text."""
    return [{"role": "user", "content": ""}]


def to_problems(rows: list[Row], file: str, is_whole: bool = True) -> list[Problem]:
    """Return a problem for each row of data. `is_whole` says that the rows have all of the file's columns."""
    columns = column_names(rows)
    # A spreadsheet's blank rows survive conversion to JSON or Parquet as rows of nulls.
    rows = [row for row in rows if not all(map(is_blank, row.cells.values()))]
    if not rows:
        raise UserError(f"{file}: every row is empty.")

    for_prompt = _prompt_columns(rows, columns)
    for_reference = reference_columns(columns)
    others = [name for name in columns if name not in for_prompt]
    if is_whole and len(columns) > 1:  # Otherwise, the columns that mark a row of totals or units may be unread.
        rows = without_units(rows, for_prompt)
        rows = without_totals(rows, for_prompt)

    problems = []
    for row in rows:
        prompt, reply = _prompt_of(row, for_prompt) if for_prompt else (no_prompt(), None)
        reference = reference_of(row, for_reference) if for_reference else reply
        cells = {name: row.value(name) for name in others}
        problems.append(Problem(prompt, reference, cells, row.origin))
    for name in others:
        if names.normalise(name) in names.EXTRAS:
            add_column(problems, name)
    return problems


def references_in(rows: Sequence[Row]) -> list[str | None]:
    """Return each row's reference, read as it would be from a data file.

    A column named `reference` wins, as in a file of responses, `answer` may hold the model's answer.
    """
    columns = column_names(rows)
    for_reference = ("reference",) if "reference" in columns else reference_columns(columns)
    if not for_reference:
        raise UserError(f"{rows[0].origin}: no column is named reference or answer.")
    choices = [name for name in columns if names.normalise(name) in names.CHOICES]
    problems = []
    for row in rows:
        cells = {name: row.value(name) for name in choices}
        problems.append(Problem("", reference_of(row, for_reference), cells, row.origin))
    for name in choices:
        add_column(problems, name)  # The index of a choice becomes its letter.
    return [problem.reference for problem in problems]


def reference_columns(columns: Collection[str]) -> tuple[str, ...]:
    """Return the columns that hold the reference: answers, else an instruction's `output`, else `solution`."""
    answers = tuple(name for name in names.REFERENCES if name in columns)
    if answers:
        return answers
    if "instruction" in columns and "output" in columns:
        return ("output",)
    return ("solution",) if "solution" in columns else ()


def reference_of(row: Row, columns: tuple[str, ...]) -> str | None:
    """Return the reference that these columns of a row hold, or None if they are blank."""
    answers = {}
    for name in columns:
        cell = _reference_cell(row, name)
        if not is_blank(cell):
            answers[name] = _final_answer(cell, row.origin)
    if not answers:
        return None

    first, *others = answers
    reference = answers[first]
    # verl's ground truth was made for grading, often out of a longer answer that is still in the file.
    if first in names.VERL_REFERENCES:
        return reference
    for other in others:
        if answers[other].strip() != reference.strip():
            both = f"{first} ({reference[:30]!r}) and {other} ({answers[other][:30]!r})"
            raise UserError(f"{row.origin}: {both} differ, and either could be the reference. Rename one.")
    return reference


def _final_answer(cell: Any, origin: str) -> str:
    """Return a cell as text, but only the answer from a list of one string or from a GSM8K solution."""
    if isinstance(cell, str) and _ONE_STRING.fullmatch(cell):
        cell = parse_embedded(cell, origin)
    if _is_list_of_one(cell) and isinstance(cell[0], str):
        cell = cell[0]
    text = as_text(cell)

    marked = _GSM8K.search(text) if "####" in text else None
    if not marked:
        return text
    answer = marked[1]
    return answer.replace(",", "") if _THOUSANDS.fullmatch(answer) else answer


def _reference_cell(row: Row, name: str) -> Any:
    """Return the part of a cell that holds the answer, as the column's name implies."""
    cell = row.value(name)
    if name in ("final_answer", "solution") and _is_list_of_one(cell):
        cell = cell[0]
    if name == "solution":
        return _answer_in_solution(cell)
    if name == "reward_model":
        return _ground_truth(cell, row.origin)
    return cell


def _is_list_of_one(cell: Any) -> bool:
    return isinstance(cell, list) and len(cell) == 1


def _answer_in_solution(cell: Any) -> str | None:
    """Return a solution's last boxed answer, or all of it if it ends as GSM8K's do."""
    if not isinstance(cell, str):
        return None
    boxed = last_box(cell)
    if boxed:
        return boxed
    return cell if _GSM8K.search(cell) else None


def _ground_truth(cell: Any, origin: str) -> Any:
    """Return the ground truth in a cell of verl's `reward_model` column."""
    if isinstance(cell, str) and cell.lstrip().startswith("{"):
        cell = parse_embedded(cell, origin)
    if not isinstance(cell, dict):
        return None
    for key, value in cell.items():
        if names.normalise(str(key)) == "ground_truth":
            return value
    return None


def _prompt_columns(rows: Sequence[Row], columns: Collection[str]) -> tuple[str, ...]:
    # As in verl and TRL, a chat under `prompt` is the prompt, even beside the question that it was made from.
    if all(_is_chat(row.cells.get("prompt")) for row in rows):
        return ("prompt",)
    usual = tuple(name for name in names.PROMPTS if name in columns)
    if usual:
        return usual
    return next((layout for name, layout in names.CHATS.items() if name in columns), ())


def _prompt_of(row: Row, columns: tuple[str, ...]) -> tuple[str | Chat, str | None]:
    """Return the prompt, and the assistant's last reply if that was taken off a ShareGPT conversation."""
    filled = [name for name in columns if not is_blank(row.cells.get(name))]
    if not filled or filled == ["system"]:
        raise UserError(f"{row.origin}: the {columns[-1]} is empty. Fill it in, or remove the row.")
    if columns in (names.CHATS["user"], names.CHATS["instruction"]):
        roles = ("system", "user") if len(filled) == 2 else ("user",)
        chat: Chat = [{"role": role, "content": _text(row, name)} for role, name in zip(roles, filled, strict=True)]
        return chat, None

    column, *others = filled
    prompt = _prompt(row, column)
    for other in others:
        if _prompt(row, other) != prompt:
            raise UserError(f"{row.origin}: {column} and {other} differ. Either could be the prompt: rename one.")

    # Under a name such as `prompt`, a last message of the assistant's is there to be continued.
    if isinstance(prompt, str) or prompt[-1]["role"] != "assistant" or column in names.PROMPTS:
        return prompt, None
    if column == "messages" or len(prompt) == 1:
        advice = "Remove it or, to have it continued, name the column prompt"
        raise UserError(f"{row.origin}: the messages end with the assistant's reply, which would be shown. {advice}.")
    return prompt[:-1], prompt[-1]["content"]


def _is_chat(cell: Any) -> bool:
    return isinstance(cell, list) or (isinstance(cell, str) and bool(_CHAT_AS_TEXT.match(cell)))


def _prompt(row: Row, name: str) -> str | Chat:
    cell = row.cells[name]
    if not _is_chat(cell):
        return _text(row, name)
    messages = parse_embedded(cell, row.origin) if isinstance(cell, str) else cell
    if not messages:
        raise UserError(f"{row.origin}: the {name} is an empty chat. Fill it in, or remove the row.")
    return [_message(message, f"{row.origin}, message {n}") for n, message in enumerate(messages, start=1)]


def _text(row: Row, name: str) -> str:
    if isinstance(row.cells[name], dict | list | bool):
        raise UserError(f"{row.origin}: the {name} must be text, not {row.text(name)[:40]}.")
    return row.text(name)


def _message(message: Any, origin: str) -> dict[str, str]:
    """Return a chat message with a known `role` and text `content`, from OpenAI's or ShareGPT's layout."""
    fields = _message_fields(message)
    role = fields.pop("role", None)
    content = fields.pop("content", "" if "tool_calls" in fields else None)
    if isinstance(content, list) and all(_is_text_part(part) for part in content):
        content = "".join(part["text"] for part in content)
    if not (isinstance(role, str) and isinstance(content, str)):
        raise UserError(f'{origin}: a message needs a role and text, as in {{"role": "user", "content": "Hi"}}.')

    role = role.strip().lower()
    role = _SHAREGPT.get(role, role)
    if role not in ROLES:  # A chat template would silently skip the message.
        raise UserError(f"{origin}: {role[:30]!r} is not a role. {suggest(role[:30], ROLES)}")
    return {"role": role, "content": content, **fields}


def _message_fields(message: Any) -> dict[str, Any]:
    """Return a message's fields under OpenAI's keys, without the nulls that Parquet adds."""
    if not isinstance(message, dict):
        return {}
    fields = {names.normalise(str(key)): cell for key, cell in message.items() if cell is not None}
    if "role" in fields:
        return fields
    return {_SHAREGPT.get(key, key): cell for key, cell in fields.items()}


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)
