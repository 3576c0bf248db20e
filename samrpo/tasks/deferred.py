"""Read the large columns of Parquet and Arrow files only on first use, so that planning needs little memory."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from samrpo.errors import UserError
from samrpo.records import Problem
from samrpo.tasks.files import Row, names, read_problems
from samrpo.tasks.files.parquet_rows import read_parquet
from samrpo.tasks.files.problems import reference_columns, reference_of
from samrpo.tasks.files.rows import COLUMNAR, Where, data_files, format_of

LARGE_COLUMN_BYTES = 32_000_000
SAMPLED_ROWS = 100
FOR_PROMPTS = (*names.PROMPTS, *names.CHAT_COLUMNS, *names.SYSTEM, *names.TOOLS, *names.CHOICES)
"""The columns that planning reads, however large they are."""


@dataclass(frozen=True, eq=False)
class DeferredProblems(Sequence[Problem]):
    preview: Sequence[Problem]
    """The problems without their large columns."""
    large_references: Callable[[], Iterator[str | None]] | None
    """Yields each reference. None if the preview has the references."""
    read: Callable[[], Sequence[Problem]]
    """Reads the problems with all of their columns."""

    def __len__(self) -> int:
        return len(self.preview)

    def __getitem__(self, index: Any) -> Any:
        return self._loaded[index]

    @cached_property
    def _loaded(self) -> Sequence[Problem]:
        return self.read()


def open_problems(path: Path, where: Where = None) -> Sequence[Problem]:
    """Return the same problems as `read_problems`, but read large columns only on first use."""
    files = data_files(path)
    sizes = Counter[str]()
    for file in files:
        if format_of(file) in COLUMNAR:
            sizes += _column_bytes(file)
    needed = {*FOR_PROMPTS, *(where or ())}
    unread = [name for name, size in sizes.items() if size > LARGE_COLUMN_BYTES and names.normalise(name) not in needed]
    if not unread:
        return read_problems(path, where)

    for name in unread:
        if names.normalise(name) in names.MEDIA:
            raise UserError(f"{path.name}: {names.TEXT_ONLY.format(name)}")
    for_reference = reference_columns({names.normalise(name) for name in sizes})
    has_large_references = any(names.normalise(name) in for_reference for name in unread)
    return DeferredProblems(
        preview=read_problems(path, where, partial(read_parquet, unread=unread)),
        large_references=partial(_read_references, files, for_reference) if has_large_references else None,
        read=partial(read_problems, path, where, read_parquet),
    )


def transform(problems: Sequence[Problem], change: Callable[[Sequence[Problem]], list[Problem]]) -> Sequence[Problem]:
    """Return `change(problems)`. For deferred problems, change the preview now and the rest when it is read."""
    if isinstance(problems, DeferredProblems):
        return replace(problems, preview=change(problems.preview), read=lambda: change(problems))
    return change(problems)


def _read_references(files: Sequence[Path], columns: tuple[str, ...]) -> Iterator[str | None]:
    for file in files:
        for row in read_parquet(file, ()):
            cells = {names.normalise(name): cell for name, cell in row.cells.items()}
            yield reference_of(Row(row.origin, cells), columns)


def _column_bytes(path: Path) -> Counter[str]:
    """Return each column's size before compression, without reading its cells."""
    import pyarrow as pa

    chunks = _arrow_chunks(path) if path.suffix.lower() == ".arrow" else _parquet_chunks(path)
    sizes = Counter[str]()
    # `read_parquet` reports a damaged file, with a better message.
    with suppress(pa.ArrowException, OSError, UnicodeDecodeError):
        for column, size in chunks:
            sizes[column] += size
    return sizes


def _arrow_chunks(path: Path) -> Iterator[tuple[str, int]]:
    """Yield the column and the size of each piece in which the file is stored."""
    import pyarrow as pa

    for batch in pa.ipc.open_stream(pa.memory_map(str(path))):
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            yield name, column.nbytes


def _parquet_chunks(path: Path) -> Iterator[tuple[str, int]]:
    """Like `_arrow_chunks`. A nested field, such as `reward_model.ground_truth`, counts towards its column."""
    import pyarrow.parquet as pq

    with path.open("rb") as file:
        metadata = pq.read_metadata(file)
    columns = metadata.schema.to_arrow_schema().names
    for group_number in range(metadata.num_row_groups):
        group = metadata.row_group(group_number)
        for chunk_number in range(group.num_columns):
            chunk = group.column(chunk_number)
            field = chunk.path_in_schema
            column = field if field in columns else field.partition(".")[0]
            yield column, chunk.total_uncompressed_size
