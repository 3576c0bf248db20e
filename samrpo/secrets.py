"""Keep API keys and passwords out of everything that a run stores.

A config holds a reference to an environment variable, `${oc.env:NAME}`, in place of each secret. The value is put in
only where it is used. docs/your-experiment.md says what counts as a secret.
"""

import mmap
import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from samrpo.errors import UserError

MASK = "***"
REFERENCE = re.compile(r"\$\{oc\.env:(\w+)\}")
SECRET_VARIABLE = r"(?i)(^|_)((\w*api_?key|secret|password|passwd|credentials?)(_|$)|(key|token|auth)$)"
VARIABLE_IF_LONG = r"(?i)(^|_)(key|token|auth)_"
"""Variables such as `TOKEN_BUDGET` and `HF_TOKEN_WRITE` are secret only if their value looks like a key."""
SECRET_OPTION = r"(^|_)((api|access|auth|bearer|hf|secret)_?(key|token)|secret|password|credentials?|authorization)$"
SECRET_IF_LONG = r"(^|_)(key|token|auth)$"
"""Options such as `answer_key` and `eos_token` are secret only if their value looks like a key."""
LIKE_A_KEY = r"(?=.*\d)\w[\w.+/=:-]{15,}"
KEY_IN_TEXT = re.compile(
    r"\bsk-[\w-]{8,}|\b(hf|gsk|ghp)_[A-Za-z0-9]{30,}"  # The providers' own formats.
    r"|(?<=Bearer )[\w.+/=-]{8,}"
    r"|(?<=://)[^/\s:@$]+:[^/\s@$]+(?=@)"  # A URL's user and password.
    r"""|((?<=_KEY=)|(?<=_TOKEN=)|(?<=_SECRET=)|(?<=_PASSWORD=))(?P<quote>['"]?)\w[\w.+/=:-]{7,}(?P=quote)"""
)
SHORTEST_REDACTED = 6
"""Masking a shorter value, such as `EMPTY`, would garble other text."""

_variables_in_use: set[str] = set()


def is_secret_variable(name: str) -> bool:
    """Return whether an environment variable holds a secret. A path or a special token, like `</s>`, is none."""
    value = os.environ.get(name, "")
    if not value or value[0] in "/<":
        return False
    is_like_one = re.search(VARIABLE_IF_LONG, name) and re.fullmatch(LIKE_A_KEY, value)
    return bool(re.search(SECRET_VARIABLE, name) or is_like_one or KEY_IN_TEXT.fullmatch(value))


def reference_to(variable: str) -> str:
    return f"${{oc.env:{variable}}}"


def read_secret(variable: str) -> str:
    """Return an environment variable's value. From now on, `redact` masks it."""
    if not os.environ.get(variable):
        raise UserError(f"The environment variable {variable} is not set. Export it, with the key as its value.")
    _variables_in_use.add(variable)
    return os.environ[variable]


def reveal(settings: Any) -> Any:
    """Return the settings with each reference replaced by its secret."""
    return map_texts(settings, lambda _, text: REFERENCE.sub(lambda found: read_secret(found[1]), text))


def masked(settings: Any) -> Any:
    """Return the settings with `MASK` in place of each secret and each reference to one."""
    return map_texts(settings, lambda key, text: REFERENCE.sub(MASK, replace_secrets(key, text, lambda _: MASK)))


def masked_identity(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's identity with its secrets masked. Only rewards and verl's keys can have any."""
    return {**identity, **masked({key: identity[key] for key in ("objectives", "metrics", "verl") if key in identity})}


def masked_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's record for sharing. Release 0.1.0 stored secrets in it."""
    return {**record, "config": masked(record["config"]), "identity": masked_identity(record["identity"])}


def replace_secrets(key: str, text: str, replacement: Callable[[str], str]) -> str:
    """Replace the secrets in one setting's text: all of it if its dotted key names a secret, or else any key in it."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key.rpartition(".")[2]).lower()
    is_secret = re.search(SECRET_OPTION, name) or (re.search(SECRET_IF_LONG, name) and re.fullmatch(LIKE_A_KEY, text))
    if is_secret and text and not REFERENCE.search(text):
        return replacement(text)
    return KEY_IN_TEXT.sub(lambda found: replacement(found[0].strip("'\"")), text)


def map_texts(settings: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """Apply `change(dotted key, text)` to each text in nested settings."""
    if isinstance(settings, Mapping):
        return {name: map_texts(value, change, f"{key}.{name}".lstrip(".")) for name, value in settings.items()}
    if isinstance(settings, list):
        return [map_texts(value, change, key) for value in settings]
    return change(key, settings) if isinstance(settings, str) else settings


def secrets_in_environment() -> dict[str, str]:
    """Map each secret in the environment to its variable, longest first."""
    names = [name for name in os.environ if name in _variables_in_use or is_secret_variable(name)]
    names.sort(key=lambda name: -len(os.environ[name]))
    return {os.environ[name]: name for name in names if len(os.environ[name]) >= SHORTEST_REDACTED}


def redact(text: str) -> str:
    """Mask the environment's secrets, and anything in a key's format, in a message or a log."""
    for secret in secrets_in_environment():
        text = text.replace(secret, MASK)
    return KEY_IN_TEXT.sub(MASK, text)


def redact_output() -> None:
    """Redact all that this process's Python code prints from now on, tracebacks included."""

    def redacting(stream: TextIO) -> None:
        write = stream.write
        stream.write = lambda text: write(redact(text)) and len(text)  # type: ignore[method-assign]

    redacting(sys.stdout)
    redacting(sys.stderr)


def redact_file(log: Path) -> None:
    """Overwrite the secrets that other programs printed to a log. It keeps its length, as they may still append."""
    with suppress(OSError, ValueError), log.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        for secret in map(os.fsencode, secrets_in_environment()):
            while (start := content.find(secret, 0)) >= 0 and secret.strip(b"*"):
                content[start : start + len(secret)] = b"*" * len(secret)
