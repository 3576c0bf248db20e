"""Make a config's paths absolute, so that it means the same in any process and working folder."""

import os
from pathlib import Path

from samrpo.backends.models import EMBEDDED
from samrpo.config import Config
from samrpo.runs.folder import RunFolder
from samrpo.tasks import datasets


def with_absolute_paths(config: Config) -> Config:
    settings = config.model_dump()
    data, model = settings["data"], settings["model"]
    settings["results_dir"] = _absolute(config.results_dir)
    data["train"] = _dataset(data["train"])
    data["eval"] = [_dataset(source) for source in data["eval"]]
    data["mirror"] = mirror_folder(data["mirror"])
    model["path"] = _model(model["path"])
    for entry in (*settings["task"]["objectives"].values(), *settings["task"]["metrics"].values()):
        if entry["reward"] == "reward_model" and isinstance(entry["options"].get("model"), str):
            entry["options"]["model"] = _model(entry["options"]["model"])
    if config.init_from:
        settings["init_from"] = _run_folder(config.init_from, Path(settings["results_dir"]))
    return Config.model_validate(settings)


def mirror_folder(chosen: str | None) -> str | None:
    mirror = chosen or os.environ.get("SAMRPO_DATA_MIRROR")
    return _absolute(mirror) if mirror else None


def _model(path: str) -> str:
    is_folder = path != EMBEDDED and (path.startswith((".", "~")) or Path(path).exists())
    return _absolute(path) if is_folder else path


def _dataset(source: str) -> str:
    return source if source in datasets.NAMES else _absolute(source)


def _run_folder(run: str, results_dir: Path) -> str:
    """Return the folder of a run that is given by its path, its folder's name or its id."""
    named = [path for path in results_dir.glob("runs/*") if RunFolder(path).matches_name(run)]
    return str(named[0]) if named else _absolute(run)


def _absolute(path: str) -> str:
    return os.path.abspath(Path(path).expanduser())  # noqa: PTH100 (resolve() would rename symlinked files)
