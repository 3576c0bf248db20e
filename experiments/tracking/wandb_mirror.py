"""The process that keeps a live run's copy in W&B up to date, until its standard input ends with the worker."""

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
VERDICT_SECONDS = 3
"""For a launcher to record what became of a worker that was killed."""


def main(folder: RunFolder) -> str | None:
    """Why the copy is not whole, if it is not."""
    settings, ended = WandbConfig.model_validate(folder.record()["config"]["wandb"]), threading.Event()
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
    deadline = time.monotonic() + VERDICT_SECONDS
    while (status := folder.record()["status"]) == "running" and time.monotonic() < deadline:
        time.sleep(0.1)
    ending: Status = status if status in ("complete", "failed") else "interrupted"
    return ending


def _watch_worker(ended: threading.Event, seconds: float) -> None:
    """There may be nobody left to end this process, and W&B retries for hours."""
    os.read(0, 1)
    ended.set()
    time.sleep(seconds)
    print(f"No answer within wandb.wait_seconds={seconds:g}.", flush=True)
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main(RunFolder(Path(sys.argv[1]))))
