"""One program against one problem's tests. Outputs are judged here, outside the sandbox.

Whether what a program printed or returned is what was expected.
"""

import json
import marshal
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Context, Decimal
from enum import Enum, auto
from io import BytesIO
from itertools import zip_longest
from threading import Event
from typing import Any, NamedTuple

from samrpo.rewards.code import interpreter
from samrpo.rewards.code.process import MIN_OUTPUT_BYTES, Ending, Job, Limits, Signalled, Supervisor, supervised
from samrpo.rewards.code.references import CallTest, StreamTest, Suite
from samrpo.rewards.code.sandbox import Sandbox

ATTEMPTS = 3
MAX_PROGRAM_CHARACTERS = 200_000
MAX_TIME_OUTS_IN_A_ROW = 10
TOLERANCE = Decimal("1e-6")

_SENDS_SIGNALS = re.compile(r"\b(?:kill|killpg|pthread_kill|raise_signal|send_signal)\b")
_NUMBER = re.compile(rb"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d{1,3})?")
_HAS_FRACTION = re.compile(rb"\.|[eE]-")
_WORD = re.compile(rb"\S+")
_ARITHMETIC = Context(traps=[])
_MAX_INT_DIGITS = 600  # Beyond this, int() may refuse, and takes quadratic time.


class Verdict(Enum):
    PASSED = auto()
    WRONG = auto()
    CRASHED = auto()
    TIMED_OUT = auto()


class Scores(NamedTuple):
    pass_rate: float
    executability: float


def execute(
    program: str, prelude: str, suite: Suite, limits: Limits, sandbox: Sandbox | None, cancelled: Event
) -> Scores:
    """Raises OSError if a test cannot be run to a verdict."""
    if not program.strip() or len(program) > MAX_PROGRAM_CHARACTERS:
        return Scores(0.0, 0.0)
    job = _job(program, prelude, suite)
    verdicts: list[Verdict] = []
    faults_at: Counter[int] = Counter()
    while not _is_settled(verdicts, suite):
        try:
            with supervised(job, limits, sandbox) as supervisor:
                while not _is_settled(verdicts, suite):
                    if cancelled.is_set():
                        raise KeyboardInterrupt
                    verdicts.append(_judge(supervisor, suite.tests[len(verdicts)]))
        except OSError as fault:
            faults_at[len(verdicts)] += 1
            if faults_at[len(verdicts)] < ATTEMPTS:
                continue
            # A program that could earn None by killing itself would escape the penalty for a wrong answer.
            if not (isinstance(fault, Signalled) and _SENDS_SIGNALS.search(program)):
                raise
            verdicts.append(Verdict.CRASHED)
    ran_cleanly = {*verdicts} <= {Verdict.PASSED, Verdict.WRONG}
    return Scores(verdicts.count(Verdict.PASSED) / len(suite.tests), float(ran_cleanly))


def _job(program: str, prelude: str, suite: Suite) -> Job:
    return Job(
        program,
        suite.function_name,
        prelude=f"{interpreter.prelude(program)}\n{prelude}" if suite.function_name else prelude,
        preload=interpreter.modules_to_preload(program),
        output_bytes=MIN_OUTPUT_BYTES + 4 * suite.characters,
    )


def _is_settled(verdicts: list[Verdict], suite: Suite) -> bool:
    """An endless loop would otherwise hold a core for the time limit of each of hundreds of tests."""
    is_hopeless = verdicts[-MAX_TIME_OUTS_IN_A_ROW:].count(Verdict.TIMED_OUT) == MAX_TIME_OUTS_IN_A_ROW
    return is_hopeless or len(verdicts) == len(suite.tests)


def _judge(supervisor: Supervisor, test: StreamTest | CallTest) -> Verdict:
    is_call = isinstance(test, CallTest)
    ending, output = supervisor.run(test.stdin if isinstance(test, StreamTest) else marshal.dumps(test.arguments))
    if ending is Ending.TIMED_OUT:
        return Verdict.TIMED_OUT
    if ending is Ending.CRASHED or (is_call and not output):  # It exited before the function returned.
        return Verdict.CRASHED
    right = same_output(test.stdout, output) if isinstance(test, StreamTest) else same_result(test.accepted, output)
    return Verdict.PASSED if right else Verdict.WRONG


def same_output(expected: bytes, printed: bytes) -> bool:
    """The same words on the same lines. The amount of white space, and blank lines, do not count."""
    if expected.rstrip() == printed.rstrip():
        return True
    return all(_same_word(*pair) for pair in zip_longest(_words(expected), _words(printed), fillvalue=b""))


def same_result(accepted: tuple[Any, ...], returned_json: bytes) -> bool:
    try:
        returned = json.loads(returned_json, parse_int=_integer)
    except (ValueError, RecursionError):
        return False
    return any(_same_value(expected, returned) for expected in accepted)


def _words(output: bytes) -> Iterator[bytes]:
    """Lazily, so that a flood of wrong output costs neither time nor memory."""
    for line in BytesIO(output):
        if not line.isspace():
            yield from (word[0] for word in _WORD.finditer(line))
            yield b"\n"


def _same_word(expected: bytes, printed: bytes) -> bool:
    if expected == printed:
        return True
    if not (_NUMBER.fullmatch(expected) and _NUMBER.fullmatch(printed)):
        return False
    if not (_HAS_FRACTION.search(expected) or _HAS_FRACTION.search(printed)):
        return False  # Digits may be text: 011 is not 11.
    return _close(Decimal(expected.decode()), Decimal(printed.decode()), relative=bool(_HAS_FRACTION.search(expected)))


def _same_value(expected: Any, returned: Any) -> bool:
    match expected, returned:
        case list(), list():
            return len(expected) == len(returned) and all(map(_same_value, expected, returned))
        case dict(), dict():
            return expected.keys() == returned.keys() and all(_same_value(expected[k], returned[k]) for k in expected)
        case int() | float(), int() | float() | Decimal():
            return _close(Decimal(expected), Decimal(returned), relative=isinstance(expected, float))
    return bool(expected == returned)


def _close(expected: Decimal, found: Decimal, *, relative: bool) -> bool:
    if not (expected.is_finite() and found.is_finite()):
        return str(expected) == str(found)
    scale = max(expected.copy_abs(), Decimal(1)) if relative else 1
    return _ARITHMETIC.subtract(expected, found).copy_abs() <= _ARITHMETIC.multiply(TOLERANCE, scale)


def _integer(digits: str) -> int | Decimal:
    return int(digits) if len(digits) <= _MAX_INT_DIGITS else Decimal(digits)
