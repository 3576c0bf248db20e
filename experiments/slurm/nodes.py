"""The extra nodes of a multi-node job. Each runs a Ray node until the worker on the head node ends.

Only the head task (task.py) decides whether the job succeeds, fails or is requeued.
"""

import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from samrpo.runs.folder import RunFolder
from samrpo.runs.process import REQUEUE_SIGNALS, spawn
from samrpo.storage import write_text

NODE = "samrpo.backends.verl.node"
STOP_SIGNALS = (*REQUEUE_SIGNALS, signal.SIGTERM)
"""Slurm sends these to every process of a job. Only the tasks handle them; their child processes block them."""
POLL_SECONDS = 0.2
SHUTDOWN_SECONDS = 20


@dataclass(frozen=True)
class Nodes:
    """The files through which a job's tasks signal each other. Each restart of the job has its own folder."""

    path: Path
    count: int

    def stop_all(self) -> None:
        """Tell the other nodes that the worker has ended, and give them a while to clean up."""
        if self.count > 1:
            write_text(self.path / "dismissed", "")
        deadline = time.monotonic() + SHUTDOWN_SECONDS + 5
        while len(self._statuses()) < self.count - 1 and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def stop_requested(self) -> bool:
        return (self.path / "dismissed").exists()

    def report(self, rank: int, status: int) -> None:
        write_text(self.path / f"node{rank}", str(status))

    def failures(self) -> dict[int, int]:
        """Return the exit status of each rank that failed."""
        return {rank: status for rank, status in self._statuses().items() if status}

    def _statuses(self) -> dict[int, int]:
        """Return the exit status of each rank that has reported one."""
        files = {rank: self.path / f"node{rank}" for rank in range(1, self.count)}
        return {rank: int(file.read_text()) for rank, file in files.items() if file.exists()}


def run_worker_node(folder: RunFolder, nodes: Nodes, rank: int) -> None:
    """Run this node's Ray process until the worker ends.

    A failure is reported through a file and not raised, or srun would kill the head task before it could record it.
    """
    signals: set[int] = set()
    for number in STOP_SIGNALS:  # Do not exit on these: the worker needs this node to save.
        signal.signal(number, lambda received, _: signals.add(received))

    def worker_has_ended() -> bool:
        if nodes.stop_requested():
            return True
        # A killed head task writes no stop file, but then srun sends SIGTERM and the worker frees the lock.
        return signal.SIGTERM in signals and not folder.lock.is_held()

    with spawn(NODE, folder, folder.node_log_file(rank), {}, blocked=STOP_SIGNALS) as process:
        while process.poll() is None and not worker_has_ended():
            time.sleep(POLL_SECONDS)
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=SHUTDOWN_SECONDS)  # Closes its standard input.
        status = process.returncode
        process.kill()
    nodes.report(rank, status or 0)  # A slow shutdown is not a failure.
