"""The fast paths that a model may take. fast_paths.py and gpu_paths.py find out which it can."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FastPaths:
    linear_head: bool = False
    """The logits are `head_logits`, with no other scaling and no soft-capping, so they can be made in chunks."""
    cache: bool = False
    """Decoding with the model's key-value cache gives the same logits as a full forward pass."""
    varlen: bool = False
    """Training uses flash attention."""
    working_copy: bool = False
    """The model holds its weights in bfloat16 while it trains, which saves a cast for every batch."""
    compiled: bool = False
    """Training uses a compiled log-softmax."""


PLAIN = FastPaths()
"""No fast path, which is right for any model."""
