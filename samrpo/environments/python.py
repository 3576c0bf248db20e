"""The built-in tool `python`, which runs the model's code in the sandbox of the code rewards."""

import re
from collections.abc import Awaitable, Callable
from functools import cache, partial
from importlib.resources import files
from threading import Event

from samrpo.config import Config
from samrpo.errors import UserError
from samrpo.rewards.code import interpreter
from samrpo.rewards.code.detection import find_sandbox, warn_of_no_sandbox
from samrpo.rewards.code.execution import ATTEMPTS
from samrpo.rewards.code.process import Job, Limits, Outcome, UnexpectedSignal, start_supervisor
from samrpo.rewards.code.rewards import program_slots
from samrpo.rewards.code.sandbox import Sandbox
from samrpo.text import without_middle
from samrpo.threads import CallThread, outcome_within

PACKAGES = ("numpy", "sympy", "mpmath")
MAX_OUTPUT_BYTES = 1 << 20
"""A program that prints more is stopped."""
MAX_SHOWN_CHARACTERS = 4000
NO_OUTPUT = "The code printed nothing."

_ADDRESS = re.compile(r" at 0x[0-9a-f]{6,}(?=>)")
"""As in `<map object at 0x7f3a5c1d2e80>`. It differs from run to run."""


class ProgramError(Exception):
    """The model's code failed. The model reads the message."""


def make_python(config: Config) -> Callable[[str], Awaitable[str]]:
    """Return the tool for a run. Raise UserError if it is to have a sandbox, and none works here."""
    limits = Limits(min(config.sandbox.seconds, config.task.tool_seconds), config.sandbox.memory_mb)
    sandbox = find_sandbox() if config.sandbox.enabled else None
    if not sandbox:
        warn_of_no_sandbox()

    # It is async so that a run which stops can cancel the calls that still wait for their turn.
    async def python(code: str) -> str:
        """Run Python code, and return what it prints and the value of a final expression.

        It can import the standard library, numpy and sympy. No variable, import or file is kept between calls.

        Args:
            code: The code to run.
        """
        if not isinstance(code, str):
            raise ProgramError("The code must be a string.")
        cancelled = Event()
        thread = CallThread()
        try:
            running = thread.submit(partial(_run_in_turn, code, limits, sandbox, cancelled))
            outcome = await outcome_within(running, seconds=None)
        finally:
            cancelled.set()
            thread.close()
        return str(outcome.unwrap())

    return python


def _run_in_turn(code: str, limits: Limits, sandbox: Sandbox | None, cancelled: Event) -> str:
    """Wait for a slot, and run the code. After a fault that the code may not have caused, run it again."""
    with program_slots():
        for _ in range(ATTEMPTS):
            if cancelled.is_set():
                return ""
            try:
                return _run(code, limits, sandbox)
            except OSError as error:
                fault = error
    if isinstance(fault, UnexpectedSignal):  # Each time, so it sends that signal itself.
        raise ProgramError("The code was ended by a signal.")
    raise UserError(f"The tool python could not run a program, in {ATTEMPTS} tries: {fault}.") from fault


def _run(code: str, limits: Limits, sandbox: Sandbox | None) -> str:
    """Return what the code printed. Raise ProgramError if it failed."""
    preload = interpreter.modules_to_preload(code, PACKAGES)
    job = Job(_cell_source(), preload=preload, packages=PACKAGES, output_bytes=MAX_OUTPUT_BYTES)
    with start_supervisor(job, limits, sandbox) as supervisor:
        outcome, _ = supervisor.run(code.encode(errors="replace"))
        printed = supervisor.printed()

    if outcome is Outcome.TIMED_OUT:  # How much it had printed by then depends on the machine, so that is left out.
        raise ProgramError(f"The code took more than {limits.seconds:g} seconds.")
    if len(printed) >= MAX_OUTPUT_BYTES:
        raise ProgramError(f"The code printed too much:\n{_shown(printed)}")
    if outcome is Outcome.CRASHED:
        raise ProgramError(f"The code failed:\n{_shown(printed)}" if printed else "The code crashed.")
    return _shown(printed) or NO_OUTPUT


def _shown(printed: bytes) -> str:
    """Return the output as the model reads it: without addresses and, if it is long, without its middle."""
    text = _ADDRESS.sub("", printed.decode(errors="replace")).rstrip()
    return without_middle(text, MAX_SHOWN_CHARACTERS - 50)  # The rest is for the mark in its place.


@cache
def _cell_source() -> str:
    return files("samrpo.rewards.code").joinpath("cell.py").read_text()
