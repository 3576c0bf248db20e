"""Load a task's tools and environment class, and describe them for the chat template and the run's id."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from samrpo.config import Config
from samrpo.digest import digest
from samrpo.environments.builtin import BUILTIN_TOOLS
from samrpo.errors import UserError, suggest
from samrpo.records import Schema
from samrpo.rewards.module_state import State, applied
from samrpo.rewards.pickled import UserCode, load_user_code

HOOKS = ("reset", "get_reward", "on_reply")
"""An environment's public methods that are not tools."""


@dataclass(frozen=True)
class Tool:
    schema: Schema
    function: Callable[..., Any] | None
    """None for a method of the environment."""
    seconds: float | None
    """The limit on a call. None for a built-in tool, which keeps to it itself."""

    @property
    def is_builtin(self) -> bool:
        return self.seconds is None

    @property
    def name(self) -> str:
        return str(self.schema["function"]["name"])


@dataclass(frozen=True)
class Toolkit:
    """A task's tools and environment class. A task of one turn has neither."""

    tools: Mapping[str, Tool] = field(default_factory=dict)
    make_environment: Callable[[], Any] | None = None
    environment_class: type | None = None
    identity: Mapping[str, Any] = field(default_factory=dict)
    """What is hashed into the run's id, beside the names in the config."""
    sources: Sequence[Path] = ()
    """The user's files that they rely on."""
    state: State = field(default_factory=dict)
    """What the user's script had changed in those files' modules."""

    @property
    def schemas(self) -> list[Schema]:
        return [tool.schema for tool in self.tools.values()]

    def has_hook(self, name: str) -> bool:
        return callable(getattr(self.environment_class, name, None))

    @property
    def needed_columns(self) -> list[str]:
        """The arguments that the environment's `reset` must get, and that only the data's columns can give it."""
        if not self.environment_class:
            return []
        reset = self.environment_class.reset  # type: ignore[attr-defined]
        parameters = list(inspect.signature(reset).parameters.values())
        if inspect.isfunction(inspect.getattr_static(self.environment_class, "reset")):
            parameters = parameters[1:]  # Without `self`.
        return [
            parameter.name
            for parameter in parameters
            if parameter.default is parameter.empty
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and parameter.name not in ("prompt", "reference")
        ]


def load_toolkit(config: Config) -> Toolkit:
    """Load `task.tools` and `task.environment`. Raise if the model could not be told how to call one."""
    task = config.task
    if not task.has_turns:
        return Toolkit()

    tools = []
    builtin_options = {}
    own: dict[str, UserCode] = {}
    for name in task.tools:
        if name in BUILTIN_TOOLS:
            builtin = BUILTIN_TOOLS[name](config)
            builtin_options[name] = builtin.options
            tools.append(Tool(_schema(builtin.function, name), builtin.function, seconds=None))
        else:
            own[name] = _load(name, "tool", Path(config.results_dir))
            tools.append(Tool(_schema(own[name].function, name), own[name].function, task.tool_seconds))

    factory = None
    kind = None
    if task.environment:
        own[task.environment] = _load(task.environment, "environment class", Path(config.results_dir))
        factory = own[task.environment].function
        with applied(own[task.environment].state):
            kind = class_made_by(factory, f"task.environment={task.environment}")
        for name, method in _methods(kind):
            tools.append(Tool(_schema(method, f"{kind.__name__}.{name}", name), None, task.tool_seconds))
    _check_names(tools)

    identity: dict[str, Any] = {name: options for name, options in builtin_options.items() if options}
    if own:
        identity["fingerprint"] = digest([[code.fingerprint, code.imports_digest] for code in own.values()])
    return Toolkit(
        tools={tool.name: tool for tool in tools},
        make_environment=factory,
        environment_class=kind,
        identity=identity,
        sources=sorted({file for code in own.values() for file in code.sources}),
        state={place: value for code in own.values() for place, value in code.state.items()},
    )


def _load(name: str, kind: str, results: Path) -> UserCode:
    if "." not in name:
        hint = suggest(name, BUILTIN_TOOLS) if kind == "tool" else ""
        raise UserError(f"The {kind} {name} is neither built in nor a dotted path such as my_module.{name}. {hint}")
    return load_user_code(name, kind, results)


def class_made_by(factory: Callable[[], Any], given_as: str) -> type:
    """Return the environment's class. As in TRL, a function that returns an instance may stand in for it.

    Only such a function is called, as an instance may be dear to make. `given_as` is for messages.
    """
    maker = factory.func if isinstance(factory, partial) else factory
    try:
        inspect.signature(factory).bind()
        kind = maker if inspect.isclass(maker) else type(factory())
    except Exception as error:
        raise UserError(f"{given_as} must make an instance from no arguments: {error!r}.") from error
    if not callable(getattr(kind, "reset", None)):
        raise UserError(f"{given_as} has no method reset(self, **row), which starts each episode.")
    return kind


def _methods(kind: type) -> list[tuple[str, Callable[..., Any]]]:
    """Return the methods that are tools, by name, in TRL's order."""
    functions = inspect.getmembers(kind, inspect.isfunction)
    return [(name, method) for name, method in functions if not name.startswith("_") and name not in HOOKS]


def _schema(function: Callable[..., Any], path: str, name: str | None = None) -> Schema:
    """Describe a function from its type hints and docstring, as chat templates expect."""
    from transformers.utils.chat_template_utils import get_json_schema  # Imported late, since it is slow to load.

    try:
        schema = get_json_schema(function)
    except Exception as error:
        raise UserError(
            f"The tool {path} cannot be described to the model: {str(error).rstrip('.!')}. A tool needs type hints, "
            "and a docstring that lists its arguments under `Args:`. A method that is no tool must start with `_`."
        ) from error
    if name:
        schema["function"]["name"] = name
    return schema


def _check_names(tools: Sequence[Tool]) -> None:
    repeated = [name for name, count in Counter(tool.name for tool in tools).items() if count > 1]
    if repeated:
        raise UserError(f"Two of the task's tools are named {repeated[0]}, so the model could call only one.")
