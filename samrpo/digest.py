"""The hash that gives runs, settings and sweeps their ids."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any


def digest(value: Any, length: int = 12) -> str:
    """Hash any JSON value, whatever the order of its keys. This must never change: stored runs are named by it."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def in_one_form(options: Mapping[str, Any]) -> dict[str, Any]:
    """Pass options through JSON, so that 2 is 2.0, and a tuple a list."""
    return dict(json.loads(json.dumps(options), parse_int=float))
