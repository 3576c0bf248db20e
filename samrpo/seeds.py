"""Derive a seed for each random choice from the run's seed and the choice's purpose.

No random state carries over between steps, so a resumed run needs none to repeat an uninterrupted one.
"""

import hashlib


def derive(seed: int, *purpose: str | int) -> int:
    """Return a seed of 63 bits, which fits a signed 64-bit integer."""
    hashed = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return int.from_bytes(hashed[:8]) >> 1
