"""Keep a copy of the user's reward and method modules in a run's folder, without their secrets."""

import re
import sys
from collections.abc import Iterable
from importlib.util import decode_source
from pathlib import Path

from samrpo.secrets import MASK, PASSWORD_IN_CODE, redact, replace_secrets
from samrpo.storage import atomic

MAX_FILES = 200
"""A reward may import a whole library from a checkout. The modules nearest the top are the ones that are kept."""
NAMED_TEXT = re.compile(
    r"""
    \b(?P<name>[A-Za-z_][\w-]*) ["'\]]* [ ]* (:[ \w|\[\]]+)? [=:,] \s*  # DB_PASS =, "db_pass":, or get("DB_PASS",
    [bf]? (?P<quote>"{3}|'{3}|["']) (?P<text>[^\n]*?) (?P=quote)
    """,
    re.VERBOSE,
)
KEY_NAME = re.compile(r"(?i)(^|_)(key|token|auth)\d*(_|$)")
"""Names such as `api_key`, `TOKEN2` and `auth_header`, but not `tokens` or `monkey`."""
NO_KEY = re.compile(
    r"[a-z_]*"  # A word, as in `answer_key = "solution"`.
    r"|.{,7}"  # Anything short.
    r"|\W.*"  # A special token, such as `<|im_end|>`.
    r"|.*\s.*"  # A phrase.
)
"""Values that are no secret, even under a key's name."""
LIKE_A_KEY = re.compile(r"\b(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{20,}\b")
"""Twenty or more letters and digits in a row, with at least one of each, such as a key in hexadecimal."""


def copy_source(files: Iterable[Path], target: Path) -> None:
    """Copy Python files to the places that they are imported from, under `target`, unless that has been done."""
    places = {_place_of(file): file for file in files if file.suffix == ".py"}
    if target.exists() or not places:
        return
    nearest_first = sorted(places, key=lambda place: (len(place.parts), place))
    with atomic(target) as draft:
        for place in nearest_first[:MAX_FILES]:
            source = decode_source(places[place].read_bytes())
            copy = draft / place
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(without_secrets(source), encoding="utf-8")


def without_secrets(source: str) -> str:
    """Mask each string that its name or its form marks as a secret."""

    def mask(found: re.Match[str]) -> str:
        name, text = found.group("name", "text")
        is_password = text and re.search(PASSWORD_IN_CODE, name)
        is_key = KEY_NAME.search(name) and not NO_KEY.fullmatch(text)
        shown = MASK if is_password or is_key else replace_secrets(name, text, lambda _: MASK)
        up_to_text = source[found.start() : found.start("text")]
        return up_to_text + shown + found["quote"]

    masked_by_name = NAMED_TEXT.sub(mask, source)
    return LIKE_A_KEY.sub(MASK, redact(masked_by_name))


def _place_of(file: Path) -> Path:
    """Return a module's path from the nearest folder that is on the import path."""
    roots = {Path(folder).absolute() for folder in sys.path}
    file = file.absolute()
    for folder in file.parents:
        if folder in roots:
            return file.relative_to(folder)
    return Path(file.name)
