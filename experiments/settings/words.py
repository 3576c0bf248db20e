"""Write a setting as an override, and an override as a word for bash, so that any value arrives as it is."""

import json
import re
import shlex
from typing import Any

from samrpo.experiments.settings.escapes import unescaped
from samrpo.experiments.settings.experiment_file import as_override
from samrpo.experiments.settings.overrides import PROMPT_KEYS, double_quoted, literal

PLAIN_KEY = re.compile(r"(?!(?i:null|none|true|false|inf|nan)$)[A-Za-z_][\w-]*", re.ASCII)
"""A key that Hydra reads as text, such as `max_tokens`. Its grammar has no quotes for others."""
PLAIN_PATH = re.compile(r"[\w.-]*/[\w./-]*", re.ASCII)
"""A path or a hub id that needs no quotes, such as `./data/rows.csv`."""
BEFORE_ESCAPE = re.compile(r"\\+(?=[nrt])")
r"""The backslashes of `\n`, `\r` or `\t`."""
NOTHING = "${oc.select:_,''}"
"""An interpolation that gives no text."""
BASH_ESCAPES = {"\n": r"\n", "\t": r"\t", "\\": r"\\", "'": r"\x27"}


def override_for(key: str, value: Any) -> str:
    """Return the override that sets a key to exactly this value."""
    written = literal(value)
    if not _has_plain_keys(value):
        written = _as_json_interpolation(written)
    elif key in PROMPT_KEYS and value and unescaped(value) != value:
        # The command line refuses a prompt with a backslash and an n, as a slip for a newline. So they are parted.
        written = BEFORE_ESCAPE.sub(lambda found: found[0] * 2 + NOTHING, written)
    return f"{key}={as_override(written, _quoted_unless_path)}"


def shell_word(text: str) -> str:
    """Quote text for bash, on one line."""
    if "\0" in text:
        raise ValueError("A command line cannot hold a null character.")
    if text.isprintable():
        return shlex.quote(text)
    return f"$'{''.join(map(_escaped_for_bash, text))}'"


def _quoted_unless_path(text: str) -> str:
    return text if PLAIN_PATH.fullmatch(text) else double_quoted(text)


def _escaped_for_bash(character: str) -> str:
    if character in BASH_ESCAPES:
        return BASH_ESCAPES[character]
    if character.isprintable():
        return character
    return "".join(f"\\x{byte:02x}" for byte in character.encode())


def _has_plain_keys(value: Any) -> bool:
    if isinstance(value, dict):
        return all(PLAIN_KEY.fullmatch(key) and _has_plain_keys(item) for key, item in value.items())
    if isinstance(value, list):
        return all(map(_has_plain_keys, value))
    return True


def _as_json_interpolation(value: Any) -> str:
    """Return an interpolation that builds the value from JSON, in which a key may be any text."""
    text = json.dumps(value, ensure_ascii=False)
    inert = text.replace("'", r"\u0027").replace("${", r"\u0024{")  # OmegaConf would act on these.
    return f"${{oc.create:'{inert}'}}"
