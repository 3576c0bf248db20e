"""The built-in rewards, by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from samrpo.records import Problem
from samrpo.rewards import classifier, code, exact, length, math, tools
from samrpo.versions import REWARD_VERSIONS


@dataclass(frozen=True)
class Builtin:
    function: Callable[..., Sequence[float | None]]
    """Takes the responses. Its keyword-only arguments are the objective's options."""
    version: int = 1
    """Part of a run's identity. It comes from `REWARD_VERSIONS`."""
    low: float | None = 0.0
    high: float | None = 1.0
    needs_reference: bool = False
    unusable_references: Callable[[Sequence[str]], dict[int, str]] | None = None
    """Finds the references that it cannot grade against: index to reason."""
    identify: Callable[..., dict[str, Any]] = dict
    """From its options to what stands for them in a run's identity."""
    runs_code: bool = False
    """Whether it takes the config's `sandbox` settings."""
    version_on: Callable[[Sequence[Problem], str], int] | None = None
    """Where a correction reaches only some data: its version on these problems, with the task's own prompts."""


BUILTIN = {
    "math_correctness": Builtin(math.correctness, needs_reference=True, unusable_references=math.unusable_references),
    "math_format": Builtin(math.formatted),
    "length_budget": Builtin(length.length_budget),
    "graded_length": Builtin(length.graded_length),
    "pass_rate": Builtin(
        code.pass_rate, needs_reference=True, unusable_references=code.unusable_references, runs_code=True
    ),
    "executability": Builtin(
        code.executability, needs_reference=True, unusable_references=code.unusable_references, runs_code=True
    ),
    "tool_correctness": Builtin(
        tools.correctness, low=-3.0, high=3.0, needs_reference=True, unusable_references=tools.unusable_references
    ),
    "tool_format": Builtin(tools.formatted, needs_reference=True),
    "tool_length": Builtin(tools.length),
    "api_bank_accuracy": Builtin(
        tools.api_bank_accuracy, needs_reference=True, unusable_references=tools.unusable_references
    ),
    "reward_model": Builtin(classifier.reward_model, low=None, high=None, identify=classifier.identify),
    "exact_answer": Builtin(exact.exact_answer, needs_reference=True, version_on=exact.exact_answer_version),
    "last_number": Builtin(
        exact.last_number,
        needs_reference=True,
        unusable_references=exact.unusable_numbers,
        version_on=exact.last_number_version,
    ),
}
BUILTIN |= {name: replace(BUILTIN[name], version=version) for name, version in REWARD_VERSIONS.items()}
