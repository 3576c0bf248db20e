"""The nodes after a job's first. They serve its worker for as long as it lives, and leave the job's fate to it."""

import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from samrpo.runs.folder import RunFolder
from samrpo.runs.process import spawn
from samrpo.storage import write_text

NODE = "samrpo.backends.verl.node"
STOP_SIGNALS = (signal.SIGUSR2, signal.SIGTERM)
"""Slurm sends these to every process of a job, so all but its tasks have them blocked."""
POLL_SECONDS = 0.2
LEAVING_SECONDS = 20


@dataclass(frozen=True)
class Nodes:
    """What the tasks of one start of one job tell each other, through files."""

    path: Path
    count: int

    def dismiss(self) -> None:
        """Tell the other nodes that the worker has ended, and give them a while to clean up."""
        if self.count > 1:
            write_text(self.path / "dismissed", "")
        deadline = time.monotonic() + LEAVING_SECONDS + 5
        while len(self._statuses()) < self.count - 1 and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def are_dismissed(self) -> bool:
        return (self.path / "dismissed").exists()

    def report(self, rank: int, status: int) -> None:
        write_text(self.path / f"node{rank}", str(status))

    def failures(self) -> dict[int, int]:
        """The exit status of each rank that failed."""
        return {rank: status for rank, status in self._statuses().items() if status}

    def _statuses(self) -> dict[int, int]:
        files = {rank: self.path / f"node{rank}" for rank in range(1, self.count)}
        return {rank: int(file.read_text()) for rank, file in files.items() if file.exists()}


def lend_node(folder: RunFolder, nodes: Nodes, rank: int) -> None:
    """Reports a failure and does not raise it, or srun would kill the first task before that could record it."""
    signals: set[int] = set()
    for number in STOP_SIGNALS:  # Neither is a reason to leave: the worker needs this node to save.
        signal.signal(number, lambda heard, _: signals.add(heard))

    def worker_has_ended() -> bool:
        # A first task that is killed dismisses no one, but then srun sends SIGTERM, and the worker frees the lock.
        return nodes.are_dismissed() or (signal.SIGTERM in signals and not folder.lock.is_held())

    with spawn(NODE, folder, folder.node_log_file(rank), {}, blocked=STOP_SIGNALS) as process:
        while process.poll() is None and not worker_has_ended():
            time.sleep(POLL_SECONDS)
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=LEAVING_SECONDS)  # Closes its standard input.
        status = process.returncode
        process.kill()
    nodes.report(rank, status or 0)  # To be slow in leaving is not to fail.
