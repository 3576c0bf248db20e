"""What no file may exceed or hold, whatever its format."""

import re
from typing import Any

from samrpo.errors import UserError

MAX_ROW_CHARACTERS = 256_000_000  # A code problem's tests can run to tens of megabytes.
MAX_NESTING = 100
MAX_COLUMNS = 1000  # Every problem gets every column, so keys that differ by row would cost rows squared.
TOO_DEEP = f"lists and objects are nested beyond the limit of {MAX_NESTING} levels."


def check_columns(count: int, origin: str) -> None:
    if count > MAX_COLUMNS:
        raise UserError(f"{origin}: the file has {count:,} columns, over the limit of {MAX_COLUMNS:,}.")


def check(value: Any, origin: str) -> None:
    """Refuse a value that is too large, too deep, or holds text that no tokenizer accepts."""
    characters, level = 0, [value]
    for _ in range(MAX_NESTING + 1):
        children: list[Any] = []
        for item in level:
            if isinstance(item, str):
                characters += len(item)
                if not item.isascii() and (half := re.search("[\ud800-\udfff]", item)):
                    raise UserError(f"{origin}: {half[0]!a} is half of a character. Complete or remove it.")
            elif isinstance(item, dict | list | tuple):
                children += item.values() if isinstance(item, dict) else item
        if (characters := characters + len(children)) > MAX_ROW_CHARACTERS:
            raise UserError(f"{origin}: the row is over the limit of {MAX_ROW_CHARACTERS:,} characters.")
        if not (level := children):
            return
    raise UserError(f"{origin}: {TOO_DEEP}")
