"""Load what `data.train` or `data.eval` names: a generated data set, a named or hub one, or the user's files."""

import functools
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from samrpo.config.data import SourceConfig, as_source
from samrpo.digest import digest
from samrpo.errors import UserError, suggest
from samrpo.records import Problem
from samrpo.runs.labels import HELD_OUT_SPLITS
from samrpo.storage import sha256_of
from samrpo.tasks import sums, word_problems
from samrpo.tasks.columns import read_mapped
from samrpo.tasks.deferred import DeferredProblems, open_problems, transform
from samrpo.tasks.files.rows import FORMATS, data_files, format_of
from samrpo.tasks.files.text import COMPRESSIONS
from samrpo.tasks.hub import fetch_split
from samrpo.tasks.sources import SOURCES
from samrpo.tasks.sources.loading import open_source

GENERATED = {
    "sums": lambda: sums.problems(2048, held_out=False),
    "sums_test": lambda: sums.problems(256, held_out=True),
    "long_sums": lambda: sums.problems(2048, held_out=False, lengths=sums.MORE_TERMS),
    "long_sums_test": lambda: sums.problems(256, held_out=True, lengths=sums.MORE_TERMS),
    "word_problems": lambda: word_problems.problems(2048, held_out=False),
    "word_problems_test": lambda: word_problems.problems(128, held_out=True),
}
NAMES = (*GENERATED, *SOURCES)


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    problems: Sequence[Problem]
    sha256: str
    pins: Sequence[Mapping[str, Any]] = ()
    """The commit and hash of each part that came from the hub."""

    @property
    def preview(self) -> Sequence[Problem]:
        """The problems as planning sees them. Those of a large file have prompts, but may lack other columns."""
        return self.problems.preview if isinstance(self.problems, DeferredProblems) else self.problems

    def references(self) -> Iterator[str]:
        """Yield each problem's reference, or "". Those of a large file are read only as far as they are asked for."""
        if isinstance(self.problems, DeferredProblems) and self.problems.large_references:
            return (text or "" for text in self.problems.large_references())
        return (problem.reference or "" for problem in self.preview)


@functools.cache
def load_dataset(source: str | SourceConfig, mirror: str | None, held_out: bool = False) -> Dataset:
    """Load a data set, once for all the runs of a sweep. `held_out` chooses among its splits."""
    source = as_source(source)
    _check_keys(source)
    dataset = _load_named(source.path, mirror) if source.path in NAMES else _load_files(source, mirror, held_out)
    label = label_of(source)
    problems = transform(dataset.problems, lambda read: [replace(problem, source=label) for problem in read])
    return replace(dataset, name=name_of(source), problems=problems)


def label_of(source: SourceConfig) -> str:
    """Return the source's label. By default it is a file's stem, or the last part of a folder's or a hub name."""
    return source.label or _stem(_without_glob(Path(source.path)))


def name_of(source: SourceConfig) -> str:
    """Return its label, but a held-out split takes its folder's name: math500 for math500/test.jsonl."""
    label = label_of(source)
    if source.label or label not in HELD_OUT_SPLITS:
        return label
    return _without_glob(Path(source.path)).parent.name or label


def is_on_hub(source: SourceConfig) -> bool:
    """Return whether it is a hub data set. A config's paths are absolute."""
    return source.path not in NAMES and not Path(source.path).is_absolute()


def is_remote(source: SourceConfig) -> bool:
    """Return whether loading it may need a download."""
    return source.path in SOURCES or is_on_hub(source)


def splits_for(source: SourceConfig, held_out: bool) -> Sequence[str]:
    """Return the splits to look for, in order of preference."""
    return (source.split,) if source.split else HELD_OUT_SPLITS if held_out else ("train",)


def _check_keys(source: SourceConfig) -> None:
    path = Path(source.path)
    if path.is_absolute() and not (path.exists() or _is_glob(source.path)):
        hint = "Check the path." if path.suffix else suggest(path.name, NAMES)
        raise UserError(f"There is no data file {path}, and no data set of that name. {hint}")
    if source.path in NAMES:
        idle = ["name", "split", "data_files", "revision", "columns"]
    elif is_on_hub(source):
        idle = []
    else:
        idle = ["revision"] if path.is_dir() else ["name", "split", "data_files", "revision"]
    given = [key for key in idle if getattr(source, key)]
    if given:
        raise UserError(f"{source.path} takes no {given[0]}: that is for a hub data set, or files that have several.")


def _load_named(name: str, mirror: str | None) -> Dataset:
    if name in GENERATED:
        generated = GENERATED[name]()
        content = json.dumps([(problem.prompt, problem.reference) for problem in generated])
        return Dataset(name, generated, hashlib.sha256(content.encode()).hexdigest())
    return Dataset(name, *open_source(name, Path(mirror) if mirror else None))


def _load_files(source: SourceConfig, mirror: str | None, held_out: bool) -> Dataset:
    """Read files as they are where their layout is plain, and otherwise through the `datasets` library."""
    splits = splits_for(source, held_out)
    files = _plain_files(source, splits)
    pins = []
    if files:
        hashes = [sha256_of(file) for file in data_files(files)]
        sha256 = hashes[0] if len(hashes) == 1 else hashlib.sha256(" ".join(hashes).encode()).hexdigest()
    else:
        files, pin = fetch_split(source, splits, mirror)
        sha256 = pin["sha256"]
        if is_on_hub(source):
            pins.append(pin)
    problems = read_mapped(files, source.columns) if source.columns else open_problems(files)
    sha256 = digest([sha256, source.columns], length=64) if source.columns else sha256
    return Dataset(name_of(source), problems, sha256, pins)


def _plain_files(source: SourceConfig, splits: Sequence[str]) -> Path | None:
    """Return the source's file, folder or glob, or None if it takes the `datasets` library to find its files."""
    if is_on_hub(source) or source.data_files:
        return None
    path = Path(source.path, source.name or "")
    return _split_of(path, splits) or (None if source.name or source.split else path)


def _is_glob(text: str) -> bool:
    return any(character in text for character in "*?[")


def _split_of(path: Path, splits: Sequence[str]) -> Path | None:
    """Return the first of these splits in a folder that `save_to_disk` or the hub laid out, if it has one."""
    for split in splits if path.is_dir() else ():
        if (path / split).is_dir():
            return path / split
        for pattern in (f"{split}*", f"data/{split}*") if not _is_glob(split) else ():
            if any(format_of(file) in FORMATS for file in path.glob(pattern.replace("*", "[!a-z]*"))):
                return path / pattern
    return None


def _without_glob(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists() or not _is_glob(str(folder)))


def _stem(path: Path) -> str:
    if path.is_dir() or format_of(path) not in FORMATS:
        return path.name
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).stem
