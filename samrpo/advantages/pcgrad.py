"""PCGrad (arXiv 2001.06782): take from each objective's gradient the part that opposes another's.

Each projection subtracts a multiple of another gradient, so the sum is a weighted sum of the gradients as they were.
And a gradient is linear in its advantages. So PCGrad comes down to a factor for each objective's terms.
"""

import numpy as np

from samrpo.advantages.arrays import Floats
from samrpo.advantages.batch import Batch
from samrpo.advantages.memory import Memory


def projection_factors(batch: Batch, terms_NK: Floats, memory: Memory) -> Floats:
    """Return the factor for each objective's terms that gives the projected gradients' sum."""
    products_KK = batch.gradient_products(terms_NK)
    # Each gradient is projected against the others in a random order, which a resumed run has to repeat.
    calls = memory.state.get("pcgrad.calls", 0) + 1
    memory.state["pcgrad.calls"] = calls
    rng = np.random.default_rng(calls)

    # Row k holds objective k's projected gradient, as a multiple of each original gradient.
    mixes_KK = np.eye(len(products_KK))
    for own, mix_K in enumerate(mixes_KK):
        for other in rng.permutation(len(products_KK)):
            overlap = mix_K @ products_KK[other]
            squared_norm = products_KK[other, other]
            if other != own and overlap < 0 and squared_norm > 0:
                mix_K[other] -= overlap / squared_norm
    factors_K: Floats = mixes_KK.sum(axis=0)
    return factors_K
