"""How the other nodes of a job find its Ray head: a file in the run's folder that only its owner can read."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from samrpo.runs.folder import RunFolder
from samrpo.storage import atomic


def _file(folder: RunFolder) -> Path:
    """Named for this start of this job, so that no node follows one that a killed head left."""
    job, restart = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_RESTART_COUNT", "0")
    return folder.path / f".ray-head-{job}-{restart}"


@contextmanager
def inviting(folder: RunFolder, address: str, token: str) -> Iterator[None]:
    for stale in folder.path.glob(".ray-head-*"):
        stale.unlink()
    with atomic(_file(folder), private=True) as draft:
        draft.touch(mode=0o600)
        draft.write_text(json.dumps([address, token]))
    try:
        yield
    finally:
        _file(folder).unlink()


def invitation(folder: RunFolder) -> tuple[str, str] | None:
    """The head's address and token, for as long as it wants company."""
    try:
        address, token = json.loads(_file(folder).read_text())
    except FileNotFoundError:
        return None
    return address, token
