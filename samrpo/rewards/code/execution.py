"""Run one program on one problem's tests, and compare its outputs with the expected ones, outside the sandbox."""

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
from samrpo.rewards.code.process import (
    MIN_OUTPUT_BYTES,
    Job,
    Limits,
    Outcome,
    Supervisor,
    UnexpectedSignal,
    start_supervisor,
)
from samrpo.rewards.code.references import CallTest, StdinTest, Suite
from samrpo.rewards.code.sandbox import Sandbox

ATTEMPTS = 3
MAX_PROGRAM_CHARACTERS = 200_000
MAX_TIME_OUTS_IN_A_ROW = 10
TOLERANCE = Decimal("1e-6")

_SENDS_SIGNALS = re.compile(r"\b(?:kill|killpg|pthread_kill|raise_signal|send_signal)\b")
_NUMBER = re.compile(rb"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?+\d{1,3})?")  # `-12`, `.5` or `1.5e-3`
_HAS_FRACTION = re.compile(rb"\.|[eE]-")  # `1.0` or `1e-3`
_TOKEN = re.compile(rb"\S+")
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
    """Run the tests and score the program. After a fault, retry the test in a new sandbox.

    Raise OSError if a test has no verdict after ATTEMPTS tries.
    """
    if not program.strip() or len(program) > MAX_PROGRAM_CHARACTERS:
        return Scores(0.0, 0.0)
    job = _job(program, prelude, suite)
    verdicts: list[Verdict] = []
    faults_at: Counter[int] = Counter()
    while not _is_done(verdicts, suite):
        try:
            with start_supervisor(job, limits, sandbox) as supervisor:
                while not _is_done(verdicts, suite):
                    if cancelled.is_set():
                        raise KeyboardInterrupt
                    test = suite.tests[len(verdicts)]
                    verdicts.append(_run_test(supervisor, test))
        except OSError as fault:
            faults_at[len(verdicts)] += 1
            if faults_at[len(verdicts)] < ATTEMPTS:
                continue
            kills_itself = isinstance(fault, UnexpectedSignal) and _SENDS_SIGNALS.search(program)
            if not kills_itself:
                raise
            verdicts.append(Verdict.CRASHED)  # A score of None would let it avoid the penalty.

    pass_rate = verdicts.count(Verdict.PASSED) / len(suite.tests)
    ran_cleanly = all(verdict in (Verdict.PASSED, Verdict.WRONG) for verdict in verdicts)
    return Scores(pass_rate, float(ran_cleanly))


def _job(program: str, prelude: str, suite: Suite) -> Job:
    return Job(
        program,
        suite.function_name,
        prelude=f"{interpreter.implicit_imports(program)}\n{prelude}" if suite.function_name else prelude,
        preload=interpreter.modules_to_preload(program),
        output_bytes=MIN_OUTPUT_BYTES + 4 * suite.characters,
    )


def _is_done(verdicts: list[Verdict], suite: Suite) -> bool:
    """Return whether every test has run, or so many timed out in a row that the rest are skipped.

    An endless loop would otherwise use the whole time limit on each of hundreds of tests.
    """
    keeps_timing_out = verdicts[-MAX_TIME_OUTS_IN_A_ROW:].count(Verdict.TIMED_OUT) == MAX_TIME_OUTS_IN_A_ROW
    return keeps_timing_out or len(verdicts) == len(suite.tests)


def _run_test(supervisor: Supervisor, test: StdinTest | CallTest) -> Verdict:
    given = test.stdin if isinstance(test, StdinTest) else marshal.dumps(test.arguments)
    outcome, output = supervisor.run(given)
    if outcome is Outcome.TIMED_OUT:
        return Verdict.TIMED_OUT
    if outcome is Outcome.CRASHED:
        return Verdict.CRASHED
    if isinstance(test, StdinTest):
        return Verdict.PASSED if same_output(test.stdout, output) else Verdict.WRONG
    if not output:  # It exited before the function returned.
        return Verdict.CRASHED
    return Verdict.PASSED if same_result(test.accepted, output) else Verdict.WRONG


def same_output(expected: bytes, printed: bytes) -> bool:
    """Return whether both have the same tokens on the same lines, ignoring blank lines and the amount of space."""
    if expected.rstrip() == printed.rstrip():
        return True
    return all(_same_token(*pair) for pair in zip_longest(_tokens(expected), _tokens(printed), fillvalue=b""))


def same_result(accepted: tuple[Any, ...], returned_json: bytes) -> bool:
    """Return whether a function's result, as JSON, matches any accepted value."""
    try:
        returned = json.loads(returned_json, parse_int=_parse_integer)
    except (ValueError, RecursionError):
        return False
    return any(_same_value(expected, returned) for expected in accepted)


def _tokens(output: bytes) -> Iterator[bytes]:
    """Yield the tokens and line ends lazily, so that a huge wrong output costs neither time nor memory."""
    for line in BytesIO(output):
        if not line.isspace():
            yield from (token[0] for token in _TOKEN.finditer(line))
            yield b"\n"


def _same_token(expected: bytes, printed: bytes) -> bool:
    if expected == printed:
        return True
    if not (_NUMBER.fullmatch(expected) and _NUMBER.fullmatch(printed)):
        return False
    expects_fraction = bool(_HAS_FRACTION.search(expected))
    if not expects_fraction and not _HAS_FRACTION.search(printed):
        return False  # Digits may be text: 011 is not 11.
    return _close(Decimal(expected.decode()), Decimal(printed.decode()), relative=expects_fraction)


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
    """Return whether they are within TOLERANCE. With `relative`, that grows with an expected value over 1."""
    if not (expected.is_finite() and found.is_finite()):
        return str(expected) == str(found)
    scale = max(expected.copy_abs(), Decimal(1)) if relative else 1
    return _ARITHMETIC.subtract(expected, found).copy_abs() <= _ARITHMETIC.multiply(TOLERANCE, scale)


def _parse_integer(digits: str) -> int | Decimal:
    return int(digits) if len(digits) <= _MAX_INT_DIGITS else Decimal(digits)
