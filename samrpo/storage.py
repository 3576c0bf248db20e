"""Files that survive a crash: atomic writes, locks and the shared cache."""

import errno
import fcntl
import hashlib
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".partial-"
NEARLY_FULL_BYTES = 2**16
DISK_FULL = "The disk is full. Free some space and repeat the command"


def cache_dir() -> Path:
    """Return the folder that caches downloaded data."""
    chosen = os.environ.get("SAMRPO_CACHE")
    if chosen:
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "samrpo"


@contextmanager
def atomic(target: Path, private: bool = False) -> Iterator[Path]:
    """Yield a temporary path at which to write a file or folder. On success, rename it to `target` atomically.

    Its files get the umask's permissions, whatever their writers chose. If `private`, only the owner can read them.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = _hidden_sibling(target)
    try:
        mode = _mode_of_new_file(draft, private)
        yield draft
        for path in [*draft.rglob("*"), draft]:
            _set_mode(path, mode)
            _sync(path)
        draft.replace(target)
        _sync(target.parent)
    except Exception as error:
        # torch and safetensors raise their own errors on a full disk. Check now, before the clean-up frees space.
        if disk_is_full(target.parent):
            raise OSError(errno.ENOSPC, DISK_FULL, str(target)) from error
        raise
    finally:
        _delete(draft)


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """Yield a hidden folder that is deleted afterwards, or by `discard_drafts` if this process is killed."""
    folder = _hidden_sibling(parent / "scratch")
    folder.mkdir()
    try:
        yield folder
    finally:
        _delete(folder)


def disk_is_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < NEARLY_FULL_BYTES


def write_text(target: Path, text: str) -> None:
    with atomic(target) as draft:
        draft.write_text(text, encoding="utf-8")


def discard(path: Path) -> None:
    """Delete a file or folder. Rename it first, so that a crash never leaves half of it under its own name."""
    _delete(path.rename(_hidden_sibling(path)))


def discard_drafts(folder: Path) -> None:
    """Delete the temporary files that killed processes left under a folder. The caller holds that folder's lock."""
    for draft in list(folder.rglob(f"{PARTIAL}*")):
        _delete(draft)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for a file lock and hold it. The operating system releases it if this process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hidden_sibling(path: Path) -> Path:
    return path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")


def _mode_of_new_file(path: Path, private: bool) -> int:
    """Return the mode that the umask gives, by making a file. Reading the umask would set it for every thread."""
    path.touch(0o600 if private else 0o666)
    mode = path.lstat().st_mode
    path.unlink()
    return mode


def _set_mode(path: Path, mode: int) -> None:
    """Set a regular file's mode. Leave a hard link alone, as its original would change too."""
    status = path.lstat()
    if stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and status.st_mode != mode:
        path.chmod(stat.S_IMODE(mode))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
