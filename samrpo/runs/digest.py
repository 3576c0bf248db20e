"""The one hash behind the ids of runs, settings and sweeps."""

import hashlib
import json
from typing import Any


def digest(value: Any, length: int = 12) -> str:
    """Of anything that JSON can hold, whatever the order of its keys. Stored runs are named by it."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]
