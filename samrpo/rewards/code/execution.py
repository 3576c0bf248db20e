"""One program against one problem's tests. Outputs are judged here, outside the sandbox."""

import marshal
import re
from collections import Counter
from enum import Enum, auto
from threading import Event
from typing import NamedTuple

from samrpo.rewards.code import imports
from samrpo.rewards.code.matching import same_output, same_result
from samrpo.rewards.code.process import MIN_OUTPUT_BYTES, Ending, Job, Limits, Signalled, Supervisor, supervised
from samrpo.rewards.code.references import CallTest, StreamTest, Suite
from samrpo.rewards.code.sandbox import Sandbox

ATTEMPTS = 3
MAX_PROGRAM_CHARACTERS = 200_000
MAX_TIME_OUTS_IN_A_ROW = 10

_SENDS_SIGNALS = re.compile(r"\b(?:kill|killpg|pthread_kill|raise_signal|send_signal)\b")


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
        prelude=f"{imports.prelude(program)}\n{prelude}" if suite.function_name else prelude,
        preload=imports.modules_to_preload(program),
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
