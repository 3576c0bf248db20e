"""Derive a seed for each random choice from the run's seed and the choice's purpose.

No random state carries over between steps, so a resumed run needs none to repeat an uninterrupted one.
"""

import hashlib


def derive(seed: int, *purpose: str | int) -> int:
    return int.from_bytes(hashlib.sha256(repr((seed, *purpose)).encode()).digest()[:8]) >> 1
