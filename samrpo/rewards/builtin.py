"""The built-in rewards, by name."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from samrpo.rewards import classifier, code, episodes, exact, instructions, judge, length, math, on_topic, tools
from samrpo.rewards.judge.client import Judge
from samrpo.rewards.needed_model import NeededModel


@dataclass(frozen=True)
class Builtin:
    """A built-in reward function, with its bounds and what planning needs to know about it."""

    function: Callable[..., Any]
    """Takes the responses, and returns their scores. Its keyword-only arguments are the objective's options.

    Before those it may take `name`, the objective's; `trainer`, to log counts; `answer_after`, from the prompts;
    and `parts`, the declared keys or None. Given keys, it returns a mapping for each response.
    """
    shared_options: type[BaseModel] | None = None
    """Lists the options that the function takes as `**options`."""
    low: float | None = 0.0
    high: float | None = 1.0
    needs_reference: bool = False
    unusable_references: Callable[[Sequence[str]], dict[int, str]] | None = None
    """Maps the index of each reference that the reward cannot grade against to the reason."""
    keys_of: Callable[..., Collection[str]] | None = None
    """Takes a row, and returns the keys that the reward scores in it. Raises if the row is malformed.

    It may take `parts`: the keys that the objective lists, which are none for `all`, or None if it has no parts.
    """
    identity_options: Callable[..., dict[str, Any]] = dict
    """Takes the reward's options, and returns the form of them that is hashed into the run's id."""
    placement: Collection[str] = ()
    """The options that only say where and how fast it runs. They are left out of the run's id."""
    runs_code: bool = False
    """Whether it takes the config's `sandbox` settings."""
    takes_cache: bool = False
    """Whether its option `cache` defaults to a folder that the runs share."""
    model: NeededModel | None = None
    connect: Callable[..., Judge] | None = None
    """Takes its options, and returns the client of a server that must answer before a run starts."""
    count_calls: Callable[..., int] | None = None
    """Takes a row and the options, and returns how many verdicts a response to it needs from that server."""
    needs_whole_batch: bool = False
    start: Callable[..., Sequence[Future[Any]]] | None = None
    """Takes some responses and the options, and starts work that `function` will wait for."""
    needs_turns: bool = False
    """Whether the task must have tools or an environment."""
    needs_environment: bool = False
    grades_calls: bool = False
    """Whether it is for calls that end a response, and are never run."""


def _of_toolrl(function: Callable[..., Any], **declared: Any) -> Builtin:
    return Builtin(function, grades_calls=True, **declared)


def _judged(function: Callable[..., Any], start: Callable[..., Sequence[Future[Any]]], **declared: Any) -> Builtin:
    return Builtin(
        function,
        shared_options=judge.JudgeOptions,
        identity_options=judge.identity_options,
        placement=judge.PLACEMENT_OPTIONS,
        takes_cache=True,
        connect=judge.connect,
        needs_whole_batch=True,  # `max_missing` is a share of it.
        start=start,
        **declared,
    )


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
    "tool_correctness": _of_toolrl(
        tools.correctness, low=-3.0, high=3.0, needs_reference=True, unusable_references=tools.unusable_references
    ),
    "tool_format": _of_toolrl(tools.formatted, needs_reference=True),
    "tool_length": _of_toolrl(tools.length),
    "api_bank_accuracy": _of_toolrl(
        tools.api_bank_accuracy, needs_reference=True, unusable_references=tools.unusable_references
    ),
    "reward_model": Builtin(
        classifier.reward_model,
        low=None,
        high=None,
        identity_options=classifier.identity_options,
        placement=classifier.PLACEMENT_OPTIONS,
        model=classifier.MODEL,
    ),
    "judge": _judged(judge.judge, judge.start_judge, count_calls=judge.judge_calls),
    "rubric": _judged(judge.rubric, judge.start_rubric, count_calls=judge.rubric_calls, keys_of=judge.tags_of),
    "environment": Builtin(episodes.environment, needs_environment=True),
    "few_calls": Builtin(episodes.few_calls, needs_turns=True),
    "instructions": Builtin(instructions.instructions, keys_of=instructions.types_of),
    "instructions_all": Builtin(instructions.instructions_all, keys_of=instructions.types_of),
    "exact_answer": Builtin(exact.exact_answer, needs_reference=True),
    "last_number": Builtin(exact.last_number, needs_reference=True, unusable_references=exact.unusable_numbers),
    "on_topic": Builtin(on_topic.on_topic, keys_of=on_topic.keywords_of),
}


def model_needed_by(reward: object) -> NeededModel | None:
    """Return the model that a reward declares, if any. `reward` is the value of a config's key, checked or not."""
    builtin = BUILTIN.get(str(reward))
    return builtin.model if builtin else None
