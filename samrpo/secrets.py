"""Keep API keys and passwords out of everything that a run stores.

A config holds a reference to an environment variable, `${oc.env:NAME}`, in place of each secret. The value is put in
only where it is used. In a reward's options, every variable and every value of a URL's query is such a reference, so
nothing there is stored whatever it is called. Telling a secret from a setting then only decides what a run's id covers.
"""

import hashlib
import json
import mmap
import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import unquote

from samrpo.errors import UserError

MASK = "***"
REFERENCE = re.compile(r"\$\{oc\.env:(\w+)\}")
WRITTEN_OUT = re.compile(r"\$\{oc\.env:\w+\}|((?<=:)(?!\$\{).+)")
"""In `${oc.env:USER}:hunter2`, group 1 is the password that follows the reference."""
SECRET_VARIABLE = r"(?i)(^|_)((\w*api_?key|secret|password|passwd|credentials?)(_|$)|(key|token|auth)$)"
"""Variables such as `OPENAI_API_KEY`, `DB_PASSWORD_2` and `HF_TOKEN`."""
VARIABLE_IF_LONG = r"(?i)(^|_)(key|token|auth)_"
"""Variables such as `TOKEN_BUDGET` and `HF_TOKEN_WRITE` are secret only if their value looks like a key."""
SECRET_OPTION = r"(^|_)((api|access|auth|bearer|hf|secret)_?(key|token)|secret|password|credentials?|authorization)$"
"""Options such as `api_key`, `access_token` and `client_secret`."""
SECRET_IF_LONG = r"(^|_)(key|token|auth)$"
"""Options such as `answer_key` and `eos_token` are secret only if their value looks like a key."""
PASSWORD_IN_CODE = r"(?i)(^|_)(pass|passwd|password|passphrase|pwd?|pat|secret)\d*(_|$)"
"""Names that may be a password's. Too loose to decide what a run's id covers, but not what is kept off the disk."""
LIKE_A_KEY = r"(?=.*\d)\w[\w.+/=:-]{15,}"
"""Sixteen or more characters without a space, among them a digit."""
RANDOM = r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=[A-Z\d]*[a-z])(?=[a-z\d]*[A-Z])[A-Za-z0-9]{20}"
"""Twenty letters of both cases and digits, in a row. The name of a model and the hash of a commit have none."""
QUERY = re.compile(r"(?P<address>\w://[^\s?#]+[?#]|\w/[^\s?#]*\?(?=\w+=))(?P<query>[^\s\"'<>]+)")
"""A URL up to its `?` or `#`, and the rest of it: `https://host/v1?` and `key=abc&n=2`."""
PARAMETER = re.compile(r"(?:(?P<name>[^&#=]*)=)?(?P<value>[^&#]*)")
"""One part of a query: `key=abc`, or a bare `abc`."""
KEY_IN_TEXT = re.compile(
    r"\bsk-[\w-]{8,}|\b(hf|gsk|ghp)_[A-Za-z0-9]{30,}|\bAIza[\w-]{35}"  # The providers' own formats.
    r"|(?<=Bearer )[\w.+/=-]{8,}"
    r"|(?<=://)[^/\s?#\":@\[]*:(?!\d+[/?#])[^\s\"]+(?=@)"  # A URL's user and password, which may hold a / or a #.
    r"|(?<=://)[^/\s?#\"]+(?=@)"  # A URL's other credentials.
    r"|(?i:(?<=;password=)|(?<=;pwd=)|(?<=\w password=))[^\s;\"'$]+"  # A database's connection string.
    # An assignment, as in HF_TOKEN=abcd1234.
    r"""|((?<=_KEY=)|(?<=_TOKEN=)|(?<=_SECRET=)|(?<=_PASSWORD=))(?P<quote>['"]?)\w[\w.+/=:-]{7,}(?P=quote)"""
)
SHORTEST_REDACTED = 6
"""Masking a shorter value, such as `EMPTY`, would garble other text."""
LONGEST_WORD = 12
"""A longer run of letters or digits does not turn up in data by chance."""
MOVED_ADVICE = "Export it as the part of the setting that it replaces in run.json, or repeat the run's own command."

_variables_in_use: set[str] = set()


def is_secret_variable(name: str) -> bool:
    """Return whether an environment variable holds a secret. A path or a special token, like `</s>`, is none."""
    value = os.environ.get(name, "")
    if not value or value[0] in "/<":
        return False
    if re.search(SECRET_VARIABLE, name):
        return True
    if re.search(VARIABLE_IF_LONG, name) and re.fullmatch(LIKE_A_KEY, value):
        return True
    return bool(KEY_IN_TEXT.fullmatch(value)) or _is_random(value)


def reference_to(variable: str) -> str:
    return f"${{oc.env:{variable}}}"


def read_secret(variable: str) -> str:
    """Return an environment variable's value. From now on, `redact` masks it."""
    if not os.environ.get(variable):
        advice = MOVED_ADVICE if variable.startswith("SAMRPO_") else "Export it."
        raise UserError(f"The environment variable {variable} is not set. {advice}")
    _variables_in_use.add(variable)
    return os.environ[variable]


def reveal(settings: Any) -> Any:
    """Return the settings with each reference replaced by its secret."""
    return _replace_references(settings, read_secret)


def reveal_settings(settings: Any) -> Any:
    """Like `reveal`, but leave the references to variables that hold a secret."""

    def value_unless_secret(variable: str) -> str:
        return reference_to(variable) if is_secret_variable(variable) else read_secret(variable)

    return _replace_references(settings, value_unless_secret)


def _replace_references(settings: Any, replacement: Callable[[str], str]) -> Any:
    """Replace each reference in nested settings with `replacement(its variable's name)`."""

    def in_text(key: str, text: str) -> str:
        return REFERENCE.sub(lambda found: replacement(found[1]), text)

    return map_texts(settings, in_text)


def hidden_settings_digest(options: Mapping[str, Any]) -> str | None:
    """Hash the values that options take from variables, less any secrets. Return None if that leaves none."""
    stored = masked(options)
    revealed = masked(reveal_settings(options))
    hidden = {name: value for name, value in revealed.items() if value != stored[name]}
    return slow_digest(json.dumps(hidden, sort_keys=True)) if hidden else None


@cache
def slow_digest(text: str) -> str:
    """Hash text that may be a password after all, so that guessing it from the hash is slow."""
    return hashlib.scrypt(os.fsencode(text), salt=b"samrpo", n=2**14, r=8, p=1, dklen=8).hex()


def masked(settings: Any) -> Any:
    """Return the settings with `MASK` in place of each secret and each reference to one."""

    def mask(key: str, text: str) -> str:
        without_references = REFERENCE.sub(MASK, text)
        return replace_secrets(key, without_references, lambda _: MASK)

    return map_texts(settings, mask)


def masked_identity(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's identity with its secrets masked. Only rewards and verl's keys can have any."""
    may_hold_secrets = {key: identity[key] for key in ("objectives", "metrics", "verl") if key in identity}
    return {**identity, **masked(may_hold_secrets)}


def masked_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's record for sharing. Release 0.1.0 stored secrets in it."""
    return {**record, "config": masked(record["config"]), "identity": masked_identity(record["identity"])}


def replace_secrets(key: str, text: str, replacement: Callable[[str], str]) -> str:
    """Replace the secrets in one setting's text: all of it if its dotted key names a secret, or else any key in it."""
    _, _, option = key.rpartition(".")
    if names_a_secret(option, text) and not REFERENCE.search(text):
        return replacement(text)

    def in_query(name: str, value: str) -> str:
        is_secret = names_a_key_in_query(name, value) or _is_random(unquote(value))
        return replacement(value) if is_secret else value

    def in_credentials(found: re.Match[str]) -> str:
        password = found[1]
        return replacement(password) if password else found[0]

    def in_text(found: re.Match[str]) -> str:
        if REFERENCE.search(found[0]):  # A URL's user and password, of which one is a variable.
            return WRITTEN_OUT.sub(in_credentials, found[0])
        return replacement(found[0].strip("'\""))

    return map_queries(KEY_IN_TEXT.sub(in_text, text), in_query)


def names_a_secret(name: str, value: str) -> bool:
    """Return whether an option of this name, with this value, is a secret."""
    if not value:
        return False
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()  # `apiKey` and `api-key` become `api_key`.
    if re.search(SECRET_OPTION, name):
        return True
    return bool(re.search(SECRET_IF_LONG, name) and re.fullmatch(LIKE_A_KEY, value))


def names_a_key_in_query(name: str, value: str) -> bool:
    return name.lower() in ("key", "token", "auth") or names_a_secret(name, value)


def map_queries(text: str, change: Callable[[str, str], str]) -> str:
    """Apply `change(name, value)` to each value that is written out in the query or the fragment of a URL."""

    def parameter(found: re.Match[str]) -> str:
        value = found["value"]
        if not value or REFERENCE.search(value):
            return found[0]
        return found[0].removesuffix(value) + change(found["name"] or "", value)

    def url(found: re.Match[str]) -> str:
        return found["address"] + PARAMETER.sub(parameter, found["query"])

    return QUERY.sub(url, text)


def _is_random(value: str) -> bool:
    """Return whether the text looks drawn at random. A name such as `StrictRubricVersion2024a` is mostly words."""
    if not (re.fullmatch(r"[\w.+/=:~-]+", value) and re.search(RANDOM, value)):
        return False
    words = re.findall("[A-Z][a-z]{3,}", value)
    return len("".join(words)) < len(value) / 2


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
    return replace_secrets("", without_known_secrets(text), lambda _: MASK)


def without_known_secrets(text: str, but_words: bool = False) -> str:
    """Mask only the environment's secrets, in data that may hold what merely looks like one.

    `but_words` leaves a password such as `postgres` or `123456`, which turns up in data by chance.
    """
    for secret in secrets_in_environment():
        is_word = len(secret) <= LONGEST_WORD and (secret.isalpha() or secret.isdigit())
        if not (but_words and is_word):
            text = text.replace(secret, MASK)
    return text


def redact_output() -> None:
    """Redact all that this process's Python code prints from now on, tracebacks included."""
    _redact_stream(sys.stdout)
    _redact_stream(sys.stderr)


def _redact_stream(stream: TextIO) -> None:
    write = stream.write

    def write_redacted(text: str) -> int:
        write(redact(text))
        return len(text)

    stream.write = write_redacted  # type: ignore[method-assign]


def redact_file(log: Path) -> None:
    """Overwrite the secrets that other programs printed to a log. It keeps its length, as they may still append."""
    with suppress(OSError, ValueError), log.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        for secret in secrets_in_environment():
            if secret.strip("*"):  # One that is all stars would be found again for ever.
                _overwrite(content, os.fsencode(secret))


def _overwrite(content: mmap.mmap, secret: bytes) -> None:
    start = content.find(secret, 0)
    while start >= 0:
        content[start : start + len(secret)] = b"*" * len(secret)
        start = content.find(secret, 0)
