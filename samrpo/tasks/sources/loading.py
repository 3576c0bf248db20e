"""Fetch, load and describe a data set by its name."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.tasks.deferred import open_problems, transform
from samrpo.tasks.sources import pins
from samrpo.tasks.sources.cache import data_cache, obtain
from samrpo.tasks.sources.catalogue import GitHubFile, Source, source_named


def fetch(name: str, mirror: Path | None = None) -> Path:
    """Return the path of a data set's verified file, and download it first if necessary."""
    path, _ = _obtain(source_named(name), mirror)
    return path


def load_source(name: str, mirror: Path | None = None) -> tuple[list[Problem], str]:
    """Return the problems and their SHA-256: the file's hash, combined with any row selection."""
    problems, sha256 = open_source(name, mirror)
    return list(problems), sha256


def open_source(name: str, mirror: Path | None) -> tuple[Sequence[Problem], str]:
    """Return the same as `load_source`, but read large columns only on first use."""
    source = source_named(name)
    path, pin = _obtain(source, mirror)
    problems = open_problems(path, source.where)
    folder = Path(source.file).parent

    def with_folder_in_origin(read: Sequence[Problem]) -> list[Problem]:
        """Most benchmarks' files are called test.jsonl, so a message must name the folder too."""
        return [replace(problem, origin=f"{folder}/{problem.origin}") for problem in read]

    problems = transform(problems, with_folder_in_origin)
    if not source.where:
        return problems, pin.sha256
    selection = json.dumps([pin.sha256, dict(source.where)], sort_keys=True)
    return problems, hashlib.sha256(selection.encode()).hexdigest()


def describe(name: str) -> dict[str, Any]:
    """Return a data set's provenance as a JSON-ready dict. An unpinned revision or hash is None until first use."""
    source = source_named(name)
    origin = source.origin
    address = {"url": origin.url} if isinstance(origin, GitHubFile) else {"hub_id": origin.repository}
    pin = pins.pin_of(source, data_cache())
    return {
        "name": name,
        **address,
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
