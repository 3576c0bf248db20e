"""Load a split with the `datasets` library, from the hub or a folder, and keep it in our cache as a Parquet file.

The cached copy is the pin: later launches and jobs read it, and contact no hub.
"""

import hashlib
import json
import logging
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from samrpo.config import SourceConfig
from samrpo.digest import digest
from samrpo.errors import UserError
from samrpo.pretrained import why_unreachable
from samrpo.storage import atomic, discard_drafts, locked, scratch, sha256_of
from samrpo.tasks.sources.cache import data_cache

log = logging.getLogger(__name__)

PIN_FILE = "pin.json"
MAX_MESSAGE_CHARACTERS = 2000


def cached_split(source: SourceConfig, splits: Sequence[str], mirror: str | None) -> Path | None:
    """Return the folder of the source's copy, in the mirror or the cache, or None if it has not been fetched."""
    place = _place(source, splits)
    for root in (mirror, data_cache()):
        if root and Path(root, place).exists():
            return Path(root, place)
    return None


def fetch_split(source: SourceConfig, splits: Sequence[str], mirror: str | None) -> tuple[Path, dict[str, Any]]:
    """Return the Parquet file of the first of `splits` that the source has, and its pin: its commit and its hash."""
    folder = cached_split(source, splits, mirror)
    if folder:
        pin = _verified_pin(source, folder)
        _check_request(source, pin, folder)
        return folder / pin["file"], pin
    if mirror and not Path(source.path).is_absolute():
        raise UserError(f"The mirror {mirror} has no copy of {source.path}, and nothing is downloaded beside one.")
    folder = data_cache() / _place(source, splits)
    with locked(folder.with_name(".lock")):
        if not folder.exists():  # Another process may have fetched it while this one waited.
            discard_drafts(folder.parent)
            _save(source, splits, folder)
    pin = _verified_pin(source, folder)
    return folder / pin["file"], pin


def _verified_pin(source: SourceConfig, folder: Path) -> dict[str, Any]:
    with suppress(KeyError, OSError, ValueError):
        pin: dict[str, Any] = json.loads((folder / PIN_FILE).read_bytes())
        if sha256_of(folder / pin["file"]) == pin["file_sha256"]:
            return pin
    raise UserError(f"The copy of {source.path} in {folder} is damaged. Delete that folder to fetch it again.")


def _check_request(source: SourceConfig, pin: dict[str, Any], folder: Path) -> None:
    """Raise if the copy is not of the split that was named. If a branch or tag was, warn that the copy may be old."""
    if source.split and source.split != pin["split"]:  # A lone split stands in for the default, in the same folder.
        raise UserError(f"{source.path} has no split {source.split}. Set its split to {pin['split']}.")
    if source.revision and not pin["revision"].startswith(source.revision):
        log.warning(
            f"{source.path} is read at commit {pin['revision']}, where {source.revision} was when it was fetched. "
            f"For newer rows, give their commit as the revision, or delete its copies in {folder.parent}."
        )


def _place(source: SourceConfig, splits: Sequence[str]) -> Path:
    """Return where the source's copy lies within the cache or a mirror. A local folder counts by its content."""
    path = Path(source.path)
    content = _file_hashes(path) if path.is_absolute() else []
    key: list[Any] = [source.path, source.name, splits, source.revision, content]
    if source.data_files:
        key.append(source.data_files)
    return Path("hub", f"{path.name}-{digest(key)}")


def _file_hashes(folder: Path) -> list[str]:
    hashes = []
    for file in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        if file.is_file() and not is_hidden:
            hashes.append(sha256_of(file))
    return hashes


def _save(source: SourceConfig, splits: Sequence[str], folder: Path) -> None:
    # If the hub fails, `datasets` silently loads the newest revision in its own cache. So it gets an empty one.
    with scratch(folder.parent) as library_cache, atomic(folder) as draft:
        try:
            commit = _commit_of(source)
            rows, split = _load(source, splits, commit, library_cache)
        except UserError:
            raise
        except Exception as error:  # The library, the hub's client and each file format have errors of their own.
            raise UserError(f"Cannot load the data set {source.path}: {_explain(error)}") from error

        sha256 = _hash_of_rows(rows)
        draft.mkdir()
        file = draft / f"{Path(source.path).name}.parquet"
        rows.to_parquet(file)
        pin = {
            **_request(source),
            "split": split,
            "revision": commit,
            "sha256": sha256,
            "file": file.name,
            "file_sha256": sha256_of(file),
        }
        (draft / PIN_FILE).write_text(json.dumps(pin, indent=2))


def _hash_of_rows(rows: Any) -> str:
    """Hash a data set's rows, and not its Parquet file, whose bytes change with pyarrow's version."""
    content = hashlib.sha256()
    for batch in rows.with_format("arrow").iter(batch_size=100):
        content.update(json.dumps(batch.to_pylist(), default=repr).encode())
    return content.hexdigest()


def _request(source: SourceConfig) -> dict[str, Any]:
    """Return what the source asks for, other than its split."""
    return {"hub_id": source.path, "name": source.name, "data_files": source.data_files, "asked": source.revision}


def _commit_of(source: SourceConfig) -> str | None:
    """Return the hub's commit to fetch, or None for a local folder.

    If another split of the source is cached, its commit is used, since a later one may have moved rows between splits.
    """
    from huggingface_hub import HfApi, constants, is_offline_mode

    if Path(source.path).is_absolute():
        return None
    fault = "HF_HUB_OFFLINE is set" if is_offline_mode() else why_unreachable(constants.ENDPOINT)
    if fault:
        raise UserError(f"{source.path} is not a file or folder here, and the hub does not answer ({fault}).")
    for file in sorted(data_cache().glob(f"hub/{Path(source.path).name}-*/{PIN_FILE}")):
        with suppress(ValueError):  # A damaged pin is reported when its own split is read.
            pin = json.loads(file.read_bytes())
            is_same_request = _request(source).items() <= pin.items()
            if is_same_request:
                return str(pin["revision"])
    return HfApi(constants.ENDPOINT).dataset_info(source.path, revision=source.revision).sha


def _load(source: SourceConfig, splits: Sequence[str], commit: str | None, cache: Path) -> tuple[Any, str]:
    """Return the rows, and their split."""
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # Telemetry.
    loaded = datasets.load_dataset(
        source.path,
        source.name,
        data_files=source.data_files,
        split=source.split,
        revision=commit,
        cache_dir=str(cache),
    )
    if source.split:
        return loaded, source.split
    for split in splits:
        if split in loaded:
            return loaded[split], split
    if len(loaded) == 1:
        [only] = loaded
        return loaded[only], only
    raise UserError(f"{source.path} has no split {splits[0]}. Set its split to one of: {', '.join(loaded)}.")


def _explain(error: BaseException) -> str:
    """Return an error's message and its first cause's. `datasets` hides a file's fault or a 503 behind a vague one."""
    from datasets.exceptions import DatasetGenerationError

    root = error
    while cause := root.__cause__ or root.__context__:
        root = cause
    messages = [textwrap.shorten(str(each), MAX_MESSAGE_CHARACTERS) or type(each).__name__ for each in (error, root)]
    explanation = ": ".join(message.rstrip(".") for message in dict.fromkeys(messages))
    if isinstance(error, DatasetGenerationError):
        return f"{explanation}. If its files differ in their columns, choose some with the source's data_files."
    return f"{explanation}."
