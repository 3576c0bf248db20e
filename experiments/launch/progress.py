"""Show progress on standard error: of slow planning steps, and of runs, as read from their folders."""

import math
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column

from samrpo.runs.folder import RunFolder

REFRESH_SECONDS = 0.25
RUNS_READ_A_SECOND = 100
"""A cap, so that polling a large sweep's folders takes little CPU from its runs."""
LINE_SECONDS = 15
"""The usual time between two lines of progress."""
LOG_MARK = " samrpo: "
BLOCK_BYTES = 2**16
QUIET_SECONDS = 1.0
_counted: list[Sized] = []
"""The `done` collection of each open `reporting` block."""


@contextmanager
def reporting(activity: str, done: Sized = ()) -> Iterator[None]:
    """Print a line now and then, once the block has taken `QUIET_SECONDS`.

    `done` is a collection that the block fills. A block inside another only adds to the outer one's count.
    """
    started = time.monotonic()
    ended = threading.Event()
    is_inside_another = bool(_counted)

    def pause() -> float:
        """Return the time to the next line. It doubles, up to `LINE_SECONDS`."""
        elapsed = time.monotonic() - started
        return max(QUIET_SECONDS, min(elapsed, LINE_SECONDS))

    def report() -> None:
        if is_inside_another:
            return
        while not ended.wait(pause()):
            count = sum(len(collection) for collection in _counted)
            so_far = f"{count} done, " if count else ""
            sys.stderr.write(f"{activity} ({so_far}{time.monotonic() - started:.0f} s)\n")

    # In a thread, as one call may take minutes to read or hash a file.
    thread = threading.Thread(target=report, daemon=True)
    _counted.append(done)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        _counted.pop()


class SweepProgress:
    """Shows each run's step: as live bars on a terminal, and as occasional lines anywhere else."""

    def __init__(self, labels: Mapping[RunFolder, str]) -> None:
        self._labels = dict(labels)
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TextColumn("{task.fields[activity]}", markup=False, table_column=Column(overflow="ellipsis")),
            console=self._console,
            transient=True,
            auto_refresh=False,
            disable=not self._console.is_terminal,
        )
        self._tasks = {
            folder: self._bars.add_task(label, visible=False, activity="") for folder, label in labels.items()
        }
        self._refreshed = -math.inf
        self._printed: dict[RunFolder, tuple[str, float]] = {}
        """The status in each run's last printed line, and when that was printed."""
        self._warned: set[str] = set()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._refreshed = -math.inf  # So that this last refresh is not skipped as too soon.
        self.refresh()
        if self._console.is_terminal:
            self._bars.stop()

    def print_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._console.print(message, style="bold yellow")

    def refresh(self) -> None:
        interval = max(REFRESH_SECONDS, len(self._labels) / RUNS_READ_A_SECOND)
        if time.monotonic() - self._refreshed < interval:
            return
        self._refreshed = time.monotonic()
        for folder in list(self._labels):  # A copy, as finished runs are dropped.
            if folder.exists():
                self._show(folder)
        self._bars.refresh()

    def _show(self, folder: RunFolder) -> None:
        record = folder.record()
        for warning in record.get("warnings", []):
            self.print_once(f"WARNING: {warning}")
        step = folder.metrics.steps()
        steps = record["config"]["train"]["steps"]
        is_on_slurm = bool(record.get("job"))
        status = folder.status() if is_on_slurm else record["status"]
        if status == "queued" and not is_on_slurm:  # A run that waits for a slot is not shown.
            self._bars.update(self._tasks[folder], visible=False)
            return

        activity = _activity(folder, status, steps)
        has_bar = status in ("queued", "running")
        self._bars.update(self._tasks[folder], completed=step, total=steps, activity=activity, visible=has_bar)
        is_on_screen = has_bar and self._console.is_terminal
        if not is_on_screen and self._is_line_due(folder, status):
            self._printed[folder] = status, self._refreshed
            self._console.print(f"{self._labels[folder]}  {step}/{steps}  {activity}")
        if status == "complete":
            del self._labels[folder]

    def _is_line_due(self, folder: RunFolder, status: str) -> bool:
        last_status, last_time = self._printed.get(folder, (None, 0.0))
        if status != last_status:
            return True
        return status == "running" and self._refreshed - last_time > LINE_SECONDS


def _activity(folder: RunFolder, status: str, steps: int) -> str:
    """Return what a run is doing, or waiting for."""
    if status == "running":
        latest = _latest_activity(folder)
        time_left = folder.metrics.time_left(steps)
        return f"{time_left}  {latest}" if time_left else latest
    if status == "queued":
        job_status = folder.job_status()
        if job_status and job_status.reason:
            return f"queued ({job_status.reason})"
    return status


def _latest_activity(folder: RunFolder) -> str:
    """Return the last line that samrpo itself wrote to the run's log, skipping libraries' output."""
    with folder.log_file.open("rb") as file:
        end = file.seek(0, os.SEEK_END)
        # Go back from the end a block at a time, until a read starts at the file's first byte.
        for start in range(end - BLOCK_BYTES, -BLOCK_BYTES, -BLOCK_BYTES):
            file.seek(max(0, start))
            # Two blocks, so that one of the reads holds the whole line.
            text = file.read(2 * BLOCK_BYTES).decode(errors="replace")
            _, found, rest = text.rpartition(LOG_MARK)
            if found:
                return rest.partition("\n")[0]
    return "starting"
