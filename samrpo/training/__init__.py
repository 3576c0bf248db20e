"""The training loop, which is the same on every backend: sample, score, compute advantages, update."""
