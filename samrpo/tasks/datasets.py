"""Load what `data.train` or `data.eval` names: a generated data set, a public one, or the user's files."""

import functools
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from samrpo.errors import UserError, suggest
from samrpo.records import Problem
from samrpo.storage import sha256_of
from samrpo.tasks import sums, word_problems
from samrpo.tasks.deferred import DeferredProblems, open_problems, version_of
from samrpo.tasks.files.rows import FORMATS, data_files, format_of
from samrpo.tasks.files.text import COMPRESSIONS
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
HELD_OUT_SPLITS = ("test", "validation", "valid", "val", "dev", "eval")


@dataclass(frozen=True)
class Dataset:
    name: str
    problems: Sequence[Problem]
    sha256: str
    version: int = 1
    """Part of a run's identity. Raised for a file whose problems or prompts a correction has changed."""

    @property
    def preview(self) -> Sequence[Problem]:
        """The problems as planning sees them. Those of a large file have prompts, but may lack other columns."""
        return self.problems.preview if isinstance(self.problems, DeferredProblems) else self.problems

    def references(self) -> Iterator[str]:
        """Yield each problem's reference, or "". Those of a large file are read only as far as they are asked for."""
        if isinstance(self.problems, DeferredProblems) and self.problems.large_references:
            return (text or "" for text, _ in self.problems.large_references())
        return (problem.reference or "" for problem in self.preview)


@functools.cache
def load_dataset(name_or_path: str, mirror: str | None, held_out: bool = False) -> Dataset:
    """Load a data set, once for all the runs of a sweep. `held_out` chooses among a folder's splits."""
    if name_or_path in GENERATED:
        generated = GENERATED[name_or_path]()
        content = json.dumps([(problem.prompt, problem.reference) for problem in generated])
        return Dataset(name_or_path, generated, hashlib.sha256(content.encode()).hexdigest())
    if name_or_path in SOURCES:
        problems, sha256 = open_source(name_or_path, Path(mirror) if mirror else None)
        named = Dataset(name_or_path, problems, sha256)
        return replace(named, version=version_of(named.preview))
    path = Path(name_or_path)
    if not (path.exists() or _is_glob(name_or_path)):
        hint = "Check the path." if path.suffix else suggest(path.name, NAMES)
        raise UserError(f"There is no data file {path}, and no data set of that name. {hint}")
    split = _split_of(path, HELD_OUT_SPLITS if held_out else ("train",))
    problems, hashes = open_problems(split), [sha256_of(file) for file in data_files(split)]
    sha256 = hashes[0] if len(hashes) == 1 else hashlib.sha256(" ".join(hashes).encode()).hexdigest()
    return Dataset(_name(path), problems, sha256, version_of(problems))


def _is_glob(text: str) -> bool:
    return any(character in text for character in "*?[")


def _split_of(path: Path, splits: Sequence[str]) -> Path:
    """Return the first of these splits in a folder that `save_to_disk` or the hub laid out, or else `path`."""
    for split in splits if path.is_dir() else ():
        if (path / split).is_dir():
            return path / split
        for pattern in (f"{split}*", f"data/{split}*"):
            if any(format_of(file) in FORMATS for file in path.glob(pattern.replace("*", "[!a-z]*"))):
                return path / pattern
    return path


def _name(path: Path) -> str:
    """Return a data set's name: math500 for each of math500/test.jsonl, math500/test/ and math500/*.parquet."""
    while not path.exists():
        path = path.parent
    stem = path.name if path.is_dir() else (path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path).stem
    return path.parent.name if stem in HELD_OUT_SPLITS and path.parent.name else stem
