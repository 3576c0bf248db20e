"""Rewards for math answers. sympy and math-verify load only in the worker processes."""

from samrpo.rewards.math.grading import correctness, formatted, unusable_references

__all__ = ["correctness", "formatted", "unusable_references"]
