"""Get a verified local copy of a data set's file, from a mirror, the cache or the network."""

from contextlib import AbstractContextManager
from pathlib import Path

from samrpo import storage
from samrpo.errors import UserError
from samrpo.tasks.sources import pins
from samrpo.tasks.sources.catalogue import Source
from samrpo.tasks.sources.pins import Pin


def data_cache() -> Path:
    """Return the folder of downloaded data. It has a mirror's layout, so a copy of it can serve as one."""
    return storage.cache_dir() / "data"


def obtain(source: Source, mirror: Path | None) -> tuple[Path, Pin]:
    """Return the file and its pin from the mirror, else the cache, else a download. With a mirror, never download."""
    if mirror is not None and not mirror.is_dir():
        raise UserError(f"The data mirror {mirror} is not a folder.")
    if mirror is not None and (mirror / source.file).is_file():
        return mirror / source.file, _verify_mirrored(source, mirror)
    cached = data_cache() / source.file
    # Look before locking: a cache that was filled in advance may be read-only.
    pin = _verified_in_cache(source)
    if pin:
        return cached, pin
    if mirror is not None:
        raise UserError(
            f"The data mirror has no {mirror / source.file}. Put the file there, "
            "or unset data.mirror and SAMRPO_DATA_MIRROR to download it."
        )
    with _folder_lock(source):
        pin = _verified_in_cache(source)  # Another process may have downloaded it while this one waited.
        return cached, pin or _download(source)


def _folder_lock(source: Source) -> AbstractContextManager[None]:
    return storage.locked((data_cache() / source.file).with_name(".lock"))


def _verified_in_cache(source: Source) -> Pin | None:
    """Return the cached file's pin, or None unless the file is there and matches it."""
    path = data_cache() / source.file
    pin = pins.pin_of(source, data_cache())
    if not pin or not path.is_file():
        return None
    return pin if storage.sha256_of(path) == pin.sha256 else None


def _verify_mirrored(source: Source, mirror: Path) -> Pin:
    """Check a mirror's file against the mirror's pin and the cache's. Record the cache's pin on first use."""
    path = mirror / source.file
    found = Pin(storage.sha256_of(path), pins.catalogued_revision(source))
    mirror_pin = pins.pin_of(source, mirror)
    if mirror_pin:
        _check_hash(source, str(path), found, mirror_pin, mirror)
        found = mirror_pin  # It may also know the revision.

    cache_pin = pins.pin_of(source, data_cache()) or _record_first_pin(source, found)
    _check_hash(source, str(path), found, cache_pin, data_cache())
    return cache_pin


def _record_first_pin(source: Source, found: Pin) -> Pin:
    """Record a pin in the cache, and return it. If another process has just recorded one, return that instead."""
    with _folder_lock(source):
        recorded = pins.pin_of(source, data_cache())
        if recorded:
            return recorded
        pins.record(source, data_cache(), found)
        return found


def _download(source: Source) -> Pin:
    from samrpo.tasks.sources.download import DownloadError, download

    target = data_cache() / source.file
    expected = pins.pin_of(source, data_cache())
    storage.discard_drafts(target.parent)
    with storage.atomic(target) as draft:
        try:
            revision = download(source.origin, expected.revision if expected else None, draft, source.file)
        except DownloadError as error:
            raise UserError(
                f"Could not download {error}.\nGive a file's path in place of the data set's name, or set "
                f"data.mirror=DIR (or SAMRPO_DATA_MIRROR) to a folder that holds {source.file}."
            ) from None
        found = Pin(storage.sha256_of(draft), revision)
        if expected:
            _check_hash(source, f"The download of {source.file}", found, expected, data_cache())
        if not source.sha256:
            pins.record(source, data_cache(), found)
    return found


def _check_hash(source: Source, subject: str, found: Pin, expected: Pin, recorded_in: Path) -> None:
    if found.sha256 == expected.sha256:
        return
    if source.sha256:
        remedy = "To use a changed file, give its path in place of the data set's name."
    else:
        remedy = f"If the change is meant, delete {pins.record_path(source, recorded_in)}."
    raise UserError(f"{subject} has SHA-256 {found.sha256}, not {expected.sha256}.\n{remedy}")
