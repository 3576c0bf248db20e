"""Import what every run needs, in the fork server, and tell whether a forked worker can use those imports."""

import importlib.util
import sys
import time
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from samrpo.experiments.launch.worker import TRAINER, import_quickly
from samrpo.user_code import LIBRARY_FOLDERS, stamp

MODULES = (TRAINER, "samrpo.backends.local.engine")
MODULES_IF_INSTALLED = ("pandas", "peft")
"""pyarrow and transformers import these at their first save."""


class Preloaded:
    """The imports of this process. `started` is when it was started, in nanoseconds since the epoch."""

    def __init__(self, started: int) -> None:
        self.why_unusable = _import_all()
        """Why no fork of this process can use the imports. None if it can."""

        # A package's installation changes its library folder. transformers remembers which packages it found.
        files = [*_files_by_module().values(), *LIBRARY_FOLDERS]
        self._stamps = {Path(file): stamp(Path(file)) for file in files}
        ended = time.time_ns()
        change_times = [changed for changed, _ in filter(None, self._stamps.values())]
        self._changed_while_importing = any(started < changed < ended for changed in change_times)

    def has_changed(self) -> bool:
        """Return whether a new process might import other code."""
        return self._changed_while_importing or any(stamp(file) != before for file, before in self._stamps.items())

    def why_shadowed(self, import_path: Sequence[str]) -> str | None:
        """Name a module of the user's that a new process might import in place of one that is loaded here."""
        users_folders = [folder for folder in import_path if folder not in sys.path]
        for name, loaded in _files_by_module().items():
            if "." in name or name.startswith("__"):
                continue
            spec = PathFinder.find_spec(name, users_folders)
            if spec and spec.origin and spec.origin != loaded:
                return f"{spec.origin} has the name of one"
        return None


def _import_all() -> str | None:
    """Import the modules, and return any reason why a fork could not use them."""
    if sys.platform != "linux":
        return "forking is safe only on Linux"
    installed = [name for name in MODULES_IF_INSTALLED if importlib.util.find_spec(name)]
    open_before = open_files()
    try:
        for name in (*MODULES, *installed):
            import_quickly(name)
    except Exception:  # The run meets the error again, and records it.
        return "an import failed"
    if open_files() - open_before:
        return "an import left something open that a fork cannot share, such as the CUDA driver"
    return None


def open_files() -> set[Path]:
    """Return the files, devices, pipes and sockets that this process has open. Only Linux lists them."""
    links = list(Path("/proc/self/fd").iterdir())
    return {link.readlink() for link in links if link.is_symlink()}  # The listing's own has closed by now.


def _files_by_module() -> dict[str, str]:
    # Not by getattr, which would make a lazy module import what it stands for.
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.items()}
    return {name: file for name, file in files.items() if file}
