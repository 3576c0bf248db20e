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
    # The others come in a random order, which a resumed run has to repeat.
    memory.state["pcgrad.calls"] = memory.state.get("pcgrad.calls", 0) + 1
    rng = np.random.default_rng(memory.state["pcgrad.calls"])
    mixes_KK = np.eye(len(products_KK))
    for own, mix_K in enumerate(mixes_KK):
        for other in rng.permutation(len(products_KK)):
            overlap, square = mix_K @ products_KK[other], products_KK[other, other]
            if other != own and overlap < 0 < square:
                mix_K[other] -= overlap / square
    factors_K: Floats = mixes_KK.sum(axis=0)
    return factors_K
