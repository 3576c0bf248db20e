"""Load a split with the `datasets` library, from the hub or a folder, and keep it in our cache as a Parquet file.

The cached copy is the pin: later launches and jobs read it, and contact no hub.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from samrpo.config import SourceConfig
from samrpo.errors import UserError
from samrpo.pretrained import why_unreachable
from samrpo.runs.digest import digest
from samrpo.storage import atomic, locked, sha256_of
from samrpo.tasks.sources.cache import data_cache

PIN_FILE = "pin.json"


def cached_split(source: SourceConfig, splits: Sequence[str], mirror: str | None) -> Path | None:
    """Return the folder of the source's copy, in the mirror or the cache, or None if it has not been fetched."""
    folders = (Path(root, _place(source, splits)) for root in (mirror, data_cache()) if root)
    return next((folder for folder in folders if folder.exists()), None)


def fetch_split(source: SourceConfig, splits: Sequence[str], mirror: str | None) -> tuple[Path, dict[str, Any]]:
    """Return the Parquet file of the first of `splits` that the source has, and its pin: its commit and its hash."""
    if not (folder := cached_split(source, splits, mirror)):
        folder = data_cache() / _place(source, splits)
        if mirror and not Path(source.path).is_absolute():
            raise UserError(f"The mirror {mirror} has no copy of {source.path}, and nothing is downloaded beside one.")
        with locked(folder.with_name(".lock")):
            if not folder.exists():  # Another process may have fetched it while this one waited.
                _save(source, splits, folder)
    try:
        pin = json.loads((folder / PIN_FILE).read_bytes())
        if sha256_of(folder / pin["file"]) == pin["file_sha256"]:
            return folder / pin["file"], pin
    except (KeyError, OSError, ValueError):
        pass
    raise UserError(f"The copy of {source.path} in {folder} is damaged. Delete that folder to fetch it again.")


def _place(source: SourceConfig, splits: Sequence[str]) -> Path:
    path = Path(source.path)
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_absolute() else []
    content = [sha256_of(file) for file in files if not any(p.startswith(".") for p in file.relative_to(path).parts)]
    return Path("hub", f"{path.name}-{digest([source.path, source.name, splits, source.revision, content])}")


def _save(source: SourceConfig, splits: Sequence[str], folder: Path) -> None:
    try:
        rows, split, commit = _load(source, splits)
    except UserError:
        raise
    except Exception as error:  # The library, the hub's client and each file format have errors of their own.
        reason = " ".join(str(error).split()) or type(error).__name__
        raise UserError(f"Cannot load the data set {source.path}: {reason}") from error
    # The hash is of the rows, as a Parquet file's bytes change with pyarrow's version.
    content = hashlib.sha256()
    for batch in rows.with_format("arrow").iter(batch_size=100):
        content.update(json.dumps(batch.to_pylist(), default=repr).encode())
    with atomic(folder) as draft:
        draft.mkdir()
        rows.to_parquet(file := draft / f"{Path(source.path).name}.parquet")
        pin = {"hub_id": source.path, "name": source.name, "split": split, "revision": commit}
        pin |= {"sha256": content.hexdigest(), "file": file.name, "file_sha256": sha256_of(file)}
        (draft / PIN_FILE).write_text(json.dumps(pin, indent=2))


def _load(source: SourceConfig, splits: Sequence[str]) -> tuple[Any, str, str | None]:
    """Return the rows, their split, and the hub's commit."""
    import datasets
    from huggingface_hub import HfApi, constants, is_offline_mode

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # Telemetry.
    commit = None
    if not Path(source.path).is_absolute():
        if fault := "HF_HUB_OFFLINE is set" if is_offline_mode() else why_unreachable(constants.ENDPOINT):
            raise UserError(f"{source.path} is not a file or folder here, and the hub does not answer ({fault}).")
        commit = HfApi(constants.ENDPOINT).dataset_info(source.path, revision=source.revision).sha
    loaded = datasets.load_dataset(source.path, source.name, split=source.split, revision=commit)
    if source.split:
        return loaded, source.split, commit
    for split in (*splits, *(loaded if len(loaded) == 1 else ())):
        if split in loaded:
            return loaded[split], split, commit
    raise UserError(f"{source.path} has no split {splits[0]}. Set its split to one of: {', '.join(loaded)}.")
