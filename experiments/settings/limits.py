"""Limits on settings, far above any real use. Each is checked before the work that it bounds."""

import re
from collections import Counter
from typing import Any

from samrpo.errors import UserError

MAX_RUNS = 10_000
MAX_BYTES = 2_000_000
"""Of a file, and of its text once aliases or references are expanded."""
MAX_DOCUMENTS = 1_000
MAX_VALUES = 20_000
"""The keys and values of one experiment, once aliases or references are expanded."""
MAX_FILE_VALUES = 100_000
MAX_DEPTH = 32
MAX_REFERENCES = 1_000

REFERENCE = re.compile(r"\$\{\s*(?:[\w.]+:\s*['\"]?)?(\.*)([\w.\[\]-]*)")
"""The leading dots and the key of `${train.steps}`, `${..seed}` or `${oc.select:seed}`."""

Key = tuple[str, ...]


def check_sweep_size(runs: float, what: str = "This sweep") -> None:
    if runs > MAX_RUNS:
        raise UserError(f"{what} makes {runs:,.0f} runs, and the limit is {MAX_RUNS:,}. Launch it in parts.")


def check_references(settings: dict[str, Any]) -> None:
    """Raise if the settings would pass a limit once each `${KEY}` is expanded, which can take exponential time."""
    sizes: dict[Key, Counter[str]] = {(): Counter()}  # A reference that names no key leads to `()`, and adds nothing.

    def size_of(key: Key, value: Any) -> Counter[str]:
        """Count a key's values, characters and references, with all that it refers to. Each key is counted once."""
        if key in sizes:
            return sizes[key]
        size = Counter(values=1)
        sizes[key] = size  # Stored before the recursion, so that a cycle of references ends.
        for name, child in _children(value).items():
            size.update(size_of((*key, str(name)), child))
        if isinstance(value, str):
            size["characters"] += len(value)
            for dots, path in REFERENCE.findall(value):
                start = key[: -len(dots)] if dots else ()  # Each leading dot goes up one level.
                names = re.findall(r"[\w-]+", path)
                target_key, target = _find(settings, (*start, *names))
                size["references"] += 1
                size.update(size_of(target_key, target))
                _check_size(key, size)
        _check_size(key, size)
        return size

    total = Counter[str]()
    for name, section in settings.items():
        total.update(size_of((name,), section))
        _check_size((name,), total)


def _check_size(key: Key, size: Counter[str]) -> None:
    for unit, limit in (("references", MAX_REFERENCES), ("values", MAX_VALUES), ("characters", MAX_BYTES)):
        if size[unit] > limit:
            raise UserError(f"{'.'.join(key)}: with each ${{KEY}} expanded, it passes the limit of {limit:,} {unit}.")


def _children(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, dict) else {}


def _find(settings: dict[str, Any], key: Key) -> tuple[Key, Any]:
    """Return a key and its value. If the key leads through another reference, return that one."""
    value: Any = settings
    for depth, name in enumerate(key):
        if isinstance(value, str):
            return key[:depth], value
        value = _children(value).get(name)
    return key, value
