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

PATH_KEYS = {"code_dir", "init_from", "model.path", "data.train", "data.train.path", "data.eval", "data.eval.path"}
"""The keys that may hold the path of one of a run's inputs."""

FolderOf = Callable[[str, str], Path]
"""Given a config key and its relative path, returns the folder that the path starts from."""


def with_absolute_paths(config: Config, folder_of: FolderOf) -> Config:
    settings = config.model_dump()
    settings["results_dir"] = _path("results_dir", config.results_dir, folder_of)
    if config.code_dir:
        settings["code_dir"] = _path("code_dir", config.code_dir, folder_of)

    data = settings["data"]
    data["train"] = _source("data.train", data["train"], folder_of)
    data["eval"] = _source("data.eval", data["eval"], folder_of)
    if data["mirror"]:
        data["mirror"] = _path("data.mirror", data["mirror"], folder_of)
    data["mirror"] = mirror_folder(data["mirror"])

    settings["model"]["path"] = _model("model.path", config.model.path, folder_of)
    for key, (options, name) in reward_model_paths(settings).items():
        options[name] = _model(key, options[name], folder_of)
    if config.init_from:
        settings["init_from"] = _earlier_run(config.init_from, Path(settings["results_dir"]), folder_of)
    return Config.model_validate(settings)


def reward_model_paths(settings: dict[str, Any]) -> dict[str, tuple[dict[str, Any], str]]:
    """Return, by dotted key, where each reward model's path is: its reward's options, and that option's name."""
    places = {}
    for section in ("objectives", "metrics"):
        for name, entry in settings["task"][section].items():
            needed = model_needed_by(entry["reward"])
            options = entry["options"]
            if needed and isinstance(options.get(needed.path_option), str):
                places[f"task.{section}.{name}.options.{needed.path_option}"] = options, needed.path_option
    return places


def mirror_folder(chosen: str | None) -> str | None:
    """Return the absolute path of the chosen data mirror, or else of the environment's."""
    mirror = chosen or os.environ.get("SAMRPO_DATA_MIRROR")
    return _absolute(mirror, Path()) if mirror else None


def _path(key: str, path: str, folder_of: FolderOf) -> str:
    return _absolute(path, folder_of(key, path))


def _model(key: str, path: str, folder_of: FolderOf) -> str:
    """Make a model's folder absolute. A hub id stays as it is."""
    if path in EMBEDDED:
        return path
    absolute = _path(key, path, folder_of)
    is_folder = path.startswith((".", "~")) or Path(absolute).exists()
    return absolute if is_folder else path


def _source(key: str, source: Any, folder_of: FolderOf) -> Any:
    """Make the path of a data source absolute, or those of a list of them. A name or a hub id stays as it is."""
    if isinstance(source, list):
        return [_source(key, item, folder_of) for item in source]
    if isinstance(source, dict):
        return source | {"path": _source(key, source["path"], folder_of)}
    if source in datasets.NAMES:
        return source
    absolute = _path(key, source, folder_of)
    return source if _is_hub_id(source, Path(absolute)) else absolute


def _earlier_run(run: str, results: Path, folder_of: FolderOf) -> str:
    """Return the absolute path of a run that is given by its folder's name, its id or its path."""
    for path in results.glob("runs/*"):
        if RunFolder(path).matches_name(run):
            return str(path)
    return _path("init_from", run, folder_of)


def _is_hub_id(text: str, as_path: Path) -> bool:
    """Return whether a source is `owner/name` on the hub. Beside a folder called `owner`, it is a path."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text):
        return False
    return format_of(as_path) not in FORMATS and not as_path.parent.exists()


def _absolute(path: str, folder: Path) -> str:
    return os.path.abspath(folder / Path(path).expanduser())  # noqa: PTH100 (resolve() would rename symlinked files)
