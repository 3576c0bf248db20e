"""Make a config's paths absolute, so that it means the same in any process and working folder."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from samrpo.backends.models import EMBEDDED
from samrpo.config import Config
from samrpo.rewards.builtin import model_needed_by
from samrpo.runs.folder import RunFolder
from samrpo.tasks import datasets
from samrpo.tasks.files.rows import FORMATS, format_of

FolderOf = Callable[[str, str], Path]
"""Given a config key and its relative path, returns the folder that the path starts from."""


def with_absolute_paths(config: Config, folder_of: FolderOf) -> Config:
    def absolute(key: str, path: str) -> str:
        return _absolute(path, folder_of(key, path))

    def model(key: str, path: str) -> str:
        is_folder = path != EMBEDDED and (path.startswith((".", "~")) or Path(absolute(key, path)).exists())
        return absolute(key, path) if is_folder else path

    def source(key: str, given: Any) -> Any:
        if isinstance(given, list):
            return [source(key, item) for item in given]
        if isinstance(given, dict):
            return given | {"path": source(key, given["path"])}
        return (
            given if given in datasets.NAMES or _is_hub_id(given, Path(absolute(key, given))) else absolute(key, given)
        )

    settings = config.model_dump()
    data = settings["data"]
    data |= {kind: source(f"data.{kind}", data[kind]) for kind in ("train", "eval")}
    data["mirror"] = mirror_folder(data["mirror"] and absolute("data.mirror", data["mirror"]))
    settings["results_dir"] = absolute("results_dir", config.results_dir)
    settings["code_dir"] = config.code_dir and absolute("code_dir", config.code_dir)
    settings["model"]["path"] = model("model.path", config.model.path)
    for section in ("objectives", "metrics"):
        for name, entry in settings["task"][section].items():
            needed = model_needed_by(entry["reward"])
            options = entry["options"]
            if needed and isinstance(options.get(needed.path_option), str):
                key = f"task.{section}.{name}.options.{needed.path_option}"
                options[needed.path_option] = model(key, options[needed.path_option])
    if run := config.init_from:  # A run's path, its folder's name or its id.
        named = [path for path in Path(settings["results_dir"]).glob("runs/*") if RunFolder(path).matches_name(run)]
        settings["init_from"] = str(named[0]) if named else absolute("init_from", run)
    return Config.model_validate(settings)


def mirror_folder(chosen: str | None) -> str | None:
    mirror = chosen or os.environ.get("SAMRPO_DATA_MIRROR")
    return _absolute(mirror, Path()) if mirror else None


def _is_hub_id(text: str, as_path: Path) -> bool:
    """Return whether a source is `owner/name` on the hub. Beside a folder called `owner`, it is a path."""
    is_like_one = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) and format_of(as_path) not in FORMATS
    return bool(is_like_one) and not as_path.parent.exists()


def _absolute(path: str, folder: Path) -> str:
    return os.path.abspath(folder / Path(path).expanduser())  # noqa: PTH100 (resolve() would rename symlinked files)
