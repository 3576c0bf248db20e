"""Parse a problem's tests, in the formats of APPS, TACO, CodeContests and Codeforces."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

MAX_NESTING = 100

_INTEGER_KEY = re.compile(r"0|-?[1-9][0-9]{0,99}")


class UnusableReference(ValueError):
    """The reference holds no tests that a program can be graded against."""


@dataclass(frozen=True, slots=True)
class StdinTest:
    stdin: bytes
    stdout: bytes


@dataclass(frozen=True, slots=True)
class CallTest:
    arguments: list[Any]
    accepted: tuple[Any, ...]
    """The function may return any one of these."""


@dataclass(frozen=True, slots=True)
class Suite:
    tests: Sequence[StdinTest | CallTest]
    function_name: str | None
    characters: int
    """The length of the reference, which no expected output exceeds."""


def unusable_references(references: Sequence[str]) -> dict[int, str]:
    """Map the index of each reference without usable tests to the reason."""
    reasons = {}
    for index, reference in enumerate(references):
        try:
            read_suite(reference)
        except UnusableReference as error:
            reasons[index] = str(error)
    return reasons


def function_name(reference: str) -> str | None:
    """Return the name of the function that the tests call, or None if they use stdin or are unusable."""
    if '"fn_name"' not in reference:  # Spares parsing megabytes.
        return None
    try:
        return read_suite(reference).function_name
    except UnusableReference:
        return None


def read_suite(reference: str) -> Suite:
    """Parse `{"inputs": [...], "outputs": [...]}`, which has `fn_name` too if the tests call a function."""
    if not reference.strip():
        raise UnusableReference("the reference is missing")
    fields = _parse(reference, "the reference")
    if not isinstance(fields, dict) or not all(isinstance(fields.get(key), list) for key in ("inputs", "outputs")):
        raise UnusableReference("the reference is not a JSON object with the lists `inputs` and `outputs`")
    inputs = fields["inputs"]
    outputs = fields["outputs"]
    if len(inputs) != len(outputs):
        raise UnusableReference(f"the counts of inputs ({len(inputs)}) and outputs ({len(outputs)}) differ")
    if not inputs:
        raise UnusableReference("the reference has no tests")

    name = fields.get("fn_name")
    if name in (None, ""):
        tests = [StdinTest(_encode(given), _encode(wanted)) for given, wanted in zip(inputs, outputs, strict=True)]
        return Suite(tests, None, len(reference))
    if not (isinstance(name, str) and name.isidentifier()):
        raise UnusableReference("`fn_name` is not the name of a function")
    return Suite(_call_tests(inputs, outputs), name, len(reference))


def _encode(value: Any) -> bytes:
    """Return a test's input or output as lines that each end in a newline."""
    lines = value if isinstance(value, list) else [value]
    if not all(type(line) in (str, int, float) for line in lines):
        raise UnusableReference("without `fn_name`, each input and output must be text or a list of lines")
    texts = [str(Decimal(line) if isinstance(line, int) else line) for line in lines]  # str() refuses a huge int.
    text = "".join(line.replace("\r\n", "\n").removesuffix("\n") + "\n" for line in texts)
    return text.encode(errors="replace")


def _call_tests(inputs: list[Any], outputs: list[Any]) -> list[CallTest]:
    if all(isinstance(value, str) for value in inputs + outputs):  # Each is itself JSON, one argument a line.
        inputs = [_parse_arguments(given) for given in inputs]
        outputs = [_parse(wanted, "an output") for wanted in outputs]
    if not all(isinstance(arguments, list) for arguments in inputs):
        raise UnusableReference("with `fn_name`, each input must be a list of arguments")
    # APPS wraps either all of a problem's outputs in a list, or none.
    may_be_wrapped = all(isinstance(wanted, list) and len(wanted) == 1 for wanted in outputs)
    tests = []
    for arguments, wanted in zip(inputs, outputs, strict=True):
        accepted = (wanted, wanted[0]) if may_be_wrapped else (wanted,)
        tests.append(CallTest([_with_integer_keys(each) for each in arguments], accepted))
    return tests


def _parse_arguments(text: str) -> list[Any]:
    return [_parse(line, "an argument") for line in text.split("\n") if line.strip()]


def _with_integer_keys(argument: Any) -> Any:
    """Restore a dict's integer keys, which JSON turned into strings."""
    if isinstance(argument, dict) and all(map(_INTEGER_KEY.fullmatch, argument)):
        return {int(key): value for key, value in argument.items()}
    return argument


def _parse(text: str, what: str) -> Any:
    too_deep = UnusableReference(f"{what} is nested more than {MAX_NESTING} deep")
    try:
        value = json.loads(text, parse_int=lambda digits: int(Decimal(digits)))  # int() refuses over 4,300 digits.
    except ValueError as error:
        raise UnusableReference(f"{what} is not JSON: {error}") from None
    except RecursionError:
        raise too_deep from None
    if _is_too_deep(value):
        raise too_deep
    return value


def _is_too_deep(value: Any) -> bool:
    """Return whether lists and dicts are nested more than `MAX_NESTING` deep. It goes down a level at a time."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if type(item) in (dict, list)]
        if not containers:
            return False
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    return True
