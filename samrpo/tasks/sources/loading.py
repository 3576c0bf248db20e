"""Fetch, load and describe a data set by its name."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.tasks.deferred import changed, open_problems
from samrpo.tasks.sources import pins
from samrpo.tasks.sources.cache import data_cache, obtain
from samrpo.tasks.sources.catalogue import GitHubFile, Source, source_named


def fetch(name: str, mirror: Path | None = None) -> Path:
    """The data set's file, verified, and downloaded if need be."""
    path, _ = _obtain(source_named(name), mirror)
    return path


def load_source(name: str, mirror: Path | None = None) -> tuple[list[Problem], str]:
    """The problems, and a SHA-256 that identifies them: the file's, combined with any row selection."""
    problems, sha256 = open_source(name, mirror)
    return list(problems), sha256


def open_source(name: str, mirror: Path | None) -> tuple[Sequence[Problem], str]:
    """Return what `load_source` does, but leave a file's large columns for later."""
    source = source_named(name)
    path, pin = _obtain(source, mirror)
    # Most benchmarks' files are called test.jsonl, so messages need the folder too.
    folder, problems = Path(source.file).parent, open_problems(path, source.where)
    problems = changed(problems, lambda read: [replace(each, origin=f"{folder}/{each.origin}") for each in read])
    if not source.where:
        return problems, pin.sha256
    selection = json.dumps([pin.sha256, dict(source.where)], sort_keys=True)
    return problems, hashlib.sha256(selection.encode()).hexdigest()


def describe(name: str) -> dict[str, Any]:
    """Provenance, ready for JSON. A revision or hash that is recorded on first use is None until then."""
    source = source_named(name)
    origin, pin = source.origin, pins.pin_of(source, data_cache())
    return {
        "name": name,
        **({"url": origin.url} if isinstance(origin, GitHubFile) else {"hub_id": origin.repository}),
        "file": source.file,
        "revision": pin.revision if pin else pins.catalogued_revision(source),
        "sha256": pin.sha256 if pin else None,
        "where": dict(source.where),
        "licence": source.licence,
    }


def _obtain(source: Source, mirror: Path | None) -> tuple[Path, pins.Pin]:
    try:
        return obtain(source, mirror)
    except OSError as error:
        raise UserError(f"Could not get {source.file}: {error}. SAMRPO_CACHE moves the cache.") from None
