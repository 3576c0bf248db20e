"""The built-in tools, by name."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from samrpo.config import Config
from samrpo.environments.calculator import calculator
from samrpo.environments.python import make_python


@dataclass(frozen=True)
class BuiltinTool:
    """A built-in tool, made for one run. It keeps to `task.tool_seconds` itself, not counting any time in a queue."""

    function: Callable[..., Any]
    """Its name, type hints and docstring are what the model sees."""
    options: dict[str, Any] = field(default_factory=dict)
    """The run's settings that affect its results, where they differ from their defaults. They count in the run's id."""


def _calculator(config: Config) -> BuiltinTool:
    return BuiltinTool(calculator)


def _python(config: Config) -> BuiltinTool:
    options = config.sandbox.model_dump(exclude={"prelude"}, exclude_defaults=True)  # The prelude is for grading.
    return BuiltinTool(make_python(config), options)


BUILTIN_TOOLS: dict[str, Callable[[Config], BuiltinTool]] = {"calculator": _calculator, "python": _python}
