"""Read Parquet, and the Arrow streams that `save_to_disk` writes, a batch at a time."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from samrpo.errors import UserError
from samrpo.tasks.files import names
from samrpo.tasks.files.arrow_cells import records_of
from samrpo.tasks.files.cells import Row


def read_parquet(
    path: Path, required: names.Required, unread: Collection[str] = (), mapped: Collection[str] = ()
) -> Iterator[Row]:
    """Yield a file's rows without the `unread` columns. `mapped` is as for `records_of`."""
    import pyarrow as pa

    is_arrow = path.suffix.lower() == ".arrow"
    read_batches = _arrow_batches if is_arrow else _parquet_batches
    try:
        with path.open("rb") as stream:
            batches = read_batches(stream, path.name, unread)
            records = (record for batch in batches for record in records_of(_widen_floats(batch), mapped))
            for number, cells in enumerate(records, start=1):
                yield Row(f"{path.name}, row {number}", cells)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path.name}: cannot be read as {'Arrow' if is_arrow else 'Parquet'}: {error}") from None


def _arrow_batches(stream: BinaryIO, file: str, unread: Collection[str]) -> Iterator[Any]:
    import pyarrow as pa

    reader = pa.ipc.open_stream(stream)
    columns = _columns_to_read(reader.schema.names, file, unread)
    for batch in reader:
        yield batch.select(columns)


def _parquet_batches(stream: BinaryIO, file: str, unread: Collection[str]) -> Iterator[Any]:
    import pyarrow.parquet as pq

    reader = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)  # A row group can be gigabytes.
    columns = _columns_to_read(reader.schema_arrow.names, file, unread)
    for batch in reader.iter_batches(batch_size=128, columns=columns, use_threads=False):
        yield batch.select(columns)


def _columns_to_read(columns: list[str], file: str, unread: Collection[str]) -> list[str]:
    """Return the columns less `unread` and the index that pandas stores. Raise if two have one name."""
    if len(set(columns)) < len(columns):
        raise UserError(f"{file}: two columns have the same name. Rename one.")
    return [name for name in columns if not name.startswith("__index_level_") and name not in unread]


def _widen_floats(batch: Any) -> Any:
    """Convert float32 columns to float64 by way of text, so that 0.1 is not read as 0.10000000149."""
    import pyarrow as pa

    def widen(array: Any) -> Any:
        if pa.types.is_float32(array.type):
            return array.cast(pa.string()).cast(pa.float64())
        if pa.types.is_struct(array.type) and array.type.num_fields:
            fields = [field.name for field in array.type]
            children = [widen(child) for child in array.flatten()]
            return pa.StructArray.from_arrays(children, fields, mask=array.is_null())
        return array

    return pa.RecordBatch.from_arrays([widen(column) for column in batch.columns], batch.schema.names)
