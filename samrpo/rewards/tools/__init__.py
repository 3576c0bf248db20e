"""Rewards for tool calls: ToolRL's three, and API-Bank's accuracy."""

from samrpo.rewards.tools.calls import unusable_references
from samrpo.rewards.tools.rewards import api_bank_accuracy, correctness, formatted, length

__all__ = ["api_bank_accuracy", "correctness", "formatted", "length", "unusable_references"]
