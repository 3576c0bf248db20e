"""Look for this machine's copy of a data set, without downloading anything."""

import glob
from pathlib import Path

from samrpo.config import SourceConfig
from samrpo.storage import sha256_of
from samrpo.tasks.datasets import GENERATED, is_on_hub, splits_for
from samrpo.tasks.hub import cached_split
from samrpo.tasks.sources import SOURCES, pins
from samrpo.tasks.sources.cache import data_cache


def is_here(source: SourceConfig, held_out: bool, mirror: str | None) -> bool:
    """Return whether a launch could read the source without a download."""
    if source.path in GENERATED:
        return True
    if is_on_hub(source):
        return cached_split(source, splits_for(source, held_out), mirror) is not None
    if source.path in SOURCES:
        copy = copy_of_named(source.path, mirror)
        return copy is not None and _is_intact(source.path, copy)
    return Path(source.path).exists() or bool(glob.glob(source.path, recursive=True))  # noqa: PTH207


def copy_of_named(name: str, mirror: str | None) -> Path | None:
    """Return a named data set's file in the mirror, or else in the cache. It may be damaged."""
    folders = [Path(mirror), data_cache()] if mirror else [data_cache()]
    for folder in folders:
        file = folder / SOURCES[name].file
        if file.is_file():
            return file
    return None


def _is_intact(name: str, copy: Path) -> bool:
    pin = pins.pin_of(SOURCES[name], data_cache())
    if pin is None:  # A mirror's file is pinned on first use. One in the cache is downloaded again.
        return copy != data_cache() / SOURCES[name].file
    return pin.sha256 == sha256_of(copy)
