"""Large Parquet files, whose bulk is read only when a problem is first used. A launch uses none, and so stays small."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from samrpo.records import Problem
from samrpo.tasks.files import names, read_problems
from samrpo.tasks.files.parquet_rows import read_parquet
from samrpo.tasks.files.references import reference_columns
from samrpo.tasks.files.rows import Where

LARGE_COLUMN_BYTES = 32_000_000


@dataclass(frozen=True, eq=False)
class DeferredProblems(Sequence[Problem]):
    preview: Sequence[Problem]
    """The problems without their large columns."""
    defers_references: bool
    read: Callable[[], Sequence[Problem]]

    def __len__(self) -> int:
        return len(self.preview)

    def __getitem__(self, index: Any) -> Any:
        return self._whole[index]

    @cached_property
    def _whole(self) -> Sequence[Problem]:
        return self.read()


def open_problems(path: Path, where: Where = None) -> Sequence[Problem]:
    """Return what `read_problems` does, but leave large columns for later."""
    needed = {*names.PROMPTS, *(where or ())}.union(*names.CHATS.values())
    sizes = _column_bytes(path) if path.suffix.lower() == ".parquet" else {}
    unread = [name for name, size in sizes.items() if size > LARGE_COLUMN_BYTES and names.normalise(name) not in needed]
    if not unread:
        return read_problems(path, where)
    preview = read_problems(path, where, partial(read_parquet, unread=unread))
    references = reference_columns({*map(names.normalise, sizes)})
    defers_references = any(names.normalise(name) in references for name in unread)
    return DeferredProblems(preview, defers_references, partial(read_problems, path, where))


def changed(problems: Sequence[Problem], change: Callable[[Sequence[Problem]], list[Problem]]) -> Sequence[Problem]:
    """Return `change(problems)`, which is deferred if they are."""
    if isinstance(problems, DeferredProblems):
        return replace(problems, preview=change(problems.preview), read=lambda: change(problems))
    return change(problems)


def _column_bytes(path: Path) -> dict[str, int]:
    """Return each column's size before compression, from the file's footer."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    sizes = Counter[str]()
    with suppress(pa.ArrowException, OSError, UnicodeDecodeError), path.open("rb") as file:  # The reader explains it.
        metadata = pq.read_metadata(file)
        columns = metadata.schema.to_arrow_schema().names
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                leaf = chunk.path_in_schema
                sizes[leaf if leaf in columns else leaf.partition(".")[0]] += chunk.total_uncompressed_size
    return sizes
