"""The mirror process. It keeps a live run's W&B copy up to date until the worker closes its standard input."""

import os
import sys
import threading
import time
import traceback
from pathlib import Path

from samrpo.analysis.tracking.wandb_client import Destination, WandbError, prepare_environment, wandb_errors
from samrpo.config import WandbConfig
from samrpo.runs.folder import RunFolder, Status

POLL_SECONDS = 2
RETRY_SECONDS = 60
STATUS_SECONDS = 3
"""How long to wait for the launcher to record the status of a killed worker."""


def main(folder: RunFolder) -> str | None:
    """Mirror the run, retrying after errors. Return why the copy is incomplete, or None if it is complete."""
    settings = WandbConfig.model_validate(folder.record()["config"]["wandb"])
    ended = threading.Event()
    threading.Thread(target=_watch_worker, args=(ended, settings.wait_seconds), daemon=True).start()
    prepare_environment()
    while True:
        is_last_try = ended.is_set()
        try:
            with wandb_errors():
                _follow(folder, settings, ended)
            return None
        except WandbError as error:
            traceback.print_exc()
            if is_last_try:
                return str(error)
            ended.wait(RETRY_SECONDS)


def _follow(folder: RunFolder, settings: WandbConfig, ended: threading.Event) -> None:
    from samrpo.experiments.tracking.wandb_copy import open_copy

    assert settings.mode != "off"
    with open_copy(folder, settings.mode, Destination(settings.project, settings.entity)) as copy:
        print(copy.url or "offline")
        copy.mark_running()
        while not ended.wait(POLL_SECONDS):
            copy.catch_up()
        copy.finish(_ending(folder))


def _ending(folder: RunFolder) -> Status:
    """Return how the run ended. One that is still recorded as running after a short wait was interrupted."""
    deadline = time.monotonic() + STATUS_SECONDS
    status: Status = folder.record()["status"]
    while status == "running" and time.monotonic() < deadline:
        time.sleep(0.1)
        status = folder.record()["status"]
    return status if status in ("complete", "failed") else "interrupted"


def _watch_worker(ended: threading.Event, seconds: float) -> None:
    """Set `ended` when the worker ends, and exit `seconds` later.

    W&B's client retries for hours, and if the worker has gone, no other process will stop this one.
    """
    os.read(sys.stdin.fileno(), 1)  # Blocks until the worker closes the pipe, or dies.
    ended.set()
    time.sleep(seconds)
    print(f"No answer within wandb.wait_seconds={seconds:g}.", flush=True)
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main(RunFolder(Path(sys.argv[1]))))
