"""Rewards for Python programs, which run in a sandbox and never see the expected outputs. Start at `rewards.py`.

The grader finds the program (`blocks`), parses its tests (`references`), and runs them (`execution`). For each program
it starts a `supervisor` (`process`) inside bubblewrap (`sandbox`, `detection`), which forks a `child` for each test.
The tool `python` starts one in the same way, with `cell` as its program.
"""

from samrpo.rewards.code.references import unusable_references
from samrpo.rewards.code.rewards import DEFAULT_MEMORY_MB, DEFAULT_SECONDS, executability, pass_rate

__all__ = ["DEFAULT_MEMORY_MB", "DEFAULT_SECONDS", "executability", "pass_rate", "unusable_references"]
