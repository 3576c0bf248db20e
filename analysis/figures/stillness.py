"""Finds the scores that never move, which get a sentence in place of a panel."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

STILL = 0.02
"""A score is still if it varies by less than this share of its size."""

Still = dict[str, tuple[float, float]]
"""The lowest and highest value of each score that is still."""


def still_among(values: Mapping[str, ArrayLike], kept: Sequence[str] = ()) -> Still:
    """Return the scores that are still, other than those `kept`. If none moves, a figure shows just that."""
    ranges = {name: (float(np.nanmin(own)), float(np.nanmax(own))) for name, own in values.items()}
    still = {name: (low, high) for name, (low, high) in ranges.items() if high - low <= STILL * max(-low, high)}
    if len(still) == len(ranges):
        return {}
    return {name: ends for name, ends in still.items() if name not in kept}


def still_note(still: Still) -> str:
    texts = [f"{name} ({' to '.join(dict.fromkeys(f'{end:.3g}' for end in ends))})" for name, ends in still.items()]
    return f"Not drawn, as it hardly varies: {', '.join(texts)}." if texts else ""
