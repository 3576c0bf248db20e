"""What `data.train` and `data.eval` can name: a generated set, a public one, or a file."""

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from samrpo.errors import UserError, suggest
from samrpo.records import Problem
from samrpo.storage import sha256_of
from samrpo.tasks import sums, word_problems
from samrpo.tasks.deferred import DeferredProblems, open_problems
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
HELD_OUT_SPLITS = {"test", "validation", "valid", "val", "dev", "eval"}


@dataclass(frozen=True)
class Dataset:
    name: str
    problems: Sequence[Problem]
    sha256: str
    version: int = 1
    """Part of a run's identity. Raised for a file whose problems or prompts a correction has changed."""

    @property
    def preview(self) -> Sequence[Problem]:
        """The problems for planning: a large file's have their prompts, but may lack references and other columns."""
        return self.problems.preview if isinstance(self.problems, DeferredProblems) else self.problems

    @property
    def has_references(self) -> bool:
        deferred = isinstance(self.problems, DeferredProblems) and self.problems.defers_references
        return deferred or any(problem.reference for problem in self.preview)


@functools.cache
def load_dataset(name_or_path: str, mirror: str | None) -> Dataset:
    """Cached, as the runs of a sweep mostly share their data."""
    if name_or_path in GENERATED:
        problems = GENERATED[name_or_path]()
        content = json.dumps([(problem.prompt, problem.reference) for problem in problems])
        return Dataset(name_or_path, problems, hashlib.sha256(content.encode()).hexdigest())
    if name_or_path in SOURCES:
        return Dataset(name_or_path, *open_source(name_or_path, Path(mirror) if mirror else None))
    path = Path(name_or_path)
    if not path.exists():
        hint = "Check the path." if path.suffix else suggest(path.name, NAMES)
        raise UserError(f"There is no data file {path}, and no data set of that name. {hint}")
    # math500/test.jsonl is better known as math500.
    name = path.parent.name if path.stem in HELD_OUT_SPLITS and path.parent.name else path.stem
    return Dataset(name, open_problems(path), sha256_of(path))
