"""Rewards for math answers. Start at `grading.py`.

The calling process finds the answer (`answers`), normalises it (`notation`), and compares text and plain numbers.
Other answers go to worker processes (`pool`, `worker`), which parse them (`structure`, `expressions`) and compare
them (`equivalence`, `algebra`). Only the workers import sympy and math-verify.
"""

from samrpo.rewards.math.grading import correctness, formatted, unusable_references

__all__ = ["correctness", "formatted", "unusable_references"]
