"""Pins: the hash and revision that a file must have. They come from the catalogue, or are recorded on first use."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from samrpo import storage
from samrpo.errors import UserError
from samrpo.tasks.sources.catalogue import GitHubFile, Source


@dataclass(frozen=True)
class Pin:
    sha256: str
    revision: str | None


def catalogued_revision(source: Source) -> str | None:
    return source.origin.commit if isinstance(source.origin, GitHubFile) else None


def record_path(source: Source, folder: Path) -> Path:
    return folder / f"{source.file}.pin.json"


def pin_of(source: Source, folder: Path) -> Pin | None:
    """Return the catalogue's pin, or else the one that is recorded in this folder, if any."""
    if source.sha256:
        return Pin(source.sha256, catalogued_revision(source))
    path = record_path(source, folder)
    if not path.exists():
        return None
    try:
        record = json.loads(path.read_bytes())
        # Ignore a pin for another origin: a later catalogue may take the file from elsewhere.
        return Pin(**record["pin"]) if record["origin"] == asdict(source.origin) else None
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{path} is damaged. Delete it, and the hash is recorded anew.") from None


def record(source: Source, folder: Path, pin: Pin) -> None:
    content = {"origin": asdict(source.origin), "pin": asdict(pin)}
    storage.write_text(record_path(source, folder), json.dumps(content, indent=2) + "\n")
