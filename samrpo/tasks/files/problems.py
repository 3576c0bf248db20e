"""Problems from the rows of a file.

A row's prompt, plain text or a chat, and the columns that add to it: system message, tools and choices.

A row's reference answer, as text.
"""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from string import ascii_uppercase as LETTERS
from typing import Any

from samrpo.errors import UserError, suggest
from samrpo.records import Chat, Problem
from samrpo.rewards.math.answers import last_box
from samrpo.tasks.files import names
from samrpo.tasks.files.cells import Row, as_text, is_blank
from samrpo.tasks.files.json_rows import parse_embedded
from samrpo.tasks.files.rows import Reader, Where, column_names, read_rows

log = logging.getLogger(__name__)

ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
_CHAT_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""", re.IGNORECASE)
_SHAREGPT = {"from": "role", "value": "content", "human": "user", "gpt": "assistant", "observation": "tool"}
_NUMPY_GAP = re.compile(r"""(?<=[^\s,[]['"])\s+(?=['"])""")  # Python would read ['a' 'b'] as one string.
_TOTAL = re.compile(r"(?i)((grand |sub-? ?)?totals?|sum|average|mean|count|summe|gesamt|totale|合计|总计|合計):?")
_UNIT = r"[-\u2013\u2014]?|n/a|(free )?text|str(ing)?|units?|[(\[]([^\W\d]|[ /%°$€£]){1,12}[)\]]"
_NUMBER = re.compile(r"[-+$€£]*\d[\d., ]*%?")
_GSM8K = re.compile(r'(?<!\S)#### *(?=.*\w)((?:(?!</)[^\n#"]){1,100}?)\s*\Z')
_ONE_STRING = re.compile(r"""\s*\[\s*("(?:[^"\\]|\\["\\/nu])*+"|'(?:[^'\\]|\\['\\n])*+')\s*\]\s*""")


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


def prompt_columns(rows: Sequence[Row], columns: Collection[str]) -> tuple[str, ...]:
    # As in verl and TRL, a chat under `prompt` is the prompt, even beside the question that it was made from.
    if all(_is_chat(row.cells.get("prompt")) for row in rows):
        return ("prompt",)
    if usual := tuple(name for name in names.PROMPTS if name in columns):
        return usual
    return next(parts for name, parts in names.CHATS.items() if name in columns)


def prompt_of(row: Row, columns: tuple[str, ...]) -> tuple[str | Chat, str | None]:
    """Return the prompt, and the assistant's last reply if that was taken off a ShareGPT conversation."""
    filled = [name for name in columns if not is_blank(row.cells.get(name))]
    if not filled or filled == ["system"]:
        raise UserError(f"{row.origin}: the {columns[-1]} is empty. Fill it in, or remove the row.")
    if columns in (names.CHATS["user"], names.CHATS["instruction"]):
        roles = ("system", "user")[-len(filled) :]
        return [{"role": role, "content": _plain(row, name)} for role, name in zip(roles, filled, strict=True)], None
    prompt = _prompt(row, filled[0])
    for other in filled[1:]:
        if _prompt(row, other) != prompt:
            raise UserError(f"{row.origin}: {filled[0]} and {other} differ. Either could be the prompt: rename one.")
    if isinstance(prompt, str) or prompt[-1]["role"] != "assistant" or filled[0] in names.PROMPTS:
        return prompt, None
    if filled[0] == "messages" or len(prompt) == 1:
        advice = "Remove it or, to have it continued, name the column prompt"
        raise UserError(f"{row.origin}: the messages end with the assistant's reply, which would be shown. {advice}.")
    return prompt[:-1], prompt[-1]["content"]


def _is_chat(cell: Any) -> bool:
    return isinstance(cell, list) or (isinstance(cell, str) and bool(_CHAT_AS_TEXT.match(cell)))


def _prompt(row: Row, name: str) -> str | Chat:
    cell = row.cells[name]
    if not _is_chat(cell):
        return _plain(row, name)
    messages = parse_embedded(cell, row.origin) if isinstance(cell, str) else cell
    if not messages:
        raise UserError(f"{row.origin}: the {name} is an empty chat. Fill it in, or remove the row.")
    return [_message(message, f"{row.origin}, message {n}") for n, message in enumerate(messages, start=1)]


def _plain(row: Row, name: str) -> str:
    if isinstance(row.cells[name], dict | list | bool):
        raise UserError(f"{row.origin}: the {name} must be text, not {row.text(name)[:40]}.")
    return row.text(name)


def _message(message: Any, origin: str) -> dict[str, str]:
    items = message.items() if isinstance(message, dict) else ()
    # Parquet gives every message every key, with nulls.
    fields = {names.normalise(str(key)): cell for key, cell in items if cell is not None}
    if "role" not in fields:
        fields = {_SHAREGPT.get(key, key): cell for key, cell in fields.items()}
    role, content = fields.pop("role", None), fields.pop("content", "" if "tool_calls" in fields else None)
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "".join(part["text"] for part in content)
    if not (isinstance(role, str) and isinstance(content, str)):
        raise UserError(f'{origin}: a message needs a role and text, as in {{"role": "user", "content": "Hi"}}.')
    # Chat templates skip a message whose role they do not know, without a word.
    if (role := _SHAREGPT.get(role := role.strip().lower(), role)) not in ROLES:
        raise UserError(f"{origin}: {role[:30]!r} is not a role. {suggest(role[:30], ROLES)}")
    return {"role": role, "content": content, **fields}


def add_column(problems: list[Problem], name: str) -> None:
    """Add one of `names.EXTRAS` to the prompts of the problems that have it."""
    kind = names.normalise(name)
    cells = {n: cell for n, problem in enumerate(problems) if (cell := _cell(problem, name, kind))}
    if kind in names.CHOICES:
        _add_choices(problems, cells)
        return
    for n, cell in cells.items():
        problem, tools = problems[n], cell if isinstance(cell, list) else [cell]
        if kind in names.MEDIA:
            raise UserError(f"{problem.origin}: {names.TEXT_ONLY.format(name)}")
        if kind in names.TOOLS:
            if not all(isinstance(tool, dict) for tool in tools):
                raise UserError(f"{problem.origin}: {name} must hold JSON schemas. Otherwise rename the column.")
            problems[n] = replace(problem, tools=tools, version=2)
        elif problem.chat[0]["role"] != "system":
            problems[n] = replace(problem, prompt=[{"role": "system", "content": cell}, *problem.chat], version=2)


def _cell(problem: Problem, name: str, kind: str) -> Any:
    if is_blank(cell := problem.columns[name]) or kind in names.SYSTEM:
        return None if is_blank(cell) else as_text(cell)
    if isinstance(cell, str) and re.match(r"""\s*(\[\s*([]{"']|[\d.-]+,)|\{\s*[}"']|null$)""", cell):
        cell = parse_embedded(_NUMPY_GAP.sub(", ", cell) if cell.startswith("['") else cell, problem.origin)
    if kind in names.CHOICES and isinstance(cell, dict) and isinstance(cell.get("text"), list):  # As in ARC.
        cell = dict(zip(cell.get("label") or LETTERS, cell["text"], strict=False))
    is_setting = kind == "options" and not isinstance(cell, list) and not re.match(r"\W*A\W", as_text(cell))
    return None if is_setting else cell


def _add_choices(problems: list[Problem], cells: dict[int, Any]) -> None:
    """List the options under each question. They get letters, unless the references are the options' own text."""
    lists = {n: list(map(as_text, cell)) for n, cell in cells.items() if isinstance(cell, list)}
    answers = {n: text.strip() for n in lists if (text := problems[n].reference)}
    by_text = bool(answers) and all(text in map(str.strip, lists[n]) for n, text in answers.items())
    indices = {n: int(float(text)) for n, text in answers.items() if re.fullmatch(r"1?\d(\.0)?", text)}
    first = int(0 not in indices.values() and any(index == len(lists[n]) for n, index in indices.items()))
    letters = {n: LETTERS[index - first] for n, index in indices.items() if index - first < len(lists[n])}
    if letters := {} if by_text or len(letters) < len(answers) else letters:
        log.warning(f"{problems[min(letters)].origin}: references are taken to number the choices, with {first} for A.")
    for n, cell in cells.items():
        options = lists.get(n, [as_text(cell)])
        if isinstance(cell, dict):
            options = [f"{label}. {as_text(text)}" for label, text in cell.items() if text is not None]
        elif n in lists and not all(re.match(rf"\(?{a}[).:]", o) for a, o in zip(LETTERS, options, strict=False)):
            options = [f"- {o}" if by_text or i > 25 else f"{LETTERS[i]}. {o}" for i, o in enumerate(options)]
        problem, (*earlier, last) = problems[n], problems[n].chat
        question, *bare = (re.sub(r"[\s.:()]", "", text) for text in (last["content"], *options))
        if not all(option in question for option in bare):
            text = "\n".join([last["content"], "", *options])
            prompt = text if isinstance(problem.prompt, str) else [*earlier, last | {"content": text}]
            problem = replace(problem, prompt=prompt, version=2)
        problems[n] = replace(problem, reference=letters[n], version=2) if n in letters else problem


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
