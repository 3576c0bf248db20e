"""The hash that gives runs, settings and sweeps their ids."""

import hashlib
import json
from typing import Any


def digest(value: Any, length: int = 12) -> str:
    """Hash any JSON value, whatever the order of its keys. This must never change: stored runs are named by it."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]
